"""All of a problem's unknowns, as one Gaussian vector z and as the `m` that the user sees."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from types import SimpleNamespace
from typing import Any

import numpy as np
import ufl
from dolfinx import fem
from dolfinx.mesh import Mesh
from mpi4py.MPI import Intracomm

from oedtoolkit.core.arrays import Floats, finite
from oedtoolkit.core.errors import InputError, check_choice, listing
from oedtoolkit.core.model import UnknownKind
from oedtoolkit.core.randomness import Key
from oedtoolkit.fem.forms.assembly import Matrix, assign
from oedtoolkit.fem.forms.fields import nodal_values
from oedtoolkit.fem.priors.independent import Independent, StandardNormals, WhiteNoise
from oedtoolkit.fem.priors.matern import MaternPrior
from oedtoolkit.fem.priors.vectors import VectorPrior

type Prior = MaternPrior | WhiteNoise | VectorPrior

# The name of a lone unknown, and that of the part which holds every vector unknown.
LONE, VECTORS = "m", "(vectors)"


class Named(SimpleNamespace):
    """One attribute for each unknown."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"there is no unknown {name!r}; there are {listing(vars(self))}")


class Field:
    """A `FieldUnknown`."""

    def __init__(self, name: str, prior: MaternPrior | Independent, entries: slice) -> None:
        self.prior, self.entries, self.components = prior, entries, prior.space.dofmap.index_map_bs
        self._name, self._space = name, prior.space

    @cached_property
    def weights(self) -> Floats:
        """The mass matrix's diagonal, scaled. Unlike its row sums, it is positive at any degree."""
        trial, test = ufl.TrialFunction(self._space), ufl.TestFunction(self._space)
        diagonal = Matrix(ufl.inner(trial, test) * ufl.dx).assemble().diagonal()
        return diagonal / self.prior.comm.allreduce(diagonal.sum())

    @property
    def nodes(self) -> Floats:
        return self._space.tabulate_dof_coordinates()[: len(self.prior.mean) // self.components]

    def value(self, z: Floats) -> fem.Function:
        return assign(fem.Function(self._space, name=self._name), z[self.entries])


class Vector:
    """A `VectorUnknown`, which has the `entries` of the `part` of z that holds all the vectors."""

    def __init__(self, prior: VectorPrior, comm: Intracomm, part: slice, entries: slice) -> None:
        self.prior, self.shape, self.size = prior, prior.shape, prior.size
        self._comm, self._part, self._entries = comm, part, entries

    def normals(self, z: Floats) -> Floats:
        whole = z[..., self._part]
        if self._comm.size > 1:
            whole = np.concatenate(self._comm.allgather(whole), axis=-1)
        return whole[..., self._entries]

    def assign(self, z: Floats, normals: Floats) -> Floats:
        """`z`, whose entries for this unknown are set."""
        if (mine := z[..., self._part]).size:  # One rank owns them.
            mine[..., self._entries] = normals
        return z

    def selector(self) -> Floats:
        return self.assign(np.zeros((self.size, self._part.stop)), np.eye(self.size))

    def transform(self, normals: Floats) -> Floats:
        return self.prior.value(normals)


class Unknowns:
    """The `Prior` of z, which lists each field and then the vectors' normals. Collective.

    Attributes:
        functions: The function that holds each part of z while forms are assembled.
        slices: Where each part lies in this rank's entries of z.
        symbols: Each unknown in UFL, by name.
    """

    def __init__(self, mesh: Mesh, prior: Prior | Mapping[str, Prior]) -> None:
        self.comm, self._named = mesh.comm, isinstance(prior, Mapping)
        priors = _checked(mesh, dict(prior) if isinstance(prior, Mapping) else {LONE: prior})
        self.kinds = {name: _kind(prior) for name, prior in priors.items()}
        vectors = {name: each for name, each in priors.items() if isinstance(each, VectorPrior)}
        self._parts: dict[str, MaternPrior | Independent] = {
            name: prior for name, prior in priors.items() if not isinstance(prior, VectorPrior)
        }
        if vectors:
            self._parts[VECTORS] = StandardNormals(mesh, sum(p.size for p in vectors.values()))
        self.functions = {n: fem.Function(part.space, name=n) for n, part in self._parts.items()}
        self.slices = _slices({name: len(part.mean) for name, part in self._parts.items()})
        self.mean: Floats = np.concatenate([part.mean for part in self._parts.values()])
        self.symbols = {name: self.functions.get(name) for name in priors}
        self.fields = {
            name: Field(name, part, self.slices[name])
            for name, part in self._parts.items()
            if name != VECTORS
        }
        self.vectors = {}
        for name, own in _slices({name: each.size for name, each in vectors.items()}).items():
            self.vectors[name] = Vector(vectors[name], self.comm, self.slices[VECTORS], own)
            normals = [self.functions[VECTORS][entry] for entry in range(own.start, own.stop)]
            self.symbols[name] = vectors[name].symbol(mesh, normals)

    def packed(self, by_name: Mapping[str, Any]) -> Any:
        """Values in the form that the prior was given in: alone, or as attributes."""
        return Named(**by_name) if self._named else by_name[LONE]

    def load(self, z: Floats) -> None:
        """Make the forms see z."""
        for name, function in self.functions.items():
            assign(function, z[self.slices[name]])

    def values(self, z: Floats) -> Any:
        """The unknowns at z: a Function for a field, and a number or array for a vector."""
        by_name = {name: field.value(z) for name, field in self.fields.items()}
        for name, vector in self.vectors.items():
            by_name[name] = vector.transform(vector.normals(z)).reshape(vector.shape)[()]
        return self.packed({name: by_name[name] for name in self.kinds})

    def parameter(self, values: Mapping[str, Any]) -> Floats:
        """The z at which the named unknowns take these values, and the rest their medians."""
        z = self.mean.copy()
        for name, value in values.items():
            check_choice(name, self.kinds, "an unknown's name")
            if name in self.fields:
                z[self.slices[name]] = nodal_values(self._parts[name].space, value, name)
                continue
            vector, given = self.vectors[name], finite(value, name)
            if given.shape not in ((), vector.shape) or np.isnan(vector.prior.normal(given)).any():
                raise InputError(f"{name} = {value} is not a value that its prior allows")
            vector.assign(z, vector.prior.normal(given))
        return z

    def covariance(self, block: Floats) -> Floats:
        return self._joined(lambda name, part: part.covariance(block[..., self.slices[name]]))

    def precision(self, block: Floats) -> Floats:
        return self._joined(lambda name, part: part.precision(block[..., self.slices[name]]))

    def gram(self, block: Floats) -> Floats:
        grams = [part.gram(block[:, self.slices[name]]) for name, part in self._parts.items()]
        return np.sum(grams, axis=0)

    def deviations(self, keys: Sequence[Key]) -> Floats:
        return self._joined(lambda name, part: part.deviations(keys, f"unknown {name}"))

    def variance(self) -> Floats:
        return self._joined(lambda name, part: part.variance())

    def _joined(self, piece: Callable[[str, MaternPrior | Independent], Floats]) -> Floats:
        pieces = [piece(name, part) for name, part in self._parts.items()]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=-1)


def _kind(prior: Prior) -> UnknownKind:
    if isinstance(prior, VectorPrior):
        return "vector"
    return "field" if isinstance(prior, MaternPrior) else "white noise"


def _slices(sizes: Mapping[str, int]) -> dict[str, slice]:
    bounds = pairwise(accumulate(sizes.values(), initial=0))
    return {name: slice(*pair) for name, pair in zip(sizes, bounds, strict=True)}


def _checked(mesh: Mesh, priors: dict[str, Prior]) -> dict[str, Prior]:
    if not priors:
        raise InputError("a problem needs at least one unknown")
    for name, prior in priors.items():
        if not isinstance(name, str) or not name.isidentifier():
            raise InputError(f"an unknown's name must work as an attribute of m, unlike {name!r}")
        if not isinstance(prior, MaternPrior | WhiteNoise | VectorPrior):
            raise InputError(
                f"the prior of {name} must be a MaternPrior, WhiteNoise, Normal, Uniform or "
                f"LogNormal, not a {type(prior).__name__}"
            )
        if not isinstance(prior, VectorPrior) and prior.space.mesh is not mesh:
            raise InputError(f"the prior of {name} is not on the PDE's mesh")
    return priors
