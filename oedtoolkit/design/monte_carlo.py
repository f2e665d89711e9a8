"""Expected information gain by nested Monte Carlo, from samples of noise-free readings."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from oedtoolkit.core.arrays import Floats, Indices, finite, whole_number
from oedtoolkit.core.criterion import Criterion, Estimate
from oedtoolkit.core.errors import ConvergenceError, InputError
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.whitening import SymmetricWhitening
from oedtoolkit.design.estimators.backends import NUMPY, Array, Backend
from oedtoolkit.design.estimators.bounds import Bounds, nested_bracket
from oedtoolkit.design.estimators.mixtures import batched_kernel_sums, kernel_blocks

type Draw = Callable[[Indices, int], Floats]
"""Given sites (k,) and a count, the first `count` samples of their noise-free readings,
(count, readings), sensor-major. The same sample number must always mean the same draw."""


class UnresolvedGainError(ConvergenceError):
    """The bounds on a gain still disagree at the sample limit; `bounds` holds them."""

    def __init__(self, bounds: Bounds) -> None:
        super().__init__(bounds)
        self.bounds = bounds

    def __str__(self) -> str:
        lower, upper, _, samples = self.bounds
        return (
            f"the expected information gain is only known to lie between {lower:.2f} and "
            f"{upper:.2f} nats: {samples:,} samples, the limit, are too few for sensors this "
            "informative. Allow more samples, or use fewer sensors or the adjoint engine"
        )


class MonteCarloEig(Criterion):
    """The gain about everything that varies between the samples.

    Searches use the contrastive lower bound on a small fixed set of samples, which is cheap and
    smooth in θ. `estimate` adds samples until the lower and upper bounds agree.

    Args:
        draw: The source of samples.
        noise: The candidate sites and their noise.
        limit: The most samples that `draw` is asked for.
        search_samples: How many a search uses. Its time grows as their square.
        outer_samples: How many get noisy readings in `bounds`; they set the standard error.
        seed: Seeds the noise.
        backend: Does the sums over pairs of samples.

    Attributes:
        readings: All the samples, if they are a table. A search that `saturates` uses clusters.
    """

    readings: Floats | None = None

    def __init__(
        self,
        draw: Draw,
        noise: NoiseModel,
        limit: int,
        *,
        search_samples: int = 1024,
        outer_samples: int = 8192,
        seed: int = 0,
        backend: Backend = NUMPY,
    ) -> None:
        self._backend = backend
        self.noise, self._draw, self._seed = noise, draw, whole_number(seed, "the seed", least=0)
        self.limit = whole_number(limit, "the number of samples", least=4)
        self.search_samples = min(whole_number(search_samples, "search_samples", 4), limit)
        self.outer_samples = min(whole_number(outer_samples, "outer_samples", 4), limit)

    @classmethod
    def from_readings(cls, readings: ArrayLike, noise: NoiseModel, **options: Any) -> Self:
        """From independent simulations' readings at all sites, (samples, readings)."""
        table, sites = finite(readings, "readings"), noise.sites
        if table.ndim != 2 or table.shape[1] != sites.reading_count:
            raise InputError(
                f"readings must have shape (samples, {sites.reading_count}), not {table.shape}"
            )

        def draw(design: Indices, count: int) -> Floats:
            return table[:count, sites.readings_of(design)]

        criterion = cls(draw, noise, len(table), **options)
        criterion.readings = table
        return criterion

    def under(self, noise: NoiseModel) -> Self:
        if not noise.sites.schedule.is_plain:
            raise InputError("to choose experiments or times, give a Dataset, and not a criterion")
        return self

    def values(self, designs: Indices, theta: Floats) -> Floats:
        return self._values(designs, theta, approximate=False)

    def extensions(self, base: Indices, theta: Floats) -> Floats:
        """As `values`. NumPy works in single precision where that costs under 1e-5 nats."""
        values = np.full(len(self.noise.sites), -np.inf)
        others = np.setdiff1d(np.arange(len(values)), base)
        designs = np.column_stack([np.tile(base, (len(others), 1)), others]).astype(np.intp)
        # torch may be set to round single-precision products to three digits on a GPU.
        values[others] = self._values(designs, theta, approximate=self._backend.xp is np)
        return values

    def value_and_gradient(self, design: Indices, theta: Floats) -> tuple[float, Floats]:
        backend, whitening = self._backend, SymmetricWhitening(self.noise, design, theta)
        xp, (centres, noise) = backend.xp, (batch[0] for batch in self._problems([whitening]))
        # For each query, sum the likelihood ratios and ratio × centre over all other samples.
        columns = xp.concat([xp.ones_like(centres[:, :1]), centres], axis=1)
        moments = xp.zeros_like(columns)
        blocks = list(kernel_blocks(centres, noise, backend=backend))
        for rows, others, ratios in blocks:
            moments[rows] += ratios @ columns[others]
        totals = 1 + moments[:, 0]
        column_sums = xp.zeros_like(totals)
        for rows, others, ratios in blocks:
            column_sums[others] += (1 / totals[rows]) @ ratios
        # Σᵢⱼ pᵢⱼ (queryᵢ − centreⱼ)(centreᵢ − centreⱼ)ᵀ, with p the ratios over their totals.
        share, weighted = (moments[:, 0] / totals)[:, None], moments[:, 1:] / totals[:, None]
        slope = (centres + noise).T @ (share * centres - weighted) - weighted.T @ centres
        slope += centres.T @ (column_sums[:, None] * centres)
        sensitivity = whitening.sensitivity(backend.host(slope) / len(noise))
        value = float(xp.log(len(centres) / totals).mean())
        return value, self.noise.gradient(design, theta, sensitivity)

    def saturates(self, sensors: int) -> bool:
        """Whether random designs of so many sensors come within 2 nats of the search's ceiling."""
        sites = np.tile(np.arange(len(self.noise.sites)), (8, 1))
        designs = np.random.default_rng(0).permuted(sites, axis=1)[:, :sensors]
        return self.values(designs, self.noise.nominal).max() > np.log(self.search_samples) - 2

    def estimate(self, design: Indices, theta: Floats) -> Estimate:
        """The midpoint of the bounds, whose biases cancel to first order."""
        bounds = self.bounds(design, theta)
        if not bounds.agree:
            raise UnresolvedGainError(bounds)
        return Estimate((bounds.lower + bounds.upper) / 2, bounds.std_error)

    def bounds(self, design: Indices, theta: Floats) -> Bounds:
        """Both bounds, from ever more samples until they agree or the limit is reached."""
        whitening = SymmetricWhitening(self.noise, design, theta)
        noise, count = self._standard_noise(design, self.outer_samples), 2 * self.outer_samples
        while True:
            count = min(count, self.limit)
            centres = whitening.whitened(self._draw(design, count))
            bounds = Bounds.of(nested_bracket(centres, noise, backend=self._backend), count)
            if bounds.agree or count == self.limit:
                return bounds
            count *= 4

    def _values(self, designs: Indices, theta: Floats, approximate: bool) -> Floats:
        """The contrastive bounds, in batches of designs that have as many readings."""
        values, samples = np.zeros(len(designs)), self.search_samples
        if not np.size(designs):
            return values
        designs = np.sort(designs, axis=1)
        counts = self.noise.sites.widths[designs].sum(axis=1)
        most = max(self._backend.problems_per_block(samples, samples), 1)
        for count in np.unique(counts):
            alike = np.flatnonzero(counts == count)
            for batch in np.array_split(alike, -(-len(alike) // most)):
                centres, noise = self._problems(
                    [SymmetricWhitening(self.noise, design, theta) for design in designs[batch]]
                )
                single = approximate and (centres**2).sum(axis=(1, 2)).max() < 2000 * samples
                precision = np.float32 if single else np.float64
                sums = batched_kernel_sums(centres, noise, precision, self._backend)
                values[batch] = np.log(samples / (1 + sums)).mean(axis=1)
        return values

    def _problems(self, whitenings: list[SymmetricWhitening]) -> tuple[Array, Array]:
        """The search's whitened readings and its noise, each (designs, samples, readings)."""
        rows = self._backend.array(np.array([each.rows for each in whitenings]), np.int64)
        matrices = np.array([each.whitened(np.eye(rows.shape[1])) for each in whitenings])
        readings, noise = (table[rows].mT for table in self._table)
        return readings @ self._backend.array(matrices), noise

    @cached_property
    def _table(self) -> tuple[Array, Array]:
        """The search's centred readings and its noise at every site, (readings, samples)."""
        everywhere, count = np.arange(len(self.noise.sites)), self.search_samples
        readings, noise = self._draw(everywhere, count), self._standard_noise(everywhere, count)
        # Standardise, or a search would favour the sites whose noise draws happen to be small.
        noise = (noise - noise.mean(axis=0)) / noise.std(axis=0)
        readings = readings - readings.mean(axis=0)
        return self._backend.array(readings.T.copy()), self._backend.array(noise.T.copy())

    def _standard_noise(self, design: Indices, count: int) -> Floats:
        """Noise (count, readings) seeded by site, so that designs use common random numbers."""
        streams = (np.random.default_rng([self._seed, site]) for site in design)
        widths = self.noise.sites.widths[design]
        pairs = zip(streams, widths, strict=True)
        return np.hstack([rng.standard_normal((count, width)) for rng, width in pairs])
