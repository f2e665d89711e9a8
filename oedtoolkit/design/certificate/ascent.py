"""The search for the weights at which relaxations give their lowest cuts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from oedtoolkit.core.arrays import Floats
from oedtoolkit.design.certificate.cuts import Cut, Limits, mixed
from oedtoolkit.design.certificate.relaxations import Relaxation

# As shares of what the sites add to a cut: the distance from the top at which the search stops,
# and that within which two relaxations both count as the least.
TOLERANCE, SOFTNESS = 2e-3, 2e-2
# The most that a step changes a logit by, and the factor by which it may outgrow the last step.
LONGEST_STEP, GROWTH = 6.0, 3.0
# A weight near 0 or 1 is slow to move, so none starts much further than this from the even logit.
REVIVAL = 2.0


class Ascent(NamedTuple):
    """The least bound that was met, the logits of the weights that gave it, and all the cuts."""

    bound: float
    logits: Floats
    cuts: list[Cut]


def ascend(
    relaxations: Sequence[Relaxation],
    limits: Limits,
    logits: Floats,
    steps: int,
    to_beat: float = np.inf,
) -> Ascent:
    """Maximise the least of some relaxations, by mirror ascent with Barzilai-Borwein steps.

    Args:
        logits: Those of the first weights, (sites,).
        steps: The most cuts to take from each relaxation.
        to_beat: The search gives up once it is plain that its bound will be above this.
    """
    even = limits.even()
    logits = limits.projected(logits.clip(even - REVIVAL, np.maximum(even, 0.0) + 2 * REVIVAL))
    best, length, last = Ascent(np.inf, logits, []), 0.0, None
    for _ in range(steps):
        weights = expit(logits)
        best.cuts.extend(cuts := [each.cut(weights) for each in relaxations])
        scale = min(float(abs(cut.slopes) @ weights) for cut in cuts) or 1.0
        cut = mixed(cuts, softmax([-each.at(weights) / (SOFTNESS * scale) for each in cuts]))
        if (bound := limits.most(cut)) < best.bound:
            best = Ascent(bound, logits, best.cuts)
        if cut.at(weights) > min(to_beat, best.bound - TOLERANCE * scale):
            break
        if last is None:
            length = 1 / (cut.slopes.std() + 0.1 * abs(cut.slopes).mean())
        else:
            moved = weights - expit(last[0])
            distance, curvature = moved @ (logits - last[0]), moved @ (last[1] - cut.slopes)
            length = min(GROWTH * length, distance / curvature if curvature > 0 else np.inf)
        last = logits, cut.slopes
        change = limits.projected(logits + length * cut.slopes) - logits
        logits = limits.projected(logits + change.clip(-LONGEST_STEP, LONGEST_STEP))
    return best
