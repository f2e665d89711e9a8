"""The arrays that a study stores for goals, nuisances and plots; see `design.study.blocks`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from oedtoolkit.core.arrays import BLOCK, Floats, in_blocks
from oedtoolkit.core.model import Gaussian, Linearization, Model
from oedtoolkit.core.randomness import Key
from oedtoolkit.design.study.contents import Contents, ZoneMap
from oedtoolkit.design.study.maps import FINE_SAMPLES, mapped_vertices
from oedtoolkit.parallel.collectives import dot, everywhere, summed
from oedtoolkit.parallel.sharing import failing_draw

# The step in z of the central difference of a vector unknown's transform.
STEP = 1e-5
# A vector with more entries than this is stored along the directions that the readings inform.
FEW_ENTRIES = 64
# Zones' own variances are kept in as many samples as fit in so many floats.
ZONE_FLOATS = 2**22
# Noise-free readings keep this share of their variance as noise, which hides rounding errors.
LEAST_NOISE = 1e-10
# If even all the readings, with no noise, leave this share of a field's variance everywhere, its
# estimate serves for maps. A design has few of them, with noise, and leaves much more.
ALWAYS_LEFT = 1 / 8

type Named = dict[str, Floats]


class GoalBlocks:
    """Computes those arrays for one sample. Collective on the mesh.

    Args:
        variance_samples: How many samples, from the first, get the fields' variances, which cost
            one more solve with the prior for each reading. None means all.
        contents: `contents_of(model)`, if it is in hand.
    """

    def __init__(
        self, model: Model, variance_samples: int | None, contents: Contents | None = None
    ) -> None:
        self._model, self._unknowns = model, model.prior
        self._variance_samples = math.inf if variance_samples is None else variance_samples
        self._contents = contents or contents_of(model)
        kinds = self._contents.unknowns
        self._fields = [name for name, kind in kinds.items() if kind == "field"]
        # The first field's part of G is not stored, since it is G minus all the other parts.
        self._shared = [name for name, kind in kinds.items() if kind != "vector"][1:]

    def dense(self, point: Linearization, key: Key, jacobian: Floats) -> Named:
        """All the arrays of a dense study, from this rank's columns of J, (readings, n)."""
        blocks = self._forecasts(point, key) | self._dense_vectors(point, key, jacobian)
        comm = self._unknowns.comm
        if not self._fields or key.sample >= self._variance_samples:
            for name in self._shared:
                prior, entries = self._part(name)
                blocks[f"gram.{name}"] = prior.gram(jacobian[:, entries])
            gram = self._unknowns.gram(jacobian)
            return blocks | {"gram": (gram + gram.T) / 2}
        # The variances need J C, which then gives the Gram matrices with no further solve.
        cross = in_blocks(self._unknowns.covariance, jacobian)
        gram = summed(comm, jacobian @ cross.T)
        for name in self._shared:
            _, entries = self._part(name)
            blocks[f"gram.{name}"] = summed(comm, jacobian[:, entries] @ cross[:, entries].T)
        for name in self._fields:
            field = self._unknowns.fields[name]
            rows = cross[:, field.entries]
            learned = self._most_learned(name, key, jacobian[:, field.entries], rows)
            blocks |= self._variances(name, rows, key, learned)
            rows *= np.sqrt(field.weights)
            blocks[f"cross_gram.{name}"] = summed(comm, rows @ rows.T)
        return blocks | {"gram": (gram + gram.T) / 2}

    def factored(
        self, point: Linearization, key: Key, factor: Floats, factorise: Callable[[Any], Floats]
    ) -> Named:
        """From G's factor (readings, rank). `factorise` gives that factor under another prior."""
        blocks = self._forecasts(point, key) | self._factored_vectors(point, key, factor)
        for name in self._shared:
            blocks[f"factor.{name}"] = factorise(_SingleFieldPrior(self._model, name))
        for name in self._fields * (key.sample < self._variance_samples):
            prior, entries = self._part(name)
            single = _SingleFieldPrior(self._model, name)
            weights = self._unknowns.fields[name].weights
            # Readings inform the field only along the columns of C Jᵀ F. Find an orthonormal basis
            # of those, and then each reading's covariance with each basis function.
            tested = in_blocks(point.transpose, self._tests(factor))[:, entries]
            modes = in_blocks(prior.covariance, tested)
            learned = self._most_learned(name, key, tested, modes)
            sizes, axes = np.linalg.eigh(summed(prior.comm, (modes * weights) @ modes.T))
            kept = sizes > 1e-14 * sizes[-1]
            kept[-1] = True
            modes = (axes[:, kept] / np.sqrt(sizes[kept].clip(1e-300))).T @ modes
            directions = single.padded(in_blocks(prior.covariance, modes * weights))
            blocks[f"cross_factor.{name}"] = in_blocks(point.jacobian, directions).T
            blocks |= self._variances(name, modes, key, learned)
        return blocks

    def _forecasts(self, point: Linearization, key: Key) -> Named:
        if not self._model.forecasts:
            return {}
        with failing_draw(key):
            values, gradients = point.forecasts(), point.forecast_gradients()
        spread = self._unknowns.covariance(gradients)
        return {
            "forecast_value": values,
            "forecast_variance": summed(self._unknowns.comm, (gradients * spread).sum(axis=1)),
            "forecast_covariance": point.jacobian(spread).T,
        }

    def _dense_vectors(self, point: Linearization, key: Key, jacobian: Floats) -> Named:
        blocks: Named = {}
        for name, vector in self._unknowns.vectors.items():
            columns, basis = vector.normals(jacobian).copy(), None
            if vector.size > max(len(columns), FEW_ENTRIES):
                basis, triangle = np.linalg.qr(columns.T)
                columns = triangle.T
            blocks |= self._vector(name, point, key, columns, basis)
        return blocks

    def _factored_vectors(self, point: Linearization, key: Key, factor: Floats) -> Named:
        blocks: Named = {}
        for name, vector in self._unknowns.vectors.items():
            basis = None
            if vector.size > max(2 * factor.shape[1], FEW_ENTRIES):
                informed = vector.normals(in_blocks(point.transpose, self._tests(factor)))
                basis = np.linalg.qr(informed.T)[0]
            directions = vector.selector() if basis is None else vector.directions(basis.T)
            blocks |= self._vector(name, point, key, in_blocks(point.jacobian, directions).T, basis)
        return blocks

    def _vector(
        self, name: str, point: Linearization, key: Key, columns: Floats, basis: Floats | None
    ) -> Named:
        """`columns` are J's for this unknown, or J times an orthonormal `basis` of J's rows."""
        vector = self._unknowns.vectors[name]
        z = vector.normals(point.parameter)
        slopes = (vector.transform(z + STEP) - vector.transform(z - STEP)) / (2 * STEP)
        scaled = np.diag(slopes) if basis is None else slopes[:, None] * basis
        root = scaled if basis is None else np.linalg.qr(scaled, mode="r").T
        blocks = {
            f"factor.{name}": columns,
            f"cross_factor.{name}": columns @ root / math.sqrt(vector.size),
            f"variance.{name}": np.array(np.mean(slopes**2)),
        }
        mapped = ZONE_FLOATS // (vector.size * min(vector.size, len(columns)))
        if vector.zones and key.sample < max(mapped, FINE_SAMPLES):
            blocks |= {f"zone_variance.{name}": slopes**2, f"zone_covariance.{name}": scaled}
        return blocks

    def _most_learned(self, name: str, key: Key, jacobian: Floats, rows: Floats) -> Floats | None:
        """The most that any design could take off a field's variance, if its maps need that.

        Args:
            jacobian: The field's columns of J, or some weighted sums of their rows, (k, n).
            rows: C applied to those.
        """
        field = self._unknowns.fields[name]
        if key.sample >= FINE_SAMPLES or not field.estimated:
            return None
        gram = summed(self._unknowns.comm, jacobian @ rows.T)
        scale = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
        sizes, axes = np.linalg.eigh(gram / np.outer(scale, scale))
        whitening = axes.T / scale / np.sqrt(sizes.clip(LEAST_NOISE))[:, None]
        blocks = np.split(whitening, range(BLOCK, len(whitening), BLOCK))
        learned = sum((np.square(x @ rows).sum(axis=0) for x in blocks), np.zeros(rows.shape[1]))
        enough = learned <= (1 - ALWAYS_LEFT) * field.prior.variance()
        return None if everywhere(field.prior.comm, enough.all()) else learned

    def _variances(self, name: str, rows: Floats, key: Key, learned: Floats | None) -> Named:
        """A field's mean prior variance. For maps, its variance and `rows` (k, n) at vertices."""
        prior, _ = self._part(name)
        variance, weights = prior.variance(learned), self._unknowns.fields[name].weights
        blocks = {f"variance.{name}": np.array(dot(prior.comm, weights, variance))}
        fine, coarse = self._at_vertices[name]
        shape = (-1, self._unknowns.fields[name].components)

        def at(vertices: Any) -> Floats:
            # SciPy would copy all of `rows` to transpose it.
            used = np.unique(vertices.indices)
            values = summed(prior.comm, vertices[:, used] @ rows[:, used].T)
            return values.reshape(*shape, len(rows))

        blocks[f"coarse_covariance.{name}"] = at(coarse)
        if key.sample < FINE_SAMPLES:
            blocks[f"field_variance.{name}"] = summed(prior.comm, fine @ variance).reshape(shape)
            blocks[f"field_covariance.{name}"] = at(fine)
        return blocks

    def _part(self, name: str) -> tuple[Gaussian, slice]:
        field = self._unknowns.fields[name]
        return field.prior, field.entries

    @staticmethod
    def _tests(factor: Floats) -> Floats:
        """Combinations of the readings, (rank, readings), that hold all their information."""
        # Each reading is scaled, so that those in small units are not ignored.
        sizes = np.linalg.norm(factor, axis=1, keepdims=True)
        scale = np.where(sizes > 0, sizes, 1.0)
        return np.linalg.qr(factor / scale if factor.size else scale)[0].T / scale.T

    @cached_property
    def _at_vertices(self) -> dict[str, list[Any]]:
        """For each field, the matrices that give it at the fine and at the coarse vertices."""
        vertices = self._model.pictured.vertices
        levels = self._contents.fine_vertices, self._contents.coarse_vertices
        return {
            name: [self._model.interpolation(name, vertices[level]) for level in levels]
            for name in self._fields
        }


def level_variances(blocks: Named, contents: Contents) -> None:
    """Give each field's mean prior variance in the first sample to all, as it is more accurate."""
    for name, kind in contents.unknowns.items():
        if kind == "field" and (variances := blocks.get(f"variance.{name}")) is not None:
            variances[FINE_SAMPLES:] = variances[0]


def contents_of(model: Model) -> Contents:
    """The unknowns and forecasts that a study of this model covers. Collective on the mesh."""
    contents = Contents(dict(model.prior.kinds), dict(model.forecasts))
    zones = {name: each.zones for name, each in model.prior.vectors.items() if each.zones}
    if "field" not in contents.unknowns.values() and not zones:
        return contents
    fine, coarse = mapped_vertices(model.pictured.vertices, model.sites.reading_count)
    maps = {
        name: ZoneMap(names, model.zones_at(name, model.pictured.vertices[fine])[0].tolist())
        for name, names in zones.items()
    }
    return replace(
        contents,
        fine_vertices=fine.tolist(),
        coarse_vertices=coarse.tolist(),
        zones=maps,
        on_facets=[name for name, each in model.prior.fields.items() if each.on_facets],
    )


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
