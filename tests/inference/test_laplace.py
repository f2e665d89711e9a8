import models
import numpy as np
import pytest
from dolfinx import fem
from models import SELF, WORLD, whole
from references import reference
from studies import dense_covariance, spectra
from ufl import TestFunction as Test
from ufl import TrialFunction as Trial
from ufl import dx, grad, inner

import oedtoolkit as oed
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.whitening import Whitening
from oedtoolkit.inference.jacobians import jacobian_rows
from oedtoolkit.inference.laplace.slepc import slepc_spectrum


@pytest.mark.parallel
@pytest.mark.parametrize("spectrum", ["gram", "slepc"])
@pytest.mark.parametrize("name", ["subsurface", "advection_reaction"])
def test_against_stored_hippylib_answers(name, spectrum):
    case = reference(f"hippylib_{name}")
    noise = oed.Noise(case["noise_std"], case["correlation_length"])
    if name == "subsurface":
        problem = oed.problems.subsurface(WORLD, n=32)
    else:
        problem = models.advection(WORLD, 24, case["points"])
    posterior = oed.laplace(problem, case["readings"], noise=noise, spectrum=spectrum)

    def close(key):
        return pytest.approx(case[key], rel=1e-4)

    prior, probes = problem.model().prior, case["probes"]
    assert posterior.cost == close("cost")
    assert posterior.kl == close("kl")
    assert posterior.eigenvalues == close("eigenvalues")
    assert whole(posterior.mean, probes)[:, 0] == pytest.approx(case["map_at_probes"], abs=1e-4)
    assert whole(posterior.variance(), probes)[:, 0] == close("variance_at_probes")
    assert whole(prior.fields["m"].value(prior.variance()), probes)[:, 0] == close(
        "prior_variance_at_probes"
    )

    point = problem.model().at(posterior.law.mean)
    if spectrum == "gram":
        gram = prior.gram(jacobian_rows(point, prior, np.arange(len(point.readings))))
        study = oed.Study(problem.sites, noise, {"gram": gram[None]})
        subset = spectra(study, case["subset"], noise)[0]
        assert oed.evaluate(study, case["subset"]).eig == pytest.approx(np.log1p(subset).sum() / 2)
    else:
        whitening = Whitening(NoiseModel(problem.sites, noise), np.array(case["subset"]))
        subset = slepc_spectrum(point, prior, whitening).eigenvalues
    assert subset == close("subset_eigenvalues_at_same_map")


@pytest.fixture(scope="module")
def linear():
    """A linear problem, with its dense map from m to the readings and its prior covariance."""
    problem = models.source()
    space = problem.pde.space
    mass = fem.assemble_matrix(fem.form(Trial(space) * Test(space) * dx)).to_dense()
    stiffness = fem.form(inner(grad(Trial(space)), grad(Test(space))) * dx)
    mass[problem.pde.bcs[0].dof_indices()[0]] = 0.0
    states = np.linalg.solve(fem.assemble_matrix(stiffness, problem.pde.bcs).to_dense(), mass)
    u, columns = fem.Function(space), []
    for u.x.array[:] in states.T:
        columns.append(whole(u, problem.sites.points)[:, 0])
    return problem, np.transpose(columns), problem.prior.covariance(np.eye(len(mass)))


def test_linear_posterior_from_a_subset(linear):
    problem, operator, prior = linear
    read, data = [7, 2, 9, 4], np.array([0.1, 0.05, 0.2, -0.03])
    noise = dense_covariance(problem.sites, problem.noise)[np.ix_(read, read)]
    gain = (
        prior @ operator[read].T @ np.linalg.inv(operator[read] @ prior @ operator[read].T + noise)
    )
    mean = problem.prior.mean + gain @ (data - operator[read] @ problem.prior.mean)
    covariance = prior - gain @ operator[read] @ prior

    posterior = oed.laplace(problem, data, sites=["7", 2, "9", 4], allow_misfit=True)
    assert posterior.mean.x.array == pytest.approx(mean, abs=1e-6)
    assert posterior.variance().x.array == pytest.approx(covariance.diagonal())
    predicted = posterior.state(problem.sites.points)
    assert predicted.mean[:, 0] == pytest.approx(operator @ mean, abs=1e-7)
    assert predicted.std[:, 0] ** 2 == pytest.approx(
        (operator @ covariance @ operator.T).diagonal()
    )
    draws = np.array([draw.x.array for draw in posterior.sample(3000)]) - mean
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), draws.T)
    assert np.abs(whitened @ whitened.T / 3000 - np.eye(len(mean))).max() < 0.1
    assert (draws @ operator[read].T).std(axis=0) == pytest.approx(predicted.std[read, 0], rel=0.05)


@pytest.mark.parametrize("at", ["prior", "map"])
def test_linear_information_gain_is_exact(linear, at):
    problem, operator, prior = linear
    design = oed.optimize(oed.linearize(problem, 2, at=at, comm=SELF), 4)
    chosen = np.ix_(design.indices, design.indices)
    noise = dense_covariance(problem.sites, problem.noise)[chosen]
    signal = (operator @ prior @ operator.T)[chosen]
    assert design.eig == pytest.approx(
        np.log(np.linalg.det(signal + noise) / np.linalg.det(noise)) / 2
    )
    assert design.std_error < 1e-10


@pytest.mark.parallel
@pytest.mark.parametrize("build", models.ALL, ids=lambda build: build.__name__)
def test_slepc_and_the_gram_matrix_agree(build):
    problem = build(WORLD)
    data = oed.simulate(problem, 1, points=1).readings[0]
    gram, slepc = (oed.laplace(problem, data, spectrum=route) for route in ("gram", "slepc"))
    assert slepc.eigenvalues == pytest.approx(gram.eigenvalues, rel=1e-6, abs=1e-6)
    assert slepc.law.variance() == pytest.approx(gram.law.variance(), rel=1e-5)
    assert gram.misfit < 1


@pytest.mark.parallel
def test_named_unknowns_come_back_in_their_own_units():
    problem = models.stokes(WORLD)
    truth = problem.model().at(problem.model().prior.parameter({"peak": 1.4}))
    posterior = oed.laplace(problem, truth.readings.reshape(5, 3))
    peaks = [draw.peak for draw in posterior.sample(400)]
    assert posterior.mean.peak == pytest.approx(1.4, abs=0.02)
    assert np.mean(peaks) == pytest.approx(posterior.mean.peak, abs=0.003)
    assert np.var(peaks) == pytest.approx(posterior.variance().peak, rel=0.2)
    assert isinstance(posterior.mean.mu, fem.Function)


def test_readings_that_the_prior_mean_explains():
    problem = models.advection()
    posterior = oed.laplace(problem, problem.model().at(problem.model().prior.mean).readings)
    assert posterior.cost == pytest.approx(0, abs=1e-12)


@pytest.mark.parallel
@pytest.mark.slow
def test_a_map_point_that_does_not_converge_gives_no_result():
    problem = oed.problems.subsurface(WORLD, n=8)
    with pytest.raises(oed.ConvergenceError, match="MAP point did not converge"):
        oed.laplace(problem, np.linspace(0, 1, 64) ** 3, max_iterations=2)
    with pytest.raises(oed.ConvergenceError, match="MAP point did not converge"):
        oed.linearize(problem, 128, at="map", max_iterations=1)


@pytest.mark.parametrize(
    ("data", "message"), [([0.1] * 11, "12 readings"), ([np.nan] * 12, "must be finite")]
)
def test_bad_readings(linear, data, message):
    with pytest.raises(oed.InputError, match=message):
        oed.laplace(linear[0], data)
