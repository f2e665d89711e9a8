"""States against manufactured solutions and independent solvers."""

import numpy as np
import pytest
import ufl
from dolfinx import fem
from dolfinx import mesh as meshes
from models import WORLD, at_left, clamp, facets, stokes, whole
from references import reference
from ufl import dx, exp, grad, inner

import oedtoolkit as oed

pytestmark = pytest.mark.parallel

MESHES = {
    "interval": lambda n: meshes.create_unit_interval(WORLD, n),
    "triangle": lambda n: meshes.create_unit_square(WORLD, n, n),
    "quadrilateral": lambda n: meshes.create_unit_square(
        WORLD, n, n, meshes.CellType.quadrilateral
    ),
    "tetrahedron": lambda n: meshes.create_unit_cube(WORLD, n, n, n),
    "hexahedron": lambda n: meshes.create_unit_cube(WORLD, n, n, n, meshes.CellType.hexahedron),
}


def one_sensor(space, residual, bcs, prior, **pde):
    centre = [[0.5] * space.mesh.geometry.dim]
    return oed.Problem(
        oed.PDE(space, residual, bcs, **pde), prior, oed.PointSensors(centre), oed.Noise(0.1)
    )


def manufactured_error(mesh, degree):
    space = fem.functionspace(mesh, ("Lagrange", degree))
    x = ufl.SpatialCoordinate(mesh)
    shape = ufl.sin(sum((1.5 - axis / 2) * x[axis] for axis in range(mesh.geometry.dim)))
    exact = 1.3 * shape
    forcing = -ufl.div((1 + exact**2) * grad(exact)) + exact.dx(0)

    def residual(u, m, p):
        return ((1 + u**2) * inner(grad(u), grad(p)) + (u.dx(0) - forcing) * p) * dx(degree=6)

    boundary = oed.Dirichlet(space, facets(mesh), lambda m: m * shape)
    u = one_sensor(space, residual, [boundary], oed.Uniform(1, 2)).solve(m=1.3)
    return np.sqrt(WORLD.allreduce(fem.assemble_scalar(fem.form((u - exact) ** 2 * dx(degree=8)))))


@pytest.mark.parametrize(
    ("cell", "degree"),
    [("interval", 3), ("triangle", 1), ("quadrilateral", 2), ("tetrahedron", 2), ("hexahedron", 1)],
)
def test_convergence_rate(cell, degree):
    coarse, fine = (manufactured_error(MESHES[cell](n), degree) for n in (4, 8))
    assert np.log2(coarse / fine) == pytest.approx(degree + 1, abs=0.2)


def test_poiseuille_flow_is_exact():
    flow = stokes(WORLD).solve(mu=0.0, peak=2.0)
    points = np.array([[0.3, 0.25], [0.8, 0.6]])
    velocity, pressure = (whole(flow.sub(part).collapse(), points) for part in (0, 1))
    assert velocity[:, 0] == pytest.approx(8 * points[:, 1] * (1 - points[:, 1]))
    assert pressure[:, 0] == pytest.approx(16 * (1 - points[:, 0]))


def test_bvp_matches_collocation():
    problem = oed.problems.bvp(WORLD)
    for case in reference("exact_bvp")["solutions"]:
        b = np.clip(case["X_b"], -3, 3)
        errors = {"a_error": case["X_a"], "b_error": np.clip(case["X_b"] - b, -0.3, 0.3999999)}
        u = problem.solve(a=0.0, b=b, **errors)
        assert whole(u, np.c_[case["points"]])[:, 0] == pytest.approx(case["u"], abs=1e-4)


