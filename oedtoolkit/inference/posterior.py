"""What the posteriors that real solves give have in common."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from oedtoolkit.core.arrays import Floats, Moments, whole_number
from oedtoolkit.core.errors import counted
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.model import Linearization, Model
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.observations import Observations
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.results.marginal import Marginal
from oedtoolkit.core.results.posterior import Posterior
from oedtoolkit.core.results.printing import Printable, Sections
from oedtoolkit.core.sites import Sites
from oedtoolkit.inference.draws import ListedDraws, Read, by_point
from oedtoolkit.parallel.collectives import on_root, summed


@dataclass(frozen=True, repr=False)
class Diagnostics(Printable):
    """How a posterior was found, and why.

    Attributes:
        method: "laplace" or "sampling".
        reason: Why that method was used.
        sampler: Its name, if there was one.
        modes: How many that matter were found.
        effective_size: The number of independent draws that would give means as precise, for the
            worst of the watched quantities. NaN with no sampler.
        r_hat: The largest R̂ among them, which is near 1 when independent runs agree.
        solves: Linear PDE solves, counting each right-hand side.
        unchecked: What a cap on solves, or the choice of method, left undone.
        notes: What else was decided on the way.
        asked: Whether the user chose the method.
    """

    method: str
    reason: str
    sampler: str | None = None
    modes: int = 1
    effective_size: float = math.nan
    r_hat: float = math.nan
    solves: int = 0
    unchecked: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    asked: bool = False

    def sentences(self) -> list[str]:
        """The same in words."""
        used = f"Sampled by {self.sampler}" if self.sampler else "The Laplace approximation is used"
        said = [f"{used}, since {self.reason}."]
        if self.sampler:
            said.append(
                f"{self.effective_size:,.0f} draws are effective, with R-hat {self.r_hat:.3f}, "
                f"after {counted(self.solves, 'PDE solve')}."
            )
        return said + self.notes + [f"Not checked: {what}." for what in self.unchecked]

    def sections(self) -> Sections:
        return [*self.sentences()]


class ModelPosterior(Posterior):
    """The posterior of a problem's unknowns, whether it is Laplace's or sampled.

    Unknowns come in the form that the prior was given in: alone, or as attributes.

    A field is a Function, a vector is an array in its own units, and zones are a dict by name.

    Its own solutions have only the experiments that were read, until others are needed.
    """

    diagnostics: Diagnostics

    def __init__(
        self,
        model: Model,
        observations: Observations,
        point: Linearization,
        diagnostics: Diagnostics,
    ) -> None:
        self._point = point
        self.model, self._prior, self.observations = model, model.prior, observations
        self.diagnostics, self.method = diagnostics, diagnostics.method
        vectors, self.forecasts = model.prior.vectors, model.forecasts
        self.shapes = {n: vectors[n].shape if n in vectors else None for n in model.prior.kinds}
        self.zones = {name: each.zones for name, each in vectors.items() if each.zones}

    @abstractmethod
    def solved_draw(self, key: Key) -> Linearization:
        """The model at one draw. May raise FailedDraw."""

    @abstractmethod
    def predict(
        self,
        points: Sites | ArrayLike,
        read: Read,
        time: ArrayLike | None = None,
        experiment: str | None = None,
    ) -> Marginal:
        """`read(u, m)` at `points`, (n, entries); `time` and `experiment` are as for `state`."""

    @abstractmethod
    def _draws(self, keys: Sequence[Key]) -> ListedDraws: ...

    @property
    @abstractmethod
    def nodal(self) -> Moments:
        """Those of this rank's entries of z."""

    @property
    def nodal_mean(self) -> Floats:
        """The mean alone, which may cost much less."""
        return self.nodal.mean

    @cached_property
    def mean(self) -> Any:
        """The mean of each unknown."""
        return self._by_unknown(self.nodal_mean, lambda marginal: marginal.mean)

    def variance(self) -> Any:
        """The variance at each node of a field, and of each entry of a vector."""
        return self._by_unknown(self.nodal.std**2, lambda marginal: marginal.std**2)

    def sample(self, n: int, seed: int = 0) -> ListedDraws:
        seed = whole_number(seed, "the seed", least=0)
        return self._draws([Key(seed, Stream.POSTERIOR, i) for i in range(whole_number(n, "n"))])

    def state(
        self, points: ArrayLike, time: ArrayLike | None = None, experiment: str | None = None
    ) -> Marginal:
        """The PDE's solution at `points`, (n, entries), ordered as a sensor's readings are.

        Args:
            time: One or a list, for a transient PDE. By default, the end.
            experiment: By default, each in turn.
        """
        return self.predict(points, None, time, experiment)

    def is_stale(self) -> bool:
        """Whether the model gives other readings now, as after a change to a Constant."""
        # Experiments that were not read count too, since draws may hold their old solutions.
        old, noise = self._point.seen_by(self.model), NoiseModel(self.model.sites)
        change = self.model.at(old.parameter).readings - old.readings
        whitened = (
            self.observations.whitening.apply(change),
            change / noise.reading_std(noise.nominal),
        )
        return bool(np.abs(np.concatenate(whitened)).max() > 0.01)

    def write_paraview(self, folder: Path, draws: int, seed: int = 0) -> None:
        """Write NAME.pvd for each field: its mean, its standard deviation and some draws.

        With experiments or times, the states at the mean are written too, as time series.
        """
        drawn = self.sample(draws, seed).parameters
        named = self.nodal._asdict() | {f"sample_{number}": z for number, z in enumerate(drawn)}
        on_root(self._prior.comm, lambda: folder.mkdir(parents=True, exist_ok=True))
        for name in self._prior.fields:
            self.model.write_fields(folder / f"{name}.pvd", name, named)
        for name in self.zones:
            self.model.write_zones(folder / f"{name}.pvd", name, self.parameter(name))
        if not self.model.sites.schedule.is_plain:
            self.model.write_states(folder, self.nodal.mean)
        self._prior.comm.barrier()

    def remarks(self) -> list[str]:
        return self.diagnostics.sentences()

    def sections(self) -> Sections:
        # One rank may print alone, and the summary needs them all.
        ready = self._prior.comm.size == 1 or "summary" in vars(self)
        return super().sections() if ready else [*self.remarks()]

    def _maps(self) -> tuple[Simplices, dict[str, Moments]]:
        domain, fields = self.model.domain, {}
        for name, each in self._prior.fields.items():
            matrix = self.model.interpolation(name, domain.vertices)
            pair = [summed(self._prior.comm, matrix @ x[each.entries]) for x in self.nodal]
            if each.on_facets:
                off = summed(self._prior.comm, matrix @ each.weights) == 0
                pair = [np.where(off, np.nan, x) for x in pair]
            fields[name] = Moments(*(x.reshape(len(domain.vertices), -1) for x in pair))
        for name in self.zones:
            fields[name] = Moments(*self._zones_at(name, self.parameter(name), domain.vertices))
        return domain, fields

    def _zones_at(self, name: str, by_zone: Marginal, points: Floats) -> Marginal:
        entries, known = self.model.zones_at(name, points)
        return Marginal(
            by_point(by_zone.mean, entries, known),
            by_point(by_zone.std, entries),
            lambda chance: by_point(by_zone.quantile(chance), entries, known),
        )

    def _by_unknown(self, for_fields: Floats, of_vector: Callable[[Marginal], Floats]) -> Any:
        return self._prior.packed(
            {
                name: self._prior.fields[name].value(for_fields)
                if shape is None
                else self._prior.vectors[name].shown(of_vector(self.parameter(name)))
                for name, shape in self.shapes.items()
            }
        )
