"""Predicted readings beside the observed ones."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.observations import Observations
from oedtoolkit.core.results.printing import Printable, Sections, TextTable


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Printable):
    """Every array is (readings,), in the readings' units.

    Attributes:
        labels: The sensor's id, and any component, experiment and time.
        predicted: The posterior mean of the reading without its noise.
        std: The noise's nominal σ.
    """

    labels: list[str]
    observed: Floats
    predicted: Floats
    std: Floats

    @classmethod
    def of(cls, read: Observations, predicted: Floats) -> Self:
        """For readings, and their predictions in the same order."""
        noise = NoiseModel(read.candidates)
        return cls(
            read.sites.labels(), read.values, predicted, noise.reading_std(noise.nominal)[read.rows]
        )

    @property
    def residuals(self) -> Floats:
        """The observed less the predicted, in units of σ."""
        return (self.observed - self.predicted) / self.std

    def columns(self) -> dict[str, Any]:
        """A row for each reading."""
        named = {"observed": self.observed, "predicted": self.predicted, "noise std": self.std}
        return {"id": self.labels, **named, "residual in stds": self.residuals}

    def sentence(self) -> str:
        """How large the residuals are."""
        sizes = np.abs(self.residuals)
        return (
            f"Readings differ from their predictions by {np.sqrt(np.mean(sizes**2)):.2f} σ (root "
            f"mean square), and at most by {sizes.max():.2f} σ, at {self.labels[sizes.argmax()]}."
        )

    def sections(self) -> Sections:
        columns = self.columns()
        rows = zip(*columns.values(), strict=True)
        return [TextTable(list(columns), [[id, *(f"{x:.4g}" for x in row)] for id, *row in rows])]
