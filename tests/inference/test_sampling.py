"""Default posteriors against quadrature, weighted prior draws and closed forms."""

import logging
from dataclasses import replace

import models
import numpy as np
import pytest
import ufl
from models import SELF, WORLD
from scipy.interpolate import RectBivariateSpline
from scipy.special import softmax

import oedtoolkit as oed
from oedtoolkit.core.progress import silent
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.inference import choosing
from oedtoolkit.inference.jobs import Jobs
from oedtoolkit.inference.sampling import hamiltonian, near_modes
from oedtoolkit.inference.sampling.bending import Bending
from oedtoolkit.inference.sampling.importance import ImportanceSampler
from oedtoolkit.inference.sampling.modes import mode_at

NORMALS = {"x": oed.Normal(0, 1), "y": oed.Normal(0, 1)}
NEAR_MODES, CHAINS = "importance sampling near the modes", "Hamiltonian Monte Carlo"

# Chains are dearer on these small problems, so they are asked for fewer draws than the default.
ESS = {"importance sampling": 2000, NEAR_MODES: 2000, CHAINS: 600}


def force(sampler, monkeypatch):
    """Rule out the samplers that would be tried before this one."""
    if sampler != "importance sampling":
        monkeypatch.setattr(choosing, "MOST_DIRECTIONS", 0)
    if sampler == CHAINS:
        monkeypatch.setattr(near_modes, "TRIAL_EFFICIENCY", np.inf)


@pytest.fixture(params=ESS)
def sampler(request, monkeypatch):
    force(request.param, monkeypatch)
    return request.param


def assert_agrees(marginal, values, weights, ess=2000):
    """`values` broadcast against `weights`, and may have one more axis at the end."""
    mean, std = np.array([0.1, 0.05]) * (2000 / ess) ** 0.5
    values = values if np.ndim(values) > weights.ndim else np.asarray(values)[..., None]
    values = np.broadcast_to(values, (*weights.shape, values.shape[-1])).reshape(weights.size, -1)
    exact = weights.ravel() @ values
    spread = np.sqrt(weights.ravel() @ (values - exact) ** 2)
    assert (np.abs(np.ravel(marginal.mean) - exact) < mean * spread).all()
    assert np.ravel(marginal.std) == pytest.approx(spread, rel=std)


def tabulated(problem, rows, names, knots, grid):
    """Each reading of `rows`, by splines through solves at knots of two unknowns."""
    model = problem.model()
    table = np.array(
        [[model.at(model.prior.parameter(names(a, b))).readings for b in knots] for a in knots]
    )
    return [RectBivariateSpline(knots, knots, table[..., row])(grid, grid) for row in rows]


@pytest.mark.parametrize(
    "readings",
    [{8: 0.0633, 24: 0.1085, 40: 0.0633}, {8: 0.0633, 24: 0.1085, 40: 0.0633, 6: 0.1}],
    ids=["equal modes", "unequal modes"],
)
def test_the_source_matches_quadrature(readings):
    std = np.where(np.arange(49) == 6, 0.08, 0.002)
    problem, grid = oed.problems.source(), np.linspace(0.101, 0.899, 400)
    knots = np.linspace(0.1, 0.9, 33)
    unit = tabulated(problem, readings, lambda x, y: {"x": x, "y": y, "q": 1.0}, knots, grid)
    q = np.exp(np.linspace(-0.3, 0.3, 61))
    pairs = zip(unit, readings.items(), strict=True)
    chi2 = sum(((at[..., None] * q - value) / std[site]) ** 2 for at, (site, value) in pairs)
    weights = softmax(-(chi2 + (np.log(q) / 0.5) ** 2) / 2)
    assert 0.5 - 0.3 * (6 in readings) < weights[200:].sum() + 0.01 < 0.9
    posterior = oed.infer(problem, readings, noise=oed.Noise(std))
    assert (posterior.method, posterior.diagnostics.modes) == ("sampling", 2)
    assert "2 separate modes" in str(posterior)
    for name, values in {"x": grid[:, None, None], "y": grid[:, None], "q": q}.items():
        assert_agrees(posterior.parameter(name), values, weights)


