"""Verifying a plan, and searching again on real solves if they contradict its engine."""

from collections.abc import Callable
from dataclasses import replace

from oedtoolkit.core.errors import listing
from oedtoolkit.core.randomness import Stream
from oedtoolkit.core.results.verification import Range, Verification
from oedtoolkit.core.sites import Sites
from oedtoolkit.inference.referee.law import Law
from oedtoolkit.inference.referee.simulations import draw_ensemble
from oedtoolkit.workflows.placing import Placed
from oedtoolkit.workflows.plans import Plan
from oedtoolkit.workflows.searching import Searcher
from oedtoolkit.workflows.verifier import Verifier

# The second search has up to this many draws, for at most this share of the solves that are left.
OVERRULING_DRAWS, SHARE = 4096, 0.5
# With fewer forward solves than this for it, it would be no better than the engine.
FEWEST_SOLVES = 512
# What messages call each engine that real solves can overrule.
FALLIBLE = {"adjoint": "the adjoint engine", "surrogate": "the surrogate"}


def verified(
    found: Plan,
    sites: Sites,
    law: Law,
    verifier: Verifier,
    searcher: Searcher,
    keep: Callable[[Plan], None],
) -> Plan:
    """The plan with its ranges, or the one that takes its place. Collective.

    Args:
        sites: The problem's, with their terms.
        law: The prior, or the posterior of the readings in hand.
        keep: Given any new design, before that is verified.
    """
    request, jobs, engine = searcher.request, verifier.jobs, found.engine or ""

    def verification(plan: Plan, stream: Stream, *enough: Callable[[Range], bool]) -> Verification:
        placed = Placed(law.model, jobs.agreed(plan.design), None, elsewhere=False)
        return verifier.verification(placed, stream, *enough)

    def may_overrule() -> bool:
        # Real solves give no frozen-kl, and cannot overrule themselves.
        fallible = engine in FALLIBLE and request.criterion in (None, "eig")
        return fallible and SHARE * jobs.left >= FEWEST_SOLVES

    def refuted(headline: Range) -> bool:
        return may_overrule() and bool(found.claim and headline.contradicts(*found.claim))

    first = verification(found, Stream.VERIFY, refuted)
    found = replace(found, verified=first)
    if not (found.misled and may_overrule()):
        return found

    study = found.study
    study = study and replace(study, provenance=replace(study.provenance, overruled=True))
    ensemble = draw_ensemble(
        law, study.sites if study else sites, request, OVERRULING_DRAWS, jobs, SHARE
    )
    again = replace(searcher.plan(ensemble), set_aside=study)
    keep(again)
    again = replace(again, verified=(second := verification(again, Stream.REVERIFY)))
    old, of_goal = found.design, bool(first.goal)
    assured = _ends(second.headline, of_goal)[0]
    if not again.design.same_as(old) and assured < _ends(first.headline, of_goal)[1]:
        # Clusters are a model too. So the engine's sites stay if real solves like them better.
        kept = replace(searcher.plan(ensemble, old), set_aside=study)
        if SHARE * jobs.left >= FEWEST_SOLVES:
            first = verification(
                kept, Stream.RERANK, lambda headline: _ends(headline, of_goal)[1] < assured
            )
        if _ends(first.headline, of_goal)[0] > assured:
            again = replace(kept, verified=first)
    assert again.verified
    draws = f"{ensemble.members.weights.size:,} real solves"
    note = f"Real solves contradicted {FALLIBLE[engine]}, so every estimate here is from {draws}."
    if not again.design.same_as(old):
        note += (
            f" The search ran again on those. The engine had chosen {listing(old.ids)}, "
            f"for which real solves give {first.headline.text(of_goal)}."
        )
    return replace(
        again, verified=replace(again.verified, solves=jobs.spent), notes=[note, *again.notes]
    )


def _ends(headline: Range, of_goal: bool) -> list[float]:
    """Its worse end and then its better, signed so that more is better."""
    return sorted(-end if of_goal else end for end in headline[:2])
