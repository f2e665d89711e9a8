"""Sensor types: what each reads, and where."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import ufl
from dolfinx import fem
from dolfinx.mesh import Mesh
from numpy.typing import ArrayLike
from scipy import sparse

from oedtoolkit.core.arrays import Floats, Indices, finite, increasing
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.sites import Sites
from oedtoolkit.fem.forms.checks import required_arguments
from oedtoolkit.fem.mesh.locating import Located, Locator
from oedtoolkit.fem.sensors.point_values import as_expression

type Read = Callable[..., Any]
type Times = ArrayLike | Mapping[str, ArrayLike]

# This many bisections find where a segment crosses a facet, to within the locator's tolerance.
BISECTIONS = 27
GAUSS_POINTS = 4


class Placement(NamedTuple):
    """Sensors on a mesh, as the arguments that `PointValues` takes."""

    expression: ufl.core.expr.Expr
    located: Located
    sums: sparse.csr_array
    by_point: dict[fem.Constant, Floats]


class PointSensors:
    """Sensors that each read an expression at one point.

    Args:
        points: Coordinates (n, dim), or `Sites`, whose ids and terms (such as costs) are kept.
        read: `read(u, m)` returns a UFL expression; by default, the state. Each entry of a vector
            or tensor is one reading. With `directions` it is called as `read(u, m, d)`.
        directions: One vector for all sites or one each, (n, dim); `d` is scaled to unit length.
        ids: A distinct text for each site. By default, its index in the problem.
        times: Those at which a transient PDE is read, increasing, on steps or between them; or a
            dict of them by experiment. A steady experiment is read once.
        experiments: The names of those in which these sensors are read. By default, all.
    """

    def __init__(
        self,
        points: ArrayLike | Sites,
        read: Read | None = None,
        directions: ArrayLike | None = None,
        ids: Iterable[object] | None = None,
        *,
        times: Times | None = None,
        experiments: Iterable[str] | None = None,
    ) -> None:
        given = points if isinstance(points, Sites) else Sites(points)
        self.has_ids = ids is not None or isinstance(points, Sites)
        self.sites = given if ids is None else given.replace(ids=ids)
        self._read: Read = read or (lambda u, m: u)
        self._directions = None if directions is None else finite(directions, "directions")
        names = [experiments] if isinstance(experiments, str) else experiments
        self.experiments = None if names is None else list(names)
        self.times: Floats | dict[str, Floats] | None = None
        if isinstance(times, Mapping):
            self.times = {name: _times(each) for name, each in times.items()}
        elif times is not None:
            self.times = _times(times)

    def place(self, locator: Locator, u: fem.Function, m: Any) -> Placement:
        """Find the sensors on a mesh, and refuse those outside it. Collective."""
        points, owners, weights = self._quadrature(locator)
        located = locator.require(points, self.sites.ids, owners)
        sums = sparse.csr_array((weights, (owners, np.arange(len(points)))))
        if "t" in inspect.signature(self._read).parameters:
            raise InputError("what a sensor reads cannot depend on the time t: write read(u, m)")
        if required_arguments(self._read) != 3:
            if self._directions is not None:
                raise InputError("sensors with directions need read(u, m, d), which uses them")
            return Placement(as_expression(self._read(u, m), "a reading"), located, sums, {})
        direction = fem.Constant(locator.mesh, np.zeros(points.shape[1]))
        expression = as_expression(self._read(u, m, direction), "a reading")
        by_point = {direction: self._unit_directions(locator.mesh)[owners]}
        return Placement(expression, located, sums, by_point)

    def moved(self, locator: Locator, placement: Placement) -> Floats:
        """How far each sensor was moved onto the mesh, (n,). Collective."""
        return placement.located.moved

    @property
    def spans(self) -> Floats:
        """From one end of each sensor to the other, (n, dim)."""
        return np.zeros_like(self.sites.points)

    def _quadrature(self, locator: Locator) -> tuple[Floats, Indices, Floats]:
        """The points at which the expression is needed, with each one's site and weight."""
        count = len(self.sites)
        return on_mesh(self.sites.points, locator.mesh), np.arange(count), np.ones(count)

    def _default_directions(self) -> Floats:
        raise InputError("read(u, m, d) needs the sensors' directions")

    def _unit_directions(self, mesh: Mesh) -> Floats:
        given = self._default_directions() if self._directions is None else self._directions
        vectors = on_mesh(np.atleast_2d(given), mesh)
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        if len(vectors) not in (1, len(self.sites)) or not lengths.all():
            raise InputError(
                f"directions must be one non-zero vector, or {len(self.sites)} of them"
            )
        return np.broadcast_to(vectors / lengths, (len(self.sites), vectors.shape[1]))