@pytest.mark.slow
def test_bvp_matches_quadrature():
    problem, grid = oed.problems.bvp(n=8), np.linspace(-4, 3.9, 300)
    readings = oed.draw_truth(problem, [5, 33], seed=4).readings
    ends = lambda a, b: {"a": 0, "a_error": a, "b": np.clip(b, -3, 3), "b_error": 0}  # noqa: E731
    knots, rng = np.linspace(-3, 3, 21), np.random.default_rng(0)
    tables = tabulated(problem, [5, 33], ends, knots, grid)
    a, b, b_error = rng.uniform([-3, -3, -0.3], [3, 3, 0.4], (2_000_000, 3)).T
    left, right = a + rng.normal(0, 0.3, len(a)), b + b_error
    at = [RectBivariateSpline(grid, grid, table, kx=1, ky=1).ev(left, right) for table in tables]
    weights = softmax(-((np.transpose(at) - readings.values) ** 2).sum(axis=1) / (2 * 0.05 * 0.15))
    assert weights @ (np.maximum(abs(left), abs(right)) > 3) < 1e-3  # Where the table ends.
    posterior = oed.infer(problem, readings)
    for name, values in {"a": a, "b": b, "b_error": b_error}.items():
        assert_agrees(posterior.parameter(name), values, weights)


def test_a_field_matches_weighted_prior_draws(sampler):
    problem, readings = models.rod(noise=0.08), {0: 0.45, 2: 0.85}
    prior, nodes = problem.model().prior, np.linspace(0, 1, 17)
    order = np.argsort(prior.fields["m"].nodes[:, 0])
    root = np.linalg.cholesky(prior.covariance(np.eye(17))[np.ix_(order, order)])
    m = np.random.default_rng(0).standard_normal((400_000, 17)) @ root.T
    # Cells are resistances in series, each with the two-point Gauss mean of its conductivity.
    middle, half = (m[:, 1:] + m[:, :-1]) / 2, np.diff(m) / 2
    resistance = np.cumsum(1 / (np.exp(middle) * np.cosh(half / 3**0.5)), axis=1) / 16
    heads = resistance / resistance[:, -1:]
    weights = softmax(-((heads[:, [3, 11]] - [0.45, 0.85]) ** 2).sum(axis=1) / (2 * 0.08**2))
    posterior = oed.infer(problem, readings, ess=(ess := ESS[sampler]))
    assert posterior.diagnostics.sampler == sampler
    assert_agrees(posterior.parameter(points=nodes[::4]), m[:, ::4], weights, ess)
    assert_agrees(posterior.state([0.125, 0.5]), heads[:, [1, 7]], weights, ess)
    ends = np.quantile(1 / resistance[:, -1], [0.05, 0.95], weights=weights, method="inverted_cdf")
    assert posterior.forecast().interval(0.9) == pytest.approx(ends, rel=0.15)
    assert posterior.variance().x.array[order][::4] == pytest.approx(
        posterior.parameter(points=nodes[::4]).std.ravel() ** 2
    )


@pytest.mark.parametrize(("std", "expected"), [(0.1, NEAR_MODES), (1.0, CHAINS)])
def test_many_informed_directions_take_chains_only_if_the_posterior_is_far_from_gaussian(
    std, expected
):
    problem = models.rod(std=std, range=0.15, noise=0.001, cells=30, sites=14)
    readings = oed.draw_truth(problem, seed=1).readings
    posterior = oed.infer(problem, readings, ess=100, max_solves=6000)
    assert posterior.diagnostics.sampler == expected


def first_of_many(read, size):
    """One unknown is read through `read`, and the others directly, each in units of the noise."""
    others = range(1, size)
    return models.algebraic(
        lambda m: [read(m[0]), *(m[n] * (2 + 0.7 * n) for n in others)],
        oed.Normal(np.zeros(size), 1),
        1.0,
    )


