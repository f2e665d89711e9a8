"""The initial state as a function of the unknowns: stated, or the steady state.

All kinds have the methods of an `Equation`, on points w = (initial state, z).
"""

import inspect
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import ufl
from dolfinx import fem
from scipy import sparse
from ufl.algorithms import extract_coefficients

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import InputError
from oedtoolkit.fem.forms.assembly import owned_size
from oedtoolkit.fem.forms.clock import Clock
from oedtoolkit.fem.forms.fields import nodal_values
from oedtoolkit.fem.forms.resolution import cell_volumes
from oedtoolkit.fem.mesh.entities import original_cells
from oedtoolkit.fem.mesh.locating import Located
from oedtoolkit.fem.priors.unknowns import Unknowns
from oedtoolkit.fem.sensors.point_values import PointValues, as_expression
from oedtoolkit.fem.solve.boundary import Boundary
from oedtoolkit.fem.solve.equation import Multipliers
from oedtoolkit.fem.solve.facet_fields import check_points
from oedtoolkit.fem.solve.prescribed import NodalData, Prescribed
from oedtoolkit.fem.solve.state_solver import StateSolver
from oedtoolkit.parallel.collectives import large

type Expr = ufl.core.expr.Expr


class StatedStart:
    """A known state, or one that is interpolated from `initial(m)`. Collective.

    It has the values that the user's Functions and Constants have when it is made.
    """

    def __init__(self, space: fem.FunctionSpace, initial: Any, unknowns: Unknowns) -> None:
        self._size, data = owned_size(space), []
        if callable(initial) and not isinstance(initial, ufl.core.expr.Expr):
            self._known = np.zeros(self._size)
            data = list(_interpolations(space, _expression(space, initial, unknowns), unknowns))
        else:
            self._known = nodal_values(space, initial, "the initial state")
        self._given = Prescribed(unknowns.comm, self._size, data)
        self.affine, self.expressions = self._given.affine, self._given.expressions
        self.lasting = bool(data) and all(each.values.lasting for each in data)

    def solve(self, z: Floats) -> Floats:
        return np.concatenate([self._given.fill(self._known.copy(), z), z])

    def extend(self, w: Floats, directions: Floats) -> Floats:
        change = self._given.apply(self._given.jacobians(w[self._size :]), directions)
        return np.concatenate([change, directions], axis=-1)

    def reduce(self, w: Floats, loads: Floats) -> tuple[Floats, Multipliers]:
        on_state, jacobians = loads[..., : self._size], self._given.jacobians(w[self._size :])
        total = loads[..., self._size :] + self._given.apply_transpose(jacobians, on_state)
        return total, Multipliers(on_state[..., :0], on_state)

    def curvature(self, w: Floats, multipliers: Multipliers) -> Callable[[Floats], Floats]:
        bend = self._given.curvature(w[self._size :], multipliers.prescribed)

        def act(directions: Floats) -> Floats:
            result = np.zeros(directions.shape)
            result[..., self._size :] = bend(directions[..., self._size :])
            return result

        return act


class SteadyStart:
    """The state at which u_t = 0, under the sources and boundary data of one time. Collective."""

    expressions: tuple[Expr, ...] = ()

    def __init__(self, solver: StateSolver, guess: Floats, clock: Clock, time: float) -> None:
        self._solver, self._guess, self._clock, self._time = solver, guess, clock, time
        self._equation = solver.equation

    @property
    def affine(self) -> bool:
        return self._equation.affine

    def solve(self, z: Floats) -> Floats:
        self._clock.set(self._time)
        return self._solver.solve(z, self._warm_start)

    def extend(self, w: Floats, directions: Floats) -> Floats:
        self._clock.set(self._time)
        return self._equation.extend(w, directions)

    def reduce(self, w: Floats, loads: Floats) -> tuple[Floats, Multipliers]:
        self._clock.set(self._time)
        return self._equation.reduce(w, loads)

    def curvature(self, w: Floats, multipliers: Multipliers) -> Callable[[Floats], Floats]:
        self._clock.set(self._time)
        curvature = self._equation.curvature(w, multipliers)

        def act(directions: Floats) -> Floats:
            self._clock.set(self._time)
            return curvature(directions)

        return act

    @cached_property
    def _warm_start(self) -> Floats:
        return self._solver.warm_start(self._guess)[0]


class BoundedStart:
    """A stated start, but with the boundary data of that time at some entries. Collective.

    The midpoint rule averages a boundary value with the one before. For an algebraic field, that
    would bring in an initial value that means nothing.
    """

    def __init__(
        self,
        stated: StatedStart,
        boundary: Boundary,
        entries: np.ndarray,
        clock: Clock,
        time: float,
    ) -> None:
        self._stated, self._boundary, self._entries = stated, boundary, entries
        self._rewind, self._size = partial(clock.set, time), len(entries)
        self.affine, self.expressions = stated.affine, stated.expressions

    def solve(self, z: Floats) -> Floats:
        self._rewind()
        w, dofs = self._stated.solve(z), self._boundary.dofs
        w[dofs] = np.where(self._entries[dofs], self._boundary.values(z), w[dofs])
        return w

    def extend(self, w: Floats, directions: Floats) -> Floats:
        self._rewind()
        change, boundary = self._stated.extend(w, directions), self._boundary
        own = boundary.apply(boundary.jacobians(w[self._size :]), directions)
        np.copyto(change[..., : self._size], own, where=self._entries)
        return change

    def reduce(self, w: Floats, loads: Floats) -> tuple[Floats, Multipliers]:
        self._rewind()
        own, rest = loads[..., : self._size] * self._entries, loads.copy()
        rest[..., : self._size] -= own
        total = self._stated.reduce(w, rest)[0]
        total += self._boundary.apply_transpose(self._boundary.jacobians(w[self._size :]), own)
        return total, Multipliers(own[..., :0], loads[..., : self._size])

    def curvature(self, w: Floats, multipliers: Multipliers) -> Callable[[Floats], Floats]:
        self._rewind()
        loads, size = multipliers.prescribed, self._size
        stated = self._stated.curvature(w, multipliers._replace(prescribed=loads * ~self._entries))
        bend = self._boundary.curvature(w[size:], loads * self._entries)

        def act(directions: Floats) -> Floats:
            result = stated(directions)
            result[..., size:] += bend(directions[..., size:])
            return result

        return act


