"""Real solves at draws from the prior, or from the posterior of readings in hand."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations_with_replacement
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from oedtoolkit.core.arrays import Floats, consecutive, finite, labels, require_one_order
from oedtoolkit.core.errors import InputError, check_choice, listing
from oedtoolkit.core.indices import Selection
from oedtoolkit.core.observations import Observations
from oedtoolkit.core.request import Request, by_name
from oedtoolkit.core.results.design import Subject
from oedtoolkit.core.sites import Sites
from oedtoolkit.core.stated_sites import NoiseOrStd, StatedSites, require_values, stated_sites
from oedtoolkit.io.dataset import Dataset

FEWEST_MEMBERS = 32
# One in so many of an outside ensemble's members is held out.
HELD_OUT = 3
# The number and the size of the groups in which only the nuisances vary.
GROUPS, GROUP_SIZE = 32, 128
# The most entries of a dataset's unknowns to regress on quadratically, and at all.
MOST_QUADRATIC, MOST_REGRESSED = 6, 32
USE_THE_PROBLEM = "give the problem itself, with engine='simulation' (--engine simulation)"


class Members(NamedTuple):
    """Groups of draws, padded with zero weights to one size.

    Attributes:
        readings: With no noise, at all the candidates, (groups, size, readings).
        weights: Those of each group sum to its own weight, (groups, size).
        values: Quantities whose variances sum to a goal's, (groups, size, ·).
    """

    readings: Floats
    weights: Floats
    values: Floats

    @classmethod
    def single(
        cls, readings: Floats, weights: Floats | None = None, values: Floats | None = None
    ) -> Self:
        """One group, from arrays without that axis."""
        weights = np.ones(len(readings)) if weights is None else weights
        return cls(
            readings[None], weights[None], (readings[:, :0] if values is None else values)[None]
        )

    def part(self, draws: slice) -> "Members":
        """Some of the draws of every group."""
        return Members(*(array[:, draws] for array in self))


@dataclass(frozen=True, eq=False, repr=False)
class Ensemble:
    """Runs of a model at random unknowns, called members, from which a design can be chosen.

    It holds what a search needs for some goals and one set of nuisances.

    Make one of your own with `from_arrays` or `oedtoolkit.read_ensemble`.

    Attributes:
        sites: The candidates, with their noise.
        members: One group of independent draws.
        goals: What each goal is about, and which of their values are its own.
        nuisance: The unknowns that the gain is not about.
        blocks: With nuisances, groups in each of which the other unknowns are fixed.
        given: The readings whose posterior the draws are from.
        failed: How many more draws could not be solved.
        held_out: Which members value a design, and have no part in choosing it, (members,).
        notes: What a plan should say of its inputs.
    """

    sites: Sites
    members: Members
    goals: Mapping[Subject, slice] = field(default_factory=dict)
    nuisance: tuple[str, ...] = ()
    blocks: Members | None = None
    given: Observations | None = None
    failed: int = 0
    held_out: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    notes: Sequence[str] = ()

    def __repr__(self) -> str:
        about = f"; about {listing(subject.name for subject in self.goals)}" * bool(self.goals)
        return f"Ensemble({self.members.weights.size:,} members; {len(self.sites):,} sites{about})"

    @classmethod
    def from_arrays(
        cls,
        readings: ArrayLike,
        sites: StatedSites = None,
        noise: NoiseOrStd = None,
        *,
        forecasts: Mapping[str, ArrayLike] | None = None,
        installed: Selection = (),
    ) -> Self:
        """Runs of any simulator, at independent draws of what is uncertain. Not collective.

        A third of the members, picked at random, are held out to value the design.

        Args:
            readings: What each sensor would read without its noise, (members, readings).
            sites, noise, installed: As for `Study.from_jacobians`.
            forecasts: The value of each in every member, (members,), by name.
        """
        table, forecasts = finite(readings, "the readings"), by_name(forecasts, "forecasts")
        if table.ndim != 2:
            raise InputError(f"readings must have shape (members, readings), not {table.shape}")
        sites = stated_sites(sites, table.shape[1], noise, installed, labels(readings, -1))
        by_member = {f"the forecast {name!r}": labels(each) for name, each in forecasts.items()}
        require_one_order({"the readings": labels(readings), **by_member})
        columns = [finite(each, f"the forecast {name!r}") for name, each in forecasts.items()]
        for name, column in zip(forecasts, columns, strict=True):
            if column.shape != (len(table),):
                raise InputError(
                    f"the readings have {len(table)} rows, one for each member, so {name!r} must "
                    f"have shape ({len(table)},), not {column.shape}"
                )
        values = np.column_stack([table[:, :0], *columns])
        goals = {Subject(name, "forecast"): slice(n, n + 1) for n, name in enumerate(forecasts)}
        members = Members.single(table, None, values)
        require_values(whole := np.hstack([table, values]), "the readings and forecasts")
        return cls(sites, members, goals, held_out=_held_out(whole))

    def about(self, factors: Mapping[str, float]) -> tuple[Self, Subject]:
        """With values whose variance is a sum of its goals', by these factors; and its subject."""
        if len(self.goals) == 1:
            return self, next(iter(self.goals))
        own = {subject: x for subject, x in self.goals.items() if subject.name in factors}
        scaled = [
            self.members.values[..., x] * factors[each.name] ** 0.5 for each, x in own.items()
        ]
        members = self.members._replace(values=np.concatenate(scaled, axis=-1))
        subject = Subject(listing(factors)) if len(own) > 1 else next(iter(own))
        return replace(self, members=members, goals={subject: slice(None)}), subject

    @classmethod
    def of(cls, dataset: Dataset, request: Request) -> Self:
        """From stored runs, whose vector unknowns can be a goal or be told from nuisances."""
        if (
            dataset.sites is None
            or dataset.readings is None
            or not (request.noise or dataset.noise)
        ):
            raise InputError(
                "designing from a dataset needs its sites, their readings, and a noise"
            )
        for name in request.nuisance:
            check_choice(name, dataset.parameters, "a nuisance")
        wanted = [name for name in dataset.parameters if name not in request.nuisance]
        if not wanted:
            raise InputError(
                f"every unknown is a nuisance ({listing(request.nuisance)}): leave one out"
            )
        goals = dict(_goal_values(dataset, goal, wanted) for goal in request.goals)
        values, blocks = np.hstack([dataset.readings[:, :0], *goals.values()]), None
        if request.nuisance:
            blocks = neighbourhoods(dataset.readings, np.hstack(_vectors(dataset, wanted)))
        sites, members = (
            dataset.sites.with_noise(dataset.noise),
            Members.single(dataset.readings, None, values),
        )
        parts = dict(zip(goals, consecutive([x.shape[1] for x in goals.values()]), strict=True))
        return cls(sites, members, parts, tuple(request.nuisance), blocks, None, dataset.failed)