@pytest.mark.parametrize(
    ("size", "seed", "expected"), [(8, 1, "importance sampling"), (14, 3, NEAR_MODES)]
)
def test_the_plateau_of_a_sensor_that_saturates_is_not_missed(size, seed, expected):
    problem, x = first_of_many(lambda x: ufl.tanh(10 * x) / 0.19, size), np.linspace(-6, 6, 9001)
    weights = softmax(-(x**2 + ((np.tanh(10 * x) - 0.2) / 0.19) ** 2) / 2)
    # Under 1% of the mass holds most of the variance.
    assert weights @ (x > 0.2) < 0.01 and weights @ (x**2 * (x > 0.2)) > 0.7 * weights @ x**2
    posterior = oed.infer(problem, {0: [0.2 / 0.19, *np.zeros(size - 1)]}, ess=1000, seed=seed)
    assert posterior.diagnostics.sampler == expected
    exact = np.sqrt(weights @ (x - weights @ x) ** 2)
    assert posterior.parameter().std[0] == pytest.approx(exact, rel=0.06)


def test_a_ridge_that_the_proposal_has_learned_is_not_taken_for_tails(monkeypatch):
    used, sampled = [], ImportanceSampler._sampled

    def spied(self, proposal, trial, *rest):
        used.append(len(self._tails))
        return sampled(self, proposal, trial, *rest)

    monkeypatch.setattr(ImportanceSampler, "_sampled", spied)
    problem = oed.problems.bvp()
    sites = np.sort(np.random.default_rng(1).choice(len(problem.sites), 8, replace=False))
    oed.infer(problem, oed.draw_truth(problem, sites.tolist(), seed=1).readings, ess=500, seed=1)
    assert used[0] <= 4  # Its Laplace approximation misses over a dozen places.


def test_a_mirrored_mode_is_found_though_a_dozen_draws_fall_on_one_side():
    problem = first_of_many(lambda x: (x**2 + 0.1 * x) / 0.15, 14)
    drawn = problem.model().prior.deviations([Key(0, Stream.MODES, n) for n in range(12)])
    assert (drawn[:, 0] > 0).all()
    assert oed.infer(problem, {0: [1 / 0.15, *np.zeros(13)]}, ess=100).diagnostics.modes == 2


def test_chains_whose_spreads_converge_slowly_are_not_given_up(monkeypatch):
    force(CHAINS, monkeypatch)
    judge = hamiltonian._convergence
    monkeypatch.setattr(hamiltonian, "_convergence", lambda *x: replace(judge(*x), spread_ess=1.0))
    monkeypatch.setattr(hamiltonian, "TRIAL", 0)
    monkeypatch.setattr(hamiltonian, "SLOWEST", 2.5)
    problem = models.algebraic(lambda m: [m.x + m.y], NORMALS, 0.5)
    found = oed.infer(problem, {0: 0.3}, method="sampling", ess=100).diagnostics
    assert found.effective_size >= 300


@pytest.mark.parametrize("expected", [CHAINS, NEAR_MODES])
def test_chains_take_over_from_a_flattered_proposal_if_the_cap_allows(expected, monkeypatch):
    force(NEAR_MODES, monkeypatch)
    if expected == NEAR_MODES:  # The cap leaves no room for so long a round.
        monkeypatch.setattr(hamiltonian, "SHORTEST", 1000)
    monkeypatch.setattr(near_modes, "TRIAL_EFFICIENCY", 0.0)
    problem = models.algebraic(lambda m: [m.x**2 + m.y**2 + 0.01 * m.x], NORMALS, 0.1)
    found = oed.infer(problem, {0: 2.0}, ess=150, max_solves=7000).diagnostics
    assert found.sampler == expected