def test_darcy_matches_finite_volumes():
    case, built = reference("exact_darcy")["at_a_1_b_1"], oed.problems.darcy(WORLD)
    forward = built.model().reading(oed.Sites(case["points"]))
    point = forward.at(forward.prior.parameter({"a": 1.0, "b": 1.0}))
    # With a and b fixed, the readings are linear in the forcing.
    by_forcing = point.transpose(np.eye(4))
    by_forcing[:, forward.prior.slices["(vectors)"]] = 0.0
    assert point.readings == pytest.approx(case["mean"], rel=0.02)
    assert np.sqrt(forward.prior.gram(by_forcing).diagonal()) == pytest.approx(
        case["std"], rel=0.02
    )


def unconfined(prior, **pde):
    """(u u′)′ = m with u = 1 at both ends, so u² = 1 − m x(1 − x): dry once m exceeds 4."""
    space = fem.functionspace(MESHES["interval"](40), ("Lagrange", 2))
    ends = oed.Dirichlet(space, facets(space.mesh), lambda m: 1.0)
    return one_sensor(
        space, lambda u, m, p: (u * u.dx(0) * p.dx(0) + m * p) * dx, [ends], prior, **pde
    )


def test_an_initial_guess_gets_past_a_singular_start():
    u = unconfined(oed.Normal(), initial_guess=1.0).solve(m=3.0)
    assert whole(u, [[0.5]]) == pytest.approx(0.5, abs=1e-5)


@pytest.mark.parametrize("verb", [oed.linearize, oed.simulate])
@pytest.mark.slow
def test_a_few_failed_draws_are_counted_and_many_are_refused(verb):
    # Sobol points put exactly 2 of 128 in the top 1/64 of the range.
    result = verb(unconfined(oed.Uniform(-59.0, 5.0), initial_guess=1.0), 128)
    assert getattr(result, "provenance", result).failed == 2
    with pytest.raises(oed.ConvergenceError, match="without changing the prior"):
        verb(unconfined(oed.Uniform(0.0, 8.0), initial_guess=1.0), 128)


def test_continuation_solves_what_newton_alone_cannot():
    space = fem.functionspace(MESHES["interval"](200), ("Lagrange", 2))
    left = oed.Dirichlet(space, facets(space.mesh, at_left), lambda m: m)
    right = clamp(space, lambda x: np.isclose(x[0], 1))
    problem = one_sensor(
        space,
        lambda u, m, p: exp(u) * u.dx(0) * p.dx(0) * dx,
        [left, right],
        oed.Normal(),
        petsc_options={"snes_max_it": 5},
    )
    u = problem.solve(m=4.0)
    assert whole(u, [[0.5]]) == pytest.approx(np.log((np.exp(4) + 1) / 2), abs=1e-4)


def test_a_missing_boundary_condition_is_named():
    space = fem.functionspace(MESHES["triangle"](6), ("Lagrange", 1))
    problem = one_sensor(
        space, lambda u, m, p: (inner(grad(u), grad(p)) - m * p) * dx, [], oed.Normal()
    )
    with pytest.raises(oed.ConvergenceError, match=r"singular.*boundary condition"):
        oed.linearize(problem, 4)


@pytest.mark.parametrize(
    ("residual", "message"),
    [
        (lambda u, m, p: u * p, "must return a UFL form"),
        (lambda u, m, p: u * p * dx - m * dx, "linear in p|form in p"),
        (lambda u, m, p: m * p * dx, "does not depend on the state"),
    ],
)
def test_bad_residuals(residual, message):
    space = fem.functionspace(MESHES["interval"](4), ("Lagrange", 1))
    with pytest.raises(oed.InputError, match=message):
        one_sensor(space, residual, [], oed.Normal())


def test_a_condition_on_another_space_is_refused():
    mesh = MESHES["interval"](4)
    space, twin = (fem.functionspace(mesh, ("Lagrange", 1)) for _ in range(2))
    with pytest.raises(oed.InputError, match="not on the PDE's space"):
        oed.PDE(space, lambda u, m, p: u * p * dx, [clamp(twin)])


