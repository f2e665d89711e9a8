"""The worst-case value of a design, if a sensor fails or a rival study is the right one."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.criterion import Criterion, less
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.schedule import Occasions
from oedtoolkit.design.criteria.worst_case import NoiseSearch, has_to_search, noisiest

# Of the sensors that could be lost, so many of the worst get each kind of search for their noise.
QUICK_LOSSES, THOROUGH_LOSSES = 12, 4
# Compressed readings stand for all of them while a design's value falls by less than this share.
FAITHFUL = 2e-3
# A compression that misleads is made finer by the next of these factors, and at last given up.
FINENESSES = (1.0, 100.0)

type Tick = Callable[[], None]
"""Called at each step of a search for the worst noise."""


class Worst(NamedTuple):
    """A worst-case value, with the θ, the lost site and the rival study's index that give it."""

    value: float
    theta: Floats
    lost: int | None
    rival: int | None


class Objective:
    """The minimum over a criterion and its rivals, and optionally over the loss of one sensor.

    This is not a `Criterion`, as a minimum is not smooth in θ. Each case has its own worst noise.

    Attributes:
        cases: The criterion, and then its rivals.
    """

    def __init__(
        self, criterion: Criterion, rivals: Sequence[Criterion] = (), sensor_loss: bool = False
    ) -> None:
        self.criterion, self.rivals, self.sensor_loss = criterion, list(rivals), sensor_loss
        self.sites, self.cases = criterion.noise.sites, [criterion, *rivals]
        self._worst: dict[bytes, Worst] = {}
        self._finenesses = list(FINENESSES)
        for number, rival in enumerate(self.rivals):
            _check_rival(criterion, rival, f"rival {number + 1}")

    def on(self, occasions: Occasions) -> "Objective":
        """This objective, where new sensors are read on these occasions alone."""
        if occasions == self.occasions:
            return self
        first, *others = (case.on(occasions) for case in self.cases)
        return Objective(first, others, self.sensor_loss)

    def for_report(self) -> "Objective":
        """This objective, with each case's `Criterion.for_report`."""
        first, *others = cases = [case.for_report() for case in self.cases]
        return self if cases == self.cases else Objective(first, others, self.sensor_loss)

    @property
    def compressed(self) -> "Objective":
        """The same for fewer readings, with nearly the same values; or else this very objective."""
        return self._compressed or self

    def keeps_compression(self, design: Indices, theta: Floats, others: np.ndarray) -> bool:
        """Whether `compressed` is true to a design that it chose. If not, it becomes finer.

        A search avoids the sites that compression has damaged, so the design's own value proves
        little. This tries it with each site in the mask `others` too.
        """
        pairs = zip(self.smooth_cases, self.compressed.smooth_cases, strict=True)
        if not (kept := all(_agree(one, other, design, theta, others) for one, other in pairs)):
            del self._finenesses[0], self._compressed
        return kept

    @property
    def smooth_cases(self) -> list[Criterion]:
        """Those of all its `cases`."""
        return [each for case in self.cases for each in case.smooth_cases]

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
        if not self.sensor_loss or not designs.shape[1]:
            return np.minimum.reduce([case.values(designs, theta) for case in self.cases])
        if len(designs) == 1:
            return np.array([min(case.removals(designs[0], theta).min() for case in self.cases)])
        survivors = [np.delete(designs, lost, axis=1) for lost in range(designs.shape[1])]
        return np.minimum.reduce([x.values(left, theta) for x in self.cases for left in survivors])

    def removals(self, design: Indices, theta: Floats) -> Floats:
        """As `Criterion.removals`."""
        if self.sensor_loss:
            return np.array([self.values(less(design, (x,))[None], theta)[0] for x in design])
        return np.minimum.reduce([case.removals(design, theta) for case in self.cases])

    def worst(
        self, design: Indices, warm_starts: Sequence[Floats] = (), tick: Tick = lambda: None
    ) -> Worst:
        """The minimum value of a design (k,) over all cases and all θ within the noise bounds."""
        known = self._worst.get(key := (design := np.sort(design)).tobytes())
        tried = (self.values(design[None], theta)[0] for theta in warm_starts)
        if known is None or any(x < known.value - 1e-9 * abs(known.value) for x in tried):
            found = self._worst_by_compression(design, warm_starts, tick)
            self._worst[key] = found or _least(
                [self._thorough(n, design, warm_starts, tick) for n in range(len(self.cases))]
            )
        return self._worst[key]

    def quick_worst(self, design: Indices, warm_starts: Sequence[Floats], tick: Tick) -> Worst:
        """An upper bound on `worst`, which is no higher than the value at any of `warm_starts`."""
        outcomes = []
        for number, case in enumerate(self.cases):
            trials: list[tuple[int | None, Sequence[Floats]]] = [(None, warm_starts)]
            if self.sensor_loss:
                values = np.array([case.removals(design, theta) for theta in warm_starts])
                places = np.argsort(_rounded(values.min(axis=0)), kind="stable")[:QUICK_LOSSES]
                trials = [
                    (int(design[n]), [warm_starts[int(values[:, n].argmin())]]) for n in places
                ]
            for lost, starts in trials:
                found = self._search(number, design, lost, tick).quick(starts)
                outcomes.append(_outcome(found, lost, number))
        return _least(outcomes)

    @cached_property
    def _compressed(self) -> "Objective | None":
        if not self._finenesses:
            return None
        noises = [case.compression(self._finenesses[0]) for case in self.cases]
        if all(noise is case.noise for case, noise in zip(self.cases, noises, strict=True)):
            return None
        first, *others = (case.under(x) for case, x in zip(self.cases, noises, strict=True))
        compressed = Objective(first, others, self.sensor_loss)
        compressed._compressed = None
        return compressed

    def _worst_by_compression(
        self, design: Indices, warm_starts: Sequence[Floats], tick: Tick
    ) -> Worst | None:
        """The true minimum near the `compressed` objective's, unless their values disagree."""
        if not any(has_to_search(case.noise) for case in self.cases) or self.compressed is self:
            return None
        value, theta, lost, rival = self.compressed.worst(design, warm_starts, tick)
        number = 0 if rival is None else rival + 1
        found = _outcome(self._search(number, design, lost, tick).refined(theta), lost, number)
        # Compression only lowers values, so the true minimum lies between these two.
        close = abs(found.value - value) <= FAITHFUL * abs(value)
        if close and not self.simple:
            close = self.values(design[None], found.theta)[0] >= found.value - 1e-9 * abs(value)
        return found if close else None

    def _thorough(
        self, number: int, design: Indices, warm_starts: Sequence[Floats], tick: Tick
    ) -> Worst:
        """The worst for one of the cases."""
        case, starts = self.cases[number], list(warm_starts)
        if not self.sensor_loss:
            return _outcome(self._search(number, design, None, tick).thorough(starts), None, number)
        values = case.removals(design, noisiest(case.noise))
        losses = design[np.argsort(_rounded(values), kind="stable")].tolist()
        if not has_to_search(case.noise):
            losses = losses[:1]
        searches = {lost: self._search(number, design, lost, tick) for lost in losses}
        found = {losses[0]: searches[losses[0]].thorough(starts)}
        found |= {x: searches[x].quick([*starts[-2:], found[losses[0]][1]]) for x in losses[1:]}
        for lost in sorted(losses[1:], key=lambda lost: found[lost][0])[: THOROUGH_LOSSES - 1]:
            found[lost] = searches[lost].thorough([found[lost][1]])
        return _least([_outcome(found[lost], lost, number) for lost in sorted(found)])

    def _search(self, number: int, design: Indices, lost: int | None, tick: Tick) -> NoiseSearch:
        return NoiseSearch(self.cases[number], design[design != lost], tick)


def _agree(
    true: Criterion, compressed: Criterion, design: Indices, theta: Floats, others: np.ndarray
) -> bool:
    """Whether a design's values are `FAITHFUL`, and what each of the `others` adds to them."""
    start, value = (true.values(x[None], theta)[0] for x in (design[:0], design))
    # For a variance, both what is left and what is removed must be right.
    allowed = FAITHFUL * min(abs(value), value - start)
    if abs(lost := value - compressed.values(design[None], theta)[0]) > allowed:
        return False
    whole, part = (each.extensions(design, theta)[others] for each in (true, compressed))
    return bool((whole - part - lost <= allowed).all())


def _outcome(found: tuple[float, Floats], lost: int | None, number: int) -> Worst:
    return Worst(*found, lost, number - 1 if number else None)


def _least(outcomes: Sequence[Worst]) -> Worst:
    return outcomes[int(_rounded(np.array([outcome.value for outcome in outcomes])).argmin())]


def _rounded(values: Floats) -> Floats:
    """Excesses over the least value, so coarse that round-off does not choose among ties."""
    return np.floor((values - values.min()) / (1e-9 * np.abs(values).max() or 1.0))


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