@pytest.mark.parametrize(
    ("read", "data", "std"),
    [
        (lambda x, y: [y - x**2 + 0.05 * x**3], [-0.5], 0.15),
        (lambda x, y: [x**2 + 0.3 * x**3 / (1 + x**2), 0.2 * (x + y)], [1.5, 0.2], 0.15),
    ],
    ids=["a thin curved ridge", "modes of unequal width"],
)
@pytest.mark.slow
def test_each_sampler_matches_quadrature(sampler, read, data, std):
    problem = models.algebraic(lambda m: read(m.x, m.y), NORMALS, std)
    x, y = np.ix_(*[np.linspace(-5, 5, 1201)] * 2)
    chi2 = sum(((value - datum) / std) ** 2 for value, datum in zip(read(x, y), data, strict=True))
    posterior = oed.infer(problem, {0: data}, ess=(ess := ESS[sampler]))
    weights = softmax(-(chi2 + x**2 + y**2) / 2)
    assert posterior.diagnostics.sampler == sampler
    assert posterior.diagnostics.effective_size >= ess
    assert_agrees(posterior.parameter("x"), x, weights, ess)
    assert_agrees(posterior.parameter("y"), y, weights, ess)


@pytest.mark.parametrize(("seed", "most"), [(1, 300), (0, 650)], ids=["usual", "a fit in doubt"])
def test_a_linear_problem_stays_with_laplace_for_few_solves(seed, most):
    problem = models.source()
    readings = oed.draw_truth(problem, seed=seed).readings
    posterior, plain = oed.infer(problem, readings), oed.infer(problem, readings, method="laplace")
    assert (posterior.method, posterior.diagnostics.unchecked) == ("laplace", [])
    assert "linear" in posterior.diagnostics.reason and plain.diagnostics.unchecked
    assert posterior.diagnostics.solves - plain.diagnostics.solves < most
    assert posterior.mean.x.array == pytest.approx(plain.mean.x.array)


def test_sampling_a_linear_problem_gives_its_gaussian():
    problem = models.source()
    readings = oed.draw_truth(problem).readings
    posterior = oed.laplace(problem, readings)
    points = [[0.3, 0.4], [0.7, 0.2]]
    sampled = oed.infer(problem, readings, method="sampling", ess=1000).parameter("m", points)
    mean, std = posterior.parameter("m", points)
    assert (abs(sampled.mean - mean) < 0.12 * std).all()
    assert sampled.std == pytest.approx(std, rel=0.08)


def test_a_forecast_that_is_not_linear_is_sampled():
    forecasts = {"square": lambda u, m: m.y**2 * ufl.dx(u.function_space.mesh)}
    problem = models.algebraic(lambda m: [m.x], NORMALS, 0.1, forecasts=forecasts)
    posterior = oed.infer(problem, {0: 0.3})
    assert "'square' is not linear" in posterior.diagnostics.reason
    assert posterior.forecast("square") == pytest.approx((1, 2**0.5), abs=0.12)


def test_a_forecast_s_rare_overflow_is_noticed():
    def spill(u, m):
        return (m.x + 50 * ufl.max_value(m.y - 2.3, 0)) * ufl.dx(u.function_space.mesh)

    problem = models.algebraic(lambda m: [m.x], NORMALS, 0.3, forecasts={"spill": spill})
    for seed in range(4):
        found = oed.infer(problem, {0: 0.7}, max_solves=400, seed=seed).diagnostics
        assert "'spill' is not linear" in found.reason


def test_a_detection_that_is_rare_under_the_prior_is_found():
    def read(m):
        return [ufl.exp(-((m.x - 1.2) ** 2 + (m.y - 0.8) ** 2) / 0.0072), 0.1 * m.x + 0.02 * m.y]

    posterior = oed.infer(models.algebraic(read, NORMALS, 0.1), {0: [0.5, 0.05]}, ess=100)
    assert posterior.parameter("x").mean == pytest.approx(1.19, abs=0.05)


@pytest.mark.parallel
@pytest.mark.slow
def test_a_seed_gives_one_answer_however_the_work_is_shared(sampler):
    def answer(mesh_comm, comm, seed=3):
        problem = models.rod(mesh_comm, noise=0.08)
        posterior = oed.infer(problem, {0: 0.45, 2: 0.85}, ess=100, seed=seed, comm=comm)
        return np.ravel([*posterior.state([0.3, 0.6]), *posterior.parameter("m", [0.1, 0.9])])

    alone = answer(SELF, SELF)
    if WORLD.size == 1:
        assert answer(SELF, SELF, seed=4) != pytest.approx(alone, rel=1e-3)
        return
    assert answer(SELF, WORLD) == pytest.approx(alone, rel=1e-9)
    assert answer(WORLD, WORLD) == pytest.approx(alone, rel=1e-5)
    with pytest.raises(oed.InputError, match="different readings"):
        oed.infer(models.rod(), {0: 0.3 + 0.1 * WORLD.rank})


