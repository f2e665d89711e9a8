"""A trained surrogate: what a user asks of it, and its file."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from oedtoolkit.core.arrays import whole_number
from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.noise import NoiseByKind
from oedtoolkit.core.sites import Sites
from oedtoolkit.core.terms import SiteTerms
from oedtoolkit.design.criteria.worst_case import worst_case
from oedtoolkit.design.monte_carlo import MonteCarloEig
from oedtoolkit.io.dataset import plain_noise, stated_noise
from oedtoolkit.io.files import FilePath
from oedtoolkit.surrogate.density.coupling import Coupling
from oedtoolkit.surrogate.devices import choose_device, seeded
from oedtoolkit.surrogate.domain import Domain
from oedtoolkit.surrogate.encoding.codecs import FieldCodec, VectorCodec
from oedtoolkit.surrogate.held_out import HeldOutReport
from oedtoolkit.surrogate.sampling.posterior import SurrogatePosterior
from oedtoolkit.surrogate.sampling.samples import Reservoir, Samples
from oedtoolkit.surrogate.sampling.tempering import equilibrate
from oedtoolkit.surrogate.tensor_files import read_tensors, under, write_tensors

MOST_SAMPLES = 2**20
# A given parameter this many standard deviations out was not among the simulated ones.
FARTHEST_PARAMETER = 8.0


@dataclass(eq=False)
class Surrogate:
    """The joint law of the unknowns and the state, learned by `train`. It solves no PDE.

    Attributes:
        report: What was measured on held-out runs.
        sites, noise: The dataset's candidates and their noise, if it had any.
        reads_state: Whether those candidates read point values of the state.
    """

    coupling: Coupling = field(repr=False)
    report: HeldOutReport
    sites: Sites | None = None
    noise: NoiseByKind | None = field(default=None, repr=False)
    reads_state: bool = True

    def __post_init__(self) -> None:
        self._reservoir = Reservoir(self.coupling, lambda: self.coupling.energy.draw(4096))

    def eig(self, points: Sites | ArrayLike, noise: NoiseByKind) -> float:
        """The expected information gain in nats of sensors at points (n, dim), at the worst noise.

        `criterion` gives its standard error and bounds.
        """
        criterion = self.criterion(points, noise)
        design = np.arange(len(criterion.noise.sites))
        return criterion.estimate(design, worst_case(criterion, design)[1]).value

    def criterion(
        self,
        sites: Sites | ArrayLike | None = None,
        noise: NoiseByKind | None = None,
        limit: int = MOST_SAMPLES,
        **options: int,
    ) -> MonteCarloEig:
        """What `optimize` and `evaluate` take. Sites and noise are the dataset's by default.

        `limit` and the options are those of `MonteCarloEig`.
        """
        return self._reservoir.criterion(self.sensors(sites), self._noise(noise), limit, **options)

    def condition(
        self,
        points: Sites | ArrayLike,
        readings: ArrayLike,
        noise: NoiseByKind | None = None,
        *,
        chains: int = 1024,
        seed: int = 0,
    ) -> SurrogatePosterior:
        """The posterior given readings of the state, (n, components), at points (n, dim).

        Uncertain noise is taken at its nominal value.

        Raises:
            InputError: If a point is outside the domain, or the model cannot explain the readings.
            ConvergenceError: If the chains do not mix.
        """
        sensors, count = self.sensors(points), whole_number(chains, "chains")
        return SurrogatePosterior(self.coupling, sensors, readings, self._noise(noise), count, seed)

    def sample(self, n: int, seed: int = 0, *, given: Mapping[str, Any] | None = None) -> Samples:
        """`n` draws by Langevin chains: of the joint law, or of the state `given` the unknowns.

        `given` has every unknown by name: a vector's entries, or a field's (points, values).
        """
        coupling, n = self.coupling, whole_number(n, "the number of samples")
        fixed = torch.empty(1, 0, device=coupling.device) if given is None else self._latent(given)

        def whole(free: Tensor) -> Tensor:
            return torch.cat([fixed.expand(len(free), -1), free], dim=1)

        size = coupling.transport.size - fixed.shape[1]
        with seeded(coupling.device, "sample", seed):
            chains, diagnostics = equilibrate(
                lambda free: coupling.energy(whole(free)), size, n, coupling.device
            )
            rows = torch.randperm(diagnostics.chains, device=coupling.device)[:n]
        return Samples(coupling, coupling.codes(whole(chains.position[rows])), diagnostics)

    def save(self, path: FilePath) -> None:
        """Write one safetensors file, which loads on any device."""
        coupling = self.coupling
        outline = {
            f"outline/{name}": torch.tensor(array)
            for name, array in vars(coupling.domain.outline).items()
        }
        settings = {
            "unknowns": {name: codec.settings() for name, codec in coupling.unknowns.items()},
            "state": coupling.state.settings(),
            "margin": coupling.domain.margin,
            "report": asdict(self.report),
            "sites": self.sites and _plain_sites(self.sites),
            "noise": plain_noise(self.noise),
            "reads_state": bool(self.reads_state),
        }
        write_tensors(
            path, "surrogate", coupling.state_dict(prefix="networks/") | outline, settings
        )

    @classmethod
    def load(cls, path: FilePath, device: str = "auto") -> Self:
        """What `save` wrote, on "auto", "cpu" or "cuda"."""
        target = choose_device(device)
        tensors, settings = read_tensors(path, "surrogate")
        try:
            outline = {name: array.numpy() for name, array in under("outline/", tensors).items()}
            with seeded(target, "load"):
                coupling = Coupling(
                    {
                        name: (FieldCodec if "code_size" in given else VectorCodec)(**given)
                        for name, given in settings["unknowns"].items()
                    },
                    FieldCodec(**settings["state"]),
                    Domain(Simplices(**outline), settings["margin"]),
                )
            coupling.load_state_dict(under("networks/", tensors))
            report = HeldOutReport.from_dict(settings["report"])
        except (KeyError, TypeError, RuntimeError) as error:
            raise InputError(f"{path} is damaged: {error}") from error
        return cls(
            coupling.requires_grad_(False).to(target),
            report,
            settings["sites"] and _stated_sites(**settings["sites"]),
            stated_noise(settings["noise"]),
            settings["reads_state"],
        )

    def sensors(self, sites: Sites | ArrayLike | None = None) -> Sites:
        """`sites`, or the dataset's, as sensors of every component of the state, if they can be."""
        given, own = self.sites if sites is None else sites, self.sites
        if given is None:
            raise InputError("this surrogate's dataset had no candidate sites: give some")
        if own and not self.reads_state and isinstance(given, Sites) and _same(given, own):
            raise InputError(
                "the surrogate serves only point values of the state, and its problem's sensors "
                "read something else: give other sites, or use the adjoint engine"
            )
        return self.coupling.sensors(given)

    def _noise(self, noise: NoiseByKind | None) -> NoiseByKind:
        stated = self.noise if noise is None and self.reads_state else noise
        if stated is None:
            raise InputError("this surrogate's dataset had no noise for point sensors: give one")
        return stated

    def _latent(self, given: Mapping[str, Any]) -> Tensor:
        """The latent entries (1, parameter_size) that fix the unknowns."""
        coupling, codes = self.coupling, []
        if not isinstance(given, Mapping) or set(given) != set(coupling.unknowns):
            raise InputError(
                f"give a value for each unknown, by name: {listing(coupling.unknowns)}"
            )
        for name, codec in coupling.unknowns.items():
            codes.append(codec.encode_one(given[name], name, coupling.device))
        pair = torch.cat([*codes, codes[0].new_zeros(1, coupling.state.code_size)], dim=1)
        latent = coupling.transport.inverse(pair)[:, : coupling.parameter_size]
        if not latent.abs().max() <= FARTHEST_PARAMETER:
            raise InputError("the given parameter is outside the range that was simulated")
        return latent


def _plain_sites(sites: Sites) -> dict[str, Any]:
    terms = {name: values.tolist() for name, values in vars(sites.terms).items()}
    arrays = {"points": sites.points.tolist(), "widths": sites.widths.tolist()}
    return arrays | {"ids": sites.ids, "kinds": sites.kinds, "terms": terms}


def _stated_sites(terms: dict[str, Any], **plain: Any) -> Sites:
    return Sites(**plain, terms=SiteTerms(**{name: np.array(x) for name, x in terms.items()}))


def _same(one: Sites, other: Sites) -> bool:
    return one.kinds == other.kinds and np.array_equal(one.points, other.points)
