"""All of a problem's unknowns, as one Gaussian vector z and as the `m` that the user sees."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from types import SimpleNamespace
from typing import Any

import basix.ufl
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
from oedtoolkit.fem.forms.fields import FieldValue
from oedtoolkit.fem.forms.variables import Variable
from oedtoolkit.fem.priors.independent import Independent, StandardNormals, WhiteNoise
from oedtoolkit.fem.priors.matern import MaternPrior
from oedtoolkit.fem.priors.supports import Whole
from oedtoolkit.fem.priors.vectors import VectorPrior
from oedtoolkit.fem.priors.zones import Zones

type Prior = MaternPrior | WhiteNoise | VectorPrior | Zones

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
        self.support, self.free = Whole(prior.space), np.full(len(prior.mean), True)
        if isinstance(prior, MaternPrior):
            self.support, self.free = prior.support, prior.free
        self.on_facets = self.support.of_facets

    @cached_property
    def weights(self) -> Floats:
        """The mass matrix's diagonal, scaled. Unlike its row sums, it is positive at any degree."""
        trial, test = ufl.TrialFunction(self.support.space), ufl.TestFunction(self.support.space)
        diagonal = Matrix(ufl.inner(trial, test) * ufl.dx).assemble().diagonal()
        diagonal = self.free * self.support.extended(diagonal)
        return diagonal / self.prior.comm.allreduce(diagonal.sum())

    @property
    def estimated(self) -> bool:
        return isinstance(self.prior, MaternPrior) and self.prior.estimated

    @property
    def nodes(self) -> Floats:
        return self._space.tabulate_dof_coordinates()[: len(self.prior.mean) // self.components]

    def value(self, z: Floats) -> fem.Function:
        return assign(fem.Function(self._space, name=self._name), z[self.entries])

    def set(self, z: Floats, value: FieldValue) -> None:
        """Give it a user's value in z, wherever it is not known."""
        given = self.support.extended(self.support.values(value, self._name))
        np.copyto(z[self.entries], given, where=self.free)


class Vector:
    """A `VectorUnknown`, in a z of which this rank has `length` entries."""

    def __init__(
        self, name: str, prior: VectorPrior | Zones, comm: Intracomm, entries: slice, length: int
    ) -> None:
        self.prior, self.shape, self.size = prior, prior.shape, prior.size
        self.entries, self._name, self._comm, self._length = entries, name, comm, length
        self.zones = prior.names if isinstance(prior, Zones) else []

    def normals(self, z: Floats) -> Floats:
        own = z[..., self.entries]
        return np.concatenate(self._comm.allgather(own), axis=-1) if self._comm.size > 1 else own

    def assign(self, z: Floats, normals: Floats) -> Floats:
        """`z`, whose entries for this unknown are set."""
        if (mine := z[..., self.entries]).size:
            mine[...] = normals
        return z

    def selector(self) -> Floats:
        return self.directions(np.eye(self.size))

    def directions(self, normals: Floats) -> Floats:
        return self.assign(np.zeros((len(normals), self._length)), normals)

    def transform(self, normals: Floats) -> Floats:
        return self.prior.value(normals)

    def shown(self, values: Floats) -> Any:
        if self.zones:
            return dict(zip(self.zones, values.tolist(), strict=True))
        return values.reshape(self.shape)[()]

    def set(self, z: Floats, value: Any) -> None:
        """Give it a user's value in z. Zones may be given by name, and then need not all be."""
        listed = value
        if self.zones and isinstance(value, Mapping):
            medians = self.shown(self.transform(np.zeros(self.size)))
            for zone in value:
                check_choice(str(zone), medians, f"an unknown zone of {self._name}")
            listed = list((medians | {str(zone): x for zone, x in value.items()}).values())
        given = finite(listed, self._name)
        if given.shape not in ((), self.shape) or np.isnan(self.prior.normal(given)).any():
            raise InputError(f"{self._name} = {value} is not a value that its prior allows")
        self.assign(z, self.prior.normal(given))


class Unknowns:
    """The `Prior` of z, which lists each field, then any zones, then the vectors. Collective.

    Attributes:
        functions: The function that holds each part of z while forms are assembled.
        slices: Where each part lies in this rank's entries of z.
        symbols: Each unknown in UFL, by name.
        zones: The priors of those that have zones.
    """

    def __init__(self, mesh: Mesh, prior: Prior | Mapping[str, Prior]) -> None:
        self.comm, self._named = mesh.comm, isinstance(prior, Mapping)
        priors = _checked(mesh, dict(prior) if isinstance(prior, Mapping) else {LONE: prior})
        self.kinds = {name: _kind(prior) for name, prior in priors.items()}
        fields = {n: x for n, x in priors.items() if isinstance(x, MaternPrior | WhiteNoise)}
        vectors = {name: each for name, each in priors.items() if isinstance(each, VectorPrior)}
        self.zones = {name: each for name, each in priors.items() if isinstance(each, Zones)}
        self._parts: dict[str, MaternPrior | Independent] = {
            **fields,
            **_normals(mesh, self.zones, sum(each.size for each in vectors.values())),
        }
        self.functions: dict[str, fem.Function] = {
            name: Variable(part.space, name=name) for name, part in self._parts.items()
        }
        self.slices = _slices({name: len(part.mean) for name, part in self._parts.items()})
        self.mean: Floats = np.concatenate([part.mean for part in self._parts.values()])
        self.fields = {name: Field(name, part, self.slices[name]) for name, part in fields.items()}
        self.known = np.full(len(self.mean), False)
        for field in self.fields.values():
            self.known[field.entries] = ~field.free
        symbols = {n: x.symbol(self.functions[n]) for n, x in (fields | self.zones).items()}
        self._on_facets = {
            self.functions[name]: each.cut_off(self.functions[name])
            for name, each in fields.items()
            if isinstance(each, MaternPrior) and each.support.of_facets
        }
        entries = {name: self.slices[name] for name in self.zones}
        for name, own in _slices({name: each.size for name, each in vectors.items()}).items():
            owned = range(len(self.mean))[self.slices[VECTORS]][own]
            entries[name] = slice(owned.start, owned.stop)
            normals = [self.functions[VECTORS][entry] for entry in range(own.start, own.stop)]
            symbols[name] = vectors[name].symbol(mesh, normals)
        self.symbols = {name: symbols[name] for name in priors}
        self.vectors = {
            name: Vector(name, prior, self.comm, entries[name], len(self.mean))
            for name, prior in priors.items()
            if isinstance(prior, VectorPrior | Zones)
        }

    def packed(self, by_name: Mapping[str, Any]) -> Any:
        """Values in the form that the prior was given in: alone, or as attributes."""
        return Named(**by_name) if self._named else by_name[LONE]

    def confined(self, form: ufl.Form) -> ufl.Form:
        """A form in which each field that lives on facets has its known value on other facets."""
        if not self._on_facets:
            return form
        return ufl.Form(
            [
                each if each.integral_type() == "cell" else ufl.replace(each, self._on_facets)
                for each in form.integrals()
            ]
        )

    def load(self, z: Floats) -> None:
        """Make the forms see z."""
        for name, function in self.functions.items():
            assign(function, z[self.slices[name]])

    def values(self, z: Floats) -> Any:
        """The unknowns at z: a Function, a number, an array, or a dict by zone."""
        by_name = {name: field.value(z) for name, field in self.fields.items()}
        for name, vector in self.vectors.items():
            by_name[name] = vector.shown(vector.transform(vector.normals(z)))
        return self.packed({name: by_name[name] for name in self.kinds})

    def parameter(self, values: Mapping[str, Any]) -> Floats:
        """The z at which the named unknowns take these values, and the rest their medians."""
        z = self.mean.copy()
        for name, value in values.items():
            check_choice(name, self.kinds, "an unknown's name")
            (self.fields.get(name) or self.vectors[name]).set(z, value)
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

    def variance(self, learned: Floats | None = None) -> Floats:
        taken = np.zeros(len(self.mean)) if learned is None else learned
        return self._joined(lambda name, part: part.variance(taken[self.slices[name]]))

    def _joined(self, piece: Callable[[str, MaternPrior | Independent], Floats]) -> Floats:
        pieces = [piece(name, part) for name, part in self._parts.items()]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=-1)


