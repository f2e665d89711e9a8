"""The answer: which sensors, and what they are worth."""

from dataclasses import dataclass, field
from typing import Any

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.noise import Noise, NoiseByKind


@dataclass(frozen=True, eq=False)
class Design:
    """A set of sensors, with an engine's estimate of its expected information gain in nats.

    Attributes:
        indices: The chosen sites. A search lists them in ascending order.
        ids: Their ids, in the same order.
        points: Their coordinates, (k, dim).
        installed: The sites that were there already. They count in the gain, and are not in
            `indices`.
        eig: The gain at the worst noise.
        std_error: The Monte Carlo standard error of `eig`; NaN from a single sample.
        nominal_eig: The gain at nominal noise.
        worst_noise: The known noise at which the gain is `eig`, with a σ for every candidate.
        criterion: The name of the criterion that was asked for.
        value: That criterion's own worst case, which is `eig` for the default.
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

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON, which has null in place of NaN."""
        worst = self.worst_noise
        return vars(self) | {
            "points": self.points.tolist(),
            "std_error": self.std_error if self.std_error >= 0 else None,
            "worst_noise": worst.to_dict()
            if isinstance(worst, Noise)
            else {kind: noise.to_dict() for kind, noise in worst.items()},
        }
