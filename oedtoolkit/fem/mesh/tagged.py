"""A mesh with named regions and surfaces."""

from dataclasses import dataclass

import numpy as np
import ufl
from dolfinx.mesh import Mesh, MeshTags, exterior_facet_indices
from numpy.typing import NDArray

from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.fem.mesh.formats import Tag

type Name = str | int
"""A tag's name or number."""

type Markers = dict[Tag, tuple[int, ...]]
"""The values in a `MeshTags` that stand for each tag."""


@dataclass(frozen=True, eq=False, repr=False)
class TaggedMesh:
    """What `read_mesh` gives. Each method takes tags by name or number, and uses their union.

    Attributes:
        mesh: The DOLFINx mesh.
        cell_tags: The tagged cells, with the file's numbers. `MeshTags` hold one value per entity,
            so each overlap of tags has a new number, above the file's.
        facet_tags: The same for facets.
        regions: The cells' tags, with their values in `cell_tags`.
        surfaces: The facets' tags, with their values in `facet_tags`.
    """

    mesh: Mesh
    cell_tags: MeshTags
    facet_tags: MeshTags
    regions: Markers
    surfaces: Markers

    def __repr__(self) -> str:
        return f"TaggedMesh({self._contents()})"

    def cells(self, *names: Name) -> NDArray[np.int32]:
        """The sorted local indices of the cells in these regions, ghosts included."""
        return self.cell_tags.indices[np.isin(self.cell_tags.values, self._values("region", names))]

    def facets(self, *names: Name) -> NDArray[np.int32]:
        """The sorted local indices of the facets on these surfaces, ghosts included."""
        values = self._values("surface", names)
        return self.facet_tags.indices[np.isin(self.facet_tags.values, values)]

    def dx(self, *names: Name) -> ufl.Measure:
        """The measure of these regions, or with no name of the whole domain.

        DOLFINx refuses a form that mixes it with `ufl.dx`: use `dx()` there. Likewise for `ds`.
        """
        return self._measure("dx", self.cell_tags, self._values("region", names))

    def ds(self, *names: Name) -> ufl.Measure:
        """The measure of these parts of the boundary, or with no name of all of it. Collective."""
        boundary = exterior_facet_indices(self.mesh.topology)
        for name in names:
            if not self.mesh.comm.allreduce(int(np.isin(self.facets(name), boundary).sum())):
                raise InputError(f"the surface {name!r} lies inside the mesh: use dS({name!r})")
        return self._measure("ds", self.facet_tags, self._values("surface", names))

    def dS(self, *names: Name) -> ufl.Measure:
        """The measure of these surfaces inside the mesh, or with no name of all inner facets."""
        return self._measure("dS", self.facet_tags, self._values("surface", names))

    def _measure(self, kind: str, tags: MeshTags, values: tuple[int, ...]) -> ufl.Measure:
        where = values or "everywhere"
        return ufl.Measure(kind, domain=self.mesh, subdomain_id=where, subdomain_data=tags)

    def _values(self, kind: str, names: tuple[Name, ...]) -> tuple[int, ...]:
        markers = self.regions if kind == "region" else self.surfaces
        values: set[int] = set()
        for name in names:
            tags = [tag for tag in markers if name is not None and name in (tag.name, tag.number)]
            if not tags:
                raise InputError(f"the mesh has no {kind} {name!r}: it has {self._contents()}")
            if len(tags) > 1 and not isinstance(name, str):
                raise InputError(f"{kind} {name} could be any of {listing(tags)}: give its name")
            values.update(*(markers[tag] for tag in tags))
        return tuple(sorted(values))

    def _contents(self) -> str:
        count = self.mesh.topology.index_map(self.mesh.topology.dim).size_global
        regions, surfaces = listing(self.regions, 40), listing(self.surfaces, 40)
        return (
            f"{count} {self.mesh.topology.cell_name()} cells; regions: {regions or 'none'}; "
            f"surfaces: {surfaces or 'none'}"
        )
