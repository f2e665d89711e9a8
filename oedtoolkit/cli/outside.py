"""The options for a model from another simulator, and the study or ensemble that they give."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import oedtoolkit as oed
from oedtoolkit.cli.options import names, option
from oedtoolkit.cli.tables import TABLES, Tables, file_and_sheet
from oedtoolkit.core.errors import InputError

if TYPE_CHECKING:
    from oedtoolkit.core.noise import NoiseChange

GROUP = "PEST cases and ensembles"

Forecasts = Annotated[str, option(GROUP, "Observations or columns that are forecasts.", "NAMES")]
Jacobians = Annotated[
    list[Path] | None, option(GROUP, "If it is not CASE.jcb. Repeat it for several.", "FILE")
]
Covariance = Annotated[Path | None, option(GROUP, "The prior: a matrix or .unc file.", "FILE")]
ControlFile = Annotated[Path | None, option(GROUP, "An ensemble's control file.", "PST")]
Candidates = Annotated[Path | None, option(GROUP, "As --sites of `oed design`.", "CSV")]


@dataclass(frozen=True)
class Outside:
    """The PROBLEM argument, with the options for it if it is a PEST case or an ensemble's table."""

    name: str
    forecasts: str
    jacobians: list[Path] | None
    covariance: Path | None
    control: Path | None
    settings: list[str] | None

    def __post_init__(self) -> None:
        if self.settings and self:
            raise InputError(f"{self.name} is already made, so --set cannot change it")
        if (self.jacobians or self.covariance) and not self._is_case:
            raise InputError("--jacobian and --covariance go with a PEST control file, CASE.pst")
        if (self.control and not self._is_ensemble) or (self.forecasts and not self):
            raise InputError("--control goes with an ensemble, and --forecasts with that or a case")

    def __bool__(self) -> bool:
        return self._is_case or self._is_ensemble

    def read(
        self, tables: Tables, sites: Path | None, noise: NoiseChange | None, goal: Any
    ) -> tuple[oed.Study | oed.Ensemble, NoiseChange | None]:
        """The source, and what is left of the change: σ is the candidates', and spares weights."""
        std = None if noise is None or noise.std is ... else noise.std
        listed: dict[str, Any] = {"sites": sites and tables.read(sites), "id": tables.id}
        listed |= {"coordinates": names(tables.coordinates), "forecasts": names(self.forecasts)}
        source: oed.Study | oed.Ensemble
        if self._is_case:
            source = oed.read_pest(
                self.name, std, jacobian=self.jacobians, covariance=self.covariance, **listed
            )
        else:
            listed["forecasts"] += list(oed.Request(1, goal=goal).goals)
            source = oed.read_ensemble(tables.read(self.name), std, control=self.control, **listed)
        return source, noise and replace(noise, std=...)

    @property
    def _is_case(self) -> bool:
        return Path(self.name).suffix.lower() == ".pst"

    @property
    def _is_ensemble(self) -> bool:
        return Path(file_and_sheet(self.name)[0]).suffix.lower() in TABLES
