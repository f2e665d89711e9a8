"""The paper's coupling: one density of the INR codes of the unknowns and the state."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from oedtoolkit.core.arrays import Floats, Indices, consecutive
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.model import AT_THE_END, When
from oedtoolkit.core.sites import Sites
from oedtoolkit.io.records import from_tree
from oedtoolkit.surrogate.couplings.base import (
    EVERYWHERE,
    Coupling,
    Decoded,
    Misfit,
    Readout,
    Values,
)
from oedtoolkit.surrogate.couplings.instruments import require_point_values
from oedtoolkit.surrogate.density.density import Density
from oedtoolkit.surrogate.devices import rows_at_once, tensor
from oedtoolkit.surrogate.domain import Domain
from oedtoolkit.surrogate.encoding.codecs import Codec, FieldCodec, VectorCodec
from oedtoolkit.surrogate.encoding.error_profile import ErrorProfile
from oedtoolkit.surrogate.tensor_files import under


class InrCoupling(Coupling):
    """A draw's codes are each unknown's in turn, followed by the state's.

    Attributes:
        unknowns: The codec of each unknown.
        state_codec: The state's.
        state_error: What that leaves out, as measured on held-out runs.
    """

    def __init__(
        self,
        unknowns: Mapping[str, Codec],
        state: FieldCodec,
        domain: Domain,
        state_error: ErrorProfile,
    ) -> None:
        super().__init__()
        self.unknowns, self.state_codec, self.domain = dict(unknowns), state, domain
        self.codecs, self.state_error = nn.ModuleList(unknowns.values()), state_error
        sizes = [codec.code_size for codec in unknowns.values()]
        self._entries = dict(zip(unknowns, consecutive(sizes), strict=True))
        self.density = Density((sum(sizes), state.code_size))
        self.shapes = {
            name: None
            if isinstance(codec, FieldCodec)
            else (codec.code_size,) * (codec.code_size > 1)
            for name, codec in unknowns.items()
        }
        self.kinds = {name: "field" if x is None else "vector" for name, x in self.shapes.items()}
        self.forecasts, self.independent, self.zones = {}, {}, {}
        self.components, self.observed, self.normals = state.components, self.density.size, 0

    @torch.no_grad()
    def codes(self, latent: Tensor, normals: Tensor | None = None) -> Tensor:
        return torch.cat([self.density(part) for part in latent.split(rows_at_once(self.device))])

    def sensors(self, given: Sites | ArrayLike, when: When | None = None) -> Sites:
        sites, components = self.domain.admit(given), self.state_codec.components
        if not sites.schedule.is_plain or any(each is not None for each in when or ()):
            raise InputError("this surrogate has one steady state, with no times or experiments")
        require_point_values(sites, components)
        return sites.replace(widths=components)

    def readings(self, sensors: Sites) -> Readout:
        return _StateAt(self, self.domain.placed(sensors))

    def state(self, points: ArrayLike, when: When = AT_THE_END) -> Readout:
        return self.readings(self.sensors(points, when))

    def unknown(self, name: str, points: Floats | None = None) -> Values:
        codec, own = self.unknowns[name], self._entries[name]
        if isinstance(codec, FieldCodec):
            at = self.domain.spread(EVERYWHERE) if points is None else points
            return Decoded(lambda codes: codec.decode(codes[:, own], at))
        return Decoded(lambda codes: codec.decode(codes[:, own]))

    def fixing(self, given: Mapping[str, Any]) -> tuple[Tensor, Readout | None, Floats]:
        codes = [
            codec.encode_one(given[name], name, self.device)
            for name, codec in self.unknowns.items()
        ]
        return self.density.leading(torch.cat(codes, dim=1)), None, np.empty(0)

    def stored(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        tensors = self.density.state_dict() | self.codecs.state_dict(prefix="codecs.")
        return tensors | self.state_codec.state_dict(prefix="state."), {
            "unknowns": {name: codec.settings() for name, codec in self.unknowns.items()},
            "state": self.state_codec.settings(),
            "state_error": self.state_error,
            "alone": self.density.alone,
        }

    @classmethod
    def restored(cls, tensors: dict[str, Tensor], settings: dict[str, Any], domain: Domain) -> Self:
        """From what `stored` gave, and the report."""
        state = FieldCodec(**settings["state"])
        if "state_error" in settings:
            profile = from_tree(settings["state_error"], ErrorProfile)
        else:  # Format 1 has only the report's figure.
            profile = ErrorProfile.uniform(
                settings["report"]["fields"]["state"]["rms"], state.scaling
            )
        unknowns: dict[str, Codec] = {
            name: (FieldCodec if "code_size" in given else VectorCodec)(**given)
            for name, given in settings["unknowns"].items()
        }
        coupling = cls(unknowns, state, domain, profile)
        coupling.density.restore(tensors, settings.get("alone", False))
        coupling.codecs.load_state_dict(under("codecs.", tensors))
        state.load_state_dict(under("state.", tensors))
        return coupling


class _StateAt(Readout):
    """Every component of the state at points (P, dim)."""

    def __init__(self, coupling: InrCoupling, points: Floats) -> None:
        self._coupling, self._codec, self._points = coupling, coupling.state_codec, points

    def values(self, codes: Tensor) -> Floats:
        own = codes[:, -self._codec.code_size :]
        return self._codec.decode(own, self._points).reshape(len(codes), -1)

    def error(self, values: Floats) -> Floats:
        by_component = values.reshape(-1, self._codec.components)
        return self._coupling.state_error.at(by_component).reshape(values.shape)

    def select(self, rows: Indices) -> Readout:
        components = self._codec.components
        return _StateAt(self._coupling, self._points[rows[::components] // components])

    def misfit(self, values: Floats, std: Floats) -> Misfit:
        codec, density, device = self._codec, self._coupling.density, self._coupling.device
        offset, units = (
            np.tile(x, len(self._points)) for x in (codec.scaling.offset, codec.scaling.amplitude)
        )
        points = codec.scaling.points(self._points[None], device)
        observed = tensor((values - offset) / units, device)

        def at(latent: Tensor) -> tuple[Tensor, Tensor]:
            predicted = codec(points, density(latent)[:, -codec.code_size :]).flatten(1)
            return predicted - observed, latent.new_ones(1, 1)

        return Misfit(at, units, np.empty((len(values), 0)))