class SegmentSensors(PointSensors):
    """Sensors that each read an expression's average along a straight segment.

    A well screen and a gauge length are examples. A site is its segment's midpoint. The other
    arguments are as for `PointSensors`, and `d` defaults to the segment's direction.

    Args:
        starts: One end of each segment, (n, dim).
        ends: The other end.
    """

    def __init__(
        self,
        starts: ArrayLike,
        ends: ArrayLike,
        read: Read | None = None,
        directions: ArrayLike | None = None,
        ids: Iterable[object] | None = None,
        *,
        times: Times | None = None,
        experiments: Iterable[str] | None = None,
    ) -> None:
        self._starts, self._ends = Sites(starts).points, Sites(ends).points
        if self._starts.shape != self._ends.shape:
            raise InputError(f"starts is {self._starts.shape}, but ends is {self._ends.shape}")
        super().__init__(
            (self._starts + self._ends) / 2,
            read,
            directions,
            ids,
            times=times,
            experiments=experiments,
        )

    def moved(self, locator: Locator, placement: Placement) -> Floats:
        moved = self._locate_ends(locator).moved.reshape(2, -1).max(axis=0)
        site, point = sparse.coo_array(placement.sums).coords
        np.maximum.at(moved, site, placement.located.moved[point])
        return moved

    @property
    def spans(self) -> Floats:
        return self._ends - self._starts

    def _default_directions(self) -> Floats:
        return self.spans

    def _locate_ends(self, locator: Locator) -> Located:
        """All the starts, and then all the ends."""
        both = on_mesh(np.vstack([self._starts, self._ends]), locator.mesh)
        return locator.require(both, self.sites.ids, np.tile(np.arange(len(self.sites)), 2))

    def _quadrature(self, locator: Locator) -> tuple[Floats, Indices, Floats]:
        """A Gauss rule on each piece of a segment within one cell, so jumps cost no accuracy."""
        # The ends move first, since only their digits tell how they were rounded.
        located = self._locate_ends(locator)
        given = on_mesh(np.vstack([self._starts, self._ends]), locator.mesh)
        starts, ends = np.split(given + located.moves, 2)

        def along(site: Indices, fraction: Floats) -> Floats:
            return starts[site] + fraction[:, None] * (ends - starts)[site]

        def hosts(site: Indices, fraction: Floats) -> Indices:
            return locator.require(along(site, fraction), self.sites.ids, site).hosts

        site, low = np.arange(len(starts)), np.zeros(len(starts))
        cuts = [site + 0j, site + 1j]  # Complex numbers sort by site, then by position.
        left, right = np.split(located.hosts, 2)
        for level in range(1, BISECTIONS + 1):
            site, low, left, right = (each[left != right] for each in (site, low, left, right))
            if not site.size:
                break
            middle = low + 0.5**level
            between = hosts(site, middle)
            site, low = np.tile(site, 2), np.concatenate([low, middle])
            left, right = np.concatenate([left, between]), np.concatenate([between, right])
        ordered = np.unique(np.concatenate([*cuts, (site + 1j * low)[left != right]]))
        piece = np.diff(ordered.real) == 0
        site, low = ordered.real[:-1][piece].astype(np.intp), ordered.imag[:-1][piece]
        length = np.diff(ordered.imag)[piece, None]
        nodes, weights = np.polynomial.legendre.leggauss(GAUSS_POINTS)
        owners = site.repeat(GAUSS_POINTS)
        fractions = low[:, None] + length * (nodes + 1) / 2
        return along(owners, fractions.ravel()), owners, (length * weights / 2).ravel()


def on_mesh(points: Floats, mesh: Mesh) -> Floats:
    """Points with the mesh's number of coordinates; dolfinx's trailing zeros are dropped."""
    dim = mesh.geometry.dim
    if points.shape[1] < dim or points[:, dim:].any():
        raise InputError(
            f"the mesh is {dim}-D, but the sensors have {points.shape[1]} coordinates; from a "
            "table, name the right columns with coordinates="
        )
    return points[:, :dim]


def _times(times: ArrayLike) -> Floats:
    return increasing(np.atleast_1d(finite(times, "the sensors' times")), "the sensors' times")
