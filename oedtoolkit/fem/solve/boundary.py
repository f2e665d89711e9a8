"""The state's prescribed entries, u = g(z), with their derivatives."""

import numpy as np
from dolfinx import fem
from dolfinx.mesh import Mesh, compute_incident_entities
from numpy.typing import NDArray

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import InputError
from oedtoolkit.fem.forms.assembly import owned_size
from oedtoolkit.fem.forms.clock import Clock, with_time
from oedtoolkit.fem.forms.fields import marker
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
        holding = [
            NodalData(values, dofs[last[dofs] == number], rows[last[dofs] == number])
            for number, (values, dofs, rows) in data.items()
        ]
        super().__init__(unknowns.comm, size, holding)

    def values(self, z: Floats) -> Floats:
        """g(z), in the order of `dofs`."""
        return self.fill(self._known_state(), z)[self.dofs]

    def known_values(self) -> Floats:
        """What dolfinx's conditions prescribe, which a user may change."""
        return self._known_state()[self._known_dofs]

    def _known_state(self) -> Floats:
        state = self._scratch.x.array
        for condition in self._known:
            condition.set(state)
        return state


def _bind(
    condition: Dirichlet, unknowns: Unknowns, clock: Clock | None, owned: int
) -> tuple[fem.DirichletBC, NodalData]:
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
    facets = np.asarray(condition.facets, dtype=np.int32)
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
    values = PointValues(value, list(unknowns.functions.values()), located, clock=clock)
    rows = (mine.start + node) * width + own_numbers[dofs < owned] % width
    zero = fem.dirichletbc(fem.Function(alone), pairs, space)
    return zero, NodalData(values, dofs[dofs < owned], rows)


def _cells_beside(mesh: Mesh, facets: NDArray[np.int32]) -> Indices:
    """This rank's own cells that have a facet which any rank lists."""
    tdim = mesh.topology.dim
    marks = marker(mesh, compute_incident_entities(mesh.topology, facets, tdim - 1, tdim))
    owned = marks.function_space.dofmap.list[: mesh.topology.index_map(tdim).size_local, 0]
    return np.flatnonzero(marks.x.array[owned])
