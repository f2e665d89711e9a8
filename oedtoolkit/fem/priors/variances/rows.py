"""A rank's rows of distributed matrices, as SciPy arrays."""

import numpy as np
from dolfinx import fem
from petsc4py import PETSc
from scipy import sparse

from oedtoolkit.fem.forms.assembly import Matrix, owned_size
from oedtoolkit.parallel.collectives import owned_range


class Rows:
    """Those of some matrices whose columns are a space's entries. Collective.

    Only the columns that this rank's rows touch are kept. Its own entries come first.

    Attributes:
        matrices: In the order given, each (its rows, columns).
        count: How many of the columns this rank owns.
        numbers: Each column's number among all ranks' entries, (columns,).
        points: Where each column's node is, (columns, dim).
    """

    def __init__(self, space: fem.FunctionSpace, *matrices: Matrix) -> None:
        self.comm, self.count = space.mesh.comm, owned_size(space)
        mine, self.total = owned_range(self.comm, self.count)
        stored = [each.petsc.getValuesCSR() for each in matrices]
        touched = np.concatenate([x[(x < mine.start) | (x >= mine.stop)] for _, x, _ in stored])
        self._others = np.unique(touched)
        self.numbers = np.concatenate([np.arange(mine.start, mine.stop), self._others])
        self.matrices = []
        for starts, columns, values in stored:
            local = columns - mine.start
            other = (local < 0) | (local >= self.count)
            local[other] = self.count + np.searchsorted(self._others, columns[other])
            shape = (len(starts) - 1, len(self.numbers))
            self.matrices.append(sparse.csr_array((values, local, starts), shape=shape))
        nodes = space.tabulate_dof_coordinates()[:, : space.mesh.geometry.dim]
        own = nodes.repeat(space.dofmap.index_map_bs, axis=0)[: self.count]
        self.points = np.column_stack([self.extended(each) for each in own.T])

    def extended(self, own: np.ndarray) -> np.ndarray:
        """A value for every column, from each rank's values for its own, (count,)."""
        if self.comm.size == 1:
            return own
        source = PETSc.Vec().createWithArray(np.array(own, float), comm=self.comm)
        target = PETSc.Vec().createSeq(len(self._others))
        wanted = PETSc.IS().createGeneral(self._others, comm=PETSc.COMM_SELF)
        scatter = PETSc.Scatter().create(source, wanted, target, None)
        scatter.scatter(source, target)
        values = np.concatenate([own, target.array_r.astype(own.dtype)])
        for each in (scatter, wanted, target, source):
            each.destroy()
        return values
