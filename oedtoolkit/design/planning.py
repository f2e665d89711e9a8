"""A request for a design, and everything that is handed on with the answer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from oedtoolkit.core.errors import check_choice
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.noise import NoiseByKind
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.protocols import Criterion, Progress, silent
from oedtoolkit.core.results.design import Design, plain
from oedtoolkit.core.sites import Selection, Sites
from oedtoolkit.design.criteria.objective import Objective, check_same_sites
from oedtoolkit.design.search.assessment import Assessment, assess
from oedtoolkit.design.search.constraints import Constraints, Costs
from oedtoolkit.design.search.robust import SEARCHES, Source, objective_of, search
from oedtoolkit.design.study.blocks import Contents
from oedtoolkit.design.study.study import Study, check_criterion
from oedtoolkit.design.study.uncertainty import Uncertainty, uncertainty


@dataclass(frozen=True, eq=False)
class Plan:
    """A design, with the answers to the questions that follow it. No method is collective.

    Attributes:
        design: The design with the best worst case.
        nominal: The best for nominal noise, if the noise is uncertain.
        objective: What they maximise.
        constraints: What they satisfy.
        study: What they were made from, unless that was a bare criterion.
        domain: The mesh or its outline, for pictures.
        method: The search.
        seed: Its seed.
    """

    design: Design
    nominal: Design | None
    objective: Objective
    constraints: Constraints
    study: Study | None
    domain: Simplices | None
    method: str
    seed: int

    @cached_property
    def assessment(self) -> Assessment:
        """The gain curve, and each sensor's worth and substitutes."""
        return assess(self.objective, self.constraints, np.array(self.design.indices, np.intp))

    @cached_property
    def uncertainty(self) -> Uncertainty | None:
        """Every forecast and unknown before and after, where there is a study."""
        return None if self.study is None else uncertainty(self.study, self.design)

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON: the design's own, with the rest under further keys."""
        extra: dict[str, Any] = {"assessment": plain(self.assessment)}
        if self.nominal is not None:
            extra["nominal_design"] = self.nominal.to_dict()
        if self.uncertainty is not None:
            extra["uncertainty"] = {
                goal.name: {"before": goal.before, "after": goal.after}
                for goal in self.uncertainty.figures
            }
        return self.design.to_dict() | extra


@dataclass(frozen=True, eq=False)
class Request:
    """The arguments of `optimize`, which can be checked before there is anything to search."""

    budget: int | None = None
    method: str = "exchange"
    criterion: str | None = None
    goal: str = "eig"
    nuisance: Sequence[str] = ()
    noise: NoiseByKind | None = None
    installed: Selection = ()
    forbidden: Selection = ()
    min_spacing: float = 0.0
    costs: Costs | None = None
    max_cost: float | None = None
    sensor_loss: bool = False
    rivals: Sequence[Study | Criterion] = ()
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice(self.method, SEARCHES, "method")

    def constraints(self, sites: Sites, given: Selection = ()) -> Constraints:
        """Raises if no design on these sites, of which `given` have been read, is allowed."""
        constraints = Constraints(
            sites,
            self.budget,
            self.installed,
            self.forbidden,
            self.min_spacing,
            self.costs,
            self.max_cost,
            given,
        )
        constraints.check_room()
        return constraints

    def objective(self, source: Source) -> Objective:
        """What is to be maximised."""
        named = (self.criterion, self.goal, self.nuisance, self.noise)
        return objective_of(source, *named, self.sensor_loss, self.rivals)

    def check(self, sites: Sites, contents: Contents) -> None:
        """Refuse what a study of these sites and contents would, before it is made."""
        check_criterion(self.criterion or "eig", self.goal, self.nuisance, contents)
        if self.noise is not None:
            NoiseModel(sites, self.noise)
        for number, rival in enumerate(self.rivals, 1):
            check_same_sites(
                sites, replace(self, rivals=()).objective(rival).sites, f"rival {number}"
            )

    def solve(
        self,
        source: Source,
        constraints: Constraints | None = None,
        domain: Simplices | None = None,
        progress: Progress = silent,
    ) -> Plan:
        """Search. `constraints` and `domain` take the place of the source's own."""
        objective = self.objective(source)
        given = objective.criterion.given.sites
        constraints = constraints or self.constraints(objective.sites, given)
        design, nominal = (
            search(objective, constraints, self.method, True, self.seed, progress),
            None,
        )
        if objective.criterion.noise.uncertain.any():
            nominal = search(objective, constraints, self.method, False, self.seed)
        study = source if isinstance(source, Study) else None
        domain = domain or (study.domain if study else None)
        return Plan(design, nominal, objective, constraints, study, domain, self.method, self.seed)


def plan(
    source: Source,
    budget: int | None = None,
    *,
    domain: Simplices | None = None,
    progress: Progress = silent,
    **options: Any,
) -> Plan:
    """The design of `optimize`, whose options these are, with all that its report needs.

    Solves no PDE; not collective. `domain` is for the pictures of a bare criterion.
    """
    return Request(budget, **options).solve(source, domain=domain, progress=progress)