def test_an_interrupted_run_resumes_to_the_same_posterior(sampler, tmp_path, monkeypatch):
    monkeypatch.setattr("oedtoolkit.io.checkpoints.SHORTEST_WAIT", 0.0)
    problem, readings, reports = models.rod(noise=0.08), {0: 0.45, 2: 0.85}, []
    whole = oed.infer(problem, readings, ess=100, progress=lambda *told: reports.append(told))
    left = iter(range(len(reports) - 4))
    with pytest.raises(StopIteration):
        oed.infer(problem, readings, ess=100, out=tmp_path, progress=lambda *told: next(left))
    with pytest.raises(oed.InputError, match="different reading"):
        oed.infer(problem, {0: 0.4}, ess=100, out=tmp_path)
    before = problem.model().solves
    resumed = oed.infer(problem, readings, ess=100, out=tmp_path)
    assert problem.model().solves - before < whole.diagnostics.solves / 2
    assert resumed.forecast() == whole.forecast()
    assert not (tmp_path / "checkpoint").exists()


def test_another_cap_uses_the_work_so_far_and_other_jobs_leave_its_checkpoint(tmp_path):
    problem, readings, folder = models.rod(noise=0.08), {0: 0.45, 2: 0.85}, tmp_path / "checkpoint"
    assert oed.infer(problem, readings, max_solves=2500, checkpoint=folder).diagnostics.unchecked
    oed.infer(problem, readings, method="laplace", out=tmp_path)
    before = problem.model().solves
    extended = oed.infer(problem, readings, ess=100, checkpoint=folder)
    assert problem.model().solves - before < extended.diagnostics.solves - 300
    assert extended.forecast() == oed.infer(problem, readings, ess=100).forecast()


@pytest.mark.parallel
@pytest.mark.slow
def test_a_shared_mesh_with_vector_unknowns_gives_one_answer_and_its_files(shared_path):
    alone, shared = (
        oed.infer(oed.problems.source(comm, n=8), {8: 0.06, 24: 0.1}, ess=100, out=out)
        for comm, out in ((SELF, None), (WORLD, shared_path))
    )
    assert shared.parameter("x").mean == pytest.approx(alone.parameter("x").mean, rel=1e-3)
    assert (shared_path / "posterior.png").exists()


@pytest.mark.parallel
def test_oriented_elements_are_restored_right_or_not_at_all():
    def model(comm):
        mesh = models.meshes.create_unit_square(comm, 4, 4)
        space = models.fem.functionspace(mesh, ("RT", 1))
        pde = oed.PDE(space, lambda u, m, p: ufl.dot(u - m, p) * ufl.dx)
        sensors = oed.PointSensors(models.scattered(20, 2))
        return oed.Problem(pde, oed.Normal([1.0, 2.0], 1.0), sensors, oed.Noise(1.0)).model()

    alone, shared = model(SELF), model(WORLD)
    point = shared.at(shared.prior.mean)
    assert shared.restored(point.snapshot()).readings == pytest.approx([1, 2] * 20)
    if WORLD.size > 1:
        with pytest.raises(oed.InputError, match="another partition"):
            alone.restored(point.snapshot())


@pytest.mark.parametrize(
    ("cap", "method", "missing"),
    [(1, "laplace", "other modes"), (900, "laplace", "how far"), (3000, "sampling", "convergence")],
)
def test_a_capped_result_says_what_was_not_checked(cap, method, missing, caplog):
    posterior = oed.infer(models.rod(noise=0.08), {0: 0.45, 2: 0.85}, max_solves=cap)
    assert posterior.method == method and missing in str(posterior.diagnostics.unchecked)
    assert "Not checked" in str(posterior) and missing in caplog.text
    assert posterior.diagnostics.solves <= max(cap, 100)


