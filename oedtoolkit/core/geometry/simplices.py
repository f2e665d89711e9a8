"""A domain, or its outline, as plain arrays that need no finite-element library."""

import hashlib
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices


@dataclass(frozen=True, eq=False)
class Parts:
    """Named parts of a domain, which may overlap.

    Attributes:
        names: One for each part.
        vertices: Coordinates, (vertices, dim).
        cells: Each part's simplices in turn, (cells, corners).
        counts: How many each part has, (parts,).
    """

    names: list[str]
    vertices: Floats
    cells: Indices
    counts: Indices

    def items(self) -> list[tuple[str, "Simplices"]]:
        """Each name, with its simplices."""
        each = zip(self.names, np.split(self.cells, np.cumsum(self.counts)[:-1]), strict=True)
        return [(name, Simplices(self.vertices, cells)) for name, cells in each]


@dataclass(frozen=True, eq=False)
class Simplices:
    """Points, segments, triangles or tetrahedra, in no particular orientation.

    Attributes:
        vertices: Coordinates, (vertices, dim).
        cells: Vertex numbers, (cells, corners).
        regions: The tagged cells of a mesh from `read_mesh`.
        surfaces: Its tagged facets.
    """

    vertices: Floats
    cells: Indices
    regions: Parts | None = None
    surfaces: Parts | None = None

    def fingerprint(self) -> str:
        """A hash of the cells' coordinates and order, which random fields depend on."""
        return hashlib.sha256(self.vertices[self.cells].tobytes()).hexdigest()[:16]

    def outer_faces(self) -> Indices:
        """The vertex numbers (faces, corners − 1) of the faces that belong to one cell only."""
        corners = self.cells.shape[1]
        faces = np.sort(self.cells)[:, list(combinations(range(corners), corners - 1))]
        faces = faces.reshape(-1, corners - 1)
        faces = faces[np.lexsort(faces.T[::-1])]
        changes = np.concatenate([[True], (faces[1:] != faces[:-1]).any(axis=1), [True]])
        return faces[changes[:-1] & changes[1:]]

    def outline(self) -> Self:
        """The outer faces, with only their own vertices."""
        faces = self.outer_faces()
        used, renumbered = np.unique(faces, return_inverse=True)
        return type(self)(self.vertices[used], renumbered.reshape(faces.shape))

    def sizes(self) -> Floats:
        """Numbers in proportion to the cells' lengths, areas or volumes, (cells,)."""
        corners = self.vertices[self.cells]
        edges = corners[:, 1:] - corners[:, :1]
        return np.sqrt(np.abs(np.linalg.det(edges @ edges.mT)))

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        """Uniformly distributed points, (count, dim)."""
        corners, sizes = self.vertices[self.cells], self.sizes()
        edges = corners[:, 1:] - corners[:, :1]
        chosen = rng.choice(len(sizes), count, p=sizes / sizes.sum())
        weights = rng.dirichlet(np.ones(self.cells.shape[1]), count)
        return corners[chosen, 0] + np.einsum("pe,ped->pd", weights[:, 1:], edges[chosen])
