"""A design's sensors and noise, among the sites of the model that is to verify it."""

import numpy as np

from oedtoolkit.core.errors import InputError
from oedtoolkit.core.groups import NONE
from oedtoolkit.core.indices import Selection, as_indices
from oedtoolkit.core.model import Model
from oedtoolkit.core.noise import NoiseByKind, StatedNoise
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.observations import READ, Observations
from oedtoolkit.core.results.design import Design
from oedtoolkit.design.search.constraints import Constraints


class Placed:
    """A design, or a layout of your own, on a model that reads its sensors. Collective on the mesh.

    Args:
        noise: One to use in place of the design's own.
        elsewhere: Whether a design may be at other sites than the model's.

    Attributes:
        sensors: Where the new and the installed ones are among the model's sites.
        read: Likewise, those that were read.
    """

    def __init__(
        self, model: Model, design: Design | Selection, noise: StatedNoise | None, elsewhere: bool
    ) -> None:
        self.model, self._noise = model, noise
        self.design = design if isinstance(design, Design) else None
        if not isinstance(design, Design):
            allowed = Constraints(model.sites.with_noise(noise), layout=design)
            assert allowed.layout is not None
            self.sensors = np.append(allowed.layout, allowed.installed)
            self.read = self.sensors[:0]
            return
        # A site that was read in part may be chosen again.
        self._members = list(dict.fromkeys([*design.indices, *design.installed, *design.given]))
        sensors = design.sites.select(self._members)
        places = model.sites.own(sensors)
        # Away from the candidates, only point values of the state have a known meaning.
        if places is None and elsewhere and set(model.sites.kinds) == set(model.state_kinds):
            self.model, places = model.reading(sensors), as_indices(range(len(sensors)))
        sites, kinds = self.model.sites, {kind.removesuffix(READ) for kind in sensors.kinds}
        fits = places is not None and len(kinds) <= len(set(sites.kinds))
        if (
            places is None
            or not fits
            or not sites.select(places).schedule.same_as(sensors.schedule)
        ):
            raise InputError(
                "this design was made for other sites, sensors, experiments or times than the "
                "problem's"
            )
        place_of = dict(zip(self._members, places, strict=True))
        self._places = np.asarray(places)
        self.sensors, self.read = (
            np.array([place_of[site] for site in group], dtype=np.intp)
            for group in ([*design.indices, *design.installed], design.given)
        )
        taken = np.isin(sites.site_of_reading, self.sensors) & sites.schedule.on(design.occasions)
        if design.given:
            taken[Observations(sites, as_indices(self.read), design.readings).rows] = True
        self.model = self.model.only(np.flatnonzero(taken))

    def noise_at(self, own: NoiseByKind | None) -> NoiseModel:
        """The noise on the model's sites, from one on the design's own candidates."""
        if (design := self.design) is None:
            return NoiseModel(self.model.sites, self._noise)
        stated = design.sites.with_noise(own)
        if design.given:
            read = Observations(stated, as_indices(design.given), np.array(design.readings))
            stated = read.noise_beside(self._noise)
        else:
            stated = stated.with_noise(self._noise)
        stated, places = stated.select(self._members), self._places
        # The design's kinds say which sensors share their noise. The other sites play no part.
        kinds = np.full(len(self.model.sites), "(unused)", dtype=object)
        kinds[places] = stated.kinds
        sites = self.model.sites.replace(kinds=kinds.tolist(), noise=None)
        sites, in_hand = sites.with_noise_of(stated, as_indices(places)), NONE
        if design.given:
            in_hand = Observations(sites, as_indices(self.read), design.readings).rows
        return NoiseModel(sites, in_hand=in_hand).on(design.occasions)