def test_a_costly_pde_says_how_long_it_will_take_before_it_is_fitted(monkeypatch, caplog):
    monkeypatch.setattr(choosing, "LONG", 0.0)
    with caplog.at_level(logging.WARNING), pytest.raises(oed.MisfitError):
        oed.infer(models.rod(), {0: -9999.0, 1: 0.5})
    assert "will take about" in caplog.text and "max_solves" in caplog.text


def test_a_bent_gaussian_has_its_density_and_its_force():
    problem = models.rod(noise=0.01)
    readings = oed.draw_truth(problem, seed=1).readings
    target = oed.log_posterior(problem, readings)
    model, prior = target.model, target.prior
    mode = mode_at(target, model.at(oed.laplace(problem, readings).law.mean))
    bent = Bending(target, mode, 0).first_fit(Jobs(model, SELF, None, None, silent))
    y, other = bent.law.mean + bent.law.deviations([Key(0, Stream.CHECK, n) for n in range(2)])
    z, step = bent.bent(y), 1e-5 * (other - y)
    assert abs(z - y).max() > 0.01 and bent.straightened(z) == pytest.approx(y)

    def log_weight(y):
        offset = y - bent.law.mean
        return target(bent.bent(y)) + offset @ bent.law.precision(offset) / 2

    def by_ratio(z):
        return target.log_likelihood(model.at(z)) - bent.log_ratio(z)

    assert by_ratio(z) - by_ratio(bent.bent(other)) == pytest.approx(
        log_weight(y) - log_weight(other)
    )
    pull = bent.force(z, target.likelihood_gradient(model.at(z)))
    assert 2 * pull @ step == pytest.approx(log_weight(y + step) - log_weight(y - step), rel=1e-4)
    volume = np.linalg.det([(bent.bent(y + 1e-6 * e) - z) / 1e-6 for e in np.eye(len(prior.mean))])
    assert volume == pytest.approx(1, abs=1e-3)


def test_chains_that_do_not_mix_give_no_result(monkeypatch):
    force(CHAINS, monkeypatch)
    monkeypatch.setattr(hamiltonian, "TRIAL", 400)
    monkeypatch.setattr(hamiltonian.Kernel, "_jump", lambda self, point, label, rng: (point, label))
    with pytest.raises(oed.ConvergenceError, match="did not mix"):
        oed.infer(models.algebraic(lambda m: [m.x**2], NORMALS, 0.05), {0: 2.0})


@pytest.mark.parallel
@pytest.mark.parametrize("build", [models.everything, models.elastic, models.stokes])
def test_a_snapshot_is_the_same_on_any_partition(build):
    alone, shared = build(SELF).model(), build(WORLD).model()
    here, there = (
        model.at(model.prior.mean + model.prior.deviations([Key(0, Stream.CHECK, 0)])[0])
        for model in (alone, shared)
    )
    assert alone.restored(there.snapshot()).readings == pytest.approx(here.readings, rel=1e-6)
    assert shared.restored(here.snapshot()).readings == pytest.approx(here.readings, rel=1e-6)


def test_a_cap_that_leaves_out_the_search_for_tails_is_reported():
    problem = models.algebraic(lambda m: [m], oed.Normal(0, 1), 1.0)
    # One batch of that search needs 768 solves to be left.
    found = oed.infer(problem, {0: 0.3}, method="sampling", ess=100, max_solves=760).diagnostics
    assert found.sampler == "importance sampling"
    assert "tails" in str(found.unchecked)


def test_too_few_draws_to_judge_under_a_cap_are_reported(monkeypatch):
    # This stands for a poor proposal, of whose draws fewer than 16 are kept.
    monkeypatch.setattr("oedtoolkit.inference.sampling.weighing.ISLANDS", 10_000)
    problem = models.algebraic(lambda m: [m], oed.Normal(0, 1), 1.0)
    found = oed.infer(problem, {0: 0.3}, method="sampling", max_solves=1500).diagnostics
    assert "convergence" in str(found.unchecked)
