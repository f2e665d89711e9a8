"""What is kept of each draw, and the quantities on which a sampler's convergence is judged."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.core.model import Linearization
from oedtoolkit.core.randomness import Key
from oedtoolkit.inference.likelihood import LogPosterior
from oedtoolkit.inference.sampling.modes import Mode
from oedtoolkit.io.checkpoints import Outcome
from oedtoolkit.parallel.collectives import summed
from oedtoolkit.parallel.sharing import MOST_FAILED

WATCHED_DIRECTIONS, WATCHED_ENTRIES, WATCHED_POINTS = 10, 32, 4
# Spreads converge slowly where tails are heavy or a mode is rare. They get at most this many times
# the effective draws that were asked for.
MOST_FOR_SPREADS = 3


class Recorder:
    """Collective on the mesh.

    The watched quantities are first the log-likelihood and the most informed directions. Then come
    those that users see: entries of vector unknowns, fields at a few points, and the forecasts.

    Attributes:
        inner: How many of the first sort there are.
        size: The floats in a record.
    """

    def __init__(self, target: LogPosterior, mode: Mode) -> None:
        self._target, spectrum, model = target, mode.law.spectrum, target.model
        informed = spectrum.eigenvalues[:WATCHED_DIRECTIONS] > 1e-6
        self._duals = spectrum.duals[:WATCHED_DIRECTIONS][informed]
        points = model.domain.sample(WATCHED_POINTS, np.random.default_rng(0))
        self._fields = [
            (model.interpolation(name, points), field.entries)
            for name, field in model.prior.fields.items()
        ]
        self.inner, self.size = 1 + len(self._duals), len(mode.point.snapshot())

    def __call__(self, point: Linearization) -> Outcome:
        """A draw's snapshot, forecasts and watched quantities. May raise one of `NO_VALUE`."""
        prior, z, forecasts = self._target.prior, point.parameter, point.forecasts()
        entries = [each.transform(each.normals(z)) for each in prior.vectors.values()]
        linear = [self._duals @ z, *(matrix @ z[part] for matrix, part in self._fields)]
        watched = [
            np.array([self._target.log_likelihood(point)]),
            summed(prior.comm, np.concatenate(linear)),
            np.concatenate([[], *entries])[:WATCHED_ENTRIES],
            forecasts,
        ]
        return {"snapshot": point.snapshot(), "forecasts": forecasts, "watched": np.hstack(watched)}


@dataclass(frozen=True)
class Convergence:
    """The worst figures over the watched quantities.

    Attributes:
        ess: The number of independent draws that would give means as precise.
        spread_ess: The number of independent normal draws that would give as precise spreads,
            of the quantities that users see.
        r_hat: Compares independent chains, or islands of draws. It is near 1 when they agree.
    """

    ess: float
    spread_ess: float
    r_hat: float

    def progress(self, wanted: int) -> float:
        """How far sampling has come towards `wanted` effective draws. At 1 it is done."""
        spreads = max(self.spread_ess, self.ess / MOST_FOR_SPREADS)
        # Chains that have mixed still differ by chance, and more so when they are short.
        agreement = max(0.01, 20 / wanted) / max(self.r_hat - 1, 1e-9)
        return min(self.ess / wanted, spreads / wanted, agreement)


@dataclass(frozen=True, eq=False)
class Sampled:
    """What a sampler returns.

    Attributes:
        sampler: Its name.
        records: Each draw, chain after chain.
        weights: Theirs, which sum to 1.
        chains: How many chains there are; 1 for independent draws.
        finished: False if the cap on solves ended it.
        renewed: From one of the draws and a key, an independent one and its log weight.
        lost: The share of the posterior that is left out, since a forecast has no value there.
        heaviest: The greatest weight that `renewed` would give any of them, over their mean.
        tails_cut: Whether the cap on solves ended the search for long tails.
    """

    sampler: str
    records: list[Outcome]
    weights: Floats
    chains: int
    convergence: Convergence
    finished: bool
    renewed: Callable[[Linearization, Key], tuple[Linearization, float]]
    lost: float
    heaviest: float = 1.0
    tails_cut: bool = False


def require_few_lost(share: float, what: str = "a forecast") -> None:
    """Draws at which `what` has no value are left out, unless they are much of the posterior."""
    if share > MOST_FAILED:
        raise ConvergenceError(
            f"{what} has no value in {share:.0%} of the posterior, and at most {MOST_FAILED:.0%} "
            "can be left out. An experiment that was not read cannot be solved there, or a "
            "logarithmic forecast is not positive: narrow the prior, or restate the forecast"
        )


def varying(watched: Floats, inner: int) -> tuple[Floats, int]:
    """Quantities (..., count) less constant ones, such as a known forecast; and their `inner`."""
    flat = watched.reshape(-1, watched.shape[-1])
    changes = np.ptp(flat, axis=0) > 1e-10 * np.abs(flat).max(axis=0)
    return watched[..., changes], int(changes[:inner].sum())
