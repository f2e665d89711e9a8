"""A synthetic truth and its noisy readings, for trying a design or an inference."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from oedtoolkit.core.arrays import Floats, whole_number
from oedtoolkit.core.indices import Selection, as_indices
from oedtoolkit.core.model import Specification
from oedtoolkit.core.noise import StatedNoise
from oedtoolkit.core.observations import Observations
from oedtoolkit.core.randomness import Key, Stream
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

    def state(self, points: ArrayLike) -> Floats:
        """The PDE's solution at `points`, (n, components)."""
        return self._draw.state(points)[0]

    def forecast(self, name: str | None = None) -> float:
        """A forecast, in its own unit."""
        return float(self._draw.forecast(name)[0])


def draw_truth(
    problem: Specification,
    sites: Selection | None = None,
    *,
    noise: StatedNoise | None = None,
    seed: int = 0,
) -> Truth:
    """Draw the unknowns from the prior, solve the PDE, and read it with noise. Collective.

    Args:
        sites: Those to read, by default all. The unknowns do not depend on them.
        noise: By default, the problem's. Uncertain settings take their nominal values.
        seed: Keys the draw.
    """
    model, key = problem.model(), Key(whole_number(seed, "the seed", least=0), Stream.TRUTH, 0)
    candidates = model.sites.with_noise(noise)
    read = candidates.find(as_indices(range(len(candidates))) if sites is None else sites)
    point, rows = solved_draw(model, key), candidates.readings_of(np.asarray(read))
    exact = Observations(candidates, read, point.readings[rows])
    normals = key.generator("noise").standard_normal(len(point.readings))[rows]
    readings = Observations(candidates, read, exact.values + exact.whitening.coloured(normals))
    return Truth(ListedDraws(model, [point.parameter], [point]), readings)
