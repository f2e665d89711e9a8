"""Importance sampling from the modes' bent Gaussians, for a posterior that is close to them.

However many directions the readings inform, a draw then needs one forward solve, where a chain
needs several, each with its gradient.
"""

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.randomness import Key
from oedtoolkit.inference.jobs import Jobs
from oedtoolkit.inference.likelihood import LogPosterior
from oedtoolkit.inference.sampling.bending import Bent
from oedtoolkit.inference.sampling.modes import Mode, shares
from oedtoolkit.inference.sampling.records import Sampled
from oedtoolkit.inference.sampling.weighing import Trial, Weighing
from oedtoolkit.io.checkpoints import Outcome

# A defensive mixture: the shares of each Gaussian and of a wide copy, which covers heavy tails. The
# prior has the share that they leave, which keeps the weights bounded.
SHARES = (0.88, 0.11)
# The wide copy's eigenvalues are multiplied by this.
TEMPERING = 0.25
# A posterior is most skewed where the readings weigh about as much as the prior. So the Gaussian's
# own eigenvalues lose this share, unless they are well above WEAK.
SKEW_MARGIN, WEAK = 0.4, 4.0
TRIAL_DRAWS = 96
# The share of effective draws that the trial must show. Afterwards, chains take over if that share
# falls below the second figure for any watched quantity.
TRIAL_EFFICIENCY, LEAST_EFFICIENCY = 0.45, 0.2


class NearModesSampler(Weighing[list[Bent]]):
    """Collective on the ranks of `jobs`."""

    NAME, LONGEST_BATCH = "importance sampling near the modes", 512

    def __init__(
        self, target: LogPosterior, modes: list[Mode], jobs: Jobs, seed: int, solves_each: float
    ) -> None:
        super().__init__(target, modes[0], jobs, seed, solves_each)
        # The roots favour the light modes.
        by_mode = np.sqrt(shares(modes)) / np.sqrt(shares(modes)).sum()
        self._shares = np.append(np.outer(by_mode, SHARES), 1 - sum(SHARES))

    def run(self, laws: list[Bent], wanted: int) -> Sampled | None:
        """Draws until `wanted` are effective. None if these laws, one a mode, fit too poorly."""
        if not self._affords(3 * TRIAL_DRAWS):
            return None
        proposal: list[Bent] = []
        for each in laws:
            factors = 1 - SKEW_MARGIN * WEAK / (WEAK + each.law.spectrum.eigenvalues)
            proposal += [each.rescaled(factors), each.rescaled(TEMPERING)]
        trial = Trial.of(self._draw("draws to test a proposal", proposal, TRIAL_DRAWS))
        if trial.efficiency < TRIAL_EFFICIENCY or trial.mean_weight < -1e99:
            return None
        return self._sampled(proposal, trial, wanted, LEAST_EFFICIENCY)

    def _propose(
        self, proposal: list[Bent], key: Key, share: float, rng: np.random.Generator
    ) -> tuple[Floats, float, Outcome]:
        prior, part = self._target.prior, int(np.searchsorted(self._shares.cumsum()[:-1], share))
        (offset,) = prior.deviations([key])
        z = prior.mean + offset
        if part < len(proposal):
            law = proposal[part].law
            z = proposal[part].bent(law.mean + law.narrowed(offset))
        ratios = [*(each.log_ratio(z) for each in proposal), 0.0]
        return z, float(np.logaddexp.reduce(np.log(self._shares) + ratios)), {}
