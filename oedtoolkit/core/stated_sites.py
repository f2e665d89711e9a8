"""The sites of an outside model's readings, from any form in which users give them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from oedtoolkit.core.errors import InputError, counted
from oedtoolkit.core.indices import Selection
from oedtoolkit.core.noise import Between, Noise, NoiseChange, StatedNoise
from oedtoolkit.core.sites import Sites

type StatedSites = Sites | Sequence[str] | ArrayLike | None
"""`Sites`, their ids, or their coordinates (n, dim). With None, they are numbered."""

type NoiseOrStd = StatedNoise | Between | ArrayLike | None
"""A noise, or just its σ."""


def stated_sites(
    sites: StatedSites, readings: int, noise: NoiseOrStd, installed: Selection = ()
) -> Sites:
    """Sites that give so many readings, with their noise, and with some marked as installed."""
    if not isinstance(sites, Sites):
        listed: Any = np.empty((readings, 0)) if sites is None else np.asarray(sites)
        named = listed.ndim == 1 and all(isinstance(each, str) for each in listed)
        sites = Sites(ids=listed) if named else Sites(listed)
    if sites.reading_count != readings:
        raise InputError(
            f"the model gives {counted(readings, 'reading')}, but the sites give "
            f"{sites.reading_count:,}: list one site for each, in the same order"
        )
    sites = sites.with_noise(as_noise(noise))
    sites.std_bounds()  # Refuses sites that have no noise.
    marked = sites.terms.installed.copy()
    marked[sites.find(installed)] = True
    return sites.marked(installed=marked)


def as_noise(noise: Any) -> StatedNoise | None:
    """With a `Noise` in the place of each bare σ."""
    if isinstance(noise, Mapping):
        return {kind: x if isinstance(x, Noise) else Noise(x) for kind, x in noise.items()}
    return noise if noise is None or isinstance(noise, Noise | NoiseChange) else Noise(noise)
