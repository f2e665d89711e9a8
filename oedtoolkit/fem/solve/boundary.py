"""The state's prescribed entries, u = g(z), with their derivatives."""

from collections.abc import Callable
from functools import partial

import numpy as np
from dolfinx import fem
from dolfinx.mesh import Mesh, compute_incident_entities
from numpy.typing import NDArray
from scipy import sparse

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import InputError
from oedtoolkit.fem.forms.assembly import owned_size
from oedtoolkit.fem.forms.clock import Clock, with_time
from oedtoolkit.fem.forms.fields import marker
from oedtoolkit.fem.forms.reuse import Data
from oedtoolkit.fem.mesh.entities import local_entities
from oedtoolkit.fem.mesh.locating import Locator
from oedtoolkit.fem.priors.unknowns import Unknowns
from oedtoolkit.fem.sensors.point_values import PointValues, as_expression
from oedtoolkit.fem.solve.facet_fields import check_points
from oedtoolkit.fem.solve.pde import PDE, Dirichlet, TransientPDE
from oedtoolkit.fem.solve.prescribed import NodalData, Prescribed
from oedtoolkit.parallel.collectives import owned_range


class Boundary(Prescribed):
    """All the Dirichlet conditions of a PDE. Collective.

    Attributes:
        conditions: dolfinx conditions on the same entries, for assembly.
        dofs: This rank's prescribed entries.
    """

    def __init__(
        self, pde: PDE | TransientPDE, unknowns: Unknowns, clock: Clock | None = None
    ) -> None:
        self._scratch, size = fem.Function(pde.space), owned_size(pde.space)
        self._known = [bc for bc in pde.bcs if not isinstance(bc, Dirichlet)]
        self.conditions: list[fem.DirichletBC] = []
        last = np.full(size, -1)
        data = {}
        for number, condition in enumerate(pde.bcs):
            if isinstance(condition, Dirichlet):
                condition, data[number] = _bind(condition, unknowns, clock, size)
            self.conditions.append(condition)
            dofs, count = condition.dof_indices()
            if not unknowns.comm.allreduce(count):
                raise InputError(f"bcs[{number}] holds at no node: check how it was located")
            last[dofs[:count]] = number
        self.dofs = np.flatnonzero(last >= 0)
        self._known_dofs = np.flatnonzero((last >= 0) & ~np.isin(last, list(data)))
        self._holding = [
            (make, dofs[last[dofs] == number], rows[last[dofs] == number])
            for number, (make, dofs, rows) in data.items()
        ]
        super().__init__(unknowns.comm, size, self._evaluated())
        own = {id(each) for each in unknowns.functions.values()}
        self._given = Data(
            pde.space.mesh,
            self.expressions,
            lambda each: id(each) in own or (clock is not None and clock.drives(each)),
        )
        self._given.unchanged()

    def values(self, z: Floats) -> Floats:
        """g(z), in the order of `dofs`."""
        self._refresh()
        return self.fill(self._known_state(), z)[self.dofs]

    def jacobians(self, z: Floats) -> list[sparse.csr_array]:
        self._refresh()
        return super().jacobians(z)

    def curvature(self, z: Floats, loads: Floats) -> Callable[[Floats], Floats | float]:
        self._refresh()
        return super().curvature(z, loads)

    def arrays(self) -> list[Floats]:
        """This rank's share of all that a user may change in the conditions. Not collective."""
        return [self._known_state()[self._known_dofs], *self._given.arrays()]

    def _refresh(self) -> None:
        """`PointValues` freeze the user's Constants and Functions, so a change needs new ones."""
        if self._given.arrays() and not self._given.unchanged():
            self._take(self._evaluated())

    def _evaluated(self) -> list[NodalData]:
        return [NodalData(make(), dofs, rows) for make, dofs, rows in self._holding]

    def _known_state(self) -> Floats:
        state = self._scratch.x.array
        for condition in self._known:
            condition.set(state)
        return state


def _bind(
    condition: Dirichlet, unknowns: Unknowns, clock: Clock | None, owned: int
) -> tuple[fem.DirichletBC, tuple[Callable[[], PointValues], Indices, Indices]]:
    """A condition on the same entries, and its `NodalData` with the values yet to be made."""
    space, mesh = condition.space, condition.space.mesh
    element, tdim = space.ufl_element(), mesh.topology.dim
    if element.is_mixed or element.family_name != "P" or element.discontinuous:
        raise InputError(f"Dirichlet needs a continuous Lagrange space or subspace, not {element}")
    m = unknowns.packed(unknowns.symbols)
    value = as_expression(
        with_time(condition.value, [m], clock, "a Dirichlet value"), "a Dirichlet value"
    )
    if value.ufl_shape != tuple(space.value_shape):
        raise InputError(
            f"a Dirichlet value has shape {value.ufl_shape}, but its space has {space.value_shape}"
        )
    alone = space.collapse()[0] if space.component() else space
    mesh.topology.create_connectivity(tdim - 1, tdim)
    facets = local_entities(mesh, tdim - 1, condition.facets, "a Dirichlet condition")
    dofs, own_numbers = pairs = fem.locate_dofs_topological((space, alone), tdim - 1, facets)
    width = alone.dofmap.index_map_bs
    nodes, node = np.unique(own_numbers[dofs < owned] // width, return_inverse=True)
    mine, total = owned_range(mesh.comm, len(nodes))
    if not total:
        raise InputError("a Dirichlet condition was given no facets")
    points = mesh.comm.allgather(alone.tabulate_dof_coordinates()[nodes, : mesh.geometry.dim])
    # Data may jump at the last node, as zones do, so only the facets' own cells are searched.
    located = Locator(mesh, _cells_beside(mesh, facets)).locate(np.vstack(points))
    check_points(unknowns, value, located, "a Dirichlet value")
    make = partial(PointValues, value, list(unknowns.functions.values()), located, clock=clock)
    rows = (mine.start + node) * width + own_numbers[dofs < owned] % width
    zero = fem.dirichletbc(fem.Function(alone), pairs, space)
    return zero, (make, dofs[dofs < owned], rows)


def _cells_beside(mesh: Mesh, facets: NDArray[np.int32]) -> Indices:
    """This rank's own cells that have a facet which any rank lists."""
    tdim = mesh.topology.dim
    marks = marker(mesh, compute_incident_entities(mesh.topology, facets, tdim - 1, tdim))
    owned = marks.function_space.dofmap.list[: mesh.topology.index_map(tdim).size_local, 0]
    return np.flatnonzero(marks.x.array[owned])
