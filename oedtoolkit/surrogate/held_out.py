"""What training measured on runs that it did not learn from."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import listing


@dataclass(frozen=True)
class Reconstruction:
    """How well held-out functions are represented, at their own points.

    Attributes:
        code_size: The number of entries in a code.
        median, mean: Of the squared relative error, ‖error‖²/‖function‖².
        unexplained: The median squared error, relative to the typical variance between functions.
        rms: The root-mean-square error, in the function's units.
    """

    code_size: int
    median: float
    mean: float
    unexplained: float
    rms: float

    @classmethod
    def of(
        cls, code_size: int, true: Floats, found: Floats, others: Floats, real: Any = True
    ) -> Self:
        """From functions (n, ...), and other runs' at the same points. `real` masks any padding."""
        error, size, apart = (
            np.mean(values**2, axis=tuple(range(1, true.ndim)), where=real)
            for values in (found - true, true, others - true)
        )
        relative = error / np.maximum(size, 1e-6 * size.mean() or 1.0)
        # The mean squared difference between two random functions is twice their variance.
        unexplained = 2 * np.median(error) / (np.median(apart) or 1.0)
        figures = np.median(relative), relative.mean(), unexplained, np.sqrt(error.mean())
        return cls(code_size, *map(float, figures))


@dataclass(frozen=True, repr=False)
class HeldOutReport:
    """How far a surrogate can be trusted. It prints as a table.

    Attributes:
        trained, held_out: How many runs were learned from, and how many kept back.
        fields: The errors of the state and of each unknown field.
        energy_gain: How far the energy network lowered the energy discrepancy.
        coverage: The fraction of held-out state values within the central 90% of generated ones.
        seconds: The wall time of training, in the run that finished it.
        parts: The networks that it is made of.
    """

    trained: int
    held_out: int
    fields: dict[str, Reconstruction]
    energy_gain: float
    coverage: float
    seconds: float
    parts: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        lines = [
            f"Trained on {self.trained:,} runs in {self.seconds:.0f} s. On {self.held_out:,} "
            "held-out runs:",
            f"{'':12}  code size  squared relative error (median, mean)  rms error",
        ]
        for name, errors in self.fields.items():
            relative = f"{errors.median:.1e}, {errors.mean:.1e}"
            lines.append(f"{name:12}  {errors.code_size:9}  {relative:>37}  {errors.rms:9.2g}")
        lines.append(
            f"90% intervals of the generated state hold {self.coverage:.0%} of its values."
        )
        lines += [f"It has {listing(self.parts)}."] * bool(self.parts)
        lines.append("Posteriors allow for the state's error. Gains need noise well above it.")
        return "\n".join(lines)
