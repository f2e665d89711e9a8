"""From an engine and a request to a plan that is not verified yet."""

from dataclasses import dataclass, field, replace

import numpy as np

from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.geometry.snapping import describe_moves
from oedtoolkit.core.progress import Progress
from oedtoolkit.core.request import Request
from oedtoolkit.core.results.design import Design
from oedtoolkit.core.results.posterior import Posterior
from oedtoolkit.design.certificate.certify import certify
from oedtoolkit.design.ensemble.held_out import held_out_notes
from oedtoolkit.design.ensemble.members import Ensemble
from oedtoolkit.design.search.assessment import assess
from oedtoolkit.design.search.pool import beats
from oedtoolkit.design.search.robust import Source, constraints_of, objective_of, record, search
from oedtoolkit.design.study.study import Study
from oedtoolkit.io.checkpoints import Journal
from oedtoolkit.io.dataset import Dataset
from oedtoolkit.workflows.plans import Plan


@dataclass(frozen=True)
class Searcher:
    """What stays the same while one job tries one engine or two. Not collective.

    Attributes:
        posterior: That of any readings in hand.
        journal: Where the search keeps its steps, to resume from.
        notes: Those of the model, if there is one. A study of it has them too.
        fingerprints: Likewise the model's.
    """

    request: Request
    domain: Simplices | None
    inputs: dict[str, str]
    posterior: Posterior | None
    progress: Progress
    journal: Journal = field(default_factory=Journal)
    notes: list[str] = field(default_factory=list)
    fingerprints: dict[str, str] = field(default_factory=dict)

    def plan(self, source: Source, chosen: Design | None = None) -> Plan:
        """With the best design for `source`, or else with the `chosen` one."""
        request, nominal, notes = self.request, None, []
        objective = objective_of(source, request)
        constraints = constraints_of(objective, request)
        if chosen is not None:
            design = record(objective.on(chosen.occasions), constraints, np.array(chosen.indices))
        else:
            design = search(objective, constraints, request, self.progress, self.journal)
            if (
                request.robust
                and (request.layout is None or constraints.choice.free)
                and objective.criterion.noise.uncertain.any()
            ):
                for_nominal = replace(request, robust=False)
                nominal = search(objective, constraints, for_nominal, self.progress, self.journal)
                # Searches are heuristic, so the other one may have found the better worst case.
                design = nominal if beats(nominal.value, design.value) else design
        sensors = np.array(design.indices, dtype=np.intp)
        chosen_too = objective.on(design.occasions) if constraints.choice.free else objective
        assessment = assess(chosen_too, constraints, sensors, self.progress)
        certificate = certify(source, objective, constraints, request, design)
        if moves := describe_moves(design.sites.ids, design.sites.moved):
            notes.append(moves)
        if posterior := self.posterior:
            notes += [*posterior.remarks(), posterior.fit.sentence()]
        if (
            failed := source.provenance.failed
            if isinstance(source, Study)
            else getattr(source, "failed", 0)
        ):
            notes.append(f"The PDE failed at {failed} of the draws, which were left out.")
        notes += source.provenance.notes if isinstance(source, Study) else self.notes
        if isinstance(source, Study) and source.provenance.overruled:
            notes.append("Real solves have contradicted this study, so its figures may be far off.")
        if isinstance(source, Ensemble) and source.held_out.any():
            count = constraints.budget + len(constraints.installed)
            notes += [*held_out_notes(source, request.goals, count), *source.notes]
        engine = "adjoint" if isinstance(source, Study) else None
        if isinstance(source, Dataset | Ensemble):  # Its criterion is kept, and holds the noise.
            source, request = objective.criterion, replace(request, noise=None)
            engine = "simulation"
        fit = posterior.fit if posterior else None
        return Plan(
            request,
            design,
            assessment,
            nominal,
            None,
            source,
            self.domain,
            notes,
            self.inputs,
            fit,
            certificate=certificate,
            engine=engine,
            fingerprints=self.fingerprints,
        )
