import numpy as np
import pytest
from mpi4py import MPI

import oedtoolkit as oed

CORRELATED = oed.Noise(oed.Between(0.05, 0.15), oed.Between(0.02, 4.0))


def flow(comm=MPI.COMM_SELF, noise=CORRELATED, read=None, sites=18):
    base = oed.problems.subsurface(comm, n=20, sites=sites)
    return oed.Problem(base.pde, base.prior, oed.PointSensors(base.sites, read), noise)


@pytest.fixture
def factored(monkeypatch):
    """`linearize` as it works for very many readings."""

    def linearize(*arguments, **options):
        with monkeypatch.context() as patch:
            patch.setattr("oedtoolkit.inference.low_rank.MOST_DENSE", 0)
            return oed.linearize(*arguments, **options)

    return linearize


def left_out(study, dense):
    factor = study.blocks["factor"]
    return dense.blocks["gram"] - factor @ factor.mT


@pytest.mark.parametrize("tolerance", [1e-2, 1e-4])
@pytest.mark.parametrize("noise", [CORRELATED, oed.Noise(0.02)], ids=["correlated", "independent"])
def test_a_design_loses_less_than_the_tolerance(factored, noise, tolerance):
    problem = flow(noise=noise)
    study = factored(problem, 2, tolerance=tolerance)
    assert study.blocks["factor"].shape[2] < len(problem.sites)
    design = oed.optimize(study, 4)
    exact = oed.evaluate(oed.linearize(problem, 2), design.indices)
    assert 0 < exact.eig - design.eig < 4 * tolerance
    assert 0 < exact.nominal_eig - design.nominal_eig < 4 * tolerance


def test_the_remainder_estimates_what_the_factor_leaves_out(factored):
    problem = flow()
    study = factored(problem, 2)
    missing = left_out(study, oed.linearize(problem, 2))
    assert np.linalg.eigvalsh(missing).min() > -1e-9
    estimate = (study.blocks["remainder"] ** 2).sum(axis=(1, 2))
    assert estimate == pytest.approx(missing.trace(axis1=1, axis2=2), rel=0.2)


def test_sensors_with_several_readings_keep_the_tolerance(factored):
    problem = flow(read=lambda u, m: [u, u * u], sites=12)
    exact, found = (oed.evaluate(run(problem, 2), [5, 6, 70]) for run in (oed.linearize, factored))
    assert 0 < exact.nominal_eig - found.nominal_eig < 3 * 0.01


def test_few_unknowns_give_an_exact_factor_of_their_rank(factored):
    problem = oed.problems.bvp()
    study, dense = factored(problem, 2), oed.linearize(problem, 2)
    assert study.blocks["factor"].shape[2] == 2
    assert np.abs(left_out(study, dense)).max() < 1e-9 * dense.blocks["gram"].max()


@pytest.mark.parallel
@pytest.mark.parametrize("goal", ["eig", "m"])
def test_a_coarse_field_gets_an_exact_factor_by_a_solve_for_each_node(factored, goal):
    problem = oed.problems.subsurface(MPI.COMM_WORLD, n=5, sites=9)
    study, dense = factored(problem, 2), oed.linearize(problem, 2)
    assert np.abs(left_out(study, dense)).max() < 1e-9 * dense.blocks["gram"].max()
    assert study.provenance.solves <= 2 * (3 * 36 + 1)
    found, exact = (oed.evaluate(x, [3, 40, 41], goal=goal).value for x in (study, dense))
    assert found == pytest.approx(exact)


@pytest.mark.parallel
@pytest.mark.parametrize("noise", [CORRELATED, oed.Noise(0.05)], ids=["correlated", "independent"])
@pytest.mark.parametrize("own", [True, False], ids=["own sites", "points"])
def test_further_sensors_are_valued_on_factors_as_in_full(monkeypatch, noise, own):
    problem = flow(MPI.COMM_WORLD, noise, sites=12)
    posterior = oed.laplace(problem, oed.draw_truth(problem, [7, 50, 100]).readings)
    sites = problem.sites if own else problem.sites.points[::-1] * 0.99
    exact = posterior.criterion(sites, noise)
    monkeypatch.setattr("oedtoolkit.inference.low_rank.MOST_DENSE_ALONE", 0)
    design = oed.next_sensors(posterior, noise, 3, sites=sites)
    assert 0 < abs(design.eig - oed.evaluate(exact, design.indices).eig) < 3e-3


def test_readings_that_say_nothing_give_no_information(factored):
    study = factored(flow(noise=oed.Noise(1e6)), 1)
    assert oed.optimize(study, 2).eig == pytest.approx(0, abs=1e-9)


def test_quieter_noise_than_the_factors_were_made_for_is_refused(factored):
    with pytest.raises(oed.ConvergenceError, match="smaller tolerance"):
        oed.evaluate(factored(flow(), 1), list(range(150)), noise=oed.Noise(1e-4))


@pytest.mark.parallel
def test_a_distributed_mesh_gives_the_serial_factors(factored):
    serial = factored(flow(), 2, comm=MPI.COMM_SELF).blocks["factor"]
    shared = factored(flow(MPI.COMM_WORLD), 2).blocks["factor"]
    expected = serial @ serial.mT
    assert np.abs(shared @ shared.mT - expected).max() < 1e-7 * expected.max()