def _normals(mesh: Mesh, zones: Mapping[str, Zones], size: int) -> dict[str, StandardNormals]:
    """The parts of z behind each set of zones, and behind vectors of `size` entries in all."""
    spaces = {name: each.space(mesh) for name, each in zones.items()}
    if size:
        element = basix.ufl.real_element(mesh.basix_cell(), (size,))
        spaces[VECTORS] = fem.functionspace(mesh, element)
    sizes = {VECTORS: size} | {name: each.size for name, each in zones.items()}
    places, total = _slices(sizes), sum(sizes.values())
    return {name: StandardNormals(space, places[name], total) for name, space in spaces.items()}


def _kind(prior: Prior) -> UnknownKind:
    if isinstance(prior, VectorPrior | Zones):
        return "vector"
    return "field" if isinstance(prior, MaternPrior) else "white noise"


def _lies_on(prior: MaternPrior | WhiteNoise | Zones, mesh: Mesh) -> bool:
    if isinstance(prior, Zones):
        return prior.topology is mesh.topology._cpp_object
    return prior.space.mesh is mesh


def _slices(sizes: Mapping[str, int]) -> dict[str, slice]:
    bounds = pairwise(accumulate(sizes.values(), initial=0))
    return {name: slice(*pair) for name, pair in zip(sizes, bounds, strict=True)}


def _checked(mesh: Mesh, priors: dict[str, Prior]) -> dict[str, Prior]:
    if not priors:
        raise InputError("a problem needs at least one unknown")
    for name, prior in priors.items():
        if not isinstance(name, str) or not name.isidentifier():
            raise InputError(f"an unknown's name must work as an attribute of m, unlike {name!r}")
        if not isinstance(prior, MaternPrior | WhiteNoise | VectorPrior | Zones):
            raise InputError(
                f"the prior of {name} must be a MaternPrior, WhiteNoise, Zones, Normal, "
                f"Uniform or LogNormal, not a {type(prior).__name__}"
            )
        if not isinstance(prior, VectorPrior) and not _lies_on(prior, mesh):
            raise InputError(f"the prior of {name} is not on the PDE's mesh")
    return priors
