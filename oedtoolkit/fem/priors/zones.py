"""An unknown that is constant in each of some regions."""

from collections.abc import Mapping
from functools import cached_property
from itertools import groupby
from numbers import Real

import basix.ufl
import numpy as np
import ufl
from dolfinx import fem, la
from dolfinx.mesh import Mesh, MeshTags
from mpi4py.MPI import Intracomm

from oedtoolkit.core.arrays import Floats, Indices, finite
from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.fem.forms.groups import cell_count, grouped_space
from oedtoolkit.fem.mesh.locating import Located
from oedtoolkit.fem.mesh.tagged import Name, TaggedMesh
from oedtoolkit.fem.priors.vectors import VectorPrior
from oedtoolkit.parallel.collectives import summed

type Expr = ufl.core.expr.Expr
type Regions = TaggedMesh | MeshTags | fem.Function

# The mark of a cell that has no tag.
UNTAGGED = np.iinfo(np.int64).min


class Zones:
    """One number for each region, such as a conductivity, as a field that is constant in each.

    Zones are independent. Forms do not grow with their number. Collective on the mesh.

    Args:
        regions: A mesh from `read_mesh`, DOLFINx's tags of cells, or a DG0 Function of whole
            numbers, as `read_raster` gives.
        prior: A `Normal`, `LogNormal` or `Uniform` prior for all the zones, whose arguments may
            have one entry for each. Or a dict by a region's name or number, of such priors and of
            numbers. A zone with a number is known.
        elsewhere: The known value in cells that are in none of the zones.

    Attributes:
        names: Those of the unknown zones, in the order of results.
        known: The others' values, by name.
    """

    def __init__(
        self,
        regions: Regions,
        prior: VectorPrior | Mapping[Name, VectorPrior | float],
        elsewhere: float | None = None,
    ) -> None:
        marks = _Marks(regions)
        self.topology = marks.topology
        laws = _by_zone(prior, marks)
        labels = [marks.label(zone) for zone in laws]
        zones = marks.zones(list(laws), elsewhere is not None)
        unknown = np.array([isinstance(law, VectorPrior) for law in laws.values()])
        if not unknown.any():
            raise InputError("every zone is known: give at least one a prior")
        named = dict(zip(labels, laws.values(), strict=True))
        self.known = {n: float(law) for n, law in named.items() if not isinstance(law, VectorPrior)}
        self.names = [name for name in named if name not in self.known]
        self.shape, self.size = (len(self.names),), len(self.names)
        self._families = _families([law for law in laws.values() if isinstance(law, VectorPrior)])
        # Cells in no zone have the number −1, and so take the last entry.
        self._entry = np.append(np.where(unknown, unknown.cumsum() - 1, -1), -1)[zones]
        rest = 0.0 if elsewhere is None else _number(elsewhere, "the value elsewhere")
        self._fixed = np.array([*(self.known.get(name, 0.0) for name in labels), rest])[zones]

    def value(self, z: Floats) -> Floats:
        """The unknown zones' values at their standard normals, (..., size)."""
        values = np.empty(z.shape)
        for entries, prior in self._families:
            values[..., entries] = prior.value(z[..., entries])
        return values

    def normal(self, value: Floats) -> Floats:
        """The z that gives these values; NaN outside a prior's support."""
        value, normals = np.broadcast_to(value, self.shape), np.empty(self.size)
        for entries, prior in self._families:
            normals[entries] = prior.normal(value[entries])
        return normals

    def space(self, mesh: Mesh) -> fem.FunctionSpace:
        """That of z, with one entry for each unknown zone. Known cells borrow the first."""
        element = basix.ufl.element("DG", mesh.basix_cell(), 0)
        return grouped_space(mesh, element, self._entry.clip(0), self.size)

    def symbol(self, z: fem.Function) -> Expr:
        """The field in UFL, for z in `space`."""
        space = fem.functionspace(z.function_space.mesh, ("DG", 0))
        total = _by_cell(space, self._fixed)
        for entries, prior in self._families:
            table = np.zeros((3, self.size + 1))
            table[:, entries] = np.ones(len(entries)), *prior.arguments
            inside, offset, scale = (_by_cell(space, row[self._entry]) for row in table)
            total = total + inside * prior.entry(offset, scale, z)
        return total

    def at(self, located: Located) -> tuple[Indices, Floats]:
        """The unknown zone at each point, or −1; and there the known value. Collective."""
        found = np.zeros((2, len(located.hosts)))
        found[:, located.mine] = self._entry[located.cells], self._fixed[located.cells]
        entries, known = summed(located.mesh.comm, found)
        return entries.astype(np.intp), known

    def field(self, mesh: Mesh, values: Floats, known: bool = True) -> fem.Function:
        """A DG0 Function with these values in the unknown zones. The rest are `known`, or zero."""
        by_cell = np.append(values, 0.0)[self._entry] + known * self._fixed
        return _by_cell(fem.functionspace(mesh, ("DG", 0)), by_cell)


