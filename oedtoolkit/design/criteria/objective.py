"""The worst-case value of a design, if a sensor fails or a rival study is the right one."""

from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.criterion import Criterion
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.schedule import Occasions
from oedtoolkit.design.criteria.worst_case import worst_case

# When the worst sensor to lose is the one being added, all candidate sites score the same. This
# small weight on the mean over all cases breaks the tie.
TIE_BREAK = 1e-6


class Worst(NamedTuple):
    """A worst-case value, with the θ, the lost site and the rival study's index that give it."""

    value: float
    theta: Floats
    lost: int | None
    rival: int | None


class Objective:
    """The minimum over a criterion and its rivals, and optionally over the loss of one sensor.

    This is not a `Criterion`, as a minimum is not smooth in θ. Each case has its own worst noise.
    """

    def __init__(
        self, criterion: Criterion, rivals: Sequence[Criterion] = (), sensor_loss: bool = False
    ) -> None:
        self.criterion, self.rivals, self.sensor_loss = criterion, list(rivals), sensor_loss
        self.sites = criterion.noise.sites
        for number, rival in enumerate(self.rivals):
            _check_rival(criterion, rival, f"rival {number + 1}")

    def on(self, occasions: Occasions) -> "Objective":
        """This objective, where new sensors are read on these occasions alone."""
        if occasions == self.occasions:
            return self
        other = copy(self)
        other.criterion, *other.rivals = (x.on(occasions) for x in (self.criterion, *self.rivals))
        return other

    @property
    def occasions(self) -> Occasions:
        """Those on which new sensors are read."""
        return self.criterion.noise.groups.occasions

    @property
    def simple(self) -> bool:
        """Whether there are no rivals and no sensor loss."""
        return not (self.rivals or self.sensor_loss)

    def values(self, designs: Indices, theta: Floats) -> Floats:
        """As `Criterion.values`."""
        return np.minimum.reduce(
            [
                case.values(left, theta)
                for case in (self.criterion, *self.rivals)
                for left in self._survivors(designs)
            ]
        )

    def extensions(self, base: Indices, theta: Floats) -> Floats:
        """As `Criterion.extensions`, apart from a small `TIE_BREAK` term."""
        cases = (self.criterion, *self.rivals)
        rows = [case.extensions(left, theta) for case in cases for left in self._survivors(base)]
        if not self.sensor_loss:
            return np.minimum.reduce(rows)
        without_it = min(case.values(base[None], theta)[0] for case in cases)
        least = np.minimum(np.minimum.reduce(rows), without_it)
        least = (1 - TIE_BREAK) * least + TIE_BREAK * np.mean(rows, axis=0)
        least[base] = -np.inf
        return least

    def worst(self, design: Indices, warm_starts: Sequence[Floats] = ()) -> Worst:
        """The minimum value of a design (k,) over all cases and all θ within the noise bounds."""
        cases = [(None, self.criterion), *enumerate(self.rivals)]
        losses = design.tolist() if self.sensor_loss else [None]
        outcomes = [
            Worst(*worst_case(case, left, warm_starts), lost, rival)
            for rival, case in cases
            for lost, left in zip(losses, self._survivors(design), strict=True)
        ]
        return min(outcomes, key=lambda outcome: outcome.value)

    def _survivors(self, designs: Indices) -> list[Indices]:
        """The designs (..., k) without each sensor in turn; unchanged if there is no loss."""
        if not self.sensor_loss or not designs.shape[-1]:
            return [designs]
        return [np.delete(designs, lost, axis=-1) for lost in range(designs.shape[-1])]


def _check_rival(criterion: Criterion, rival: Criterion, which: str) -> None:
    criterion.noise.sites.require_same(rival.noise.sites, which)
    if rival.label != criterion.label:
        raise InputError(f"{which} measures {rival.label!r}, and the study {criterion.label!r}")
    if set(rival.noise.groups.in_hand) != set(criterion.noise.groups.in_hand) or set(
        rival.read
    ) != set(criterion.read):
        raise InputError(f"{which} was not given readings at the same sites as the study")
    if rival.noise.nominal.shape != criterion.noise.nominal.shape:
        raise InputError(
            f"the noise of {which} has another number of correlation scales than the study's: "
            "state one noise for them all"
        )
