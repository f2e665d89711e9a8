"""A trained surrogate: what a user asks of it, and its file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike

from oedtoolkit.core.arrays import whole_number
from oedtoolkit.core.criterion import Criterion
from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.indices import as_indices
from oedtoolkit.core.model import When
from oedtoolkit.core.noise import Noise, NoiseByKind, NoiseChange, StatedNoise
from oedtoolkit.core.observations import Observations
from oedtoolkit.core.request import Request
from oedtoolkit.core.sites import Sites
from oedtoolkit.design.criteria.worst_case import worst_case
from oedtoolkit.design.ensemble.members import Ensemble
from oedtoolkit.design.search.constraints import Constraints
from oedtoolkit.io.checkpoints import digest
from oedtoolkit.io.files import FilePath
from oedtoolkit.io.records import from_tree, stored_noise
from oedtoolkit.io.tables.columns import Table
from oedtoolkit.io.tables.parsing import read_table
from oedtoolkit.io.tables.readers import places_of_readings, read_readings, read_sites
from oedtoolkit.surrogate.couplings.base import Coupling
from oedtoolkit.surrogate.couplings.inr import InrCoupling
from oedtoolkit.surrogate.couplings.pod import PodCoupling
from oedtoolkit.surrogate.devices import choose_device, seeded
from oedtoolkit.surrogate.domain import Domain
from oedtoolkit.surrogate.held_out import HeldOutReport
from oedtoolkit.surrogate.sampling.conditional import conditional_samples
from oedtoolkit.surrogate.sampling.posterior import SurrogatePosterior
from oedtoolkit.surrogate.sampling.reservoir import Reservoir
from oedtoolkit.surrogate.sampling.samples import Samples
from oedtoolkit.surrogate.tensor_files import read_tensors, under, write_tensors

MOST_SAMPLES = 2**20


@dataclass(eq=False, repr=False)
class Surrogate:
    """The joint law of the unknowns and the state, learned by `train`. It solves no PDE.

    Attributes:
        report: What was measured on held-out runs.
        sites, noise: The dataset's candidates and their noise, if it had any.
        reads_state: Whether those candidates read point values of the state.
        sensor_fingerprints: For each of them, a digest of what it reads, if a problem gave one.
    """

    coupling: Coupling
    report: HeldOutReport
    sites: Sites | None = None
    noise: NoiseByKind | None = None
    reads_state: bool = True
    sensor_fingerprints: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._reservoir = Reservoir(self.coupling, self.coupling.density.draw)

    def __repr__(self) -> str:
        return f"A surrogate of {listing(self.coupling.shapes)} and the state. {self.report}"

    @property
    def fingerprint(self) -> str:
        """A digest that differs between models, and not between trainings that end alike."""
        return digest([replace(self.report, seconds=0.0)])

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
    ) -> Criterion:
        """What `optimize` and `evaluate` take. Sites and noise are the dataset's by default.

        `limit` and the options are those of `MonteCarloEig`, which it is unless the sensors have
        times or experiments.
        """
        return self._reservoir.criterion(self.sensors(sites, noise), None, limit, **options)

    def ensemble(self, sites: Sites, request: Request) -> Ensemble:
        """Draws at what `sensors` gave, with all that a search for the request needs."""
        return self._reservoir.ensemble(sites, None, request)

    def condition(
        self,
        points: Observations | Sites | ArrayLike,
        readings: ArrayLike | None = None,
        noise: StatedNoise | None = None,
        *,
        chains: int = 512,
        seed: int = 0,
        allow_misfit: bool = False,
    ) -> SurrogatePosterior:
        """The posterior given readings, (n, entries), of the `sensors` at points (n, dim).

        `Observations` take the place of both. Uncertain noise is taken at its nominal value, unless
        the readings rule that out. The surrogate's own held-out error is added to it.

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
        """`n` draws: of the joint law, or of the state `given` the unknowns.

        `given` has every unknown by name: a vector's entries, or a field's (points, values).
        """
        return conditional_samples(
            self.coupling, whole_number(n, "the number of samples"), seed, given
        )

    def save(self, path: FilePath) -> None:
        """Write one safetensors file, which loads on any device."""
        coupling = self.coupling
        outline = {
            f"outline/{name}": torch.tensor(array)
            for name, array in vars(coupling.domain.outline).items()
            if array is not None
        }
        tensors, settings = coupling.stored()
        settings |= {
            "margin": coupling.domain.margin,
            "report": self.report,
            "sites": self.sites,
            "noise": stored_noise(self.noise),
            "reads_state": bool(self.reads_state),
            "sensor_fingerprints": self.sensor_fingerprints,
        }
        networks = {f"networks/{name}": values for name, values in tensors.items()}
        write_tensors(path, "surrogate", networks | outline, settings)

    @classmethod
    def load(cls, path: FilePath, device: str = "auto") -> Self:
        """What `save` wrote, on "auto", "cpu", "cuda", or a card such as "cuda:1"."""
        target = choose_device(device)
        tensors, settings = read_tensors(path, "surrogate")
        try:
            outline = {name: array.numpy() for name, array in under("outline/", tensors).items()}
            domain = Domain(Simplices(outline["vertices"], outline["cells"]), settings["margin"])
            report = from_tree(settings["report"], HeldOutReport)
            form = PodCoupling if "outputs" in settings else InrCoupling
            with seeded(target, "load"):
                coupling = form.restored(under("networks/", tensors), settings, domain)
        except (KeyError, TypeError, RuntimeError) as error:
            raise InputError(f"{path} is damaged: {error}") from error
        return cls(
            coupling.requires_grad_(False).to(target),
            report,
            from_tree(settings["sites"], Sites | None),
            from_tree(settings["noise"], NoiseByKind | None),
            settings["reads_state"],
            settings.get("sensor_fingerprints", []),
        )

    def sensors(
        self,
        sites: Sites | ArrayLike | None = None,
        noise: StatedNoise | None = None,
        *,
        times: ArrayLike | None = None,
        experiment: str | None = None,
    ) -> Sites:
        """`sites`, or the dataset's, with what they read and their noise.

        The dataset's own candidates read what they did in its runs, and other sites read the state.
        The noise is `noise`, else their own, else the dataset's at the same sites, if any.

        Args:
            times, experiment: When the state is read. By default, when the candidates are, or
                else at the end of each experiment.
        """
        given = self.sites if sites is None else sites
        if given is None:
            raise InputError(
                "this surrogate has no candidate sites of its own: give some (--sites)"
            )
        when = None if times is None and experiment is None else When(times, experiment)
        sensors = self.coupling.sensors(given, when)
        are_candidates = isinstance(given, Sites) and sensors.kinds == self._kinds_at(sensors)
        if are_candidates and not self.reads_state and isinstance(self.coupling, InrCoupling):
            raise InputError(
                "this surrogate serves only point values of the state, and its problem's sensors "
                "read something else: give other sites, or use the default method"
            )
        if isinstance(noise, Noise | Mapping) or sensors.noise:
            return sensors.with_noise(noise)
        # The dataset's noise belongs only to the dataset's sort of sensor.
        if are_candidates or self.reads_state:
            return self._with_dataset_noise(sensors, noise)
        return sensors.with_noise(noise)

    def read_readings(
        self,
        path: FilePath | Table,
        sites: Sites | None = None,
        id: str | None = None,
        values: Sequence[str] | None = None,
        coordinates: Sequence[str] | None = None,
        *,
        time: str | None = None,
        experiment: str | None = None,
    ) -> Observations:
        """As `read_readings`: at `sites`, or the table's coordinates, or the dataset's sites."""
        table = path if isinstance(path, Table) else read_table(path)
        if sites is None:
            width = self.coupling.components
            places = coordinates or places_of_readings(table, width, id, values)
            sites = read_sites(table, id, places) if places else None
        return read_readings(
            table, self.sensors(sites), id, values, time=time, experiment=experiment
        )

    def _kinds_at(self, sensors: Sites) -> tuple[str, ...] | None:
        """Those of the candidates at the sensors' places, or None if any sensor is elsewhere."""
        if self.sites is None or (places := self.sites.match(sensors)).min() < 0:
            return None
        return tuple(self.sites.kinds[site] for site in places)

    def _with_dataset_noise(self, sensors: Sites, change: NoiseChange | None) -> Sites:
        """With the noise of the candidates at their places, or else one that all those share."""
        if self.sites and self.noise is not None and (kinds := self._kinds_at(sensors)):
            places = self.sites.match(sensors)
            own = self.coupling.sensors(self.sites).replace(noise=self.noise)
            if np.array_equal(own.widths[places], sensors.widths):
                std = own.std_bounds()[:, places]
                return (
                    sensors.replace(kinds=kinds).with_std(std, own.noise or {}).with_noise(change)
                )
        if isinstance(self.noise, Noise):
            shared = change.applied_to(self.noise) if change else self.noise
            # A σ for each of the dataset's sites says nothing of other sites.
            if shared.std_bounds().shape[1:2] in ((), (1,)):
                return sensors.with_noise(shared)
        return sensors.with_noise(change)
