"""The separate modes of a posterior, found by Newton's method from draws of the prior."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.core.model import Linearization
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.inference.jobs import Jobs
from oedtoolkit.inference.laplace.gaussian import Conditioned, laplace_at
from oedtoolkit.inference.laplace.map_point import NewtonCG
from oedtoolkit.inference.likelihood import LogPosterior
from oedtoolkit.inference.sampling.guide import Guide
from oedtoolkit.io.checkpoints import Outcome

# Starts come in batches until the modes that matter have been reached this often each on average,
# and the last batch has found no other.
BATCH, STARTS_PER_MODE, MOST_STARTS = 12, 6, 96
MOST_ITERATIONS = 50
# Some starts lie further out than the prior's draws, to find the modes in its tails.
REACHES = (1.0, 1.0, 2.0)
# A minimum whose cost is this far above the best has no weight, however wide it is.
COST_MARGIN = 20.0
# A mode is dropped if it would change no variance by more than this share.
NEGLIGIBLE = 1e-3


class Mode(NamedTuple):
    """A local minimum of the cost, its Laplace approximation, and the mass that this gives it."""

    point: Linearization
    law: Conditioned
    log_evidence: float

    def is_at(self, point: Linearization, cost: float) -> bool:
        """Whether another descent ended here. A saddle's wide Gaussian may hide lower minima."""
        own = -self.log_evidence - np.log1p(self.law.spectrum.eigenvalues).sum() / 2
        return bool(cost > own - 0.5 and self.law.distance(point.parameter) <= 1)


def mode_at(target: LogPosterior, point: Linearization) -> Mode:
    """The mode at a minimum. Collective on the mesh."""
    law = laplace_at(point, target.prior, target.whitening)
    return Mode(point, law, target.log_likelihood(point) - float(law.log_ratio(law.mean)))


def shares(modes: list[Mode]) -> Floats:
    """Each mode's share of the mass, as far as the Laplace approximations tell."""
    return softmax([mode.log_evidence for mode in modes])


def find_modes(
    target: LogPosterior, first: Mode, jobs: Jobs, seed: int, guide: Guide | None = None
) -> tuple[list[Mode], int, bool]:
    """The modes that matter, the heaviest first; the starts; and whether the cap allowed enough.

    A guide's draws take the place of one start in three.
    """
    model, found, starts = target.model, [first], 0
    at_mean, solves_each = model.at(model.prior.mean), float(jobs.spent)
    ceiling, size = COST_MARGIN - first.log_evidence, len(first.point.snapshot())

    def descend(position: int, number: int) -> Outcome:
        newton = NewtonCG(model.prior, target.whitening, target.data)
        try:
            # Starts come in opposite pairs, so that by no chance are they all on one side.
            pair, sign = (starts + position) // 2, (-1) ** (starts + position)
            (offset,) = model.prior.deviations([Key(seed, Stream.MODES, pair)])
            z = model.prior.mean + sign * offset * REACHES[pair % len(REACHES)]
            if guide and pair % len(REACHES) == 0:
                (z,) = guide.parameters(np.array([starts + position]))
            start = model.at(z)
            end = newton.solve(at_mean, start, 1e-4, MOST_ITERATIONS, ceiling=ceiling)
        except ConvergenceError:
            return {}
        outcome = {"snapshot": end.point.snapshot(), "cost": np.array(end.cost)}
        return outcome if end.cost < ceiling else {}

    while True:
        if not (count := jobs.affordable(BATCH, 3 * solves_each)):
            return _significant(found), starts, False
        known = len(_significant(found))
        for outcome in jobs.run("starts in search of modes", count, descend, size=size):
            if "snapshot" in outcome:
                point = model.restored(outcome["snapshot"])
                if not any(mode.is_at(point, float(outcome["cost"])) for mode in found):
                    before = model.solves
                    found.append(mode_at(target, point))
                    jobs.count(model.solves - before)
        starts, modes = starts + count, _significant(found)
        enough = len(modes) == known and starts >= max(BATCH, STARTS_PER_MODE * len(modes))
        if enough or starts >= MOST_STARTS:
            return modes, starts, True


def _significant(found: list[Mode]) -> list[Mode]:
    # Rounding keeps equal modes in the order of their discovery, on any number of ranks.
    best, *others = modes = sorted(found, key=lambda mode: -round(mode.log_evidence, 2))
    return [best] + [
        mode
        for mode, share in zip(others, shares(modes)[1:], strict=True)
        if share * (1 + best.law.distance(mode.law.mean) ** 2) > NEGLIGIBLE
    ]