def _held_out(members: Floats) -> np.ndarray:
    """Copies of one member, as resampling makes them, stay on one side."""
    originals: dict[bytes, int] = {}
    original = [originals.setdefault(member.tobytes(), len(originals)) for member in members]
    if len(originals) < FEWEST_MEMBERS:
        raise InputError(
            f"an ensemble needs at least {FEWEST_MEMBERS} different members, one in each row, "
            f"and this has {len(originals)}"
        )
    return np.random.default_rng(0).permutation(len(originals))[original] % HELD_OUT == 0


def _goal_values(dataset: Dataset, goal: str, wanted: list[str]) -> tuple[Subject, Floats]:
    """What a goal is about, and the quantities (runs, ·) whose variances sum to its own."""
    if goal not in ["variance", *wanted]:
        raise InputError(
            f"the dataset has no unknown {goal!r} of interest, only {listing(wanted)}. For "
            f"a forecast, {USE_THE_PROBLEM}"
        )
    names = wanted if goal == "variance" else [goal]
    return unknowns_goal(goal, dict(zip(names, _vectors(dataset, names), strict=True)))


def unknowns_goal(goal: str, unknowns: Mapping[str, Floats]) -> tuple[Subject, Floats]:
    """The same, from the runs of the unknowns (runs, entries) that the goal is about."""
    parts = list(unknowns.values())
    # Unknowns have different units, so together each counts as a share of its prior.
    sizes = [len(parts) * x.var(axis=0).sum() if parts[1:] else x.shape[1] for x in parts]
    values = np.hstack([x / np.sqrt(size or 1) for x, size in zip(parts, sizes, strict=True)])
    return Subject(goal if parts[1:] else next(iter(unknowns))), values


def _vectors(dataset: Dataset, names: list[str]) -> list[Floats]:
    found = {name: x for name in names if isinstance(x := dataset.parameters[name], np.ndarray)}
    if fields := [name for name in names if name not in found]:
        raise InputError(
            f"a search on a dataset takes no field, such as {listing(fields)}. To aim at "
            f"one, or to tell it from a nuisance, {USE_THE_PROBLEM}"
        )
    return list(found.values())


def neighbourhoods(readings: Floats, unknowns: Floats) -> Members:
    """Groups of runs whose `unknowns` are alike, with what differences remain regressed out."""
    size, dim = min(GROUP_SIZE, len(readings)), unknowns.shape[1]
    if dim > min(MOST_REGRESSED, size // 4):
        raise InputError(
            f"the runs are too few to tell {dim} unknowns from a nuisance: {USE_THE_PROBLEM}"
        )
    scaled = unknowns / unknowns.std(axis=0).clip(1e-300)
    curved = dim <= MOST_QUADRATIC and size == GROUP_SIZE
    pairs = np.array(list(combinations_with_replacement(range(dim * curved), 2)), np.intp).reshape(
        -1, 2
    )
    anchors = np.random.default_rng(0).permutation(len(scaled))[:GROUPS]
    groups = []
    for anchor, near in zip(anchors, KDTree(scaled).query(scaled[anchors], size)[1], strict=True):
        offsets = scaled[np.sort(near)] - scaled[anchor]
        terms = np.column_stack([np.ones(size), offsets, offsets[:, pairs].prod(axis=2)])
        own = readings[np.sort(near)]
        residuals = own - terms @ np.linalg.lstsq(terms, own)[0]
        groups.append(residuals * np.sqrt(size / (size - terms.shape[1])))
    stacked = np.array(groups)
    return Members(stacked, np.ones(stacked.shape[:2]), stacked[..., :0])
