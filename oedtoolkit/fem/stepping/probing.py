"""Matrices that are linear in a state, at every step, from a few assemblies. On one rank only.

A row of a matrix involves just the state's entries in the cells around it. Colour the entries so
that no row meets two of one colour. One assembly with all of a colour's entries set to 1 then shows
what each of them adds. That takes about ten assemblies on triangles, however many steps there are.
"""

from collections.abc import Hashable
from itertools import count, pairwise

import numpy as np
import ufl
from dolfinx import fem
from scipy import sparse

from oedtoolkit.core.arrays import Floats
from oedtoolkit.fem.forms.assembly import Matrix, assign
from oedtoolkit.fem.forms.reuse import FormData
from oedtoolkit.fem.stepping.kept import BYTES_PER_ENTRY, MATRIX_BYTES, Kept
from oedtoolkit.fem.stepping.step import Step, Symbols


class Colouring:
    """For a pattern (n, n) that says which of the state's entries each row involves.

    Attributes:
        members: Each colour's entries as ones, (colours, n).
        met: The entry of each colour that each row meets, (colours, n); any, if it meets none.
    """

    def __init__(self, pattern: sparse.csr_array) -> None:
        pattern = sparse.csr_array((np.ones(pattern.nnz), pattern.indices, pattern.indptr))
        conflicts, colours = (pattern.T @ pattern).tocsr(), np.full(pattern.shape[0], -1)
        for entry, (start, stop) in enumerate(pairwise(conflicts.indptr.tolist())):
            taken = set(colours[conflicts.indices[start:stop]].tolist())
            colours[entry] = next(colour for colour in count() if colour not in taken)
        self.members = 1.0 * (colours == np.arange(colours.max() + 1)[:, None])
        self.met, (rows, entries) = np.zeros(self.members.shape, np.int32), pattern.tocoo().coords
        self.met[colours[entries], rows] = entries


class Tensor:
    """A bilinear form with the state's rows, as a sparse map from `function` to its entries."""

    def __init__(self, form: ufl.Form, function: fem.Function, colouring: Colouring) -> None:
        self.function, self._colouring, self._matrix = function, colouring, Matrix(form)
        self._data = FormData(form, lambda each: each is function)
        self.pattern = self._matrix.assemble().as_sparse().copy()
        self._rows = np.arange(self.pattern.shape[0]).repeat(np.diff(self.pattern.indptr))

    def current(self) -> sparse.csr_array:
        """The map, for the unknowns that are loaded."""
        if not self._data.unchanged():
            members, entries = self._colouring.members, self.pattern.nnz
            values = np.empty((entries, len(members)))
            for colour, ones in enumerate(members):
                assign(self.function, ones)
                values[:, colour] = self._matrix.assemble().as_sparse().data
            met, starts = (
                self._colouring.met.T[self._rows],
                np.arange(0, values.size + 1, len(members)),
            )
            self._map = sparse.csr_array(
                (values.ravel(), met.ravel(), starts), (entries, members.shape[1])
            )
            self._map.eliminate_zeros()
        return self._map


class Sparse:
    """What a `Tensor` gives at one step. It has the products of a `Matrix`."""

    def __init__(self, pattern: sparse.csr_array) -> None:
        arrays = np.zeros(pattern.nnz), pattern.indices, pattern.indptr
        self._matrix = sparse.csr_array(arrays, pattern.shape, copy=False)
        self.entries, self._transpose = self._matrix.data, self._matrix.T

    def apply(self, block: Floats) -> Floats:
        return (self._matrix @ block.T).T

    def apply_transpose(self, block: Floats) -> Floats:
        return (self._transpose @ block.T).T


class ProbedMatrix(Kept[Sparse]):
    """As `KeptMatrix`, by a `Tensor` of the same form."""

    def __init__(self, form: ufl.Form, symbols: Symbols, tensor: Tensor) -> None:
        super().__init__(form, symbols)
        self._tensor, self._map_owner = tensor, self._owner
        self.capacity = self._fitting(MATRIX_BYTES, BYTES_PER_ENTRY // 2 * tensor.pattern.nnz)

    def _assembled(self, step: Step, spare: Sparse | None) -> Sparse:
        if self._map_owner != step.owner:
            self._map, self._map_owner = self._tensor.current(), step.owner
        matrix = spare or Sparse(self._tensor.pattern)
        matrix.entries[:] = self._map @ self._symbols.values(self._tensor.function, step)
        return matrix


class ProbedSum:
    """The sum over a backward sweep of a form that is linear in `function` and in the adjoint."""

    def __init__(
        self, form: ufl.Form, symbols: Symbols, function: fem.Function, colouring: Colouring
    ) -> None:
        self._symbols, self._function, self._colouring = symbols, function, colouring
        self._matrix = Matrix(form)
        self._sweep: tuple[Hashable, int] = (None, 0)
        self._products: Floats = np.zeros(colouring.met.shape)
        self._total: sparse.csr_array | None = None

    def add(self, step: Step) -> None:
        """Count a step, unless it is counted already."""
        owner, lowest = self._sweep
        if step.owner != owner:
            self._products[:], self._total, lowest = 0.0, None, step.number + 1
        if step.number < lowest:
            symbols = self._symbols
            values = symbols.values(self._function, step)
            self._products += values[self._colouring.met] * symbols.values(symbols.adjoint, step)
            self._sweep = step.owner, step.number

    def total(self, z: Floats) -> sparse.csr_array:
        """Once every step has been added."""
        if self._total is None:
            self._symbols.unknowns.load(z)
            terms = []
            for ones, products in zip(self._colouring.members, self._products, strict=True):
                assign(self._function, ones)
                assign(self._symbols.adjoint, products)
                terms.append(self._matrix.assemble().as_sparse().data.copy())
            self._total = self._matrix.as_sparse().copy()
            self._total.data = np.sum(terms, axis=0)
        return self._total
