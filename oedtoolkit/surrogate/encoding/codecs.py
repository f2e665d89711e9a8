"""The maps between an unknown or a state, and its standardised code."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from scipy.interpolate import PchipInterpolator
from scipy.special import ndtr, ndtri
from torch import Tensor, nn

from oedtoolkit.core.arrays import Floats, Indices, finite
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.geometry.scattered import Scattered
from oedtoolkit.io.dataset import KNOTS
from oedtoolkit.surrogate.devices import floats, rows_at_once, tensor
from oedtoolkit.surrogate.encoding.functions import Functions, Scaling
from oedtoolkit.surrogate.encoding.siren import Siren

# Gauss-Newton steps on a few points, and then on FINE_POINTS times as many.
ROUGH_STEPS, FINE_STEPS, FINE_POINTS = 5, 1, 9
# Training codes get noise that changes their functions by this fraction of their variation. Then
# exactly dependent entries still have a density, and the model does not fit encoding error.
JITTER = 1e-3
# The runs show a bound where the gaps between the outermost are at most this many times those
# further in. The ratio is about 1 for a uniform prior, and 4 or more for a normal one.
WIDEST_GAPS_AT_A_BOUND = 2.0
# A positive entry whose mean is this many times its median is learned by its logarithm.
SKEWED = 1.2


class VectorCodec(nn.Module):
    """A vector is its own code. Its settings are statistics of the training runs, each (size,).

    `low` and `high` bound the prior. They are infinite where the runs thin out into a tail. The
    mean and the standard deviation of an entry that is `logged` are those of its logarithm.
    """

    def __init__(self, mean: Any, std: Any, low: Any, high: Any, logged: Any = False) -> None:
        super().__init__()
        self.logged = np.broadcast_to(logged, len(mean))
        self.mean, self.std, self.low, self.high = np.array([mean, std, low, high])
        self.code_size, self.blur = len(self.mean), JITTER

    @classmethod
    def of(cls, vectors: Floats) -> Self:
        """The codec for vectors like these, (n, size)."""
        logged = (vectors.min(axis=0) > 0) & (
            vectors.mean(axis=0) > SKEWED * np.median(vectors, axis=0)
        )
        own = np.log(vectors, where=logged, out=vectors.copy())
        std = own.std(axis=0) * (np.ptp(own, axis=0) > 0)
        low = np.where(np.isfinite(_lower_bound(own)), vectors.min(axis=0), -np.inf)
        high = np.where(np.isfinite(_lower_bound(-own)), vectors.max(axis=0), np.inf)
        return cls(own.mean(axis=0), std, low, high, logged)

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, as plain values."""
        return {
            name: getattr(self, name).tolist() for name in ("mean", "std", "low", "high", "logged")
        }

    def encode(self, vectors: Floats, device: torch.device) -> Tensor:
        """The codes of vectors (n, size)."""
        own = np.log(vectors.clip(1e-300), where=self.logged, out=vectors.copy())
        return tensor((own - self.mean) / np.where(self.std > 0, self.std, 1), device)

    def encode_one(self, given: Any, name: str, device: torch.device) -> Tensor:
        """The code (1, size) of a user's vector."""
        return self.encode(one_vector(given, name, self.code_size), device)

    def decode(self, codes: Tensor) -> Floats:
        """The vectors (n, size), kept within the prior's bounds."""
        own = self.mean + self.std * floats(codes)
        return np.clip(np.exp(own, where=self.logged, out=own), self.low, self.high)


class FlagCodec(VectorCodec):
    """A vector of which some entries take only the values `low` and `high`, as a switch does.

    A density cannot keep two spikes' weights. So such an entry's code is a standard normal, and the
    entry is high if that is above its cut.

    Attributes:
        cuts: NaN for the other entries, (size,).
    """

    def __init__(self, cuts: Any, **settings: Any) -> None:
        super().__init__(**settings)
        self.cuts = np.array(cuts)
        self._flags = ~np.isnan(self.cuts)

    @classmethod
    def if_needed(cls, vectors: Floats) -> VectorCodec:
        """The codec for vectors like these, (n, size): a plain one if no entry is a flag."""
        plain, support = VectorCodec.of(vectors), Support.of(vectors)
        flags = [entry for entry in support.flags if plain.std[entry] > 0]
        cuts = np.full(plain.code_size, np.nan)
        cuts[flags] = ndtri((vectors == support.low).mean(axis=0)[flags])
        ends = {"low": support.low, "high": support.high}
        return cls(cuts, **plain.settings() | ends) if flags else plain

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"cuts": self.cuts.tolist()}

    def encode(self, vectors: Floats, device: torch.device) -> Tensor:
        """The codes of vectors (n, size). A flag's is drawn on its side of the cut."""
        codes, flags = super().encode(vectors, device), self._flags
        is_high, below = (
            np.isclose(vectors[:, flags], self.high[flags], 1e-9, 0),
            ndtr(self.cuts[flags]),
        )
        # Short of the cut, which neither a blur nor round-off may cross.
        shares = floats(torch.rand(is_high.shape)).clip(1e-6, 0.99)
        normals = np.where(is_high, -ndtri(shares * (1 - below)), ndtri(shares * below))
        codes[:, flags] = tensor(normals, device)
        return codes

    def encode_one(self, given: Any, name: str, device: torch.device) -> Tensor:
        vector = one_vector(given, name, self.code_size)
        codes = self.encode(vector, device)
        if not np.allclose(self.decode(codes)[:, self._flags], vector[:, self._flags], 1e-9, 0):
            raise InputError(
                f"{name} has an entry that took only two values in the runs: give one of those"
            )
        return codes

    def decode(self, codes: Tensor) -> Floats:
        ends = np.where(floats(codes) > self.cuts, self.high, self.low)
        return np.where(self._flags, ends, super().decode(codes))


