"""Digests of a model's forms and of the data in them, which tell its checkpoint from another's.

UFL's own signature will not do. It leaves out the values of Functions and Constants, and it
depends on how many of them the process made before.
"""

import hashlib
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import ufl
from dolfinx import fem
from dolfinx.mesh import Mesh, MeshTags
from ufl import classes
from ufl.algorithms.analysis import extract_type
from ufl.corealg.traversal import unique_post_traversal

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.fem.forms.assembly import assign, owned_size
from oedtoolkit.fem.forms.fields import cell_noise, nodal_values
from oedtoolkit.fem.forms.hosts import Hosts, PointWeights
from oedtoolkit.fem.models.discretization import Discretization
from oedtoolkit.fem.models.experiment import Experiment
from oedtoolkit.fem.models.layout import Layout
from oedtoolkit.fem.models.parts import Part
from oedtoolkit.fem.models.transient import TransientPart
from oedtoolkit.fem.sensors.instruments import Placement
from oedtoolkit.fem.solve.pde import PDE, TransientPDE
from oedtoolkit.parallel.collectives import summed

# Numbers are compared to this many digits, since their last ones depend on the number of ranks.
# A draw has been through a solver, and so has fewer.
DIGITS, DRAWN_DIGITS = 10, 6
# UFL orders these operators' operands by when they were made.
COMMUTING = (classes.Sum, classes.Product, classes.Inner)


