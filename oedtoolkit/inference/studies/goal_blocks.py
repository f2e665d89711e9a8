"""The blocks that goals, nuisances and pictures need; `design.blocks` says what each holds."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.model import Linearization
from oedtoolkit.core.randomness import Key
from oedtoolkit.design.study.blocks import Contents
from oedtoolkit.fem.models.problem import Problem
from oedtoolkit.fem.priors.matern import MaternPrior
from oedtoolkit.inference.jacobians import in_blocks
from oedtoolkit.parallel.collectives import dot, summed

# Pictures average this many samples, of at most about this many numbers each.
PICTURED_SAMPLES, PICTURE_FLOATS = 4, 2**21
# The step in z of the central difference of a vector unknown's transform.
STEP = 1e-5

type Named = dict[str, Floats]


class GoalBlocks:
    """Makes them for one sample. Collective on the mesh.

    Args:
        problem: The problem.
        variance_samples: How many samples, from the first, get the fields' variances, which cost
            two more solves with the prior for each reading.
    """

    def __init__(self, problem: Problem, variance_samples: int) -> None:
        self._problem, self._unknowns = problem, problem.unknowns
        self._variance_samples = variance_samples
        self._contents = contents_of(problem)
        kinds = self._contents.unknowns
        self._fields = [name for name, kind in kinds.items() if kind == "field"]
        # The first one's share of G is what the others leave.
        self._shared = [name for name, kind in kinds.items() if kind != "vector"][1:]

    def dense(self, point: Linearization, key: Key, jacobian: Floats) -> Named:
        """From this rank's columns of J, (readings, n)."""
        blocks = self._forecasts(point) | self._vectors(point)
        for name in self._shared:
            prior, entries = self._part(name)
            blocks[f"gram.{name}"] = prior.gram(jacobian[:, entries])
        for name in self._fields * (key.sample < self._variance_samples):
            prior, entries = self._part(name)
            links = in_blocks(prior.covariance, jacobian[:, entries])
            blocks[f"links.{name}"] = summed(prior.comm, (links * self._weights[name]) @ links.T)
            blocks |= self._variances(name, links, key)
        return blocks

    def factored(
        self, point: Linearization, key: Key, factor: Floats, factorise: Callable[[Any], Floats]
    ) -> Named:
        """From G's factor (readings, rank), and a way to make that of another Gaussian."""
        blocks = self._forecasts(point) | self._vectors(point)
        for name in self._shared:
            blocks[f"factor.{name}"] = factorise(_Alone(self._problem, name))
        for name in self._fields * (key.sample < self._variance_samples):
            prior, entries = self._part(name)
            alone, weights = _Alone(self._problem, name), self._weights[name]
            # What readings can teach of the field lies along C Jᵀ F. Make that orthonormal in the
            # weights, and find how each reading varies with it.
            scale = self._scale(factor)
            tests = np.linalg.qr(factor / scale if factor.size else scale)[0].T / scale.T
            modes = in_blocks(prior.covariance, in_blocks(point.transpose, tests)[:, entries])
            sizes, axes = np.linalg.eigh(summed(prior.comm, (modes * weights) @ modes.T))
            kept = sizes > 1e-14 * sizes[-1]
            kept[-1] = True
            modes = (axes[:, kept] / np.sqrt(sizes[kept].clip(1e-300))).T @ modes
            directions = alone.padded(in_blocks(prior.covariance, modes * weights))
            blocks[f"links_factor.{name}"] = in_blocks(point.jacobian, directions).T
            blocks |= self._variances(name, modes, key)
        return blocks

    def _forecasts(self, point: Linearization) -> Named:
        if not self._problem.forecasts:
            return {}
        values = list(self._problem.forecast_values(point).values())
        gradients = self._problem.forecast_gradients(point)
        spread = self._unknowns.covariance(gradients)
        return {
            "forecast_value": np.array(values),
            "forecast_variance": summed(self._unknowns.comm, (gradients * spread).sum(axis=1)),
            "forecast_links": point.jacobian(spread).T,
        }

    def _vectors(self, point: Linearization) -> Named:
        blocks = {}
        for name, prior in self._unknowns.vectors.items():
            z = self._unknowns.normals(name, point.parameter)
            slopes = (prior.value(z + STEP) - prior.value(z - STEP)) / (2 * STEP)
            columns = in_blocks(point.jacobian, self._unknowns.selector(name)).T
            blocks[f"factor.{name}"] = columns
            blocks[f"links_factor.{name}"] = columns * slopes / math.sqrt(prior.size)
            blocks[f"variance.{name}"] = np.array(np.mean(slopes**2))
        return blocks

    def _variances(self, name: str, rows: Floats, key: Key) -> Named:
        """A field's prior variance, and for pictures that and some rows (k, n) at the vertices."""
        prior, _ = self._part(name)
        blocks = {
            f"variance.{name}": np.array(dot(prior.comm, self._weights[name], prior.variance()))
        }
        if key.sample < PICTURED_SAMPLES:
            shape = (-1, math.prod(prior.space.value_shape))
            variance = summed(prior.comm, self._at_vertices[name] @ prior.variance())
            links = summed(prior.comm, self._at_vertices[name] @ rows.T)
            blocks[f"field_variance.{name}"] = variance.reshape(shape)
            blocks[f"field_links.{name}"] = links.reshape(*shape, len(rows))
        return blocks

    def _part(self, name: str) -> tuple[Any, slice]:
        return self._unknowns.priors[name], self._unknowns.slices[name]

    @staticmethod
    def _scale(factor: Floats) -> Floats:
        """Each reading's size, (readings, 1), so that kinds in small units are not overlooked."""
        sizes = np.linalg.norm(factor, axis=1, keepdims=True)
        return np.where(sizes > 0, sizes, 1.0)

    @cached_property
    def _weights(self) -> Named:
        return {name: self._problem.averaging_weights(name) for name in self._fields}

    @cached_property
    def _at_vertices(self) -> dict[str, Any]:
        step = self._contents.vertex_step
        return {name: self._problem.vertex_sampling(name, step) for name in self._fields}


def contents_of(problem: Problem) -> Contents:
    """What a study of this problem is about."""
    unknowns = problem.unknowns
    kinds = dict.fromkeys(unknowns.priors, "white noise") | dict.fromkeys(
        unknowns.vectors, "vector"
    )
    kinds |= {n: "field" for n, prior in unknowns.priors.items() if isinstance(prior, MaternPrior)}
    forecasts = {n: {"unit": str(f.unit), "log": bool(f.log)} for n, f in problem.forecasts.items()}
    floats = len(problem.domain.vertices) * min(problem.sites.reading_count, 1_000)
    return Contents(kinds, forecasts, math.ceil(floats / PICTURE_FLOATS))


class _Alone:
    """The prior of z with all but one field held fixed, as far as a low-rank factor needs it."""

    def __init__(self, problem: Problem, name: str) -> None:
        unknowns = problem.unknowns
        self._prior: Any = unknowns.priors[name]
        self._entries, self.mean, self.comm = unknowns.slices[name], unknowns.mean, unknowns.comm

    def covariance(self, block: Floats) -> Floats:
        return self.padded(self._prior.covariance(block[..., self._entries]))

    def deviations(self, keys: Sequence[Key]) -> Floats:
        return self.padded(self._prior.deviations(keys))

    def padded(self, block: Floats) -> Floats:
        """A block of the field's entries, as one of all z."""
        whole = np.zeros((*block.shape[:-1], len(self.mean)))
        whole[..., self._entries] = block
        return whole
