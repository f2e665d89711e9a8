"""Gaussians with a diagonal covariance: white noise, and the normals behind vector unknowns."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import ufl
from dolfinx import fem
from dolfinx.mesh import Mesh
from scipy.special import ndtri

from oedtoolkit.core.arrays import Floats, positive_number
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.randomness import PARTS, Key, Stream
from oedtoolkit.fem.forms.assembly import Vector, owned_size
from oedtoolkit.fem.forms.fields import cell_noise
from oedtoolkit.parallel.collectives import summed

# These streams use Sobol points, for faster convergence. The others need independent draws.
SOBOL_STREAMS = (Stream.LINEARIZE, Stream.SIMULATE)
SOBOL_BITS = 30
# With more numbers than this, Sobol points are slow to make and no better than independent ones.
SOBOL_DIMENSIONS = 256


class Independent(ABC):
    """Independent zero-mean entries of a function space."""

    def __init__(self, space: fem.FunctionSpace, variance: Floats) -> None:
        self.space, self.comm = space, space.mesh.comm
        self.mean: Floats = np.zeros_like(variance)
        self._variance = variance

    @abstractmethod
    def _normals(self, key: Key, name: str) -> Floats:
        """This rank's standard normals for one draw."""

    def covariance(self, block: Floats) -> Floats:
        return block * self._variance

    def precision(self, block: Floats) -> Floats:
        return block / self._variance

    def gram(self, block: Floats) -> Floats:
        return summed(self.comm, self.covariance(block) @ block.T)

    def deviations(self, keys: Sequence[Key], name: str = "") -> Floats:
        return np.array([self._normals(key, name) for key in keys]) * np.sqrt(self._variance)

    def variance(self, learned: Floats | None = None) -> Floats:
        return self._variance


class WhiteNoise(Independent):
    """Spatial white noise W, constant on each cell: ∫ W over a region has variance std² × size."""

    def __init__(self, mesh: Mesh, std: float = 1.0) -> None:
        if not isinstance(mesh, Mesh):
            raise InputError(f"white noise needs a mesh, not a {type(mesh).__name__}")
        space = fem.functionspace(mesh, ("DG", 0))
        sizes = Vector(ufl.TestFunction(space) * ufl.dx).assemble()
        super().__init__(space, positive_number(std, "the white noise's std") ** 2 / sizes)

    def symbol(self, function: fem.Function) -> fem.Function:
        """The noise in UFL, for a Function that holds its entries."""
        return function

    def _normals(self, key: Key, name: str) -> Floats:
        normals = np.empty_like(self.mean)
        by_cell = cell_noise(self.space.mesh, key.generator(name), 1)[:, 0]
        normals[self.space.dofmap.list[: len(normals), 0]] = by_cell
        return normals


class StandardNormals(Independent):
    """The entries of a space, all of which one rank owns.

    Args:
        entries, total: Their places among all of a problem's, which share one Sobol sequence.
    """

    def __init__(self, space: fem.FunctionSpace, entries: slice, total: int) -> None:
        super().__init__(space, np.ones(owned_size(space)))
        self._entries, self._size = entries, total

    def _normals(self, key: Key, name: str) -> Floats:
        if key.stream in SOBOL_STREAMS and key.sample < PARTS and self._size <= SOBOL_DIMENSIONS:
            exponent = max(8, math.ceil(math.log2(key.sample + 1)))
            normals = _sobol_normals(key._replace(sample=0), self._size, exponent)[key.sample]
        else:
            normals = key.generator(name).standard_normal(self._size)
        return normals[self._entries][: len(self.mean)]


@lru_cache(maxsize=2)
def _sobol_normals(key: Key, size: int, exponent: int) -> Floats:
    from scipy.stats import qmc  # Slow to import, and most problems never need it.

    points = qmc.Sobol(size, bits=SOBOL_BITS, rng=key.generator("sobol")).random_base2(exponent)
    return ndtri(points + 2.0 ** -(SOBOL_BITS + 1))