def decaying(rate, load):
    """−∇·(eᵐ∇u) + rate u = load, with u = 0 on the left, and its two Constants."""
    space = fem.functionspace(meshes.create_unit_square(WORLD, 8, 8), ("Lagrange", 1))
    rate, load = (fem.Constant(space.mesh, x) for x in (rate, load))

    def residual(u, m, p):
        return (exp(m) * inner(grad(u), grad(p)) + (rate * u - load) * p) * dx

    problem = oed.Problem(
        oed.PDE(space, residual, [clamp(space, at_left)]),
        oed.MaternPrior(space, 0.5, 0.8),
        oed.PointSensors([[0.3, 0.4], [0.8, 0.6]]),
        oed.Noise(0.01),
        forecasts={"total": lambda u, m: u * dx},
    )
    return problem, rate, load


def test_a_changed_source_is_seen_by_the_next_solve():
    problem, _, load = decaying(1.0, 1.0)
    before = problem.solve().x.array.copy()
    load.value = 3.0
    assert problem.solve().x.array == pytest.approx(3 * before)


def test_a_posterior_never_mixes_old_data_with_new():
    (problem, rate, _), point = decaying(1.0, 1.0), [[0.9, 0.9]]
    truth = oed.draw_truth(problem)
    posterior = oed.laplace(problem, truth.readings)
    state, unknown = posterior.state(point).std, posterior.parameter(points=point).std
    rate.value = 20.0
    problem.solve()
    for use in (lambda: posterior.state(point), posterior.forecast, truth.forecast):
        with pytest.raises(oed.InputError, match="have changed since"):
            use()
    assert posterior.parameter(points=point).std == pytest.approx(unknown)
    rate.value = 1.0
    assert posterior.state(point).std == pytest.approx(state)


@pytest.mark.parametrize("transient", [False, True])
def test_changed_data_in_a_dirichlet_value_are_seen(transient):
    space = fem.functionspace(meshes.create_unit_square(WORLD, 4, 4), ("Lagrange", 1))
    gain, level = fem.Constant(space.mesh, 1.0), fem.Function(space)
    left = oed.Dirichlet(space, facets(space.mesh, at_left), lambda m: gain * m + level)

    def flow(u, m, p):
        return inner(grad(u), grad(p)) * dx

    pde, times = oed.PDE(space, flow, [left]), None
    if transient:
        times = [0.0, 1.0]
        pde = oed.TransientPDE(
            space, lambda u, u_t, m, p, t: u_t * p * dx + flow(u, m, p), times, "steady", [left]
        )
    point = [[0.5, 0.5]]
    problem = oed.Problem(pde, oed.Normal(2.0), oed.PointSensors(point, times=times), oed.Noise(1))
    posterior = oed.laplace(problem, problem.model().at(problem.model().prior.mean).readings)
    std = posterior.state(point).std
    gain.value, level.x.array[:] = 3.0, 0.5
    model = problem.model()
    solution = model.at(model.prior.mean)
    assert solution.readings == pytest.approx(6.5)
    assert solution.jacobian(np.ones_like(model.prior.mean)) == pytest.approx(3.0)
    with pytest.raises(oed.InputError, match="have changed since"):
        posterior.state(point)
    gain.value, level.x.array[:] = 1.0, 0.0
    assert posterior.state(point).std == pytest.approx(std)


def test_what_is_no_list_of_facets_is_refused_on_every_rank():
    space = fem.functionspace(meshes.create_unit_square(WORLD, 4, 4), ("Lagrange", 1))
    left = facets(space.mesh, at_left)
    mask = np.isin(np.arange(space.mesh.topology.index_map(1).size_local), left)
    for given in (mask, "left", [10**6] if WORLD.rank == 0 else left):
        condition = oed.Dirichlet(space, given, lambda m: m)
        with pytest.raises(oed.InputError, match="indices of facets"):
            one_sensor(space, lambda u, m, p: u * p * dx, [condition], oed.Normal(0.0))
