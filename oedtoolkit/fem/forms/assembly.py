"""Forms as reusable PETSc objects that act on NumPy arrays of owned entries.

An array is one vector (n,) or a block of them (k, n). Everything here is collective.
"""

from collections.abc import Callable, Sequence
from copy import copy

import dolfinx.fem.petsc
import numpy as np
import ufl
from dolfinx import fem, la
from petsc4py import PETSc
from scipy import sparse

from oedtoolkit.core.arrays import Floats
from oedtoolkit.fem.forms.compiling import compile_form

# SciPy multiplies one vector, or blocks of these sizes, faster than PETSc does a vector at a time.
FAST_BLOCKS = range(8, 33)


def owned_size(space: fem.FunctionSpace) -> int:
    """How many of a space's entries this rank owns."""
    return space.dofmap.index_map.size_local * space.dofmap.index_map_bs


def owned(function: fem.Function) -> Floats:
    """A copy of this rank's own entries."""
    return function.x.array[: owned_size(function.function_space)].copy()


def assign(function: fem.Function, values: Floats) -> fem.Function:
    """Set this rank's entries of a function, and bring its ghosts up to date."""
    vector = function.x
    vector.array[: len(values)] = values
    vector.scatter_forward()
    return function


def each_vector(
    act: Callable[[PETSc.Vec, PETSc.Vec], None], source: PETSc.Vec, target: PETSc.Vec, block: Floats
) -> Floats:
    """`act(source, target)` with each vector of the block as the source."""
    results = np.empty((*block.shape[:-1], target.local_size))
    pairs = [(block, results)] if block.ndim == 1 else zip(block, results, strict=True)
    for given, result in pairs:
        source.placeArray(np.ascontiguousarray(given))
        target.placeArray(result)
        try:
            act(source, target)
        finally:
            source.resetArray()
            target.resetArray()
    return results


class Vector:
    """A linear form."""

    def __init__(self, form: ufl.Form) -> None:
        self._form = compile_form(form)
        space = form.arguments()[0].ufl_function_space()
        self._vector = fem.Function(space).x
        self._owned = owned_size(space)

    def assemble(self) -> Floats:
        """Its entries at the coefficients' present values."""
        entries = self._vector.array
        entries[:] = 0.0
        fem.assemble_vector(entries, self._form)
        self._vector.scatter_reverse(la.InsertMode.add)
        return entries[: self._owned].copy()


class Matrix:
    """A bilinear form, with the rows and columns of `bcs` replaced by the identity's."""

    def __init__(self, form: ufl.Form, bcs: Sequence[fem.DirichletBC] = ()) -> None:
        self._form, self._bcs = compile_form(form), list(bcs)
        self._spaces = [argument.ufl_function_space() for argument in form.arguments()]
        self._allocate()

    def twin(self) -> "Matrix":
        """Another of the same form, with its own entries."""
        other = copy(self)
        other._allocate()
        return other

    @property
    def entries(self) -> int:
        """How many this rank stores."""
        if self._csr is not None:
            return len(self._csr.data)
        return int(self.petsc.getInfo(PETSc.Mat.InfoType.LOCAL)["nz_allocated"])

    def _allocate(self) -> None:
        spaces = self._spaces
        self._csr: la.MatrixCSR | None = None
        # On one rank, SciPy's view or copy of it, and the transpose of that.
        self._scipy: tuple[sparse.csr_array, sparse.csc_array] | None = None
        # dolfinx assembles its own matrix type faster than PETSc's. For scalar spaces on one rank,
        # PETSc can share that matrix's arrays without a copy.
        if all(space.mesh.comm.size == 1 and space.dofmap.index_map_bs == 1 for space in spaces):
            self._csr = csr = fem.create_matrix(self._form)
            shape = tuple(owned_size(space) for space in spaces)
            arrays = csr.indptr.astype(PETSc.IntType), csr.indices, csr.data
            self.petsc: PETSc.Mat = PETSc.Mat().createAIJWithArrays(
                shape, arrays, comm=spaces[0].mesh.comm
            )
            view = sparse.csr_array(arrays[::-1], shape=shape, copy=False)
            self._scipy = view, view.T
        else:
            self.petsc = dolfinx.fem.petsc.create_matrix(self._form)
        self._right, self._left = self.petsc.createVecs()

    def assemble(self) -> "Matrix":
        """Bring it up to date with its coefficients."""
        self.petsc.zeroEntries()
        if self._csr is None:
            self._scipy = None
            dolfinx.fem.petsc.assemble_matrix(self.petsc, self._form, self._bcs)
        else:
            fem.assemble_matrix(self._csr, self._form, self._bcs)
        self.petsc.assemble()
        return self

    def apply(self, block: Floats) -> Floats:
        """The matrix times each vector."""
        if self._suits_scipy(block):
            return np.ascontiguousarray((self._in_scipy()[0] @ block.T).T)
        return each_vector(self.petsc.mult, self._right, self._left, block)

    def apply_transpose(self, block: Floats) -> Floats:
        """Its transpose times each vector."""
        if self._suits_scipy(block):
            return np.ascontiguousarray((self._in_scipy()[1] @ block.T).T)
        return each_vector(self.petsc.multTranspose, self._left, self._right, block)

    def as_sparse(self) -> sparse.csr_array:
        """On one rank, the whole matrix, with every entry that it stores. It may be a view."""
        return self._in_scipy()[0]

    def diagonal(self) -> Floats:
        """This rank's part of the diagonal."""
        return self.petsc.getDiagonal(self._left).array_r.copy()

    def _suits_scipy(self, block: Floats) -> bool:
        if block.ndim == 1:
            return self._csr is not None
        return len(block) in FAST_BLOCKS and self._spaces[0].mesh.comm.size == 1

    def _in_scipy(self) -> tuple[sparse.csr_array, sparse.csc_array]:
        if self._scipy is None:
            copied = sparse.csr_array(self.petsc.getValuesCSR()[::-1], shape=self.petsc.size)
            self._scipy = copied, copied.T
        return self._scipy