class _Marks:
    """A whole number for each of this rank's cells, and the numbers that make up each region."""

    def __init__(self, regions: Regions) -> None:
        self._tagged = regions if isinstance(regions, TaggedMesh) else None
        tags = self._tagged.marks[self._tagged.mesh.topology.dim] if self._tagged else regions
        if isinstance(tags, MeshTags):
            self.topology = getattr(tags.topology, "_cpp_object", tags.topology)
            if tags.dim != self.topology.dim:
                raise InputError("zones need tags of cells, not of facets")
            cells = self.topology.index_map(tags.dim)
            marks = np.full(cells.size_local + cells.num_ghosts, float(UNTAGGED))
            marks[tags.indices] = tags.values
        elif isinstance(tags, fem.Function) and _is_dg0(space := tags.function_space):
            self.topology = space.mesh.topology._cpp_object
            tags.x.scatter_forward()
            marks = tags.x.array[space.dofmap.list[: cell_count(space.mesh), 0]]
        else:
            raise InputError(
                "zones need a mesh from read_mesh, tags of cells, or a scalar DG0 Function; not "
                f"this {type(regions).__name__}"
            )
        self._cells = self.topology.index_map(self.topology.dim)
        self._comm: Intracomm = self.topology.comm
        marks = self._with_ghosts(marks)
        self._present = np.unique(np.concatenate(self._comm.allgather(np.unique(marks))))
        if (broken := self._present[self._present != self._present.round()]).size:
            raise InputError(f"zones are marked by whole numbers, unlike {broken[0]:g}")
        self._marks = np.searchsorted(self._present, marks)

    @cached_property
    def regions(self) -> dict[Name, tuple[int, ...]]:
        """The marks of each region that has cells, by its name, or else its number."""
        present = {int(mark) for mark in self._present} - {UNTAGGED}
        if self._tagged is None:
            return {mark: (mark,) for mark in sorted(present)}
        listed: dict[Name, tuple[int, ...]] = {}
        for tag, own in self._tagged.regions.items():  # Several may have one name.
            listed[tag.key] = listed.get(tag.key, ()) + own
        return {name: own for name, own in listed.items() if present.intersection(own)}

    def label(self, zone: Name) -> str:
        """A zone's name in results."""
        return str(self._found(zone)[0])

    def zones(self, wanted: list[Name], may_lack: bool) -> Indices:
        """Which of the `wanted` regions holds each cell, or −1."""
        zone_of = np.full(len(self._present), -1)
        for number, zone in enumerate(wanted):
            own = np.array(self._found(zone)[1])
            places = np.searchsorted(self._present, own).clip(max=len(zone_of) - 1)
            places = places[self._present[places] == own]
            if (other := zone_of[places].max()) >= 0:
                raise InputError(
                    f"the zones {wanted[other]!r} and {zone!r} share cells: give a dict of priors "
                    "for regions that do not overlap"
                )
            zone_of[places] = number
        if not may_lack and (zone_of < 0).any():
            missed = set(self._present[zone_of < 0].tolist())
            left = [repr(name) for name, own in self.regions.items() if missed.intersection(own)]
            which = f"those of {listing(left)}" if left else "they have no tag"
            raise InputError(
                f"some cells are in no zone ({which}): list their regions too, or give their "
                "value as elsewhere="
            )
        return zone_of[self._marks]

    def _found(self, zone: Name) -> tuple[Name, tuple[int, ...]]:
        """What a zone is called in results, and its marks."""
        if zone in self.regions:
            return zone, self.regions[zone]
        marks = self._tagged.regions if self._tagged else {}
        tags = [tag for tag in marks if tag.number == zone and tag.key in self.regions]
        if len(tags) != 1:
            there = listing(map(repr, self.regions), 40)
            raise InputError(f"no single region is called {zone!r}: there are {there}")
        name, own = tags[0].key, marks[tags[0]]
        return name if own == self.regions[name] else zone, own

    def _with_ghosts(self, marks: Floats) -> Floats:
        """Users often tag only the cells that they own."""
        shared = la.vector(self._cells)
        shared.array[:] = marks
        shared.scatter_forward()
        return shared.array


def _by_zone(prior: object, marks: _Marks) -> dict[Name, VectorPrior | float]:
    """A prior on one number, or a known value, for each zone."""
    if isinstance(prior, VectorPrior):
        if not marks.regions:
            raise InputError("the mesh has no tagged regions to make zones of")
        if prior.shape not in ((), (len(marks.regions),)):
            raise InputError(
                f"there are {len(marks.regions)} zones, but their prior has {prior.size} entries"
            )
        return {
            zone: prior.select(n) if prior.shape else prior for n, zone in enumerate(marks.regions)
        }
    if not isinstance(prior, Mapping) or not prior:
        raise InputError("zones take a Normal, LogNormal or Uniform prior, or a dict by region")
    return {
        zone: law
        if isinstance(law, VectorPrior) and not law.shape
        else _number(law, f"the zone {zone!r}, if it has no prior on one number,")
        for zone, law in prior.items()
    }


def _families(laws: list[VectorPrior]) -> list[tuple[Indices, VectorPrior]]:
    """The zones whose priors are of each type, with one prior for them all."""

    def family(number: int) -> str:
        return type(laws[number]).__name__

    grouped = [list(own) for _, own in groupby(sorted(range(len(laws)), key=family), family)]
    return [(np.array(own), laws[own[0]].joined([laws[n] for n in own])) for own in grouped]


def _number(value: object, what: str) -> float:
    if not isinstance(value, Real):
        raise InputError(f"{what} must be a number, not a {type(value).__name__}")
    return float(finite(float(value), what))


def _is_dg0(space: fem.FunctionSpace) -> bool:
    element = space.ufl_element()
    return element.discontinuous and element.embedded_superdegree == 0 and not space.value_shape


def _by_cell(space: fem.FunctionSpace, values: Floats) -> fem.Function:
    function = fem.Function(space)
    function.x.array[space.dofmap.list[:, 0]] = values
    return function
