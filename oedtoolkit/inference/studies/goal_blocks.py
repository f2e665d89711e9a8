"""The arrays that a study stores for goals, nuisances and plots; see `design.study.blocks`."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.model import Gaussian, Linearization, Model
from oedtoolkit.core.randomness import Key
from oedtoolkit.design.study.contents import Contents
from oedtoolkit.inference.jacobians import in_blocks
from oedtoolkit.parallel.collectives import dot, summed

# Plots average over this many samples, and store about this many floats for each at most.
PICTURED_SAMPLES, PICTURE_FLOATS = 4, 2**21
# The step in z of the central difference of a vector unknown's transform.
STEP = 1e-5

type Named = dict[str, Floats]


class GoalBlocks:
    """Computes those arrays for one sample. Collective on the mesh.

    Args:
        variance_samples: How many samples, from the first, get the fields' variances, which cost
            two more solves with the prior for each reading.
    """

    def __init__(self, model: Model, variance_samples: int) -> None:
        self._model, self._unknowns = model, model.prior
        self._variance_samples = variance_samples
        self._contents = contents_of(model)
        kinds = self._contents.unknowns
        self._fields = [name for name, kind in kinds.items() if kind == "field"]
        # The first field's part of G is not stored, since it is G minus all the other parts.
        self._shared = [name for name, kind in kinds.items() if kind != "vector"][1:]

    def dense(self, point: Linearization, key: Key, jacobian: Floats) -> Named:
        """The arrays of a dense study, from this rank's columns of J, (readings, n)."""
        blocks = self._forecasts(point) | self._vectors(point)
        for name in self._shared:
            prior, entries = self._part(name)
            blocks[f"gram.{name}"] = prior.gram(jacobian[:, entries])
        for name in self._fields * (key.sample < self._variance_samples):
            prior, entries = self._part(name)
            cross = in_blocks(prior.covariance, jacobian[:, entries])
            blocks[f"cross_gram.{name}"] = summed(
                prior.comm, (cross * self._unknowns.fields[name].weights) @ cross.T
            )
            blocks |= self._variances(name, cross, key)
        return blocks

    def factored(
        self, point: Linearization, key: Key, factor: Floats, factorise: Callable[[Any], Floats]
    ) -> Named:
        """From G's factor (readings, rank). `factorise` gives that factor under another prior."""
        blocks = self._forecasts(point) | self._vectors(point)
        for name in self._shared:
            blocks[f"factor.{name}"] = factorise(_SingleFieldPrior(self._model, name))
        for name in self._fields * (key.sample < self._variance_samples):
            prior, entries = self._part(name)
            single = _SingleFieldPrior(self._model, name)
            weights = self._unknowns.fields[name].weights
            # Readings inform the field only along the columns of C Jᵀ F. Find an orthonormal basis
            # of those, and then each reading's covariance with each basis function.
            scale = self._scale(factor)
            tests = np.linalg.qr(factor / scale if factor.size else scale)[0].T / scale.T
            modes = in_blocks(prior.covariance, in_blocks(point.transpose, tests)[:, entries])
            sizes, axes = np.linalg.eigh(summed(prior.comm, (modes * weights) @ modes.T))
            kept = sizes > 1e-14 * sizes[-1]
            kept[-1] = True
            modes = (axes[:, kept] / np.sqrt(sizes[kept].clip(1e-300))).T @ modes
            directions = single.padded(in_blocks(prior.covariance, modes * weights))
            blocks[f"cross_factor.{name}"] = in_blocks(point.jacobian, directions).T
            blocks |= self._variances(name, modes, key)
        return blocks

    def _forecasts(self, point: Linearization) -> Named:
        if not self._model.forecasts:
            return {}
        values, gradients = point.forecasts(), point.forecast_gradients()
        spread = self._unknowns.covariance(gradients)
        return {
            "forecast_value": values,
            "forecast_variance": summed(self._unknowns.comm, (gradients * spread).sum(axis=1)),
            "forecast_covariance": point.jacobian(spread).T,
        }

    def _vectors(self, point: Linearization) -> Named:
        blocks = {}
        for name, vector in self._unknowns.vectors.items():
            z = vector.normals(point.parameter)
            slopes = (vector.transform(z + STEP) - vector.transform(z - STEP)) / (2 * STEP)
            columns = in_blocks(point.jacobian, vector.selector()).T
            blocks[f"factor.{name}"] = columns
            blocks[f"cross_factor.{name}"] = columns * slopes / math.sqrt(vector.size)
            blocks[f"variance.{name}"] = np.array(np.mean(slopes**2))
        return blocks

    def _variances(self, name: str, rows: Floats, key: Key) -> Named:
        """A field's mean prior variance. For plots, its variance and `rows` (k, n) at vertices."""
        prior, _ = self._part(name)
        blocks = {
            f"variance.{name}": np.array(
                dot(prior.comm, self._unknowns.fields[name].weights, prior.variance())
            )
        }
        if key.sample < PICTURED_SAMPLES:
            shape = (-1, self._unknowns.fields[name].components)
            variance = summed(prior.comm, self._at_vertices[name] @ prior.variance())
            cross = summed(prior.comm, self._at_vertices[name] @ rows.T)
            blocks[f"field_variance.{name}"] = variance.reshape(shape)
            blocks[f"field_covariance.{name}"] = cross.reshape(*shape, len(rows))
        return blocks

    def _part(self, name: str) -> tuple[Gaussian, slice]:
        field = self._unknowns.fields[name]
        return field.prior, field.entries

    @staticmethod
    def _scale(factor: Floats) -> Floats:
        """Each reading's scale, (readings, 1), so that readings in small units are not ignored."""
        sizes = np.linalg.norm(factor, axis=1, keepdims=True)
        return np.where(sizes > 0, sizes, 1.0)

    @cached_property
    def _at_vertices(self) -> dict[str, Any]:
        vertices = self._model.domain.vertices[:: self._contents.vertex_step]
        return {name: self._model.interpolation(name, vertices) for name in self._fields}


def contents_of(model: Model) -> Contents:
    """The unknowns and forecasts that a study of this model covers."""
    floats = len(model.domain.vertices) * min(model.sites.reading_count, 1_000)
    step = math.ceil(floats / PICTURE_FLOATS)
    return Contents(dict(model.prior.kinds), dict(model.forecasts), step)


class _SingleFieldPrior:
    """The prior of z with all but one field fixed. It has only what `low_rank_factor` needs."""

    def __init__(self, model: Model, name: str) -> None:
        field = model.prior.fields[name]
        self._prior, self._entries = field.prior, field.entries
        self.mean, self.comm = model.prior.mean, model.prior.comm

    def covariance(self, block: Floats) -> Floats:
        return self.padded(self._prior.covariance(block[..., self._entries]))

    def deviations(self, keys: Sequence[Key]) -> Floats:
        return self.padded(self._prior.deviations(keys))

    def padded(self, block: Floats) -> Floats:
        """A block of the field's entries, padded with zeros to the length of z."""
        whole = np.zeros((*block.shape[:-1], len(self.mean)))
        whole[..., self._entries] = block
        return whole
