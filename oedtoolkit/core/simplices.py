"""A domain, or its outline, as plain arrays that need no finite-element library."""

from dataclasses import dataclass
from itertools import combinations
from typing import Self

import h5py
import numpy as np

from oedtoolkit.core.arrays import Floats, Indices


@dataclass(frozen=True, eq=False)
class Simplices:
    """Points, segments, triangles or tetrahedra, in no particular orientation.

    Attributes:
        vertices: Coordinates, (vertices, dim).
        cells: Vertex numbers, (cells, corners).
    """

    vertices: Floats
    cells: Indices

    def outline(self) -> Self:
        """The faces that belong to one cell only."""
        corners = self.cells.shape[1]
        faces = self.cells[:, list(combinations(range(corners), corners - 1))]
        faces, counts = np.unique(
            np.sort(faces.reshape(-1, corners - 1)), axis=0, return_counts=True
        )
        used, renumbered = np.unique(faces[counts == 1], return_inverse=True)
        return type(self)(self.vertices[used], renumbered.reshape(-1, corners - 1))

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        """Uniformly distributed points, (count, dim)."""
        corners = self.vertices[self.cells]
        edges = corners[:, 1:] - corners[:, :1]
        sizes = np.sqrt(np.abs(np.linalg.det(edges @ edges.mT)))
        chosen = rng.choice(len(sizes), count, p=sizes / sizes.sum())
        weights = rng.dirichlet(np.ones(self.cells.shape[1]), count)
        return corners[chosen, 0] + np.einsum("pe,ped->pd", weights[:, 1:], edges[chosen])

    def write(self, group: h5py.Group) -> None:
        """Store the arrays in an HDF5 group."""
        group["vertices"], group["cells"] = self.vertices, self.cells

    @classmethod
    def read(cls, group: h5py.Group) -> Self:
        """What `write` stored."""
        return cls(group["vertices"][:], group["cells"][:])
