"""From a MODEL argument and a table of sites to a Criterion."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import oedtoolkit as oed
from oedtoolkit.core.errors import InputError, check_choice

if TYPE_CHECKING:
    from oedtoolkit.core.noise import NoiseByKind
    from oedtoolkit.core.sites import Sites


class ModelSource:
    """A saved surrogate, which serves any sites in its domain; the counterpart of `Source`.

    Attributes:
        sites: Those given, or else the candidates of the problem that it learned.
        domain: Its outline.
    """

    problem = None

    def __init__(self, path: str | Path, sites: Sites | None, device: str) -> None:
        self.surrogate = oed.Surrogate.load(path, device)
        if sites is None and self.surrogate.sites is None:
            raise InputError(f"{path} has no candidate sites of its own: list some with --sites")
        self.sites = self.surrogate.sensors(sites)
        self.domain = self.surrogate.coupling.domain.outline

    def criterion(
        self, name: str, noise: NoiseByKind | None, seed: int, out: Path | None = None
    ) -> oed.Criterion:
        """What the searches take. There is no study to save to `out`."""
        check_choice(name, ["eig"], "a surrogate's --criterion")
        return self.surrogate.criterion(self.sites, self.noise(noise), seed=seed)

    def noise(self, stated: NoiseByKind | None) -> NoiseByKind | None:
        """What --noise gave, which may be left out if the surrogate has its own."""
        if stated is None and self.surrogate.noise is None:
            raise InputError("this surrogate has no noise of its own: state it with --noise")
        return stated
