"""A mesh with named regions, surfaces, edges and points, and the data on its cells."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping

import numpy as np
import ufl
from dolfinx import fem
from dolfinx.mesh import Mesh, MeshTags, exterior_facet_indices
from numpy.typing import NDArray

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import InputError, counted, listing
from oedtoolkit.fem.mesh.entities import entities_with
from oedtoolkit.fem.mesh.formats.contents import Tag
from oedtoolkit.fem.mesh.marking import ByValue, Markers
from oedtoolkit.fem.mesh.preparing import Labels

type Name = str | int | Tag
"""A tag, or its name or number."""


class TaggedMesh:
    """What `read_mesh` gives. Each method takes tags by name or number, and uses their union.

    Attributes:
        mesh: The DOLFINx mesh.
        cell_tags: The tagged cells, with the file's numbers. `MeshTags` hold one value per entity,
            so a tag with no number, and an overlap of tags, has a new one, above the file's.
            If data or unnumbered sets cut across the file's numbered groups, it holds only those.
        facet_tags: The same for facets.
        marks: By dimension, `MeshTags` that tell all the tags apart. The measures use these.
        regions: The cells' tags, with their values in `marks`.
        surfaces: The same for facets.
        edge_groups: The edges' tags. In 2-D they are the surfaces.
        point_groups: The tags of points and of sets of nodes.
        left_out: What the file holds and this does not, in phrases.
    """

    def __init__(
        self,
        mesh: Mesh,
        marks: Mapping[int, MeshTags],
        tags: Mapping[int, MeshTags],
        labels: Labels,
    ) -> None:
        self._dim = dim = mesh.topology.dim
        self.mesh, self.cell_tags, self.facet_tags = mesh, tags[dim], tags[dim - 1]
        self.regions: Markers = labels.marked[dim].markers
        self.surfaces: Markers = labels.marked[dim - 1].markers
        self.edge_groups: Markers = labels.marked[1].markers
        self.point_groups, self.left_out = list(labels.points), labels.left_out
        self.marks, self._points, self._changes = marks, labels.points, labels.changes
        self._by_value = {own: ByValue(each.values) for own, each in marks.items()}
        cells = mesh.topology.original_cell_index
        self._data = {name: values[cells] for name, values in labels.data.items()}
        self._gaps = {name: np.isnan(x).any(axis=1).sum() for name, x in labels.data.items()}
        self._kinds: dict[str, Collection[Tag]] = {
            "region": self.regions,
            "surface": self.surfaces,
            "edge group": self.edge_groups,
            "point group": self.point_groups,
        }
        self._aliases, self._named = labels.aliases, defaultdict[tuple[str, Name], list[Tag]](list)
        for kind, listed in self._kinds.items():
            for tag in listed:
                for name in (each for each in (tag, *tag) if each is not None):
                    self._named[kind, name].append(tag)

    def __repr__(self) -> str:
        changes = "".join(f"; {change}" for change in self._changes)
        return f"TaggedMesh({self._contents()}{changes})"

    def cells(self, *names: Name) -> NDArray[np.int32]:
        """The sorted local indices of the cells in these regions, ghosts included."""
        return self._entities(self._dim, self._values("region", self.regions, names))

    def facets(self, *names: Name) -> NDArray[np.int32]:
        """The sorted local indices of the facets on these surfaces, ghosts included."""
        return self._entities(self._dim - 1, self._values("surface", self.surfaces, names))

    def edges(self, *names: Name) -> NDArray[np.int32]:
        """The sorted local indices of the edges in these groups, ghosts included."""
        return self._entities(1, self._values("edge group", self.edge_groups, names))

    def vertices(self, *names: Name) -> NDArray[np.int32]:
        """The sorted local indices of the vertices in these point groups, ghosts included."""
        nodes = [np.empty(0, np.intp)]
        for tag in self._find("point group", names):
            own, _, on_cells = self._points[tag]
            if not on_cells:
                raise InputError(
                    f"the point group {tag} is not all on vertices of the cells: embed its points "
                    "in the mesh, or use their coordinates, from points()"
                )
            nodes.append(own)
        return entities_with(self.mesh, 0, np.unique(np.concatenate(nodes))[:, None])[0]

    def points(self, *names: Name) -> Floats:
        """The coordinates (n, dim) of these point groups, in the file's order, on every rank."""
        if not (tags := self._find("point group", names)):
            raise InputError(f"name a point group: the mesh has {self._contents()}")
        nodes, points = (np.concatenate([self._points[tag][k] for tag in tags]) for k in (0, 1))
        return points[np.sort(np.unique(nodes, return_index=True)[1])]

    def cell_data(self, name: str, fill: float | None = None) -> fem.Function:
        """One of the file's arrays, as a Function that is constant on each cell. Collective.

        Args:
            fill: The value on cells for which the file gives none.
        """
        if name not in self._data:
            raise InputError(f"the mesh has no cell data {name!r}: it has {self._contents()}")
        values = self._data[name]
        if self._gaps[name]:
            if fill is None:
                missing = counted(int(self._gaps[name]), "cell")
                raise InputError(f"{name!r} has no value on {missing}: give one, as fill=")
            values = np.where(np.isnan(values), fill, values)
        element = ("DG", 0) if values.shape[1] == 1 else ("DG", 0, values.shape[1:])
        space = fem.functionspace(self.mesh, element)
        function = fem.Function(space, name=name)
        function.x.array.reshape(values.shape)[space.dofmap.list[:, 0]] = values
        return function

    def dx(self, *names: Name) -> ufl.Measure:
        """The measure of these regions, or with no name of the whole domain.

        DOLFINx refuses a form that mixes it with `ufl.dx`: use `dx()` there. Likewise for `ds`.
        """
        return self._measure("dx", self._dim, self._values("region", self.regions, names))

    def ds(self, *names: Name) -> ufl.Measure:
        """The measure of these parts of the boundary, or with no name of all of it. Collective."""
        for name in names:
            if not self._has_facets(name, outer=True):
                raise InputError(f"the surface {name!r} lies inside the mesh: use dS({name!r})")
        return self._measure("ds", self._dim - 1, self._values("surface", self.surfaces, names))

    def dS(self, *names: Name) -> ufl.Measure:
        """The measure of these surfaces inside the mesh, or with no name of all inner facets.

        Collective.
        """
        for name in names:
            if not self._has_facets(name, outer=False):
                raise InputError(f"the surface {name!r} lies on the boundary: use ds({name!r})")
        return self._measure("dS", self._dim - 1, self._values("surface", self.surfaces, names))

    def _has_facets(self, name: Name, outer: bool) -> bool:
        facets, topology = self.facets(name), self.mesh.topology
        owned = facets[facets < topology.index_map(self._dim - 1).size_local]
        on_boundary = np.isin(owned, exterior_facet_indices(topology))
        return bool(self.mesh.comm.allreduce(int((on_boundary == outer).sum())))

    def _measure(self, kind: str, dim: int, values: tuple[int, ...]) -> ufl.Measure:
        where = values or "everywhere"
        return ufl.Measure(
            kind, domain=self.mesh, subdomain_id=where, subdomain_data=self.marks[dim]
        )

    def _entities(self, dim: int, values: tuple[int, ...]) -> NDArray[np.int32]:
        if not values:
            return np.empty(0, np.int32)
        return self.marks[dim].indices[self._by_value[dim].rows(values)]

    def _values(self, kind: str, markers: Markers, names: tuple[Name, ...]) -> tuple[int, ...]:
        return tuple(sorted({value for tag in self._find(kind, names) for value in markers[tag]}))

    def _find(self, kind: str, names: tuple[Name, ...]) -> list[Tag]:
        found = []
        for name in names:
            tags = self._named.get((kind, name)) if isinstance(name, Hashable) else None
            if not tags and isinstance(name, str) and name in self._aliases:
                name = self._aliases[name]
                tags = self._named.get((kind, name))
            if not tags:
                raise InputError(f"the mesh has no {kind} {name!r}: it has {self._contents()}")
            if len(tags) > 1 and not isinstance(name, str):
                raise InputError(f"{kind} {name} could be any of {listing(tags)}: give its name")
            found += tags
        return found

    def _contents(self) -> str:
        topology = self.mesh.topology
        count = topology.index_map(topology.dim).size_global
        said = [f"{count} {topology.cell_name()} cells"]
        for kind, tags in self._kinds.items():
            if kind in ("region", "surface") or (tags and (topology.dim == 3 or "point" in kind)):
                said.append(f"{kind}s: {listing(tags, 40) or 'none'}")
        if self._data:
            said.append(f"cell data: {listing(map(repr, self._data), 40)}")
        if self.left_out:
            said.append(f"left out: {listing(self.left_out, 20)}")
        return "; ".join(said)
