"""All of a problem's unknowns, as one Gaussian vector z and as the `m` that the user sees."""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, pairwise
from types import SimpleNamespace
from typing import Any

import numpy as np
from dolfinx import fem
from dolfinx.mesh import Mesh

from oedtoolkit.core.arrays import Floats, finite
from oedtoolkit.core.errors import InputError, check_choice, listing
from oedtoolkit.core.randomness import Key
from oedtoolkit.fem.forms.assembly import assign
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


class Unknowns:
    """The `Gaussian` law of z, which lists each field and then the vectors' normals. Collective.

    Attributes:
        priors: Each unknown's prior, by name.
        functions: The function that holds each part of z while forms are assembled.
        slices: Where each part lies in this rank's entries of z.
        symbols: Each unknown in UFL, by name.
    """

    def __init__(self, mesh: Mesh, prior: Prior | Mapping[str, Prior]) -> None:
        self.comm, self._named = mesh.comm, isinstance(prior, Mapping)
        self.priors = _checked(mesh, dict(prior) if isinstance(prior, Mapping) else {LONE: prior})
        self.vectors = {n: p for n, p in self.priors.items() if isinstance(p, VectorPrior)}
        self._parts: dict[str, MaternPrior | Independent] = {
            name: prior for name, prior in self.priors.items() if not isinstance(prior, VectorPrior)
        }
        self._entries = _slices({name: prior.size for name, prior in self.vectors.items()})
        if self.vectors:
            self._parts[VECTORS] = StandardNormals(mesh, sum(p.size for p in self.vectors.values()))
        self.functions = {n: fem.Function(part.space, name=n) for n, part in self._parts.items()}
        self.slices = _slices({name: len(part.mean) for name, part in self._parts.items()})
        self.mean: Floats = np.concatenate([part.mean for part in self._parts.values()])
        self.symbols = {name: self.functions.get(name) for name in self.priors}
        for name, vector in self.vectors.items():
            entries = range(self._entries[name].start, self._entries[name].stop)
            self.symbols[name] = vector.symbol(mesh, [self.functions[VECTORS][i] for i in entries])

    def packed(self, by_name: Mapping[str, Any]) -> Any:
        """Values in the form that the prior was given in: alone, or as attributes."""
        return Named(**by_name) if self._named else by_name[LONE]

    def unpacked(self, values: Any) -> dict[str, Any]:
        """The inverse of `packed`."""
        return vars(values) if self._named else {LONE: values}

    def load(self, z: Floats) -> None:
        """Make the forms see z."""
        for name, function in self.functions.items():
            assign(function, z[self.slices[name]])

    def field(self, name: str, z: Floats) -> fem.Function:
        """A new Function that holds one field's entries of z."""
        return assign(fem.Function(self._parts[name].space, name=name), z[self.slices[name]])

    def normals(self, name: str, z: Floats) -> Floats:
        """One vector unknown's entries of z, (..., size), on every rank."""
        whole = np.concatenate(self.comm.allgather(z[..., self.slices[VECTORS]]), axis=-1)
        return whole[..., self._entries[name]]

    def selector(self, name: str) -> Floats:
        """The block of unit vectors (size, n) that picks a vector unknown's entries out of z."""
        block = np.zeros((self.vectors[name].size, len(self.mean)))
        if (mine := block[:, self.slices[VECTORS]]).size:
            mine[:, self._entries[name]] = np.eye(len(block))
        return block

    def values(self, z: Floats) -> Any:
        """The unknowns at z: a Function for a field, and a number or array for a vector."""
        by_name = {}
        for name, prior in self.priors.items():
            if isinstance(prior, VectorPrior):
                by_name[name] = prior.value(self.normals(name, z)).reshape(prior.shape)[()]
            else:
                by_name[name] = self.field(name, z)
        return self.packed(by_name)

    def parameter(self, values: Mapping[str, Any]) -> Floats:
        """The z at which the named unknowns take these values, and the rest their medians."""
        z = self.mean.copy()
        for name, value in values.items():
            check_choice(name, self.priors, "an unknown's name")
            prior = self.priors[name]
            if not isinstance(prior, VectorPrior):
                z[self.slices[name]] = nodal_values(prior.space, value, name)
                continue
            given = finite(value, name)
            if given.shape not in ((), prior.shape) or np.isnan(prior.normal(given)).any():
                raise InputError(f"{name} = {value} is not a value that its prior allows")
            if (mine := z[self.slices[VECTORS]]).size:
                mine[self._entries[name]] = prior.normal(given)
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