class Identity:
    """Collective on the mesh. No digest depends on how the mesh is shared among ranks."""

    def __init__(self, discrete: Discretization) -> None:
        self._discrete, self._mesh = discrete, discrete.mesh
        # The state and the unknowns are known by name, and any other Function by its values.
        self._functions = {
            each: each.name for own in discrete.experiments.values() for each in own.variables
        }
        self._clock = next((x.clock for x in discrete.experiments.values() if x.steps), None)

    def parts(self, parts: Mapping[str, Part], points: Mapping[str, Floats]) -> dict[str, str]:
        """By the name that a message gives each part.

        Args:
            parts: Each experiment, by name.
            points: Their solutions at the prior mean, where there are any. These show a change to
                values in the data that are too small, beside the largest, for their own digest.
        """
        discrete, experiments = self._discrete, self._discrete.experiments
        nodes = self._mesh.geometry.x[self._mesh.geometry.dofmaps[0]]  # Those of curved cells too.
        mesh = [discrete.pictured.fingerprint(), _sketch(self._mesh, nodes.reshape(len(nodes), -1))]
        forecasts = [
            (self.form(each.form), own.steps and [x.tolist() for x in each.rule(own.steps)], name)
            for name, own in experiments.items()
            for each in own.functionals.values()
        ]
        described: dict[str, Iterable[object]] = {
            "mesh": mesh,
            "PDE": [(name, *self._pde(part)) for name, part in parts.items()],
            "solver setting": [self._settings(own.pde) for own in experiments.values()],
            "prior": self._prior(),
            "sensor": [
                (name, self._sensors(reader.placement), times.tolist())
                for name, kinds in discrete.layout.logged.items()
                for reader, times in kinds.values()
            ],
            "solution": [
                _state(experiments[n].pde.space, w, DRAWN_DIGITS) for n, w in points.items()
            ],
            "forecast": forecasts,
        }
        return {name: _digest(part) for name, part in described.items()}

    def form(self, form: ufl.Form) -> str:
        """That of its integrands, measures and tags."""
        return _digest(
            (
                self.expression(integral.integrand()),
                integral.integral_type(),
                integral.subdomain_id(),
                sorted((name, np.ravel(x).tolist()) for name, x in integral.metadata().items()),
                self._tags(integral.subdomain_data()),
            )
            for integral in form.integrals()
        )

    def expression(self, expression: Any) -> str:
        """That of its operators, and of the values at its leaves."""
        indices = extract_type(expression, classes.MultiIndex)
        counts = sorted({i.count() for m in indices for i in m if isinstance(i, classes.Index)})
        digests: dict[Any, str] = {}
        for node in unique_post_traversal(expression):
            operands = [digests[operand] for operand in node.ufl_operands]
            if isinstance(node, classes.Conj):  # `inner` adds it when it swaps its operands.
                digests[node] = operands[0]
                continue
            held = sorted(operands) if isinstance(node, COMMUTING) else operands
            digests[node] = _digest([type(node).__name__, held or self._leaf(node, counts)])
        return digests[expression]

    def _pde(self, part: Part) -> list[object]:
        own, pde = part.experiment, part.experiment.pde
        described: list[object] = [self.form(own.form), self._conditions(own)]
        if isinstance(part, TransientPart) and isinstance(pde, TransientPDE):
            start, mean = part.start, self._discrete.unknowns.mean
            described += [
                pde.scheme,
                pde.times.tolist(),
                [*map(self.expression, start.expressions)],
            ]
            described.append(isinstance(pde.initial, str) or _state(pde.space, start.solve(mean)))
        return described

    def _settings(self, pde: PDE | TransientPDE) -> object:
        guess = 0.0 if pde.initial_guess is None else pde.initial_guess
        start = nodal_values(pde.space, guess, "the initial guess")
        return sorted(pde.petsc_options.items()), _state(pde.space, start)

    def _sensors(self, placement: Placement) -> object:
        return (
            self.expression(placement.expression),
            placement.located.hosts.tolist(),
            _rounded(summed(self._mesh.comm, _spread(placement.located)), absolute=True),
            [_rounded(values) for values in placement.by_point.values()],
        )

    def _leaf(self, node: Any, counts: list[int]) -> object:
        if isinstance(node, PointWeights):  # Its integral's `Hosts` say what it is.
            return node.ufl_shape
        if isinstance(node, fem.Function):
            if node not in self._functions:
                self._functions[node] = _function(node)
            return self._functions[node], repr(node.ufl_element())
        if self._clock is not None and self._clock.drives(node):
            return [_rounded(array) for array in self._clock.tables.get(node, ())]
        if isinstance(node, fem.Constant):
            return _rounded(node.value)
        if isinstance(node, classes.ScalarValue):
            return _rounded(node.value())
        if isinstance(node, classes.MultiIndex):
            free = (counts.index(i.count()) for i in node if isinstance(i, classes.Index))
            return [int(i) if isinstance(i, classes.FixedIndex) else [next(free)] for i in node]
        return None if isinstance(node, classes.Label) else node.ufl_shape

    def _tags(self, tags: Any) -> object:
        if isinstance(tags, Hosts):
            return tags.located.hosts.tolist(), [_rounded(each) for each in tags.numbers]
        if not isinstance(tags, MeshTags):  # Lists of entities hold for one partition only.
            listed = [(tag, np.ravel(entities).tolist()) for tag, entities in tags or ()]
            return listed and self._mesh.comm.allgather(listed)
        topology = self._mesh.topology
        topology.create_connectivity(topology.dim, tags.dim)
        of_cells = topology.connectivity(topology.dim, tags.dim)
        values = np.zeros(of_cells.array.max(initial=0) + 1)
        values[tags.indices] = tags.values + 0.5
        return _sketch(self._mesh, values[of_cells.array].reshape(of_cells.num_nodes, -1))

    def _conditions(self, experiment: Experiment) -> list[object]:
        """Where each boundary condition holds, and its data."""
        space, boundary = experiment.pde.space, experiment.boundary
        digests: list[object] = [self.expression(each) for each in boundary.expressions]
        for condition in boundary.conditions:
            where, values = fem.Function(space), fem.Function(space)
            where.x.array[condition.dof_indices()[0]] = 1.0
            condition.set(values.x.array)
            digests.append([_function(where, oriented=False), _function(values)])
        return digests

    def _prior(self) -> list[object]:
        """A Gaussian is known by its mean and one draw, since any change to its law moves those."""
        unknowns = self._discrete.unknowns
        (drawn,) = unknowns.deviations([Key(0, Stream.CHECK, 0)])
        fields = [
            (_function(field.value(unknowns.mean)), _function(field.value(drawn), DRAWN_DIGITS))
            for field in unknowns.fields.values()
        ]
        fields += [
            (repr(each.names), _function(each.field(self._mesh, np.linspace(1, 2, each.size))))
            for each in unknowns.zones.values()
        ]
        return [fields, [(name, self.expression(x)) for name, x in unknowns.symbols.items()]]


