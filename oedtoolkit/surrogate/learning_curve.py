"""Whether more runs would make a surrogate better, by its errors on runs that it has not seen."""

import math
from dataclasses import replace

import numpy as np
import torch
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.geometry.scattered import Scattered
from oedtoolkit.core.progress import Progress
from oedtoolkit.io.dataset import Dataset
from oedtoolkit.surrogate.couplings.pod import PodCoupling
from oedtoolkit.surrogate.devices import seeded, tensor
from oedtoolkit.surrogate.training import train

# The first so many runs judge every trial, and are never learned from.
JUDGES = 256
# Errors are counted in nats, for random designs of so many readings.
READINGS, DESIGNS, DRAWS = 8, 24, 2**13
# More runs are not worth their cost once doubling them gains less than this, or than this share.
NATS, SHARE = 0.05, 0.2
# A density is estimated from draws only at noise of at least this share of a reading's spread.
LEAST_NOISE = 0.3


class LearningCurve:
    """Trains a trial surrogate on each of some ever larger datasets from `simulate`."""

    def __init__(self, seed: int, progress: Progress) -> None:
        self._seed, self._progress, self._last = seed, progress, math.inf

    def is_flat(self, dataset: Dataset) -> bool:
        """Whether these runs are enough."""
        assert dataset.sites and dataset.readings is not None and dataset.origin
        # The trial learns the readings alone, which is quicker.
        state = Scattered(dataset.state.points[:1, :1], dataset.state.values[:, :1])
        bare = replace(
            dataset, parameters={"unused": np.zeros((len(dataset), 1))}, state=state, forecasts={}
        )
        trial = train(
            bare[JUDGES:], device="cpu", seed=self._seed, progress=self._progress
        ).coupling
        assert isinstance(trial, PodCoupling)
        std = dataset.sites.with_noise(dataset.noise).reading_std_bounds()[0]
        readout, judges = trial.readings(dataset.sites), dataset[:JUDGES]
        assert judges.readings is not None and judges.origin
        last = self._last
        if set(trial.inputs) == set(dataset.origin.kinds):
            # Nothing else varies, so each run can be predicted.
            normals = [judges.origin.normals[name] for name in trial.inputs]
            # Where there are regimes, one more entry chooses among them.
            normals.append(np.zeros((JUDGES, trial.density.size - trial.input_size)))
            latent = tensor(np.hstack(normals), trial.device)
            errors = (
                readout.values(trial.codes(latent, torch.zeros(JUDGES, trial.normals)))
                - judges.readings
            )
            self._last = READINGS / 2 * float(np.log1p((errors / std) ** 2).mean())
            return self._last < NATS or self._last > (1 - SHARE) * last
        with seeded(trial.device, "learning curve"):
            draws = readout.values(trial.codes(trial.density.draw(DRAWS)))
        self._last = _log_loss(
            judges.readings, draws, np.maximum(std, LEAST_NOISE * judges.readings.std(axis=0))
        )
        return self._last > last - NATS


def _log_loss(readings: Floats, draws: Floats, std: Floats) -> float:
    """Minus the mean log-density that draws give to noisy readings, but for a constant."""
    rng, total = np.random.default_rng(0), 0.0
    for _ in range(DESIGNS):
        rows = rng.permutation(len(std))[:READINGS]
        noisy = readings[:, rows] / std[rows] + rng.standard_normal((len(readings), len(rows)))
        logs = logsumexp(-cdist(noisy, draws[:, rows] / std[rows], "sqeuclidean") / 2, axis=1)
        # A run beyond all the draws would otherwise decide the mean by itself.
        total -= logs.clip(min=-READINGS).mean() / DESIGNS
    return float(total)
