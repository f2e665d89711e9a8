"""The Laplace approximation: a Gaussian in z at the MAP point, with the Gauss-Newton Hessian."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from oedtoolkit.core.arrays import Floats, finite, positive, whole_number
from oedtoolkit.core.errors import InputError, check_choice, listing
from oedtoolkit.core.model import Gaussian, Linearization
from oedtoolkit.core.noise import NoiseByKind
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.protocols import Criterion, Moments
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.sites import Selection, Sites
from oedtoolkit.core.whitening import Whitening
from oedtoolkit.design.study.study import Study
from oedtoolkit.fem.models.problem import Problem
from oedtoolkit.fem.sensors.instruments import PointSensors, Read
from oedtoolkit.inference.jacobians import in_blocks, weighted_jacobian
from oedtoolkit.inference.laplace.map_point import MOST_ITERATIONS, Iterate
from oedtoolkit.inference.laplace.restarts import best_map_point
from oedtoolkit.inference.laplace.spectrum import Spectrum, gram_spectrum, slepc_spectrum
from oedtoolkit.parallel.collectives import summed

SPECTRA = {"gram": gram_spectrum, "slepc": slepc_spectrum}
# Up to this many readings, block solves for the Gram matrix beat SLEPc's single ones.
MOST_FOR_GRAM = 2_000


def laplace(
    problem: Problem,
    readings: ArrayLike,
    sites: Selection | None = None,
    *,
    noise: NoiseByKind | None = None,
    spectrum: str = "auto",
    tolerance: float = 1e-6,
    max_iterations: int = MOST_ITERATIONS,
) -> "LaplacePosterior":
    """The Laplace posterior given readings. Collective on the mesh.

    Args:
        problem: The model and its prior.
        readings: The measured values, sensor-major, in the order of `sites`.
        sites: The sites that were read, by index or id. By default, all.
        noise: By default, the problem's. Uncertain settings take their nominal values.
        spectrum: "gram" or "slepc"; "auto" takes the Gram matrix up to 2,000 readings.
        tolerance: For the gradient's norm, relative to that at the prior mean.
        max_iterations: The limit on Newton iterations.
    """
    check_choice(spectrum, ["auto", *SPECTRA], "spectrum")
    design = np.arange(len(problem.sites)) if sites is None else problem.sites.find(sites)
    values, count = finite(readings, "the readings"), problem.sites.widths[design].sum()
    if not count or values.shape not in ((count,), (len(design), count / len(design))):
        raise InputError(
            f"the {len(design)} sites give {count} readings, but the readings have shape "
            f"{values.shape}; name the sites that were read with sites="
        )
    whitening = Whitening(NoiseModel(problem.sites, noise or problem.noise), design)
    forward = problem.forward_map()
    prior = forward.prior
    found = best_map_point(
        forward,
        whitening,
        whitening.whitened(values.ravel()),
        tolerance=float(positive(tolerance, "the tolerance")),
        max_iterations=whole_number(max_iterations, "max_iterations"),
    )
    if spectrum == "auto":
        spectrum = "gram" if count <= MOST_FOR_GRAM else "slepc"
    return LaplacePosterior(problem, found, SPECTRA[spectrum](found.point, prior, whitening))


class Conditioned:
    """The Gaussian law of z after readings: C − Σ (C uᵢ)(C uᵢ)ᵀ/(1 + λᵢ), about `mean`."""

    def __init__(self, prior: Gaussian, mean: Floats, spectrum: Spectrum) -> None:
        self.comm, self.mean = prior.comm, mean
        self._prior = prior
        self._eigenvalues, self._duals, self._modes = spectrum

    def covariance(self, block: Floats) -> Floats:
        learned = self._along(self._modes, block) / (1 + self._eigenvalues)
        return self._prior.covariance(block) - learned @ self._modes

    def precision(self, block: Floats) -> Floats:
        return self._prior.precision(block) + self._along(self._duals, block) @ self._duals

    def gram(self, block: Floats) -> Floats:
        learned = self._along(self._modes, block) / np.sqrt(1 + self._eigenvalues)
        return self._prior.gram(block) - learned @ learned.T

    def deviations(self, keys: Sequence[Key]) -> Floats:
        drawn, root = self._prior.deviations(keys), np.sqrt(1 + self._eigenvalues)
        return drawn - (self._along(self._duals, drawn) / (root * (1 + root))) @ self._modes

    def variance(self) -> Floats:
        learned = np.einsum("r,rn,rn->n", 1 / (1 + self._eigenvalues), self._modes, self._modes)
        return (self._prior.variance() - learned).clip(0)

    def _along(self, vectors: Floats, block: Floats) -> Floats:
        return summed(self.comm, block @ vectors.T)


class LaplacePosterior:
    """What `laplace` returns; a `Posterior`. Its methods are collective on the mesh.

    Unknowns come in the form that the prior was given in: alone, or as attributes. A field is a
    Function, and a vector is an array in its own units.

    Attributes:
        cost: ½‖misfit‖² in Γ⁻¹ + ½‖z − mean‖² in C⁻¹, at the MAP point.
        eigenvalues: Those of the prior-preconditioned Gauss-Newton Hessian, descending.
        kl: The Kullback-Leibler divergence from the prior, in nats.
        misfit: The root mean square of the whitened misfit: about 1 or less if the model fits.
        law: The Gaussian in z.
    """

    def __init__(self, problem: Problem, found: Iterate, spectrum: Spectrum) -> None:
        self._problem, self._unknowns, self._point = problem, problem.unknowns, found.point
        self.law = Conditioned(problem.unknowns, found.point.parameter, spectrum)
        self.cost, self.eigenvalues = found.cost, spectrum.eigenvalues
        narrowing = np.log1p(self.eigenvalues) - self.eigenvalues / (1 + self.eigenvalues)
        self.kl = float(narrowing.sum() + found.prior_norm) / 2
        self.misfit = float(np.sqrt(np.mean(found.residual**2)))

    @cached_property
    def map_point(self) -> Any:
        """The unknowns at the most probable z."""
        return self._unknowns.values(self.law.mean)

    @cached_property
    def mean(self) -> Any:
        """The mean, which is the MAP point for all but uniform and log-normal unknowns."""
        return self._by_unknown(self.law.mean, lambda moments: moments.mean)

    def variance(self) -> Any:
        """The variance at each node of a field, and of each entry of a vector."""
        return self._by_unknown(self.law.variance(), lambda moments: moments.std**2)

    def sample(self, n: int, seed: int = 0) -> list[Any]:
        """`n` independent draws."""
        seed = whole_number(seed, "the seed", least=0)
        keys = [Key(seed, Stream.POSTERIOR, sample) for sample in range(whole_number(n, "n"))]
        return [self._unknowns.values(self.law.mean + draw) for draw in self.law.deviations(keys)]

    def parameter(self, name: str | None = None, points: ArrayLike | None = None) -> Moments:
        """A vector unknown, (size,), or a field at `points`, (n, components)."""
        names = list(self._unknowns.priors)
        if name is None and len(names) > 1:
            raise InputError(f"name one of the unknowns {listing(names)}")
        name = name or names[0]
        check_choice(name, names, "the unknown's name")
        if name in self._unknowns.vectors:
            return self._vector_moments(name)
        if points is None:
            raise InputError(f"{name} is a field: say at which points it is wanted")
        return self.predict(points, lambda u, m: self._unknowns.symbols[name])

    def state(self, points: ArrayLike) -> Moments:
        """The state at `points`, (n, components), linearised about the MAP point."""
        return self.predict(points, None)

    def predict(self, points: ArrayLike, read: Read | None) -> Moments:
        """`read(u, m)` at `points`, (n, entries), linearised about the MAP point."""
        sensors = PointSensors(points, read)
        point = self._reading(sensors)
        count, shape = len(point.readings), (len(sensors.sites), -1)

        def variances(rows: Floats) -> Floats:
            weights = (rows == np.arange(count)).astype(np.float64)
            return self.law.gram(weighted_jacobian(point, self.law, weights)).diagonal()[:, None]

        variance = in_blocks(variances, np.arange(count, dtype=np.float64)[:, None]).clip(0)
        return Moments(point.readings.reshape(shape), np.sqrt(variance).reshape(shape))

    def criterion(self, sites: Sites | ArrayLike, noise: NoiseByKind) -> Criterion:
        """What further readings of the state would add, linearised about the MAP point.

        Their noise is taken as independent of that in the readings so far.
        """
        sensors = PointSensors(sites)
        point, given = self._reading(sensors), sensors.sites
        gram = self.law.gram(weighted_jacobian(point, self.law, np.eye(len(point.readings))))
        candidates = Sites(given.points, given.ids, widths=len(gram) // len(given))
        return Study(candidates, noise, {"gram": (gram + gram.T)[None] / 2}).criterion()

    def _reading(self, sensors: PointSensors) -> Linearization:
        return self._problem.read_instead(self._point, sensors)

    def _by_unknown(self, for_fields: Floats, of_vector: Any) -> Any:
        by_name = {}
        for name in self._unknowns.priors:
            if vector := self._unknowns.vectors.get(name):
                by_name[name] = of_vector(self._vector_moments(name)).reshape(vector.shape)[()]
            else:
                by_name[name] = self._unknowns.field(name, for_fields)
        return self._unknowns.packed(by_name)

    def _vector_moments(self, name: str) -> Moments:
        unknowns = self._unknowns
        variance = self.law.gram(unknowns.selector(name)).diagonal().clip(0)
        normals = Moments(unknowns.normals(name, self.law.mean), np.sqrt(variance))
        return unknowns.vectors[name].moments(normals)
