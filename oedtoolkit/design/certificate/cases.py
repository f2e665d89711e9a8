"""A study's criterion with the matrices that define it, and one noise setting of that."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.criterion import Criterion
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.design.certificate.matrices import diagonal, round_off
from oedtoolkit.design.certificate.noise_floor import NoiseFloor
from oedtoolkit.design.criteria.conditional import AfterReadings
from oedtoolkit.design.criteria.grams import Grams
from oedtoolkit.design.criteria.several import SeveralGoals
from oedtoolkit.design.criteria.variances import PosteriorVariance, Target
from oedtoolkit.design.study.study import Study


@dataclass(frozen=True, eq=False)
class Case:
    """An information gain, or minus a variance.

    Attributes:
        grams: G, the covariance of the readings' signal.
        target: What a variance is of; None for a gain.
        nuisance, wanted: For a gain with nuisances, their share of G, and the rest of it.
        tolerance: The nats a sensor that the nuisances' share may be off by, where it is a
            difference of low-rank factors and so not quite a covariance.
    """

    criterion: Criterion
    grams: Grams
    target: Target | None = None
    nuisance: Grams | None = None
    wanted: Grams | None = None
    tolerance: float = 0.0

    def round_off(self, theta: Floats) -> float:
        """An allowance for that in the criterion's own values."""
        signal = np.array([diagonal(self.grams, n) for n in range(self.grams.samples)])
        ratios = np.sqrt(signal) / self.criterion.noise.reading_std(theta)
        return round_off(ratios) * (self.target.prior_variance.mean() if self.target else 1.0)


def cases_of(study: Study, criterion: Criterion) -> list[Case]:
    """Those whose least is a study's criterion."""
    return [_case_of(study, each) for each in criterion.smooth_cases]


def _case_of(study: Study, criterion: Criterion) -> Case:
    ((factor, term),) = criterion.terms if isinstance(criterion, SeveralGoals) else [(1, criterion)]
    inner, blocks = term.inner if isinstance(term, AfterReadings) else term, study.blocks
    if isinstance(inner, PosteriorVariance):
        return Case(criterion, blocks.grams(inner.target.cross.samples), inner.target.times(factor))
    if not criterion.nuisance:
        return Case(criterion, blocks.grams())
    nuisance = blocks.share(criterion.nuisance)
    others = [name for name in study.contents.unknowns if name not in criterion.nuisance]
    wanted = blocks.share(others, others_known=False)
    inexact = "factor" in blocks and any(term.weight < 0 for term in nuisance.terms())
    tolerance = study.provenance.tolerance * inexact
    return Case(criterion, blocks.grams(), None, nuisance, wanted, tolerance)


@dataclass(frozen=True, eq=False)
class Setting:
    """A case at one θ, with the sites that its designs are made of.

    The readings in hand and the installed sensors are fixed: every design has them.

    Attributes:
        count: The most of the `open` sites in a design.
        readings: The most readings that those give.
    """

    case: Case
    theta: Floats
    installed: Indices
    open: Indices
    count: int
    readings: int

    @property
    def noise(self) -> NoiseModel:
        return self.case.criterion.noise

    @cached_property
    def start(self) -> float:
        """The criterion with no new sensor."""
        return float(self.case.criterion.values(self.installed[None], self.theta)[0])

    @cached_property
    def groups(self) -> Indices:
        """The fixed groups, and then the open sites."""
        return np.concatenate([self.noise.groups.read, self.installed, self.open])

    @property
    def fixed(self) -> int:
        """How many groups are."""
        return len(self.groups) - len(self.open)

    @cached_property
    def slots(self) -> Indices:
        """The groups' readings, (groups, w)."""
        return self.noise.groups.slots[self.groups]

    @cached_property
    def floor(self) -> NoiseFloor:
        """The groups' noise floor."""
        return NoiseFloor(self.noise, self.theta, self.groups)

    @cached_property
    def covariance(self) -> Floats:
        """Γ of all the groups."""
        return self.noise.covariance(self.groups, self.theta)

    @cached_property
    def fixed_covariance(self) -> Floats:
        """Γ of the fixed ones."""
        return self.noise.covariance(self.groups[: self.fixed], self.theta)
