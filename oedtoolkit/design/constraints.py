"""Which designs are allowed."""

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.spatial import KDTree

from oedtoolkit.core.arrays import Indices, finite, whole_number
from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.core.sites import Selection, Sites

PACKING_SECONDS = 30.0


class Constraints:
    """`budget` new sites, none installed or forbidden, `min_spacing` from every other sensor.

    Attributes:
        installed: The sites that count in every design, outside the budget.
        open: The sites that a new sensor could take.
    """

    def __init__(
        self,
        sites: Sites,
        budget: int,
        installed: Selection = (),
        forbidden: Selection = (),
        min_spacing: float = 0.0,
    ) -> None:
        self.sites, self.budget = sites, whole_number(budget, "the budget")
        self.installed = np.sort(sites.find(installed))
        if finite(min_spacing, "min_spacing") < 0:
            raise InputError(f"min_spacing must not be negative, but it is {min_spacing}")
        # Sites exactly `min_spacing` apart are allowed, whatever round-off does to them.
        self._spacing = float(min_spacing) * (1 - 1e-9)
        excluded = np.concatenate([self.installed, sites.find(forbidden)])
        self._is_open = ~self._near(self.installed)
        self._is_open[excluded] = False
        self.open = np.flatnonzero(self._is_open)
        if self.budget > len(self.open):
            ruled_out = len(sites) - len(self.open)
            reason = f" ({ruled_out} of {len(sites)} are installed, forbidden or too close)"
            raise InputError(
                f"the budget of {budget} sensors is more than the {len(self.open)} candidate sites"
                + (reason if ruled_out else "")
            )

    def additions(self, partial: Indices) -> np.ndarray:
        """Which sites may join a partial design, as a mask (sites,)."""
        allowed = self._is_open & ~self._near(partial)
        allowed[partial] = False
        return allowed

    def violations(self, designs: Indices) -> Indices:
        """How many pairs are too close in each design (batch, k) of open sites."""
        if not self._spacing:
            return np.zeros(len(designs), dtype=np.intp)
        first, second = np.triu_indices(designs.shape[1], 1)
        gaps = self.sites.points[designs[:, first]] - self.sites.points[designs[:, second]]
        return (np.linalg.norm(gaps, axis=-1) < self._spacing).sum(axis=1)

    def random_design(self, rng: np.random.Generator) -> Indices | None:
        """An allowed design, or None if this attempt ran out of room."""
        design = np.empty(0, dtype=np.intp)
        for _ in range(self.budget):
            allowed = np.flatnonzero(self.additions(design))
            if not allowed.size:
                return None
            design = np.append(design, rng.choice(allowed))
        return np.sort(design)

    def packed_design(self) -> Indices:
        """An allowed design, however tight the spacing; raises if there is none."""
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
                f"{self._spacing:g}" + (f", with {installed} installed" if installed else "")
            )
        return self.open[packing.x > 0.5]

    def _near(self, design: Indices) -> np.ndarray:
        if not self._spacing:
            return np.zeros(len(self.sites), dtype=bool)
        gaps = self.sites.points[:, None] - self.sites.points[design]
        return (np.linalg.norm(gaps, axis=-1) < self._spacing).any(axis=1)
