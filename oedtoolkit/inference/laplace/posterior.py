"""The Laplace approximation: a Gaussian in z at the MAP point, with the Gauss-Newton Hessian."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from oedtoolkit.core.arrays import Floats, Moments, positive, whole_number
from oedtoolkit.core.criterion import Criterion
from oedtoolkit.core.errors import InputError, check_choice
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.indices import Selection, as_indices
from oedtoolkit.core.model import Model, Specification
from oedtoolkit.core.noise import StatedNoise
from oedtoolkit.core.observations import Observations, observed
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.results.posterior import Posterior, chosen_unknown
from oedtoolkit.core.results.printing import Sections
from oedtoolkit.core.sites import Sites
from oedtoolkit.inference.jacobians import BLOCK, jacobian_rows
from oedtoolkit.inference.laplace.further import further_criterion
from oedtoolkit.inference.laplace.map_point import MOST_ITERATIONS
from oedtoolkit.inference.laplace.restarts import best_map_point
from oedtoolkit.inference.laplace.spectrum import Conditioned, gram_spectrum
from oedtoolkit.parallel.collectives import on_root, summed

# Up to this many readings, block solves for the Gram matrix beat SLEPc's single ones.
MOST_FOR_GRAM = 2_000


def laplace(
    problem: Specification,
    readings: Any,
    sites: Selection | None = None,
    *,
    noise: StatedNoise | None = None,
    spectrum: str = "auto",
    tolerance: float = 1e-6,
    max_iterations: int = MOST_ITERATIONS,
) -> "LaplacePosterior":
    """The Laplace posterior given readings. Collective on the mesh.

    Args:
        problem: The model and its prior.
        readings: `Observations`, a dict by id, or flat values in the order of `sites`.
        sites: For flat values, the sites that were read. By default, all.
        noise: By default, the problem's. Uncertain settings take their nominal values.
        spectrum: "gram" or "slepc"; "auto" takes the Gram matrix up to 2,000 readings.
        tolerance: For the gradient's norm, relative to that at the prior mean.
        max_iterations: The limit on Newton iterations.
    """
    model = problem.model()
    if not isinstance(readings, Observations | dict):
        readings = (as_indices(range(len(model.sites))) if sites is None else sites, readings)
    elif sites is not None:
        raise InputError("these readings name their own sites: leave out sites=")
    read = observed(model.sites, readings).with_noise(noise)
    return LaplacePosterior(model, read, spectrum, tolerance, max_iterations)


class LaplacePosterior(Posterior):
    """What `laplace` returns, whose arguments these are.

    Unknowns come in the form that the prior was given in: alone, or as attributes. A field is a
    Function, and a vector is an array in its own units.

    Attributes:
        cost: ½‖misfit‖² in Γ⁻¹ + ½‖z − mean‖² in C⁻¹, at the MAP point.
        eigenvalues: Those of the prior-preconditioned Gauss-Newton Hessian, descending.
        kl: The Kullback-Leibler divergence from the prior, in nats.
        misfit: The root mean square of the whitened misfit: about 1 or less if the model fits.
        law: The Gaussian in z.
    """

    def __init__(
        self,
        model: Model,
        observations: Observations,
        spectrum: str = "auto",
        tolerance: float = 1e-6,
        max_iterations: int = MOST_ITERATIONS,
    ) -> None:
        check_choice(spectrum, ["auto", "gram", "slepc"], "spectrum")
        self.observations, self._model, self._prior = observations, model, model.prior
        vectors, whitening = model.prior.vectors, observations.whitening
        self.shapes = {n: vectors[n].shape if n in vectors else None for n in model.prior.kinds}
        found = best_map_point(
            model,
            whitening,
            observations.whitened,
            tolerance=float(positive(tolerance, "the tolerance")),
            max_iterations=whole_number(max_iterations, "max_iterations"),
        )
        if spectrum == "slepc" or (spectrum == "auto" and len(whitening.rows) > MOST_FOR_GRAM):
            from oedtoolkit.inference.laplace.slepc import slepc_spectrum

            pairs = slepc_spectrum(found.point, model.prior, whitening)
        else:
            pairs = gram_spectrum(found.point, model.prior, whitening)
        self._point, self.law = found.point, Conditioned(model.prior, found.point.parameter, pairs)
        self.cost, self.eigenvalues = found.cost, pairs.eigenvalues
        narrowing = np.log1p(self.eigenvalues) - self.eigenvalues / (1 + self.eigenvalues)
        self.kl = float(narrowing.sum() + found.prior_norm) / 2
        self.misfit = float(np.sqrt(np.mean(found.residual**2)))

    @cached_property
    def map_point(self) -> Any:
        """The unknowns at the most probable z."""
        return self._prior.values(self.law.mean)

    @cached_property
    def mean(self) -> Any:
        """The mean, which is the MAP point for all but uniform and log-normal unknowns."""
        return self._by_unknown(self.law.mean, lambda moments: moments.mean)

    def variance(self) -> Any:
        """The variance at each node of a field, and of each entry of a vector."""
        return self._by_unknown(self.law.variance(), lambda moments: moments.std**2)

    def sample(self, n: int, seed: int = 0) -> list[Any]:
        """`n` independent draws."""
        return [self._prior.values(z) for z in self._draws(n, seed)]

    def parameter(self, name: str | None = None, points: ArrayLike | None = None) -> Moments:
        name = chosen_unknown(name, self.shapes)
        if vector := self._prior.vectors.get(name):
            variance = self.law.gram(vector.selector()).diagonal().clip(0)
            return vector.moments(Moments(vector.normals(self.law.mean), np.sqrt(variance)))
        if points is None:
            raise InputError(f"{name} is a field: say at which points it is wanted")
        return self.predict(points, name)

    def state(self, points: ArrayLike) -> Moments:
        """The state at `points`, (n, components), linearised about the MAP point."""
        return self.predict(points, None)

    def predict(self, points: Sites | ArrayLike, read: Callable[..., Any] | str | None) -> Moments:
        """`read(u, m)` at `points`, (n, entries), linearised about the MAP point."""
        sites = points if isinstance(points, Sites) else Sites(points)
        point = self._point.seen_by(self._model.reading(sites, read))
        rows, shape = np.arange(len(point.readings)), (len(sites), -1)
        blocks = np.split(rows, rows[BLOCK::BLOCK])
        parts = [self.law.gram(jacobian_rows(point, self.law, part)).diagonal() for part in blocks]
        variance = np.concatenate(parts).clip(0)
        return Moments(point.readings.reshape(shape), np.sqrt(variance).reshape(shape))

    def criterion(self, sites: Sites | ArrayLike, noise: StatedNoise | None = None) -> Criterion:
        """What further sensors would add, linearised about the MAP point.

        `Sites` with the problem's ids and places hold its sensors, and others read the state.
        """
        return further_criterion(
            self._model, self._point, self.law, self.observations, sites, noise
        )

    def facts(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("cost", "kl", "misfit", "eigenvalues")}

    def write_paraview(self, folder: Path, draws: int, seed: int = 0) -> None:
        """Write NAME.pvd for each field: its mean, its standard deviation and some draws."""
        named = {"mean": self.law.mean, "std": np.sqrt(self.law.variance())}
        named |= {f"sample_{number}": z for number, z in enumerate(self._draws(draws, seed))}
        on_root(self._prior.comm, lambda: folder.mkdir(parents=True, exist_ok=True))
        for name in self._prior.fields:
            self._model.write_fields(folder / f"{name}.pvd", name, named)
        self._prior.comm.barrier()

    def sections(self) -> Sections:
        # One rank may print alone, and the summary needs them all.
        ready = self._prior.comm.size == 1 or "summary" in vars(self)
        return super().sections() if ready else [*self._remarks()]

    def _remarks(self) -> list[str]:
        return [
            f"Cost {self.cost:.6g}; divergence from the prior {self.kl:.6g} nats",
            f"The misfit is {self.misfit:.3g} times the noise: about 1 or less is a fit",
        ]

    def _maps(self) -> tuple[Simplices, dict[str, Moments]]:
        domain, fields = self._model.domain, {}
        nodal = np.column_stack([self.law.mean, np.sqrt(self.law.variance())])
        for name, field in self._prior.fields.items():
            partial = self._model.interpolation(name, domain.vertices) @ nodal[field.entries]
            pair = summed(self._prior.comm, partial).T.reshape(2, len(domain.vertices), -1)
            fields[name] = Moments(*pair)
        return domain, fields

    def _vector_draws(self, n: int, seed: int) -> dict[str, Floats]:
        drawn, vectors = self._draws(n, seed), self._prior.vectors
        return {name: each.transform(each.normals(drawn)) for name, each in vectors.items()}

    def _draws(self, n: int, seed: int) -> Floats:
        seed = whole_number(seed, "the seed", least=0)
        keys = [Key(seed, Stream.POSTERIOR, sample) for sample in range(whole_number(n, "n"))]
        return self.law.mean + self.law.deviations(keys)

    def _by_unknown(self, for_fields: Floats, of_vector: Callable[[Moments], Floats]) -> Any:
        return self._prior.packed(
            {
                name: self._prior.fields[name].value(for_fields)
                if shape is None
                else of_vector(self.parameter(name)).reshape(shape)[()]
                for name, shape in self.shapes.items()
            }
        )
