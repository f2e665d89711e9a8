"""What a user asks of training, and what each form of coupling gives back."""

from dataclasses import dataclass
from typing import NamedTuple

from oedtoolkit.surrogate.couplings.base import Coupling
from oedtoolkit.surrogate.held_out import Reconstruction


@dataclass(frozen=True)
class Recipe:
    """The arguments of `train` that shape the model. Sizes and tolerances are by field."""

    method: str
    density: str
    loss: str
    code_sizes: dict[str, int]
    tolerances: dict[str, float]


class Learned(NamedTuple):
    """A coupling, with the entries of `HeldOutReport` that its training knows."""

    coupling: Coupling
    fields: dict[str, Reconstruction]
    energy_gain: float
    parts: list[str]
