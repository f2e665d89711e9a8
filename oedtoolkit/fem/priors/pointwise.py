"""An elliptic field's variance at each entry, as accurately as its use requires."""

from contextlib import suppress
from functools import cached_property

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import InputError
from oedtoolkit.fem.priors.elliptic import Elliptic
from oedtoolkit.fem.priors.variances.corrections import corrected
from oedtoolkit.fem.priors.variances.picking import Picked, at_entries
from oedtoolkit.parallel.collectives import summed

# An estimate serves where readings leave this share of the variance, or more. Its relative error is
# then at most 2.5 times as large in what is left.
ENOUGH_LEFT = 0.4
# So many solves cost less than the exact variance of any mesh that has an estimate.
FEW_SOLVES = 512
# By dimension, the most nodes whose exact variance takes a few minutes, and under 10 GB.
EXACT_UP_TO = {1: 4_000_000, 2: 2_000_000, 3: 250_000}


class PointwiseVariance:
    """The diagonal of a field's covariance. Collective.

    Attributes:
        values: At this rank's entries. Known ones have a positive value too, to divide by.
        estimated: Whether they are not exact.
    """

    def __init__(self, law: Elliptic) -> None:
        self._law, self._comm, self._solved = law, law.comm, np.full(len(law.free), np.nan)
        methods = law.methods()
        kriged = methods.predicted(law.free, self._exact, *law.features())
        self.values = law.variance(methods.diagonals()) if kriged is None else kriged
        self.estimated = kriged is not None or methods.tiled

    def covering(self, learned: Floats) -> Floats:
        """Values so accurate that `learned` can be subtracted, whatever was asked for before."""
        if not self.estimated:
            return self.values
        found = self.values.copy()
        doubtful = np.flatnonzero(learned > (1 - ENOUGH_LEFT) * found)
        if self._comm.allreduce(len(doubtful)) <= FEW_SOLVES:
            found[doubtful] = self._exact_at(doubtful)
        elif self._whole is not None:
            return self._whole
        else:

            def exact(asked: list[Picked]) -> Floats:
                return self._exact([doubtful[each].tolist() for each in asked])

            own = (each[doubtful] for each in (found, learned, self._law.places()))
            found[doubtful] = corrected(self._comm, exact, *own)
        return found

    @cached_property
    def _whole(self) -> Floats | None:
        """The exact values, if they can be afforded."""
        nodes = self._law.nodes
        if nodes.dofmap.index_map.size_global <= EXACT_UP_TO[nodes.mesh.topology.dim]:
            with suppress(InputError):  # They would not fit in memory.
                return self._law.variance(self._law.methods().diagonals(whole=True))
        return None

    def _exact(self, asked: list[Picked]) -> Floats:
        """The exact values of some entries, on every rank."""
        found, mine = np.zeros(len(asked)), [bool(each) for each in asked]
        found[mine] = self._exact_at(np.array([n for each in asked for n in each], np.intp))
        return summed(self._comm, found)

    def _exact_at(self, entries: Indices) -> Floats:
        """Those of some of this rank's entries. Each costs a solve, the first time."""
        new = np.unique(entries[np.isnan(self._solved[entries])])
        self._solved[new] = at_entries(
            self._comm, new, len(self._solved), lambda units: self._law.gram(units).diagonal()
        )
        return self._solved[entries]
