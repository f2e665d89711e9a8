"""Which designs are allowed."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from oedtoolkit.core.arrays import Floats, Indices, finite, labels, require_one_order
from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.core.indices import Selection, as_indices
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.observations import Observations
from oedtoolkit.core.request import Request
from oedtoolkit.core.schedule import Occasions
from oedtoolkit.core.sites import Sites
from oedtoolkit.design.search.occasions import OccasionChoice

PACKING_SECONDS = 30.0
# A design that is exactly on a limit is allowed, whatever round-off does to it.
SLACK = 1e-9


class Constraints:
    """Everything that a design must satisfy.

    No design may hold two sensors whose noise would cancel: see `NoiseModel.cancelling`.

    Args:
        sites: The candidates, whose own terms count too.
        budget: A `Request`, or its budget, with its other limits as keywords.
        given: Sites that have been read, or their readings. They count in the spacing, and cannot
            be chosen unless they have more readings to give.
        noises: Each noise that the sensors may have; by default, the sites' own.
        limits: The fields of a `Request`, such as `min_spacing` and `max_cost`.

    Attributes:
        sites: The candidates, with the request's costs, installed and forbidden sites as terms.
        budget: The most new sensors that a design may have.
        counts: The numbers of them that are worth searching: just `budget`, unless money limits.
        layout: The request's own sites, if it has any. They may be forbidden ones.
        costs: Each site's, (sites,); NaN where it is not known.
        installed: The sites that count in every design, outside the budget.
        forbidden: The sites that were ruled out by name.
        open: The sites that a new sensor could take.
        choice: The sets of occasions that are allowed.
        overhead: The cost of the occasions; until `on` has fixed them, that of the cheapest.
    """

    def __init__(
        self,
        sites: Sites,
        budget: int | Request | None = None,
        *,
        given: Observations | Selection | None = None,
        noises: Sequence[NoiseModel] = (),
        **limits: Any,
    ) -> None:
        request, (read, unfinished) = Request.of(budget, **limits), _read(sites, given)
        self.choice = OccasionChoice(sites.schedule, request)
        self.min_spacing, self.max_cost = float(request.min_spacing), request.max_cost
        if self.min_spacing:
            sites.require_places("a least spacing")
        self._spacing = self.min_spacing * (1 - SLACK)
        noises = noises or ([NoiseModel(sites)] if sites.noise else [])
        self._noises = [noise for noise in noises if noise.may_cancel]
        self._in_conflict: dict[int, np.ndarray] = {}
        self.layout = None if request.layout is None else np.asarray(sites.find(request.layout))
        self.sites = _with_terms(sites, request, np.setdiff1d(read, unfinished), self.layout)
        terms = self.sites.terms
        self.installed, self.forbidden = map(_where, (terms.installed, terms.forbidden))
        self.costs, present = terms.cost, np.concatenate([self.installed, read])
        self._is_open = ~(self._blocked_by(present) | terms.forbidden)
        self._is_open[present] = False
        self._is_open[unfinished] = ~(terms.forbidden | terms.installed)[unfinished]
        self.open = _where(self._is_open)
        own = self.installed if self.layout is None else np.append(self.installed, self.layout)
        for noise in self._noises:
            noise.refuse_cancelling(own, np.append(own, read))
        if self.layout is not None and not own.size:
            raise InputError("a design needs at least one site")
        self._asked = request.budget
        self._pay_for(cheapest := self.choice.cheapest())
        if not self.affords(cheapest):
            raise InputError(
                f"a max_cost of {self.max_cost:g} is too little for this layout and any occasions"
            )

    def on(self, occasions: Occasions) -> Self:
        """Those on the sites, once these occasions have been paid for."""
        fixed = copy(self)
        fixed._pay_for(occasions)
        return fixed

    def affords(self, occasions: Occasions) -> bool:
        """Whether these occasions leave the money for a sensor, or for the layout."""
        left = self._money + self.overhead - self.choice.cost(occasions)
        if not self.flexible:
            return True
        least = (
            self.costs[self.open].min()
            if self.layout is None
            else np.nansum(self.costs[self.layout])
        )
        return bool(left >= least)

    @property
    def flexible(self) -> bool:
        """Whether money is limited, so that a design may have fewer sensors than `budget`."""
        return self.max_cost is not None

    def facts(self, request: Request) -> list[object]:
        """What a checkpoint compares, to know that the same is being asked again."""
        plain = {name: x for name, x in vars(request).items() if isinstance(x, str | int | float)}
        sites = [
            self.sites.ids,
            self.installed,
            self.open,
            self.layout,
            self.costs,
            self.sites.noise,
        ]
        occasions = [self.choice.options, list(self.choice.prices.values())]
        return [plain, request.goals, list(request.nuisance), len(request.rivals), sites, occasions]

    def allows(self, design: Selection) -> bool:
        """Whether these new sensors, by index or id, satisfy every constraint."""
        chosen = self.sites.find(design)
        return bool(
            (1 if self.flexible else self.budget) <= len(chosen) <= self.budget
            and self._is_open[chosen].all()
            and not self.violations(chosen[None])[0]
        )

    def additions(self, partial: Indices) -> np.ndarray:
        """Which sites may join a partial design, as a mask (sites,)."""
        allowed = self._is_open & ~self._blocked_by(partial)
        allowed[partial] = False
        if self.flexible:
            allowed &= self.costs <= self._money - self.costs[partial].sum()
        return allowed

    def violations(self, designs: Indices) -> Floats:
        """How far each design (batch, k) of open sites is from being allowed; 0 if it is.

        A pair in conflict counts 1, and so does overspending by one sensor's mean cost.
        """
        total = np.zeros(len(designs))
        if self._pairs_matter:
            first, second = np.triu_indices(designs.shape[1], 1)
            total += self._conflict(designs[:, first], designs[:, second]).sum(axis=1)
        if self.flexible:
            excess = (self.costs[designs].sum(axis=1) - self._money).clip(0)
            total += excess / (self.costs[self.open].mean() or 1.0)
        return total

    def with_unlimited_money(self) -> Self:
        """The same sites and spacing, for asking what more sensors would bring."""
        relaxed = copy(self)
        relaxed.max_cost = None
        return relaxed

    def random_design(self, rng: np.random.Generator) -> Indices | None:
        """An allowed design, or None if this attempt ran out of room."""
        design = np.empty(0, dtype=np.intp)
        for _ in range(self.budget):
            allowed = np.flatnonzero(self.additions(design))
            if not allowed.size:
                return np.sort(design) if self.flexible else None
            design = np.append(design, rng.choice(allowed))
        return np.sort(design)

    def packed_design(self) -> Indices:
        """A design of `budget` sensors, however tight the spacing; raises if there is none."""
        count = len(self.open)
        later = [self._conflict(self.open[n + 1 :], self.open[n : n + 1]) for n in range(count)]
        pairs = np.array(
            [(n, n + 1 + other) for n, row in enumerate(later) for other in np.flatnonzero(row)],
            dtype=np.intp,
        )
        entries = (np.arange(len(pairs)).repeat(2), pairs.ravel())
        conflicts = sparse.coo_array((np.ones(pairs.size), entries), shape=(len(pairs), count))
        packing = milp(
            np.zeros(count),
            integrality=np.ones(count),
            bounds=Bounds(0, 1),
            constraints=[
                LinearConstraint(conflicts, ub=1),
                LinearConstraint(np.ones(count), self.budget, self.budget),
            ],
            options={"time_limit": PACKING_SECONDS},
        )
        if packing.x is None:
            verdict = "there is no way" if packing.status == 2 else "no way was found"
            installed = listing(self.sites.ids[site] for site in self.installed)
            raise InputError(
                f"{verdict} to place a budget of {self.budget} sensors at a min_spacing of "
                f"{self.min_spacing:g}"
                + f", with {installed} installed" * bool(installed)
                + ", and no two whose noise would cancel (a nugget prevents that)"
                * bool(self._noises)
            )
        return self.open[packing.x > 0.5]

    def check_room(self) -> None:
        """Raise if the spacing leaves no room for the budget."""
        searched = self.layout is None and not self.flexible
        if searched and self.random_design(np.random.default_rng(0)) is None:
            self.packed_design()

    def _pay_for(self, occasions: Occasions) -> None:
        self.overhead = self.choice.cost(occasions)
        self._money = np.inf if self.max_cost is None else self.max_cost * (1 + SLACK)
        self._money -= self.overhead
        self.counts = self._counts(self._asked) if self.layout is None else [len(self.layout)]
        self.budget = self.counts[-1]

    def _counts(self, budget: int | None) -> list[int]:
        self.budget = budget = budget or len(self.sites)
        if (1 if self.flexible else budget) > len(self.open):
            ruled_out = len(self.sites) - len(self.open)
            reason = f" ({ruled_out} of {len(self.sites)} are installed, forbidden or too close)"
            raise InputError(
                f"the budget of {budget} sensors is more than the {len(self.open)} candidate sites"
                + reason * bool(ruled_out)
            )
        return self._affordable_counts() if self.flexible else [budget]

    def _affordable_counts(self) -> list[int]:
        if unpriced := [self.sites.ids[site] for site in self.open if np.isnan(self.costs[site])]:
            raise InputError(
                "max_cost needs a cost for every site that could be chosen, and there is none for "
                f"{listing(unpriced)}: give costs, or a column named cost, or forbid those sites"
            )
        prices = np.sort(self.costs[self.open])
        if prices[0] > self._money:
            raise InputError(
                f"a max_cost of {self.max_cost:g} buys no sensor: the cheapest costs {prices[0]:g}"
                + f", and the occasions at least {self.overhead:g}" * bool(self.overhead)
            )
        prices = prices[prices <= self._money]
        most = min(self.budget, int((prices.cumsum() <= self._money).sum()))
        # A sensor never does harm, so a design with money left for any other is not the best.
        fewest = 1 if self._pairs_matter else int((prices[::-1].cumsum() <= self._money).sum())
        return list(range(min(fewest, most), most + 1))

    @property
    def _pairs_matter(self) -> bool:
        return bool(self._spacing or self._noises)

    def _conflict(self, rows: Indices, columns: Indices) -> np.ndarray:
        """Which sites, paired by broadcasting, no design may hold together."""
        gaps = self.sites.points[rows] - self.sites.points[columns]
        conflict = np.linalg.norm(gaps, axis=-1) < self._spacing
        for noise in self._noises:
            conflict |= noise.cancelling(rows, columns)
        return conflict

    def _blocked_by(self, design: Indices) -> np.ndarray:
        if not (self._pairs_matter and design.size):
            return np.zeros(len(self.sites), dtype=bool)
        for site in set(design.tolist()) - self._in_conflict.keys():
            row = self._conflict(np.arange(len(self.sites)), np.array([site]))
            self._in_conflict[site] = np.packbits(row)
        blocked = np.bitwise_or.reduce([self._in_conflict[site] for site in design.tolist()])
        return np.unpackbits(blocked, count=len(self.sites)).view(bool)


def _where(mask: np.ndarray) -> Indices:
    return as_indices(np.flatnonzero(mask))


def _read(sites: Sites, given: Observations | Selection | None) -> tuple[Indices, Indices]:
    """The sites that were read, and those of them that have more readings to give."""
    if isinstance(given, Observations):
        return np.asarray(given.indices), np.asarray(given.unfinished)
    return np.asarray(sites.find(() if given is None else given)), np.empty(0, dtype=np.intp)


def _with_terms(sites: Sites, request: Request, read: Indices, layout: Indices | None) -> Sites:
    """With the request's terms. A site that was `read` in full, or a layout's, is not installed."""
    cost, installed, forbidden = (column.copy() for column in vars(sites.terms).values())
    installed[named := sites.find(request.installed)] = True
    forbidden[sites.find(request.forbidden)] = True
    installed[read] = False
    if layout is not None:
        sites.find(as_indices([*layout, *named]))  # Refuses a site that is named as both.
        if twice := [sites.ids[site] for site in np.intersect1d(layout, read)]:
            raise InputError(f"sites {listing(twice)} have been read already: leave them out")
        installed[layout] = False
    if isinstance(request.costs, Mapping):
        cost[sites.find(request.costs)] = finite(list(request.costs.values()), "costs")
    elif request.costs is not None:
        if not sites.numbered:
            require_one_order({"the sites": sites.ids, "the costs": labels(request.costs)})
        stated = finite(request.costs, "costs")
        if stated.shape not in ((), cost.shape):
            raise InputError(f"there are {len(sites)} sites, but costs has shape {stated.shape}")
        cost[:] = stated
    if (cost < 0).any():
        raise InputError(f"a cost cannot be negative, as {np.nanmin(cost):g} is")
    return sites.marked(cost=cost, installed=installed, forbidden=forbidden)
