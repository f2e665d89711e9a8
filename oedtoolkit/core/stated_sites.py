"""The sites of an outside model's readings, from any form in which users give them."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from oedtoolkit.core.arrays import Floats, labels, require_one_order
from oedtoolkit.core.errors import InputError, counted
from oedtoolkit.core.indices import Selection
from oedtoolkit.core.noise import Between, Noise, NoiseChange, StatedNoise
from oedtoolkit.core.sites import Sites

type StatedSites = Sites | Sequence[str] | ArrayLike | None
"""`Sites`; ids, as text or integers; or coordinates (n, dim). With None, they are numbered."""

type NoiseOrStd = StatedNoise | Between | ArrayLike | None
"""A noise, or just its σ."""

# Simulators write numbers of this size for a dry cell or a failed run.
NO_VALUE = 1e29


def stated_sites(
    sites: StatedSites,
    readings: int,
    noise: Any,
    installed: Selection = (),
    names: Sequence[str] = (),
) -> Sites:
    """Sites that give so many readings, with their noise, and with some marked as installed.

    Args:
        names: The model's own `labels` for its readings, which are the ids by default.
    """
    if sites is None and names:
        sites = names
    if not isinstance(sites, Sites):
        listed: Any = np.empty((readings, 0)) if sites is None else np.asarray(sites)
        named = listed.ndim == 1 and all(isinstance(each, str | Integral) for each in listed)
        sites = Sites(ids=listed) if named else Sites(listed)
    if sites.reading_count != readings:
        raise InputError(
            f"the model gives {counted(readings, 'reading')}, but the sites give "
            f"{sites.reading_count:,}: list one site for each, in the same order"
        )
    stds = labels(noise.std if isinstance(noise, Noise) else noise)
    require_one_order({"the sites": sites.ids, "the readings": names, "the noise": stds})
    if isinstance(noise, Mapping) and set(noise) == set(sites.ids) != set(sites.kinds):
        noise = [noise[name] for name in sites.ids]
    sites = sites.with_noise(as_noise(noise))
    sites.std_bounds()  # Refuses sites that have no noise.
    marked = sites.terms.installed.copy()
    marked[sites.find(installed)] = True
    return sites.marked(installed=marked)


def require_values(numbers: Floats, what: str) -> None:
    """Refuse what a simulator writes where it has no value."""
    if numbers.size and (largest := max(numbers.max(), -numbers.min())) >= NO_VALUE:
        raise InputError(
            f"{what} must not hold {largest:g}, which marks a dry cell or a failed run: leave that "
            "out, or change the units if it is a true value"
        )


def as_noise(noise: Any) -> StatedNoise | None:
    """With a `Noise` in the place of each bare σ."""
    if isinstance(noise, Mapping):
        return {kind: x if isinstance(x, Noise) else Noise(x) for kind, x in noise.items()}
    return noise if noise is None or isinstance(noise, Noise | NoiseChange) else Noise(noise)
