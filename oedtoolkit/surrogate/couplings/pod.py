"""The default coupling: a short code that need not be Gaussian, and POD modes regressed on it.

The code holds the vector unknowns, and the leading directions of what they leave unexplained in the
state and the readings. So a rough field has no code of its own: what readings can tell of it
follows from this one, and the rest of it is a Gaussian remainder with the prior's spread.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from oedtoolkit.core.arrays import Floats, Indices, consecutive
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.geometry.space_filling import space_filling
from oedtoolkit.core.model import AT_THE_END, When
from oedtoolkit.core.sites import Sites
from oedtoolkit.io.dataset import read_on
from oedtoolkit.io.records import from_tree, to_tree
from oedtoolkit.surrogate.couplings.base import (
    EVERYWHERE,
    Coupling,
    Decoded,
    Misfit,
    Readout,
    Values,
)
from oedtoolkit.surrogate.couplings.instruments import Instruments
from oedtoolkit.surrogate.couplings.outputs import Outputs
from oedtoolkit.surrogate.density.density import Density
from oedtoolkit.surrogate.density.gate import Gate, snapped
from oedtoolkit.surrogate.density.regression import Regression
from oedtoolkit.surrogate.density.switched import density_of
from oedtoolkit.surrogate.devices import floats, rows_at_once, tensor
from oedtoolkit.surrogate.domain import Domain
from oedtoolkit.surrogate.encoding.basis import Basis
from oedtoolkit.surrogate.encoding.codecs import (
    FlagCodec,
    NormalCodec,
    Support,
    VectorCodec,
    one_field,
    one_vector,
)
from oedtoolkit.surrogate.tensor_files import flattened, nested, under

# A given field is matched at no more points than this.
MOST_GIVEN_POINTS = 256


class PodCoupling(Coupling):
    """A draw's codes are those of its `inputs`, followed by the coefficients of its `outputs`.

    Args:
        inputs: The vector unknowns that the code starts with.
        names: The unknowns that users are shown, each among the inputs or the outputs.

    Attributes:
        stages: The first regresses the coefficients on the inputs and the flags of any regimes. Any
            second regresses its remainder on the whole code.
        factor: The Cholesky factor of the last remainder's covariance.
    """

    factor: Tensor
    members: Tensor
    bounded: Tensor
    cuts: Tensor

    def __init__(
        self,
        inputs: Mapping[str, VectorCodec | NormalCodec],
        outputs: Outputs,
        names: list[str],
        kinds: dict[str, str],
        zones: dict[str, list[str]],
        instruments: Instruments,
        domain: Domain,
    ) -> None:
        super().__init__()
        self.inputs, self.outputs, self.kinds, self.zones = dict(inputs), outputs, kinds, zones
        self.instruments, self.domain, self.forecasts = instruments, domain, outputs.scales
        sizes = {name: codec.code_size for name, codec in inputs.items()}
        self.entries = dict(zip(sizes, consecutive(list(sizes.values())), strict=True))
        self.input_size, self.normals = sum(sizes.values()), len(outputs.members)
        self.components = 1 + int(outputs.state.columns.component.max())
        self.observed = self.input_size + outputs.observable.stop
        sizes |= {name: len(basis.mean) for name, basis in outputs.vectors.items()}
        self.shapes = {
            n: (sizes[n],) * (sizes[n] > 1 or n in zones) if n in sizes else None for n in names
        }
        self.exact = any(isinstance(codec, NormalCodec) for codec in inputs.values())
        self.independent = self.entries if self.exact else {}
        bounded = [x.bounded for x in inputs.values() if isinstance(x, NormalCodec)]
        self.register_buffer("bounded", torch.tensor(np.concatenate([[], *bounded]) > 0))
        cuts = [
            x.cuts if isinstance(x, FlagCodec) else [np.nan] * x.code_size for x in inputs.values()
        ]
        self.register_buffer("cuts", torch.tensor(np.concatenate([[], *cuts])), persistent=False)
        self.register_buffer("members", torch.tensor(outputs.members, dtype=torch.float32))
        self.register_buffer("factor", torch.eye(self.normals))
        self.density, self.stages = Density((self.input_size, 0)), nn.ModuleList()

    @property
    def regressions(self) -> list[Regression]:
        """The `stages`."""
        return [stage for stage in self.stages if isinstance(stage, Regression)]

    def regressors(self, code: Tensor) -> Tensor:
        """Codes (n, ·) as the regressions read them: uniform and two-valued unknowns by value."""
        own, rest = code[:, : self.input_size], code[:, self.input_size :]
        if self.exact:
            own = own.where(~self.bounded, 3**0.5 * (own / 2**0.5).erf())
        else:
            own = snapped(own, self.cuts)
        return torch.cat([own, rest], dim=1)

    @torch.no_grad()
    def codes(self, latent: Tensor, normals: Tensor | None = None) -> Tensor:
        size, parts = rows_at_once(self.device), []
        for first in range(0, len(latent), size):
            code = self.density(latent[first : first + size])
            shape, regressors = (len(code), self.normals), self.regressors(code)
            own = (
                torch.randn(shape, device=self.device)
                if normals is None
                else normals[first : first + size]
            )
            coefficients = own @ self.factor.T
            for stage in reversed(self.regressions):
                spread = stage.spread(regressors) @ self.members.T
                coefficients = stage.features(regressors) @ stage.head + spread * coefficients
            parts.append(torch.cat([code[:, : self.input_size], coefficients], dim=1))
        return torch.cat(parts)

    def sensors(self, given: Sites | ArrayLike, when: When | None = None) -> Sites:
        return self.instruments.sensors(given, when, self.outputs.state, self.domain)

    def readings(self, sensors: Sites) -> Readout:
        rows, outputs = self.instruments.rows(sensors), self.outputs
        own, others, parts = np.flatnonzero(rows >= 0), np.flatnonzero(rows < 0), []
        if own.size:
            assert outputs.readings
            parts.append(outputs.readings[rows[own]].padded(outputs.state.basis.size, 0))
        if others.size:
            state = outputs.state.at(
                self.domain.placed(sensors),
                sensors.site_of_reading[others],
                sensors.schedule[others],
            )
            parts.append(state.padded(0, outputs.observable.stop - state.size))
        basis = Basis.stacked(parts)[np.append(own, others).argsort()]
        return _Combinations(self, basis, outputs.observable)

    def state(self, points: ArrayLike, when: When = AT_THE_END) -> Readout:
        state = self.outputs.state
        sites = read_on(self.domain.admit(points).replace(noise=None), state.schedule(when))
        basis = state.at(self.domain.placed(sites), sites.site_of_reading, sites.schedule)
        return _Combinations(self, basis, slice(0, basis.size))

    def unknown(self, name: str, points: Floats | None = None) -> Values:
        if codec := self.inputs.get(name):
            return Decoded(lambda codes: codec.decode(codes[:, self.entries[name]]))
        if (field := self.outputs.fields.get(name)) and points is None:
            points = self.domain.spread(EVERYWHERE)
            if not field.covers(points).all():  # It lives on a part of the domain.
                points = field.points[
                    space_filling(field.points, min(EVERYWHERE, len(field.points)))
                ]
        basis, support = (
            self.outputs.unknown(name, points),
            self.outputs.supports.get(f"vector {name}"),
        )
        return _Combinations(self, basis, self.outputs.unknowns, support)

    def forecast(self, name: str) -> Values:
        support = self.outputs.supports.get(f"forecast {name}")
        return _Combinations(self, *self.outputs.forecast(name), support)

    def fixing(self, given: Mapping[str, Any]) -> tuple[Tensor, Readout | None, Floats]:
        codes = torch.full((1, self.input_size), torch.nan, device=self.device)
        parts, values = [], [np.empty(0)]
        for name, value in given.items():
            if codec := self.inputs.get(name):
                codes[:, self.entries[name]] = codec.encode_one(value, name, self.device)
            elif field := self.outputs.fields.get(name):
                own = one_field(value, name, field.points.shape[1], len(field.columns))
                if not field.covers(own.points[0]).all():
                    raise InputError(f"{name} is given at points where no run recorded it")
                some = space_filling(own.points[0], min(own.points.shape[1], MOST_GIVEN_POINTS))
                parts.append(self.outputs.unknown(name, own.points[0, some]))
                values.append(own.values[0, some].ravel())
            else:
                parts.append(self.outputs.unknown(name))
                values.append(one_vector(value, name, len(parts[-1].mean))[0])
        readout = (
            _Combinations(self, Basis.stacked(parts), self.outputs.unknowns) if parts else None
        )
        return self.density.leading(codes), readout, np.concatenate(values)

    def stored(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        tensors, settings = flattened({"outputs": to_tree(self.outputs)})
        return tensors | self.state_dict(), settings | {
            "inputs": {name: codec.settings() for name, codec in self.inputs.items()},
            "names": list(self.shapes),
            "kinds": self.kinds,
            "zones": self.zones,
            "instruments": self.instruments,
            "hidden": self.density.sizes[1],
            "stages": len(self.stages),
            "alone": self.density.alone,
        }

    @classmethod
    def restored(cls, tensors: dict[str, Tensor], settings: dict[str, Any], domain: Domain) -> Self:
        """From what `stored` gave."""
        coupling = cls(
            {n: _codec(x) for n, x in settings["inputs"].items()},
            from_tree(nested(settings["outputs"], tensors), Outputs),
            settings["names"],
            settings["kinds"],
            settings["zones"],
            from_tree(settings["instruments"], Instruments),
            domain,
        )
        sizes, own = (coupling.input_size, settings["hidden"]), under("density.gate.", tensors)
        coupling.density = density_of(sizes, coupling.exact, Gate.restored(own) if own else None)
        coupling.density.restore(under("density.", tensors), settings["alone"])
        stages = (under(f"stages.{number}.", tensors) for number in range(settings["stages"]))
        coupling.stages.extend(Regression.restored(each, coupling.input_size) for each in stages)
        coupling.factor = tensors["factor"]
        return coupling


@dataclass(frozen=True, eq=False)
class _Combinations(Readout):
    """Numbers that are made of some of the coefficients, all in one group."""

    coupling: PodCoupling
    basis: Basis
    columns: slice
    support: Support | None = None

    def values(self, codes: Tensor) -> Floats:
        coefficients = codes[:, self.coupling.input_size :][:, self.columns]
        return self.basis.unwarped(floats(coefficients @ tensor(self.basis.modes.T, codes.device)))

    def error(self, values: Floats) -> Floats:
        return self.basis.error * self.basis.slope(values)

    def held(self, values: Floats) -> Floats:
        return self.support.held(values) if self.support else values

    def select(self, rows: Indices) -> Readout:
        return _Combinations(self.coupling, self.basis[rows], self.columns)

    def misfit(self, values: Floats, std: Floats) -> Misfit:
        coupling, basis, device = self.coupling, self.basis, self.coupling.device
        group, modes = (
            int(coupling.members[self.columns.start].argmax()),
            tensor(basis.modes.T, device),
        )
        stages = coupling.regressions
        heads = [stage.head[:, self.columns] @ modes for stage in stages]
        # The remainder is taken to act linearly, with the warp's slope at the observed values.
        slope = basis.slope(values)
        remainder = slope[:, None] * (basis.modes @ floats(coupling.factor[self.columns]))
        typical = np.prod([float(stage.typical[:, group].max()) for stage in stages])
        # Where it outweighs the noise, that is more exact if the values are compared while warped.
        warped = (typical * np.linalg.norm(remainder, axis=1) > std) | (basis.bend < 1)
        compare = _comparison(basis, values, warped, device)

        def at(latent: Tensor) -> tuple[Tensor, Tensor]:
            regressors = coupling.regressors(coupling.density(latent))
            mean, spread = latent.new_zeros(()), latent.new_ones(1, 1)
            for stage, head in zip(stages, heads, strict=True):
                mean = mean + spread * (stage.features(regressors) @ head)
                spread = spread * stage.spread(regressors)[:, group, None]
            return compare(mean), spread

        return Misfit(at, np.where(warped, slope, basis.amplitude), remainder)


def _codec(settings: dict[str, Any]) -> VectorCodec | NormalCodec:
    if "quantiles" in settings:
        return NormalCodec(**settings)
    return (FlagCodec if "cuts" in settings else VectorCodec)(**settings)


def _comparison(
    basis: Basis, values: Floats, warped: Any, device: torch.device
) -> Callable[[Tensor], Tensor]:
    """From the modes' sums (n, numbers) to misfits of the `warped` values, or the scaled."""
    observed = tensor(basis.warped(values) - basis.mean, device)
    if warped.all():
        return lambda sums: sums - observed
    mean, mask = tensor(basis.mean, device), torch.from_numpy(warped).to(device)
    scaled = tensor((values - basis.offset) / basis.amplitude, device)
    return lambda sums: (sums - observed).where(mask, (sums + mean).clamp(-40, 40).sinh() - scaled)