type Start = StatedStart | SteadyStart | BoundedStart


def _expression(
    space: fem.FunctionSpace, initial: Callable[[Any], Any], unknowns: Unknowns
) -> Expr:
    advice = "initial(m) is given the unknowns, not coordinates. For a known state, give a Function"
    if "x" in list(inspect.signature(initial).parameters)[:1]:
        raise InputError(f"{advice}; or else call the argument m")
    try:
        stated = initial(unknowns.packed(unknowns.symbols))
    except (IndexError, ValueError, TypeError) as error:
        raise InputError(f"{advice}. It failed with {error!r}") from error
    expression = as_expression(stated, "the initial state")
    if expression.ufl_shape != tuple(space.value_shape):
        raise InputError(
            f"the initial state has shape {expression.ufl_shape}, but its space has "
            f"{tuple(space.value_shape)}: list every component, with 0 for a pressure"
        )
    return expression


def _interpolations(
    space: fem.FunctionSpace, value: Expr, unknowns: Unknowns
) -> Iterator[NodalData]:
    """Each field of a mixed space in turn, unless it starts at zero."""
    entries = [value[index] if index else value for index in np.ndindex(value.ufl_shape)]
    for field in _fields(space):
        count = int(np.prod(field.value_shape, dtype=int))
        own, entries = entries[:count], entries[count:]
        if not all(isinstance(entry, ufl.classes.Zero) for entry in own):
            yield _at_nodes(field, ufl.as_vector(own), unknowns, owned_size(space))


def _fields(space: fem.FunctionSpace) -> list[fem.FunctionSpace]:
    if not space.ufl_element().is_mixed:
        return [space]
    return [field for n in range(space.num_sub_spaces) for field in _fields(space.sub(n))]


def _at_nodes(field: fem.FunctionSpace, value: Expr, unknowns: Unknowns, owned: int) -> NodalData:
    """A node takes its value in the first of its cells, or its mean over them if it may jump."""
    mesh, dofmap, element, width = field.mesh, field.dofmap, field.element, len(value)
    places = element.interpolation_points
    if not element.interpolation_ident or len(places) * width != element.space_dimension:
        raise InputError(
            f"an initial state that depends on the unknowns needs Lagrange elements, not "
            f"{field.ufl_element()}: start that field at 0"
        )
    count = mesh.topology.index_map(mesh.topology.dim).size_local
    # The whole space's numbers of this field's entries, (cells, nodes, components).
    local = (dofmap.list[:count, :, None] * dofmap.bs + np.arange(dofmap.bs)).ravel()
    block, offset = np.divmod(local, dofmap.index_map_bs)
    numbers = (
        dofmap.index_map.local_to_global(block.astype(np.int32)) * dofmap.index_map_bs + offset
    )
    cells = large(mesh.comm).allgather(original_cells(mesh)[:count])
    order, first = np.argsort(np.concatenate(cells)), sum(map(len, cells[: mesh.comm.rank]))
    numbers = np.concatenate(large(mesh.comm).allgather(numbers)).reshape(-1, len(places), width)[
        order
    ]
    numbers = numbers.reshape(-1, width)
    _, leading, owner = np.unique(numbers[:, 0], return_index=True, return_inverse=True)
    sampled, means = leading, None
    if any(each.ufl_element().discontinuous for each in extract_coefficients(value)):
        # With these weights, linear elements on simplices keep the integral of a field of zones.
        sampled, sizes = np.arange(len(numbers)), large(mesh.comm).allgather(cell_volumes(mesh))
        weights = np.concatenate(sizes)[order].repeat(len(places))
        means = sparse.csr_array((weights / np.bincount(owner, weights)[owner], (owner, sampled)))
    position, node = np.divmod(sampled, len(places))
    host = order[position]
    mine = np.flatnonzero((first <= host) & (host < first + count))
    located = Located(
        mesh,
        np.concatenate(cells)[host],
        mine,
        (host[mine] - first).astype(np.int32),
        places[node[mine]],
        np.zeros((len(host), mesh.geometry.dim)),
    )
    check_points(unknowns, value, located, "the initial state")
    dofs = numbers[leading].ravel() - dofmap.index_map.local_range[0] * dofmap.index_map_bs
    rows = np.flatnonzero((dofs >= 0) & (dofs < owned))
    return NodalData(
        PointValues(value, list(unknowns.functions.values()), located, means), dofs[rows], rows
    )
