"""A mesh as straight simplices in plain arrays, for pictures and for scattering points."""

import math

import numpy as np
from dolfinx.mesh import Mesh
from numpy.typing import ArrayLike

from oedtoolkit.core.arrays import Indices
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.fem.mesh.entities import gather_entities, used_nodes


def gather_simplices(
    mesh: Mesh, dim: int | None = None, entities: ArrayLike | None = None
) -> Simplices:
    """The mesh, or a part of it, the same on every rank and at every rank count. Collective.

    Curved cells are straightened. A quadrilateral gives 2 triangles in a row, and a hexahedron 6
    tetrahedra, so that neighbours share whole faces. Cells keep their original order.

    Args:
        mesh: Any mesh of one cell type.
        dim: The dimension of the entities; by default, that of the cells.
        entities: Their local indices, with or without ghosts; by default, all.
    """
    dim = mesh.topology.dim if dim is None else dim
    gathered = gather_entities(mesh, dim, entities)
    corners = gathered.corners()
    simplices = corners if corners.shape[1] == dim + 1 else split_cubes(corners, dim)
    return Simplices(*used_nodes(gathered.nodes, np.sort(simplices)))


def split_cubes(cubes: Indices, dim: int) -> Indices:
    """The dim! simplices of each cube (n, 2^dim), whose corner k lies at the binary digits of k.

    Each cube's lowest-numbered vertex is joined to the faces opposite, which are split likewise.
    A face's split then depends on that face alone, so the cells on its two sides agree.
    """
    if dim == 1:
        return cubes
    corner = np.arange(2**dim)
    # Reflect each cube so that its lowest vertex comes first.
    cubes = np.take_along_axis(cubes, corner ^ cubes.argmin(axis=1)[:, None], axis=1)
    opposite = [np.flatnonzero(corner >> axis & 1) for axis in range(dim)]
    bases = split_cubes(cubes[:, opposite].reshape(-1, 2 ** (dim - 1)), dim - 1)
    return np.column_stack([np.repeat(cubes[:, 0], math.factorial(dim)), bases])
