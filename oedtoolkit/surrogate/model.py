"""A trained surrogate: what a user asks of it, and its file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from oedtoolkit.core.arrays import whole_number
from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.indices import as_indices
from oedtoolkit.core.noise import Noise, NoiseByKind, NoiseChange, StatedNoise
from oedtoolkit.core.observations import Observations
from oedtoolkit.core.sites import Sites
from oedtoolkit.design.criteria.worst_case import worst_case
from oedtoolkit.design.monte_carlo import MonteCarloEig
from oedtoolkit.design.search.constraints import Constraints
from oedtoolkit.io.files import FilePath
from oedtoolkit.io.records import from_tree, stored_noise
from oedtoolkit.io.tables.columns import Table
from oedtoolkit.io.tables.parsing import read_table
from oedtoolkit.io.tables.readers import places_of_readings, read_readings, read_sites
from oedtoolkit.surrogate.density.coupling import Coupling
from oedtoolkit.surrogate.devices import choose_device, seeded
from oedtoolkit.surrogate.domain import Domain
from oedtoolkit.surrogate.encoding.codecs import FieldCodec, VectorCodec
from oedtoolkit.surrogate.encoding.error_profile import ErrorProfile
from oedtoolkit.surrogate.held_out import HeldOutReport
from oedtoolkit.surrogate.sampling.posterior import SurrogatePosterior
from oedtoolkit.surrogate.sampling.samples import Reservoir, Samples
from oedtoolkit.surrogate.sampling.tempering import equilibrate
from oedtoolkit.surrogate.tensor_files import read_tensors, under, write_tensors

MOST_SAMPLES = 2**20
# A given parameter this many standard deviations out was not among the simulated ones.
FARTHEST_PARAMETER = 8.0


@dataclass(eq=False, repr=False)
class Surrogate:
    """The joint law of the unknowns and the state, learned by `train`. It solves no PDE.

    Attributes:
        report: What was measured on held-out runs.
        sites, noise: The dataset's candidates and their noise, if it had any.
        reads_state: Whether those candidates read point values of the state.
    """

    coupling: Coupling
    report: HeldOutReport
    sites: Sites | None = None
    noise: NoiseByKind | None = None
    reads_state: bool = True

    def __post_init__(self) -> None:
        self._reservoir = Reservoir(self.coupling, self.coupling.energy.draw)

    def __repr__(self) -> str:
        return f"A surrogate of {listing(self.coupling.unknowns)} and the state. {self.report}"

    def eig(self, points: Sites | ArrayLike, noise: StatedNoise) -> float:
        """The expected information gain in nats of sensors at points (n, dim), at the worst noise.

        `criterion` gives its standard error and bounds.
        """
        criterion = self.criterion(points, noise)
        design = np.arange(len(criterion.noise.sites))
        Constraints(criterion.noise.sites, layout=as_indices(design))
        return criterion.estimate(design, worst_case(criterion, design)[1]).value

    def criterion(
        self,
        sites: Sites | ArrayLike | None = None,
        noise: StatedNoise | None = None,
        limit: int = MOST_SAMPLES,
        **options: int,
    ) -> MonteCarloEig:
        """What `optimize` and `evaluate` take. Sites and noise are the dataset's by default.

        `limit` and the options are those of `MonteCarloEig`.
        """
        return self._reservoir.criterion(self.sensors(sites, noise), limit, **options)

    def condition(
        self,
        points: Observations | Sites | ArrayLike,
        readings: ArrayLike | None = None,
        noise: StatedNoise | None = None,
        *,
        chains: int = 1024,
        seed: int = 0,
        allow_misfit: bool = False,
    ) -> SurrogatePosterior:
        """The posterior given readings of the state, (n, components), at points (n, dim).

        `Observations` take the place of both. Uncertain noise is taken at its nominal value, and
        the surrogate's own held-out error is added to it.

        Raises:
            InputError: If a point is outside the domain.
            MisfitError: If it cannot explain the readings, unless `allow_misfit` is given.
            ConvergenceError: If the chains do not mix.
        """
        if isinstance(points, Observations):
            read = Observations(self.sensors(points.candidates, noise), *points)
        else:
            sensors = self.sensors(points, noise)
            read = Observations(sensors, as_indices(range(len(sensors))), np.asarray(readings))
        return SurrogatePosterior(
            self.coupling, read, whole_number(chains, "chains"), seed, allow_misfit
        )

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
            if array is not None
        }
        settings = {
            "unknowns": {name: codec.settings() for name, codec in coupling.unknowns.items()},
            "state": coupling.state.settings(),
            "state_error": coupling.state_error,
            "margin": coupling.domain.margin,
            "report": self.report,
            "sites": self.sites,
            "noise": stored_noise(self.noise),
            "reads_state": bool(self.reads_state),
        }
        write_tensors(
            path, "surrogate", coupling.state_dict(prefix="networks/") | outline, settings
        )

    @classmethod
    def load(cls, path: FilePath, device: str = "auto") -> Self:
        """What `save` wrote, on "auto", "cpu", "cuda", or a card such as "cuda:1"."""
        target = choose_device(device)
        tensors, settings = read_tensors(path, "surrogate")
        try:
            outline = {name: array.numpy() for name, array in under("outline/", tensors).items()}
            networks, report = (
                under("networks/", tensors),
                from_tree(settings["report"], HeldOutReport),
            )
            with seeded(target, "load"):
                state = FieldCodec(**settings["state"])
                if "state_error" in settings:
                    profile = from_tree(settings["state_error"], ErrorProfile)
                else:  # Format 1 has only the report's figure.
                    profile = ErrorProfile.uniform(report.fields["state"].rms, state.scaling)
                coupling = Coupling(
                    {
                        name: (FieldCodec if "code_size" in given else VectorCodec)(**given)
                        for name, given in settings["unknowns"].items()
                    },
                    state,
                    Domain(Simplices(outline["vertices"], outline["cells"]), settings["margin"]),
                    profile,
                    len(networks["energy.gate.weight"]),
                )
            coupling.load_state_dict(networks)
        except (KeyError, TypeError, RuntimeError) as error:
            raise InputError(f"{path} is damaged: {error}") from error
        return cls(
            coupling.requires_grad_(False).to(target),
            report,
            from_tree(settings["sites"], Sites | None),
            from_tree(settings["noise"], NoiseByKind | None),
            settings["reads_state"],
        )

    def sensors(
        self, sites: Sites | ArrayLike | None = None, noise: StatedNoise | None = None
    ) -> Sites:
        """`sites`, or the dataset's, as sensors of every component of the state, with their noise.

        That is `noise`, else their own, else the dataset's at the same sites. It may be unknown.
        """
        given, own = self.sites if sites is None else sites, self.sites
        if given is None:
            raise InputError(
                "this surrogate has no candidate sites of its own: give some (--sites)"
            )
        if own and not self.reads_state and isinstance(given, Sites):
            places = own.match(given)
            if places.min() >= 0 and given.kinds == tuple(own.kinds[site] for site in places):
                raise InputError(
                    "the surrogate serves only point values of the state, and its problem's "
                    "sensors read something else: give other sites, or use the adjoint engine"
                )
        sensors, whole = self.coupling.sensors(given), isinstance(noise, Noise | Mapping)
        if whole or sensors.noise or self.noise is None or not self.reads_state:
            return sensors.with_noise(noise)
        if own and (places := own.match(sensors)).min() >= 0:
            own = own.replace(widths=sensors.widths[0], noise=self.noise)
            sensors = sensors.replace(kinds=[own.kinds[site] for site in places])
            return sensors.with_std(own.std_bounds()[:, places], own.noise or {}).with_noise(noise)
        if isinstance(shared := self.noise, Noise):
            shared = noise.applied_to(shared) if isinstance(noise, NoiseChange) else shared
            # A σ for each of the dataset's sites says nothing of other sites.
            if shared.std_bounds().shape[1:2] in ((), (1,)):
                return sensors.with_noise(shared)
        return sensors.with_noise(noise)

    def read_readings(
        self,
        path: FilePath | Table,
        sites: Sites | None = None,
        id: str | None = None,
        values: Sequence[str] | None = None,
        coordinates: Sequence[str] | None = None,
    ) -> Observations:
        """As `read_readings`: at `sites`, or the table's coordinates, or the dataset's sites."""
        table = path if isinstance(path, Table) else read_table(path)
        if sites is None:
            width = self.coupling.state.components
            places = coordinates or places_of_readings(table, width, id, values)
            sites = read_sites(table, id, places) if places else None
        return read_readings(table, self.sensors(sites), id, values)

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
