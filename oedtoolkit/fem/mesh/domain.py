"""A mesh as plain simplices, with the names that its file gave to parts of it."""

from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
from dolfinx.mesh import Mesh
from numpy.typing import NDArray

from oedtoolkit.core.arrays import Indices
from oedtoolkit.core.geometry.simplices import Parts, Simplices
from oedtoolkit.fem.mesh.marking import ByValue, Marked, Markers
from oedtoolkit.fem.mesh.simplices import gather_simplices

# A problem knows only the DOLFINx mesh, which has no room for tags.
_tags: WeakKeyDictionary[Mesh, tuple[Marked, Marked, NDArray[np.int32]]] = WeakKeyDictionary()


def remember_tags(mesh: Mesh, regions: Marked, surfaces: Marked, facets: NDArray[np.int32]) -> None:
    """Keep a mesh's tags for as long as it lives. `facets` are this rank's tagged ones."""
    _tags[mesh] = regions, surfaces, facets


def gather_domain(mesh: Mesh) -> Simplices:
    """The whole mesh and its tags, the same on every rank and at every rank count. Collective."""
    domain, dim = gather_simplices(mesh), mesh.topology.dim
    if mesh not in _tags:
        return domain
    regions, surfaces, facets = _tags[mesh]
    if len(regions.keys):
        by_cell = domain.cells.reshape(mesh.topology.index_map(dim).size_global, -1, dim + 1)
        tagged = Simplices(domain.vertices, by_cell[regions.keys[:, 0]].reshape(-1, dim + 1))
        domain = replace(domain, regions=_parts(tagged, regions.values, regions.markers, "region"))
    if len(surfaces.keys):
        # Facets are gathered in the order of their sorted vertices.
        values = surfaces.values[np.lexsort(surfaces.keys.T[::-1])]
        tagged = gather_simplices(mesh, dim - 1, facets)
        domain = replace(domain, surfaces=_parts(tagged, values, surfaces.markers, "surface"))
    return domain


def _parts(tagged: Simplices, values: Indices, markers: Markers, kind: str) -> Parts:
    """`values` has one entry for each entity, whose simplices are consecutive in `tagged`."""
    by_value = ByValue(values.repeat(len(tagged.cells) // len(values)))
    rows = {tag: by_value.rows(own) for tag, own in markers.items() if own}
    return Parts(
        [tag.name or f"{kind} {tag.number}" for tag in rows],
        tagged.vertices,
        tagged.cells[np.concatenate(list(rows.values()))],
        np.array([len(own) for own in rows.values()]),
    )
