"""Convergence of a state whose fields have different units.

Beside a pressure of 10⁷ Pa, any step in a concentration of 10⁻⁶ looks small. So each field, and
each component of a vector, is measured against its own size.
"""

from functools import cached_property

import numpy as np
from dolfinx import fem

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.fem.forms.assembly import owned_size
from oedtoolkit.fem.forms.linear_solver import LinearSolver
from oedtoolkit.parallel.collectives import summed

# A field that should be zero holds only rounding errors, and never settles against its own size. So
# it counts as at least this many times those errors, and this share of the whole state.
ROUNDING_ERRORS, LEAST_SHARE = 1e12, 1e-30
# The errors cost a solve to estimate, and cannot matter while every field has this share.
PLAIN_SHARE = 1e-2


class Scales:
    """The size of each field of a state. Collective.

    Args:
        solver: That of the state's Jacobian, which must be factorised when sizes are asked for.

    Attributes:
        several: Whether there is more than one field or component.
    """

    def __init__(self, space: fem.FunctionSpace, solver: LinearSolver) -> None:
        self._space, self._solver, self._comm = space, solver, space.mesh.comm
        self.several = space.num_sub_spaces > 1

    def of(self, *states: Floats) -> Floats | float:
        """What to divide each entry by, so that all the fields of the largest state weigh alike."""
        if not self.several:
            return 1.0
        state = np.abs(states).max(axis=0)
        sizes = self._norms(state)
        whole = np.linalg.norm(sizes)
        if sizes.min() < PLAIN_SHARE * whole:
            floor = np.fmax(ROUNDING_ERRORS * self._rounding(state), LEAST_SHARE * whole)
            sizes = sizes.clip(floor, whole)
        return sizes[self._fields] if whole else 1.0

    def _rounding(self, state: Floats) -> Floats:
        """About how far rounding in the residual's terms moves each field."""
        # With random signs the terms no longer cancel, which shows their size.
        errors = np.finfo(float).eps * self._solver.matrix.apply(self._signs[0] * state)
        return self._norms(self._solver.solve(self._signs[1] * errors, around=state))

    def _norms(self, values: Floats) -> Floats:
        squares = np.bincount(self._fields, values**2, len(self._parts)).astype(float)
        return np.sqrt(summed(self._comm, squares))

    @cached_property
    def _signs(self) -> Floats:
        return np.sign(np.random.default_rng(self._comm.rank).normal(size=(2, len(self._fields))))

    @cached_property
    def _parts(self) -> list[fem.FunctionSpace]:
        return _scalar_parts(self._space)

    @cached_property
    def _fields(self) -> Indices:
        """The number of the part that each of this rank's entries belongs to."""
        fields = np.zeros(owned_size(self._space), dtype=np.intp)
        for number, part in enumerate(self._parts):
            entries = part.dofmap.list
            fields[entries[entries < len(fields)]] = number
        return fields


def _scalar_parts(space: fem.FunctionSpace) -> list[fem.FunctionSpace]:
    subspaces = map(space.sub, range(space.num_sub_spaces))
    return [part for each in subspaces for part in _scalar_parts(each)] or [space]