class MeshFreeIdentity(Identity):
    """Digests that are the same on any mesh, since they leave out the values of Functions."""

    def sensors(self, layout: Layout) -> list[str]:
        """For each site, that of what its sensor reads, along which segment and direction."""
        placed = {
            kind: each.reader.placement
            for kinds in layout.logged.values()
            for kind, each in kinds.items()
        }
        digests = []
        for kind, spans in layout.spans.items():
            expression, _, means, by_point = placed[kind]
            directions = {constant: means @ values for constant, values in by_point.items()}
            # A direction's Constant holds that of whichever sensor was read last.
            read = self.expression(
                ufl.replace(expression, {x: ufl.SpatialCoordinate(self._mesh) for x in directions})
            )
            for vectors in zip(spans, *directions.values(), strict=True):
                digests.append(_digest([read, *map(_polar, vectors)]))
        return digests

    def _leaf(self, node: Any, counts: list[int]) -> object:
        if isinstance(node, fem.Function):
            return self._functions.get(node), node.ufl_shape
        return super()._leaf(node, counts)


def _polar(vector: Floats) -> tuple[str, list[float]]:
    """Its length and direction, to four digits."""
    length = float(np.linalg.norm(vector))
    return f"{length:.3e}", (np.round(vector / (length or 1.0), 4) + 0.0).tolist()


def _state(space: fem.FunctionSpace, w: Floats, digits: int = DIGITS) -> str:
    return _function(assign(fem.Function(space), w[: owned_size(space)]), digits)


def _function(function: fem.Function, digits: int = DIGITS, oriented: bool = True) -> str:
    space = function.function_space
    function.x.scatter_forward()
    values = function.x.array.reshape(-1, space.dofmap.bs)[space.dofmap.list]
    values = values.reshape(len(values), -1)
    if oriented and space.element.needs_dof_transformations:
        # The signs of an edge's or a face's entries follow the numbering of its vertices.
        space.mesh.topology.create_entity_permutations()
        space.element.Tt_apply(values.ravel(), space.mesh.topology.get_cell_permutation_info(), 1)
    return _sketch(space.mesh, values, digits)


def _sketch(mesh: Mesh, by_cell: Floats, digits: int = DIGITS) -> str:
    """The size of values (cells, ·), and their sum with random weights that follow the cells."""
    weights = cell_noise(mesh, np.random.default_rng(0), by_cell.shape[1])
    owned = np.nan_to_num(by_cell[: len(weights)], posinf=1e100, neginf=-1e100)
    total, square = summed(mesh.comm, np.array([np.vdot(weights, owned), np.vdot(owned, owned)]))
    return f"{math.sqrt(square):.{digits}e} {total / (math.sqrt(square) or 1.0):.{digits}f}"


def _spread(located: Any) -> Floats:
    """Every point's place in its cell, with zeros for the points of other ranks."""
    places = np.zeros((len(located.hosts), located.reference.shape[1]))
    places[located.mine] = located.reference
    return places


def _rounded(values: Any, absolute: bool = False) -> list[str]:
    return [f"{x:.{DIGITS}{'f' if absolute else 'e'}}" for x in np.ravel(values).astype(float)]


def _digest(parts: Iterable[object]) -> str:
    return hashlib.sha256(repr(list(parts)).encode()).hexdigest()