@dataclass(frozen=True, eq=False)
class Support:
    """The values that a vector keeps to in all runs.

    Attributes:
        low, high: As for `VectorCodec`, (size,).
        flags: The entries that take only those two values.
    """

    low: Floats
    high: Floats
    flags: Indices

    @classmethod
    def of(cls, vectors: Floats) -> Self:
        """That of runs (n, size)."""
        codec, least, most = VectorCodec.of(vectors), vectors.min(axis=0), vectors.max(axis=0)
        flags = ((vectors == least) | (vectors == most)).all(axis=0)
        low, high = np.where(flags, least, codec.low), np.where(flags, most, codec.high)
        return cls(low, high, np.flatnonzero(flags))

    def held(self, draws: Floats) -> Floats:
        """Draws (n, size), brought within it."""
        held = draws.clip(self.low, self.high)
        # Clipping would overstate a rare flag's chance, which is its mean. So just as many of the
        # highest draws are set as keep that mean.
        low, high, own = self.low[self.flags], self.high[self.flags], draws[:, self.flags]
        from_top = ((-own).argsort(axis=0).argsort(axis=0) + 0.5) / len(own)
        held[:, self.flags] = np.where(low + from_top * (high - low) < own.mean(axis=0), high, low)
        return held


class NormalCodec:
    """A vector whose prior is known. Its code is the standard normals behind it.

    Args:
        quantiles: The vector at the normals `KNOTS`, (knots, size).

    Attributes:
        bounded: Which entries have a prior with two ends, (size,).
    """

    def __init__(self, quantiles: Any) -> None:
        self.quantiles = np.array(quantiles)
        self.code_size, self._curves = self.quantiles.shape[1], PchipInterpolator(KNOTS, quantiles)
        self.bounded = self._curves(6) - self._curves(-6) < 1.2 * (
            self._curves(2) - self._curves(-2)
        )

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, as plain values."""
        return {"quantiles": self.quantiles.tolist()}

    def encode_one(self, given: Any, name: str, device: torch.device) -> Tensor:
        """The code (1, size) of a user's vector; infinite outside the prior's range."""
        pairs = zip(one_vector(given, name, self.code_size)[0], self.quantiles.T, strict=True)
        normals = []
        for (value, curve), bounded in zip(pairs, self.bounded, strict=True):
            slack = 1e-9 * np.ptp(curve) * bounded  # The ends of a uniform prior belong to it.
            inside = curve[0] - slack <= value <= curve[-1] + slack
            normals.append(np.interp(value, curve, KNOTS) if inside else np.inf)
        return tensor([normals], device)

    def decode(self, codes: Tensor) -> Floats:
        """The vectors (n, size)."""
        pairs = zip(floats(codes).clip(KNOTS[0], KNOTS[-1]).T, self.quantiles.T, strict=True)
        return np.column_stack(
            [PchipInterpolator(KNOTS, curve)(normals) for normals, curve in pairs]
        )


def one_vector(given: Any, name: str, size: int) -> Floats:
    """A user's value of a vector unknown, (1, size)."""
    vector = finite(given, name).reshape(1, -1)
    if vector.size != size:
        raise InputError(f"{name} has {size} entries, not {vector.size}")
    return vector


def one_field(given: Any, name: str, dim: int, components: int) -> Scattered:
    """A user's value of a field, which is a pair (points, values)."""
    if isinstance(given, tuple) and len(given) == 2:
        field = Scattered.from_arrays([given[0]], [given[1]])
        if (field.points.shape[2], field.values.shape[2]) == (dim, components):
            return field
    raise InputError(
        f"{name} is a field: give a tuple of points (P, {dim}) and values (P, {components})"
    )


