"""Which designs are allowed."""

from collections.abc import Mapping
from copy import copy
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.spatial import KDTree

from oedtoolkit.core.arrays import Floats, Indices, finite, whole_number
from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.core.sites import Selection, Sites

PACKING_SECONDS = 30.0
# A design that is exactly on a limit is allowed, whatever round-off does to it.
SLACK = 1e-9

type Costs = ArrayLike | Mapping[int | str, float]
"""One cost for all sites, one for each, or some by index or id."""


class Constraints:
    """Everything that a design must satisfy. The arguments are those of `optimize`.

    The sites' own terms count as well: `installed` and `forbidden` add to them, and `costs` take
    their place. `given` are sites that have been read, which count only in the spacing.

    Attributes:
        budget: The most new sensors that a design may have.
        counts: The numbers of them that are worth searching: just `budget`, unless money limits.
        costs: Each site's, (sites,); NaN where it is not known.
        installed: The sites that count in every design, outside the budget.
        forbidden: The sites that were ruled out by name.
        open: The sites that a new sensor could take.
    """

    def __init__(
        self,
        sites: Sites,
        budget: int | None = None,
        installed: Selection = (),
        forbidden: Selection = (),
        min_spacing: float = 0.0,
        costs: Costs | None = None,
        max_cost: float | None = None,
        given: Selection = (),
    ) -> None:
        if budget is None and max_cost is None:
            raise InputError("give a budget, which is a number of sensors, or a max_cost, or both")
        self.sites, self.costs = sites, site_costs(sites, costs)
        self.min_spacing = _not_negative(min_spacing, "min_spacing")
        self.max_cost = None if max_cost is None else _not_negative(max_cost, "max_cost")
        self._spacing = self.min_spacing * (1 - SLACK)
        self._money = np.inf if self.max_cost is None else self.max_cost * (1 + SLACK)
        read = sites.find(given)
        self.installed = installed_sites(sites, installed, read)
        self.forbidden = np.union1d(sites.find(forbidden), np.flatnonzero(sites.terms.forbidden))
        present = np.concatenate([self.installed, read])
        self._is_open = ~self._near(present)
        self._is_open[np.concatenate([present, self.forbidden])] = False
        self.open = np.flatnonzero(self._is_open)
        self.budget = len(sites) if budget is None else whole_number(budget, "the budget")
        if (1 if self.flexible else self.budget) > len(self.open):
            ruled_out = len(sites) - len(self.open)
            reason = f" ({ruled_out} of {len(sites)} are installed, forbidden or too close)"
            raise InputError(
                f"the budget of {budget or 'any'} sensors is more than the {len(self.open)} "
                "candidate sites" + (reason if ruled_out else "")
            )
        self.counts = self._affordable_counts() if self.flexible else [self.budget]
        self.budget = self.counts[-1]

    @property
    def flexible(self) -> bool:
        """Whether money is limited, so that a design may have fewer sensors than `budget`."""
        return self.max_cost is not None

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
        allowed = self._is_open & ~self._near(partial)
        allowed[partial] = False
        if self.flexible:
            allowed &= self.costs <= self._money - self.costs[partial].sum()
        return allowed

    def violations(self, designs: Indices) -> Floats:
        """How far each design (batch, k) of open sites is from being allowed; 0 if it is.

        A pair that is too close counts 1, and so does overspending by one sensor's mean cost.
        """
        total = np.zeros(len(designs))
        if self._spacing:
            first, second = np.triu_indices(designs.shape[1], 1)
            gaps = self.sites.points[designs[:, first]] - self.sites.points[designs[:, second]]
            total += (np.linalg.norm(gaps, axis=-1) < self._spacing).sum(axis=1)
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
        tree = KDTree(self.sites.points[self.open])
        pairs = tree.query_pairs(self._spacing, output_type="ndarray")[
            : None if self._spacing else 0
        ]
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
                f"{self.min_spacing:g}" + (f", with {installed} installed" if installed else "")
            )
        return self.open[packing.x > 0.5]

    def check_room(self) -> None:
        """Raise if the spacing leaves no room for the budget."""
        if not self.flexible and self.random_design(np.random.default_rng(0)) is None:
            self.packed_design()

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
            )
        prices = prices[prices <= self._money]
        most = min(self.budget, int((prices.cumsum() <= self._money).sum()))
        # A sensor never does harm, so a design with money left for any other is not the best.
        fewest = 1 if self._spacing else int((prices[::-1].cumsum() <= self._money).sum())
        return list(range(min(fewest, most), most + 1))

    def _near(self, design: Indices) -> np.ndarray:
        if not self._spacing:
            return np.zeros(len(self.sites), dtype=bool)
        gaps = self.sites.points[:, None] - self.sites.points[design]
        return (np.linalg.norm(gaps, axis=-1) < self._spacing).any(axis=1)


def installed_sites(sites: Sites, named: Selection, given: Indices) -> Indices:
    """Those that are named or that the sites' terms mark, less those that have been read."""
    return np.setdiff1d(np.union1d(sites.find(named), np.flatnonzero(sites.terms.installed)), given)


def site_costs(sites: Sites, costs: Costs | None) -> Floats:
    """The sites' own costs, (sites,), with `costs` in their place."""
    merged = sites.terms.cost.copy()
    if isinstance(costs, Mapping):
        merged[sites.find(costs)] = finite(list(costs.values()), "costs")
    elif costs is not None:
        stated = finite(costs, "costs")
        if stated.shape not in ((), merged.shape):
            raise InputError(f"there are {len(sites)} sites, but costs has shape {stated.shape}")
        merged[:] = stated
    if (merged < 0).any():
        raise InputError(f"a cost cannot be negative, as {np.nanmin(merged):g} is")
    return merged


def _not_negative(value: float, what: str) -> float:
    if finite(value, what).ndim or value < 0:
        raise InputError(f"{what} must be a number that is not negative, but it is {value}")
    return float(value)
