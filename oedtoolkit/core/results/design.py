"""The answer: which sensors, and what they are worth."""

from dataclasses import dataclass, field, is_dataclass
from typing import Any

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.noise import Noise, NoiseByKind


@dataclass(frozen=True, eq=False)
class Goal:
    """A standard deviation before and after the readings: the root of a mean linearised variance.

    Attributes:
        name: A forecast, an unknown, or "variance" for all the unknowns together.
        kind: "forecast" or "unknowns".
        unit: That of the forecast itself.
        logarithmic: Whether the figures are those of the forecast's natural logarithm.
        mean: A forecast's mean over the samples, in the same scale.
        before: With no sensor, or with just the readings that were given.
        after: With the installed and the new sensors, at `noise`.
        std_error: The Monte Carlo standard error of `after`.
        nominal_after: As `after`, at nominal noise.
        noise: The known noise at which `after` holds; for a design's goal, the worst.
    """

    name: str
    kind: str
    unit: str
    logarithmic: bool
    mean: float | None
    before: float
    after: float
    std_error: float
    nominal_after: float
    noise: NoiseByKind = field(repr=False)


@dataclass(frozen=True)
class Setback:
    """The worst that the loss of a sensor, a rival study and the noise can do together.

    Attributes:
        figure: What is left: nats, or the goal's standard deviation.
        lost: The index of the sensor whose loss hurts most, if loss was considered.
        rival: The position of the worst among the rivals; None if it is the study itself.
    """

    figure: float
    lost: int | None
    rival: int | None


@dataclass(frozen=True, eq=False)
class Design:
    """A set of sensors, with an engine's estimate of its expected information gain in nats.

    Attributes:
        indices: The chosen sites. A search lists them in ascending order.
        ids: Their ids, in the same order.
        points: Their coordinates, (k, dim).
        installed: The sites that were there already. They count in the gain, and are not in
            `indices`.
        eig: The gain at the worst noise, with every sensor working.
        std_error: The Monte Carlo standard error of `eig`; NaN from a single sample.
        nominal_eig: The gain at nominal noise.
        worst_noise: The known noise at which the gain is `eig`, with a σ for every candidate.
        criterion: The name of the criterion that was asked for.
        value: That criterion's own worst case, which is `eig` for the default, and minus the
            variance for a goal. It allows for the `setback`.
        cost: That of the chosen sites, if they all have one.
        goal: The variance that was minimised, if one was.
        setback: The worst case over lost sensors and rival studies, if those were asked for.
        nuisance: The unknowns that the gain is not about.
        given: The sites that were read beforehand. The gain is what the others add to them.
        readings: Their values, flat and sensor-major.
    """

    indices: list[int]
    ids: list[str]
    points: Floats = field(repr=False)
    installed: list[int]
    eig: float
    std_error: float
    nominal_eig: float
    worst_noise: NoiseByKind = field(repr=False)
    criterion: str
    value: float
    cost: float | None = None
    goal: Goal | None = None
    setback: Setback | None = None
    nuisance: list[str] = field(default_factory=list)
    given: list[int] = field(default_factory=list)
    readings: list[float] = field(default_factory=list, repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON, which has null in place of NaN."""
        return plain(self)


def plain(record: Any) -> Any:
    """Records, arrays and noise as lists and dicts for JSON, with None in place of NaN."""
    if isinstance(record, Noise):
        return record.to_dict()
    if is_dataclass(record):
        return plain(vars(record))
    if isinstance(record, tuple) and hasattr(record, "_asdict"):
        return plain(record._asdict())
    if isinstance(record, dict):
        return {name: plain(value) for name, value in record.items()}
    if isinstance(record, np.ndarray | np.generic):
        return plain(record.tolist())
    if isinstance(record, list | tuple):
        return [plain(item) for item in record]
    return None if isinstance(record, float) and np.isnan(record) else record