def _lower_bound(vectors: Floats) -> Floats:
    """Each entry's least value if the runs end abruptly there, and otherwise −∞."""
    ordered, count = np.sort(vectors, axis=0), round(len(vectors) ** 0.5)
    outer, inner = ordered[count] - ordered[0], (ordered[4 * count] - ordered[count]) / 3
    return np.where(outer <= WIDEST_GAPS_AT_A_BOUND * inner, ordered[0], -np.inf)


class FieldCodec(nn.Module):
    """An implicit neural representation of functions, at any points.

    Standardised codes have mean 0 and identity covariance, and their first entries change the
    function most.
    """

    mean: Tensor
    axes: Tensor
    blur: Tensor

    def __init__(self, code_size: int, **scaling: Any) -> None:
        super().__init__()
        self.code_size = code_size
        self.scaling = Scaling(**{name: np.array(values) for name, values in scaling.items()})
        self.components = len(self.scaling.offset)
        self.siren = Siren(len(self.scaling.centre), self.components, code_size)
        self.register_buffer("mean", torch.zeros(code_size))
        self.register_buffer("axes", torch.eye(code_size))
        self.register_buffer("blur", torch.zeros(code_size))

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, as plain values."""
        scaling = {name: values.tolist() for name, values in vars(self.scaling).items()}
        return {"code_size": self.code_size, **scaling}

    @property
    def points_to_fit(self) -> int:
        """How many points are enough for a rough fit of a code."""
        return int(np.clip(6 * self.code_size // self.components, 32, 256))

    def encode(self, field: Scattered, device: torch.device) -> Tensor:
        """The standardised codes of functions, (n, code_size)."""
        return self._standardised(self._fit(Functions.of(field, self.scaling, device)))

    def encode_one(self, given: Any, name: str, device: torch.device) -> Tensor:
        """The code (1, code_size) of a user's pair (points, values)."""
        return self.encode(
            one_field(given, name, len(self.scaling.centre), self.components), device
        )

    def standardise(self, functions: Functions) -> Tensor:
        """Fit the standardisation to these functions' codes, and return the standardised codes."""
        codes = self._fit(functions)
        rows = torch.arange(min(len(codes), 256), device=codes.device)
        points, _, weights = functions.window(rows[:, None], 0, self.points_to_fit)
        jacobian = self.siren.linearize(points, codes[rows])[1] * weights[..., None]
        variances, directions = torch.linalg.eigh(torch.atleast_2d(codes.double().T.cov()))
        root = directions * variances.clamp(min=1e-8 * float(variances.max()) + 1e-20).sqrt()
        _, effects, order = torch.linalg.svd(jacobian.flatten(0, 2).double() @ root, False)
        self.mean, self.axes = codes.mean(dim=0), (order @ root.T).float()
        self.blur = (JITTER * effects.norm() / effects).nan_to_num(1.0).clamp(max=0.3).float()
        return self._standardised(codes)

    def forward(self, points: Tensor, codes: Tensor) -> Tensor:
        """Scaled values at scaled points, in the shapes of `Siren`; differentiable in both."""
        return self.siren(points, torch.addmm(self.mean, codes, self.axes)).sinh()

    @torch.no_grad()
    def decode(self, codes: Tensor, points: Floats) -> Floats:
        """The functions (n, P, components) at points (P, dim), or at their own, (n, P, dim)."""
        scaled = self.scaling.points(points, codes.device)
        chunk = max(rows_at_once(codes.device) // points.shape[-2], 1)
        values = codes.new_empty(len(codes), points.shape[-2], self.components)
        for first in range(0, len(codes), chunk):
            rows = slice(first, first + chunk)
            values[rows] = self(scaled[rows] if points.ndim == 3 else scaled[None], codes[rows])
        return self.scaling.offset + self.scaling.amplitude * floats(values)

    def _standardised(self, codes: Tensor) -> Tensor:
        centred = (codes - self.mean).double()
        return torch.linalg.solve(self.axes.double(), centred, left=False).float()

    @torch.no_grad()
    def _fit(self, functions: Functions) -> Tensor:
        """Fit unstandardised codes: first by cheap steps on a few points, then on many."""
        device, available = functions.points.device, functions.points.shape[1]
        codes = torch.zeros(len(functions), self.code_size, device=device)
        for steps, wanted in ((ROUGH_STEPS, 1), (FINE_STEPS, FINE_POINTS)):
            size = min(wanted * self.points_to_fit, available)
            all_rows = torch.arange(len(functions), device=device)
            for rows in all_rows.split(max(rows_at_once(device) // size, 1)):
                window = functions.window(rows[:, None], 0, size)
                for _ in range(steps):
                    codes[rows] = self.siren.refine(codes[rows], *window)
        return codes


type Codec = VectorCodec | FieldCodec
