"""A plan from a study, an ensemble, a dataset, a surrogate or a criterion, with no PDE at hand."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from oedtoolkit.core.errors import InputError
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.observations import Given
from oedtoolkit.core.request import Request
from oedtoolkit.core.results.posterior import Posterior
from oedtoolkit.core.site_noise import same_noise
from oedtoolkit.core.sites import Sites
from oedtoolkit.design.ensemble.members import Ensemble
from oedtoolkit.design.search.robust import Source
from oedtoolkit.design.study.study import Study
from oedtoolkit.inference.choosing import Inference
from oedtoolkit.io.dataset import Dataset
from oedtoolkit.io.records import to_json
from oedtoolkit.workflows.outputs import Output
from oedtoolkit.workflows.plans import FILES, STUDY, Plan
from oedtoolkit.workflows.searching import Searcher
from oedtoolkit.workflows.surrogates import drawn_ensemble


def ready_made_plan(
    source: Any,
    searcher: Searcher,
    sites: Sites | None,
    given: Given | Posterior | None,
    how: Inference,
    output: Output,
) -> Plan:
    """`plan` for such a source. Collective only if there is an `output` to write."""
    output.claim_these(lambda folder: _files(source, folder))
    read = given.observations if isinstance(given, Posterior) else given
    searched, request, domain, posterior = _prepared(source, searcher.request, sites, read, how)
    with output.checkpoint(lambda folder: folder / "search.checkpoint") as checkpoint:
        searcher = replace(searcher, request=request, domain=searcher.domain or domain)
        searcher = replace(searcher, posterior=posterior, journal=output.journal(checkpoint))
        found = searcher.plan(searched)
        if isinstance(source, Study):  # The terms of `sites` belong to this plan, not to the study.
            found = replace(found, source=source)
        elif hasattr(source, "condition"):
            found = replace(found, engine="surrogate")
        output.write(found.save)
    return found


def _prepared(
    source: Any, request: Request, sites: Sites | None, given: Given | None, how: Inference
) -> tuple[Source, Request, Simplices | None, Posterior | None]:
    """What to search, what to ask of it, its domain and any posterior, with no PDE at hand."""
    if hasattr(source, "condition"):
        ensemble, posterior = drawn_ensemble(source, request, sites, given, how.allow_misfit)
        return ensemble, replace(request, noise=None), source.coupling.domain.outline, posterior
    if given is not None:
        raise InputError(
            "readings in hand need the problem or a surrogate: they take new solves. For a model "
            "from another simulator, name their sites with installed="
        )
    if isinstance(source, Study | Dataset | Ensemble) and source.sites:
        source = replace(source, sites=with_terms_of(sites, source.sites))
    elif sites is not None:
        raise InputError("a criterion has its own sites: leave out sites=")
    domain = getattr(source, "domain", None) or getattr(source, "outline", None)
    return source, request, domain, None


def with_terms_of(sites: Sites | None, own: Sites) -> Sites:
    """A source's `own` sites, with the terms of the same sites as the user gave them."""
    if sites is None:
        return own
    places = sites.own(own)
    if places is None or len(sites) != len(own):
        raise InputError(f"sites= has other sites, {sites}, than the source's, {own}")
    sites = sites.select(places)
    if sites.noise and not same_noise(sites, own):
        raise InputError("sites= gives the source's own sites their terms: for noise, use noise=")
    return own.replace(terms=sites.terms)


def _files(source: Any, folder: Path) -> list[Path]:
    """Those that a plan would write anew. A study may be designed on in its own folder."""
    changes_study = isinstance(source, Study)
    if changes_study and (folder / STUDY).is_file():
        pair = (source, Study.load(folder / STUDY))
        records = {to_json([each.sites, each.noise, each.contents]) for each in pair}
        same = (
            np.array_equal(x, source.blocks.get(name, ())) for name, x in pair[1].blocks.items()
        )
        changes_study = len(records) > 1 or not all(same)
    return [folder / name for name in (*FILES, *[STUDY] * changes_study)]
