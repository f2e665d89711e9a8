"""What is uncertain before a design's readings, and what is left after them."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.results.design import Design, Goal
from oedtoolkit.design.study.maps import explained_variance, spline_weights
from oedtoolkit.design.study.study import Study


class Spread(NamedTuple):
    """Standard deviations at some points, (points,): the root mean square over components."""

    before: Floats
    after: Floats


@dataclass(frozen=True)
class Uncertainty:
    """At the noise that is worst for the design's goal.

    Attributes:
        figures: Each forecast's, then each unknown's.
        refused: By name, why any of those has no figure.
        fields: At the study's `contents.fine_vertices`. Where a prior's variance is an estimate,
            as on a large mesh, they are typically within 2%, beside precise sensors too.
        readings: Of each site's first noise-free component, on its last occasion.
        zones: Of each zone, under a name such as "k[silt]".
    """

    figures: list[Goal]
    refused: dict[str, str]
    fields: dict[str, Spread]
    readings: Spread
    zones: dict[str, tuple[float, float]] = field(default_factory=dict)


def uncertainty(study: Study, design: Design) -> Uncertainty:
    """Before and after a design that was made on this study. Not collective."""
    noise = design.goal.noise if design.goal else design.worst_noise
    model = study.noise_model(noise).on(design.occasions)
    added = np.array([*design.installed, *design.indices], dtype=np.intp)
    stages = (model.groups.read, np.concatenate([model.groups.read, added]))
    figures, refused, fields = [], {}, {}
    for name in [*study.contents.forecasts, *study.contents.estimable]:
        try:
            goal = study.criterion(noise=noise, goal=name).under(model).goal(added, model.nominal)
            figures += [goal] if goal else []
        except InputError as error:
            refused[name] = str(error)
        if f"field_covariance.{name}" in study.blocks:
            fields[name] = Spread(*(_field(study, name, model, read) for read in stages))
    zones: dict[str, tuple[float, float]] = {}
    for name, own in study.contents.zones.items():
        stds = np.array([_zones(study, name, model, read) for read in stages])
        zones |= {
            f"{name}[{x}]": tuple(pair) for x, pair in zip(own.names, stds.T.tolist(), strict=True)
        }
        # A known zone has the number −1, and so takes the zero.
        fields[name] = Spread(*np.pad(stds, ((0, 0), (0, 1)))[:, own.at_vertices])
    readings = Spread(*(_readings(study, model, read) for read in stages))
    return Uncertainty(figures, refused, fields, readings, zones)


def _field(study: Study, name: str, noise: NoiseModel, read: Indices) -> Floats:
    variance = study.blocks[f"field_variance.{name}"].mean(axis=(0, 2))
    if not read.size:
        return np.sqrt(variance)
    slots, contents = noise.groups.slots_of(read), study.contents
    fine = study.blocks.field_covariance(name, slots) * (slots >= 0)
    if study.domain and f"coarse_covariance.{name}" in study.blocks:
        coarse = study.blocks.field_covariance(name, slots, coarse=True) * (slots >= 0)
        places = study.domain.vertices
        weights = spline_weights(places[contents.coarse_vertices], places[contents.fine_vertices])
        explained = explained_variance(
            fine, coarse, weights, _inverse(study, noise, read, len(coarse))
        )
    else:  # A study of format 1 has the fine samples alone.
        solved = fine @ _inverse(study, noise, read, len(fine))[:, None]
        explained = (solved * fine).sum(axis=-1).mean(axis=(0, 2))
    return np.sqrt((variance - explained).clip(0))


def _zones(study: Study, name: str, noise: NoiseModel, read: Indices) -> Floats:
    variance, slots = study.blocks[f"zone_variance.{name}"], noise.groups.slots_of(read)
    if read.size:
        stored = study.blocks[f"zone_covariance.{name}"]
        factor = study.blocks[f"factor.{name}"][: len(stored), slots, : stored.shape[-1]]
        cross = stored @ factor.mT * (slots >= 0)
        variance = variance - (cross @ _inverse(study, noise, read, len(cross)) * cross).sum(axis=2)
    return np.sqrt(variance.mean(axis=0).clip(0))


def _readings(study: Study, noise: NoiseModel, read: Indices) -> Floats:
    sites, slots = study.sites, noise.groups.slots_of(read)
    last = np.cumsum(sites.widths) - 1
    variances, rows = study.blocks.covariances(slots, last - sites.schedule.component[last])
    rows *= (slots >= 0)[:, None]
    explained = ((_inverse(study, noise, read, study.samples) @ rows) * rows).sum(axis=1)
    return np.sqrt((variances - explained).mean(axis=0).clip(0))


def _inverse(study: Study, noise: NoiseModel, read: Indices, samples: int) -> Floats:
    """K⁻¹ of the sites that were read, in the first samples."""
    gram = study.blocks.grams(samples).over(noise.groups).within(read[None])[0]
    return np.linalg.inv(gram + noise.covariance(read, noise.nominal))
