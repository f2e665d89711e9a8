"""The noise setting that minimises a design's value."""

from collections.abc import Callable, Sequence
from operator import itemgetter

import numpy as np
from scipy.optimize import Bounds, OptimizeResult, minimize

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.criterion import Criterion
from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.core.noise_model import NoiseModel

SCREENED = 24
DESCENTS = 3
MOST_ITERATIONS = 2000
# A descent ends when a step lowers the value by less than this share. Only the lowest of a
# thorough search's descents goes on to the second figure.
ROUGH, FINE = 1e-7, 1e-13
# About how many values and gradients a quick search takes, and a thorough one.
QUICK_STEPS, THOROUGH_STEPS = 25, 200


def noisiest(noise: NoiseModel) -> Floats:
    """The θ with every σ at its upper bound and nominal correlation lengths."""
    theta = noise.nominal.copy()
    theta[: len(noise.sites)] = 1.0
    return theta


def has_to_search(noise: NoiseModel) -> bool:
    """Whether the worst θ takes a search. With independent noise, it is the `noisiest`."""
    return not noise.independent and bool(noise.uncertain.any())


def worst_case(
    criterion: Criterion, design: Indices, warm_starts: Sequence[Floats] = ()
) -> tuple[float, Floats]:
    """The minimum value of a design (k,) within the noise bounds, and the θ that gives it.

    `warm_starts` are settings that were worst for other designs.
    """
    return NoiseSearch(criterion, design).thorough(warm_starts)


class NoiseSearch:
    """Searches for a design's worst θ. Each gives a value that it has found, and that θ.

    Sites outside the design keep their upper σ, so that a θ is also a hard case for other designs.

    Args:
        tick: Called at each value.
    """

    def __init__(
        self, criterion: Criterion, design: Indices, tick: Callable[[], None] = lambda: None
    ) -> None:
        self._cases = [_SmoothSearch(case, design, tick) for case in criterion.smooth_cases]

    def quick(self, warm_starts: Sequence[Floats]) -> tuple[float, Floats]:
        """One rough descent from the worst of the `warm_starts`: an upper bound on the minimum."""
        return min((case.quick(warm_starts) for case in self._cases), key=itemgetter(0))

    def refined(self, theta: Floats) -> tuple[float, Floats]:
        """The local minimum near a θ."""
        return min((case.refined(theta) for case in self._cases), key=itemgetter(0))

    def thorough(self, warm_starts: Sequence[Floats]) -> tuple[float, Floats]:
        """The lowest of descents from several random settings, and from one of `warm_starts`."""
        return min((case.thorough(warm_starts) for case in self._cases), key=itemgetter(0))


class _SmoothSearch:
    """The same for one smooth case. It is not convex in θ, so L-BFGS-B takes several starts."""

    def __init__(self, criterion: Criterion, design: Indices, tick: Callable[[], None]) -> None:
        self._criterion, self._design, self._tick = criterion, np.sort(design), tick
        self._theta, self._free = noisiest(criterion.noise), criterion.noise.entries_of(design)
        self._is_scale = self._free >= len(criterion.noise.sites)
        self._plain = self._value(self._theta[self._free]), self._theta
        self._needed = has_to_search(criterion.noise) and self._free.size and design.size

    def quick(self, warm_starts: Sequence[Floats]) -> tuple[float, Floats]:
        if not self._needed:
            return self._plain
        return self._result(self._descend(self._worst_of(warm_starts or [self._theta])[0], ROUGH))

    def refined(self, theta: Floats) -> tuple[float, Floats]:
        if not self._needed:
            return self._plain
        descent = self._descend(theta[self._free], FINE)
        if descent.nit >= MOST_ITERATIONS:
            raise ConvergenceError(
                f"the search for the worst noise did not converge: {descent.message}"
            )
        return self._result(descent)

    def thorough(self, warm_starts: Sequence[Floats]) -> tuple[float, Floats]:
        if not self._needed:
            return self._plain
        screened = _settings_to_screen(self._is_scale)
        starts = [x for settings in screened for x in sorted(settings, key=self._value)[:DESCENTS]]
        descents = [self._descend(x, ROUGH) for x in starts + self._worst_of(warm_starts)]
        # The first of those that end alike goes on, so warm starts seldom change even a digit.
        ends = np.array([descent.fun for descent in descents])
        first = np.argmax(ends <= ends.min() + ROUGH * abs(ends.min()))
        return self.refined(self._full(descents[first].x))

    def _worst_of(self, thetas: Sequence[Floats]) -> list[Floats]:
        settings = [theta[self._free] for theta in thetas]
        return [min(settings, key=self._value)] if len(settings) > 1 else settings

    def _descend(self, start: Floats, tolerance: float) -> OptimizeResult:
        # A correlation scale bears on every sensor, and a σ on one. This evens their curvatures.
        stretch = np.where(self._is_scale, np.sqrt(len(self._design)), 1.0)

        def scaled(stretched: Floats) -> tuple[float, Floats]:
            self._tick()
            theta = self._full(stretched / stretch)
            value, gradient = self._criterion.value_and_gradient(self._design, theta)
            return value / self._scale, gradient[self._free] / (self._scale * stretch)

        options = {"ftol": tolerance, "gtol": 1e-8, "maxiter": MOST_ITERATIONS}
        bounds = Bounds(0.0, stretch)
        descent = minimize(
            scaled, start * stretch, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )
        descent.x /= stretch
        return descent

    @property
    def _scale(self) -> float:
        """About one sensor's share of the value, so that a first step is not needlessly short."""
        return abs(self._plain[0]) / len(self._design) or 1.0

    def _result(self, descent: OptimizeResult) -> tuple[float, Floats]:
        return descent.fun * self._scale, self._full(descent.x)

    def _value(self, setting: Floats) -> float:
        self._tick()
        return float(self._criterion.values(self._design[None], self._full(setting))[0])

    def _full(self, setting: Floats) -> Floats:
        theta = self._theta.copy()
        theta[self._free] = setting
        return theta


def _settings_to_screen(is_length: np.ndarray) -> list[Floats]:
    """Groups of settings, from the worst of each of which descents start.

    Every σ at its upper bound is usually the worst. But where correlations are long, equal noise
    cancels from differences of readings, and a sensor that is quieter than the rest spoils that.
    """
    # Clipping puts some of them on the faces and corners of the box, where minima often lie.
    anywhere = np.random.default_rng(0).uniform(-0.25, 1.25, (SCREENED, len(is_length))).clip(0, 1)
    groups = [np.where(is_length, anywhere, 1.0), anywhere]
    if not is_length.all():
        one_quiet = 1 - np.eye(len(is_length))[~is_length][:SCREENED]
        groups.append(np.vstack([one_quiet, np.where(is_length, 1.0, anywhere.round())]))
    return [np.unique(each, axis=0) for each in groups]
