"""The noise settings at which a robust design is bounded.

A worst case is no better than the value at any one setting, so each setting gives a bound.
Correlation between sites loosens the relaxations, so the lowest is often at the shortest lengths.
"""

from collections.abc import Sequence

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.criterion import Criterion
from oedtoolkit.design.criteria.worst_case import noisiest

# The places within their bounds at which uncertain correlation lengths and times are tried.
RUNGS = (0.0, 0.25, 0.5, 1.0)


def ladder(criterion: Criterion, design: Indices) -> list[Floats]:
    """From the shortest correlation lengths up, each θ worse than the last for a design (k,).

    All have the highest σ, and the correlation times that are worst for it.
    """
    theta, (lengths, times) = noisiest(criterion.noise), criterion.noise.uncertain_scales()
    if not (lengths or times):
        return [theta]

    def value(theta: Floats) -> float:
        return float(criterion.values(design[None], theta)[0])

    theta = _moved(theta, lengths, 0.0)
    for entry in times:
        theta = min((_moved(theta, [entry], rung) for rung in RUNGS), key=value)
    settings = [_moved(theta, lengths, rung) for rung in (RUNGS if lengths else RUNGS[:1])]
    values = list(map(value, settings))
    return [x for n, x in enumerate(settings) if values[n] < min(values[:n], default=np.inf)]


def _moved(theta: Floats, entries: Sequence[int], to: float) -> Floats:
    return np.where(np.isin(np.arange(len(theta)), entries), to, theta)
