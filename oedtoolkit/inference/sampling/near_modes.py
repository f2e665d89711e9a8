"""Importance sampling from the modes' bent Gaussians, for a posterior that is close to them.

However many directions the readings inform, a draw then needs one forward solve, where a chain
needs several, each with its gradient.
"""

from typing import NamedTuple

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.randomness import Key
from oedtoolkit.inference.jobs import Jobs
from oedtoolkit.inference.likelihood import LogPosterior
from oedtoolkit.inference.sampling.bending import Bent
from oedtoolkit.inference.sampling.modes import Mode, shares
from oedtoolkit.inference.sampling.records import Sampled
from oedtoolkit.inference.sampling.tails import MOST_TAILS, Tail, find_tails, tail_shares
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


class Proposal(NamedTuple):
    """A mixture. The last of the `shares` is the prior's."""

    parts: list[Bent | Tail]
    shares: Floats


class NearModesSampler(Weighing[Proposal]):
    """Collective on the ranks of `jobs`."""

    NAME, LONGEST_BATCH = "importance sampling near the modes", 512

    def __init__(
        self, target: LogPosterior, modes: list[Mode], jobs: Jobs, seed: int, solves_each: float
    ) -> None:
        super().__init__(target, modes[0], jobs, seed, solves_each)
        self._modes = modes

    def run(self, laws: list[Bent], wanted: int) -> Sampled | None:
        """Draws until `wanted` are effective. None if these laws, one a mode, fit too poorly."""
        narrow = [
            each.rescaled(1 - SKEW_MARGIN * WEAK / (WEAK + each.law.spectrum.eigenvalues))
            for each in laws
        ]
        setting = self._jobs, self._seed, self._solves_each
        tails, self._tails_cut = find_tails(self._target, self._modes, narrow, *setting)
        if len(tails) > MOST_TAILS or not self._affords(3 * TRIAL_DRAWS):
            return None
        self._tails = tails
        # The roots favour the light modes.
        by_mode = np.sqrt(shares(self._modes)) / np.sqrt(shares(self._modes)).sum()
        by_tail = tail_shares(np.ones(len(tails)))
        core = 1 - by_tail.sum()
        proposal = Proposal(
            [*narrow, *(each.rescaled(TEMPERING) for each in laws), *tails],
            np.hstack([*np.outer(SHARES, core * by_mode), by_tail, core * (1 - sum(SHARES))]),
        )
        trial = Trial.of(self._draw("draws to test a proposal", proposal, TRIAL_DRAWS))
        if trial.efficiency < core * TRIAL_EFFICIENCY or trial.mean_weight < -1e99:
            return None
        return self._sampled(proposal, trial, wanted, core * LEAST_EFFICIENCY)

    def _propose(
        self, proposal: Proposal, key: Key, share: float, rng: np.random.Generator
    ) -> tuple[Floats, float, Outcome]:
        prior, (parts, mix) = self._target.prior, proposal
        part, (offset,) = int(np.searchsorted(mix.cumsum()[:-1], share)), prior.deviations([key])
        z = parts[part].drawn(offset) if part < len(parts) else prior.mean + offset
        ratios = [*(each.log_ratio(z) for each in parts), 0.0]
        return z, float(np.logaddexp.reduce(np.log(mix) + ratios)), {}
