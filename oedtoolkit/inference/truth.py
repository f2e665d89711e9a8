"""A synthetic truth and its noisy readings, for trying a design or an inference."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike

from oedtoolkit.core.arrays import Floats, whole_number
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.indices import Selection, as_indices
from oedtoolkit.core.model import Specification
from oedtoolkit.core.noise import StatedNoise
from oedtoolkit.core.observations import Observations
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.request import Request
from oedtoolkit.design.search.occasions import OccasionChoice
from oedtoolkit.inference.draws import ListedDraws
from oedtoolkit.parallel.sharing import solved_draw


class Truth:
    """What `draw_truth` returns. Its methods have the shapes of a posterior's means.

    Attributes:
        unknowns: In the form that the prior was given in: alone, or as attributes.
        z: The Gaussian vector behind them, which `log_posterior` takes.
        readings: With noise, ready for `infer` or `given=`.
    """

    def __init__(self, draw: ListedDraws, readings: Observations) -> None:
        self._draw, self.readings = draw, readings
        self.unknowns: Any = draw[0]
        self.z: Floats = draw.parameters[0]

    def parameter(self, name: str | None = None, points: ArrayLike | None = None) -> Floats:
        """A vector unknown, (size,), or a field at `points`, (n, components)."""
        return self._draw.parameter(name, points)[0]

    def state(
        self, points: ArrayLike, time: ArrayLike | None = None, experiment: str | None = None
    ) -> Floats:
        """The PDE's solution at `points`, (n, entries)."""
        return self._draw.state(points, time, experiment)[0]

    def forecast(self, name: str | None = None) -> float:
        """A forecast, in its own unit."""
        return float(self._draw.forecast(name)[0])


def draw_truth(
    problem: Specification,
    sites: Selection | None = None,
    *,
    experiments: Sequence[str] | None = None,
    times: Sequence[float] | None = None,
    noise: StatedNoise | None = None,
    seed: int = 0,
) -> Truth:
    """Draw the unknowns from the prior, solve the PDE, and read it with noise. Collective.

    Args:
        problem: Gives the prior, the PDE and the sensors.
        sites: The sites to read, by default all. The unknowns do not depend on them.
        experiments, times: The occasions on which the sites are read, by default all.
        noise: By default, the problem's. Uncertain settings take their nominal values.
        seed: Fixes the random draw.
    """
    if isinstance(experiments, int) or isinstance(times, int):
        raise InputError("draw_truth takes lists of experiments and times, not counts")
    model, key = problem.model(), Key(whole_number(seed, "the seed", least=0), Stream.TRUTH, 0)
    candidates = model.sites.with_noise(noise)
    read = candidates.find(as_indices(range(len(candidates))) if sites is None else sites)
    rows, choice = candidates.readings_of(read), Request(1, experiments=experiments, times=times)
    rows = rows[candidates.schedule.on(OccasionChoice(candidates.schedule, choice).options)[rows]]
    point = solved_draw(model, key)
    exact = Observations.of_rows(candidates, rows, point.readings[rows])
    noisy = exact.whitening.coloured(
        key.generator("noise").standard_normal(len(point.readings))[rows]
    )
    readings = Observations.of_rows(candidates, rows, exact.values + noisy)
    return Truth(ListedDraws(model, [point.parameter], [point]), readings)
