"""The Laplace approximation: a Gaussian in z at the MAP point, with the Gauss-Newton Hessian."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from oedtoolkit.core.arrays import BLOCK, Floats, Moments, positive_number, whole_number
from oedtoolkit.core.criterion import Criterion
from oedtoolkit.core.errors import InputError, check_choice
from oedtoolkit.core.indices import Selection, as_indices
from oedtoolkit.core.model import Linearization, Model, Specification, When
from oedtoolkit.core.noise import StatedNoise
from oedtoolkit.core.noisier import noise_notes
from oedtoolkit.core.observations import Observations, observed
from oedtoolkit.core.randomness import Key
from oedtoolkit.core.results.marginal import Marginal
from oedtoolkit.core.results.posterior import chosen_name
from oedtoolkit.core.sites import Sites
from oedtoolkit.inference.draws import ListedDraws, Read, field_sites
from oedtoolkit.inference.jacobians import jacobian_rows
from oedtoolkit.inference.laplace.fitting import best_fit
from oedtoolkit.inference.laplace.further import further_criterion
from oedtoolkit.inference.laplace.gaussian import Conditioned, laplace_at
from oedtoolkit.inference.laplace.map_point import MOST_ITERATIONS
from oedtoolkit.inference.laplace.noisier import under_likeliest_noise
from oedtoolkit.inference.likelihood import LogPosterior
from oedtoolkit.inference.posterior import Diagnostics, ModelPosterior
from oedtoolkit.inference.steps import READINGS, describe_steps, stepped_unknowns
from oedtoolkit.parallel.collectives import dot
from oedtoolkit.parallel.sharing import solved_draw

UNCHECKED = ["whether there are other modes", "whether that Gaussian is adequate"]


def laplace(
    problem: Specification,
    readings: Any,
    sites: Selection | None = None,
    *,
    noise: StatedNoise | None = None,
    spectrum: str = "auto",
    tolerance: float = 1e-6,
    max_iterations: int = MOST_ITERATIONS,
    allow_misfit: bool = False,
) -> "LaplacePosterior":
    """The Laplace approximation at one mode, unchecked: `infer` checks it. Collective on the mesh.

    Args:
        problem: The model and its prior.
        readings: `Observations`, a dict by id, or flat values in the order of `sites`.
        sites: For flat values, the sites that were read. By default, all.
        noise: By default, the problem's. Uncertain settings take their nominal values.
        spectrum: "gram" or "slepc"; "auto" takes the Gram matrix up to 2,000 readings.
        tolerance: For the gradient's norm, relative to that at the prior mean.
        max_iterations: The limit on Newton iterations.
        allow_misfit: Whether to go on with readings that the model cannot explain.
    """
    model = problem.model()
    if not isinstance(readings, Observations | dict):
        readings = (as_indices(range(len(model.sites))) if sites is None else sites, readings)
    elif sites is not None:
        raise InputError("these readings name their own sites: leave out sites=")
    read = observed(model.sites, readings).with_noise(noise)
    return LaplacePosterior.fitted(model, read, spectrum, tolerance, max_iterations, allow_misfit)


class LaplacePosterior(ModelPosterior):
    """A Gaussian about the MAP point, which is the most probable value of the unknowns.

    The state and the forecasts are linearised about that point.

    Attributes:
        cost: ½‖misfit‖² in Γ⁻¹ + ½‖z − mean‖² in C⁻¹, at the MAP point.
        eigenvalues: Those of the prior-preconditioned Gauss-Newton Hessian, descending.
        kl: The Kullback-Leibler divergence from the prior, in nats.
        misfit: The root mean square of the whitened misfit.
        law: The Gaussian in z.
    """

    def __init__(
        self,
        model: Model,
        observations: Observations,
        point: Linearization,
        law: Conditioned,
        diagnostics: Diagnostics,
    ) -> None:
        super().__init__(model, observations, point, diagnostics)
        self.law, self.eigenvalues = law, law.spectrum.eigenvalues
        residual = observations.whitening.apply(point.readings) - observations.whitened
        offset = point.parameter - model.prior.mean
        prior_norm = dot(law.comm, offset, model.prior.precision(offset))
        narrowing = np.log1p(self.eigenvalues) - self.eigenvalues / (1 + self.eigenvalues)
        self.cost = float(residual @ residual + prior_norm) / 2
        self.kl = float(narrowing.sum() + prior_norm) / 2
        self.misfit = float(np.sqrt(np.mean(residual**2)))

    @classmethod
    def fitted(
        cls,
        model: Model,
        read: Observations,
        spectrum: str = "auto",
        tolerance: float = 1e-6,
        max_iterations: int = MOST_ITERATIONS,
        allow_misfit: bool = False,
        may_raise_noise: bool = False,
    ) -> Self:
        """What `laplace` returns, whose arguments these are. `infer` may also raise σ."""
        check_choice(spectrum, ["auto", "gram", "slepc"], "spectrum")
        tolerance, before = positive_number(tolerance, "the tolerance"), model.solves
        max_iterations = whole_number(max_iterations, "max_iterations")
        needed = model.only(read.rows)
        if names := stepped_unknowns(needed).get(READINGS):
            remedy = "smooth it, as with ufl.tanh, or sample the posterior with `infer`"
            raise InputError(f"{describe_steps({READINGS: names})}: {remedy}")
        stated, found = read, best_fit(needed, read, allow_misfit, tolerance, max_iterations)
        if may_raise_noise:
            read, found = under_likeliest_noise(needed, stated, found)
        point, notes = found.point, noise_notes(stated, read)
        law = laplace_at(point, model.prior, read.whitening, spectrum)
        solves = model.solves - before
        diagnostics = Diagnostics(
            "laplace",
            "it was asked for",
            solves=solves,
            unchecked=UNCHECKED,
            notes=notes,
            asked=True,
        )
        return cls(model, read, point, law, diagnostics)

    @cached_property
    def map_point(self) -> Any:
        """The unknowns at the most probable z. Uniform and log-normal ones have another mean."""
        return self._prior.values(self.law.mean)

    def parameter(self, name: str | None = None, points: ArrayLike | None = None) -> Marginal:
        name = chosen_name(name, self.shapes)
        if not (vector := self._prior.vectors.get(name)):
            return self.predict(field_sites(name, points), name)
        # Its entries of z are standard normal before the readings.
        spread = np.sqrt((1 - vector.normals(self.law.learned())).clip(0))
        marginal = Marginal.normal(vector.normals(self.law.mean), spread)
        marginal = marginal.transformed(vector.transform)
        if points is None or not vector.zones:
            return marginal
        return self._zones_at(name, marginal, field_sites(name, points).points)

    def predict(
        self,
        points: Sites | ArrayLike,
        read: Read,
        time: ArrayLike | None = None,
        experiment: str | None = None,
    ) -> Marginal:
        sites = points if isinstance(points, Sites) else Sites(points)
        point = self._point.seen_by(self.model.reading(sites, read, When(time, experiment)))
        rows, shape = np.arange(len(point.readings)), (len(sites), -1)
        size = BLOCK * len(rows) // len(sites)  # A logger's readings share their adjoint solves.
        blocks = np.split(rows, rows[size::size])
        std = np.concatenate([self._std(jacobian_rows(point, self.law, part)) for part in blocks])
        return Marginal.normal(point.readings.reshape(shape), std.reshape(shape))

    def forecast(self, name: str | None = None) -> Marginal:
        name = chosen_name(name, self.forecasts, "forecast")
        normal = Marginal.normal(*self._forecasts[list(self.forecasts).index(name)])
        return normal.transformed(np.exp) if self.forecasts[name].log else normal

    def solved_draw(self, key: Key) -> Linearization:
        return solved_draw(self.model, key, self.law)

    def log_weight(self, point: Linearization) -> float:
        """The log of the true posterior's density over this one's, less a constant."""
        likelihood = LogPosterior(self.model, self.observations).log_likelihood(point)
        return max(likelihood, -1e100) - float(self.law.log_ratio(point.parameter))

    def criterion(self, sites: Sites | ArrayLike, noise: StatedNoise | None = None) -> Criterion:
        """What further sensors would add, linearised about the MAP point.

        `Sites` with the problem's ids and places hold its sensors, and others read the state.
        """
        return further_criterion(
            self.model, [self._point.seen_by(self.model)], self.law, self.observations, sites, noise
        )

    def facts(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("cost", "kl", "misfit", "eigenvalues")}
        return super().facts() | own

    def _std(self, gradients: Floats) -> Floats:
        return np.sqrt(self.law.gram(gradients).diagonal().clip(0))

    def _draws(self, keys: Sequence[Key]) -> ListedDraws:
        return ListedDraws(self.model, self.law.mean + self.law.deviations(keys))

    def _predicted(self) -> Floats:
        return self._point.readings[self.observations.whitening.rows]

    @cached_property
    def nodal(self) -> Moments:
        return Moments(self.law.mean, np.sqrt(self.law.variance()))

    @property
    def nodal_mean(self) -> Floats:
        return self.law.mean

    @cached_property
    def _forecasts(self) -> Floats:
        """Each one's mean and standard deviation, as the model gives them."""
        point = self._point
        return np.column_stack([point.forecasts(), self._std(point.forecast_gradients())])
