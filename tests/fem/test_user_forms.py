"""Forms, meshes and mistakes that users bring, where a wrong answer could pass unseen."""

import numpy as np
import pytest
import ufl
from dolfinx import fem, graph
from dolfinx import mesh as meshes
from models import SELF, WORLD, at_left, clamp, facets
from numpy.testing import assert_allclose
from ufl import conditional, dx, exp, grad, gt, inner

import oedtoolkit as oed

pytestmark = pytest.mark.parallel

POINTS = [[0.3, 0.4], [0.7, 0.6], [0.55, 0.15]]


def flow(u, m, p):
    return (exp(m) * inner(grad(u), grad(p)) - p) * dx


def square(comm=WORLD, **options):
    return meshes.create_unit_square(comm, 4, 4, **options)


def build(residual=flow, mesh=None, read=None, where=at_left):
    space = fem.functionspace(mesh or square(), ("Lagrange", 1))
    return oed.Problem(
        oed.PDE(space, residual, [clamp(space, where)]),
        oed.MaternPrior(space, 0.5, 0.5),
        oed.PointSensors(POINTS, read),
        oed.Noise(0.01),
    )


def at_mean(problem):
    forward = problem.model()
    return forward.at(forward.prior.mean)


def eig(problem):
    return oed.evaluate(oed.linearize(problem, 1), [0, 1]).eig


@pytest.mark.parametrize(
    "step", [lambda u: conditional(gt(u, 0.2), 1, -1), lambda u: ufl.sign(u - 0.2)]
)
def test_a_step_in_the_state_is_not_taken_for_linear(step):
    problem = build(
        lambda u, m, p: flow(u, m, p) - 0.1 * step(u) * p * dx, read=lambda u, m: [u, u + step(u)]
    )
    solution = at_mean(problem)
    problem.model().parts[""].equation.load(solution.part("").w)
    assert_allclose(problem.model().parts[""].equation.residual(), 0, atol=1e-10)
    state, stepped = solution.readings.reshape(-1, 2).T
    assert_allclose(stepped, state + np.sign(state - 0.2))


def test_an_unknown_behind_a_step_is_not_called_uninformed():
    problem = build(lambda u, m, p: flow(u, conditional(gt(m, 0), 2, 0), p))
    with pytest.warns(UserWarning, match="m acts on the readings through a step"):
        oed.linearize(problem, 1)


def test_an_integral_over_a_missing_tag_is_refused():
    mesh = square()
    tagged = ufl.ds(mesh, subdomain_data=meshes.meshtags(mesh, 1, facets(mesh, at_left), 3))
    for measure, cause in [(tagged(7), "tags are: 3"), (ufl.ds(3), "no tags")]:
        with pytest.raises(oed.InputError, match=cause):
            build(lambda u, m, p, measure=measure: flow(u, m, p) + u * p * measure, mesh)


def test_a_condition_that_holds_nowhere_is_refused():
    with pytest.raises(oed.InputError, match=r"bcs\[0\] holds at no node"):
        build(where=lambda x: x[0] < -1)


def test_single_precision_is_refused():
    with pytest.raises(oed.InputError, match="float64"):
        oed.PDE(fem.functionspace(square(dtype=np.float32), ("Lagrange", 1)), flow)


def test_a_mean_may_be_ufl_but_not_from_another_mesh():
    space, other = (fem.functionspace(square(), ("Lagrange", 1)) for _ in range(2))
    mean = oed.MaternPrior(space, 0.5, 0.5, mean=2 * ufl.SpatialCoordinate(space.mesh)[0]).mean
    assert_allclose(mean, 2 * space.tabulate_dof_coordinates()[: len(mean), 0], atol=1e-14)
    with pytest.raises(oed.InputError, match="not on the PDE's mesh"):
        oed.MaternPrior(space, 0.5, 0.5, mean=fem.Function(other))


def test_a_submesh_gives_one_answer_at_any_rank_count():
    def lower_part(comm):
        mesh = square(comm)
        cells = meshes.locate_entities(mesh, 2, lambda x: x[1] < 0.76)
        return build(mesh=meshes.create_submesh(mesh, 2, cells)[0])

    shared, rectangle = (
        lower_part(WORLD),
        meshes.create_rectangle(WORLD, [[0, 0], [1, 0.75]], [4, 3]),
    )
    assert_allclose(at_mean(shared).readings, at_mean(build(mesh=rectangle)).readings)
    assert eig(shared) == pytest.approx(eig(lower_part(SELF)), rel=1e-9)


def test_ranks_without_cells_change_nothing():
    def all_on_first(comm, parts, types, cells):
        return graph.adjacencylist(np.zeros((len(cells[0]) // 3, 1), np.int32))._cpp_object

    lopsided = build(mesh=square(partitioner=all_on_first))
    assert eig(lopsided) == pytest.approx(eig(build(mesh=square(SELF))), rel=1e-9)


def test_a_constant_changed_between_calls_is_seen():
    mesh = square()
    gain = fem.Constant(mesh, 1.0)
    problem = build(mesh=mesh, read=lambda u, m: gain * u)
    before = at_mean(problem).readings
    gain.value = 3.0
    assert_allclose(at_mean(problem).readings, 3 * before)


def test_a_nearby_solution_needs_no_factorisation(monkeypatch):
    problem = build(lambda u, m, p: flow(u, m, p) + 5 * u**3 * p * dx)
    forward, start = problem.model(), at_mean(problem)
    for shift in (2.0, 0.5, 0.01):
        expected = forward.at(start.parameter + shift).part("").w
        if shift == 0.01:
            start.jacobian(start.parameter)
            monkeypatch.delattr(type(problem.model().parts[""].equation), "factorise")
        assert_allclose(start.moved(start.parameter + shift).part("").w, expected, atol=1e-10)


@pytest.mark.skipif(WORLD.size == 1, reason="needs several ranks")
def test_fewer_cells_than_ranks_are_refused():
    with pytest.raises(oed.InputError, match="cannot be shared among"):
        oed.problems.bvp(WORLD, n=1)


def test_a_trial_function_is_named_as_the_mistake():
    with pytest.raises(oed.InputError, match="TrialFunction"):
        build(lambda u, m, p: flow(ufl.TrialFunction(u.function_space), m, p))


def test_keywords_of_read_are_not_taken_for_a_direction():
    assert at_mean(build(read=lambda u, m, **settings: u)).readings.shape == (3,)


@pytest.mark.parametrize("spectrum", ["gram", "slepc"])
def test_readings_that_no_unknown_moves_teach_nothing(spectrum):
    problem = build(lambda u, m, p: flow(u, 0.0, p))
    posterior = oed.laplace(problem, at_mean(problem).readings, spectrum=spectrum)
    assert posterior.kl == 0
    assert_allclose(posterior.variance().x.array, 0.25)


@pytest.mark.parametrize("timed", [False, True])
def test_sub_and_split_give_parts_that_keep_their_derivatives(timed):
    space = fem.functionspace(square(), ("Lagrange", 1, (2,)))
    prior = oed.MaternPrior(space, 0.5, 0.5)

    def gain(parts):
        def steady(u, m, p):
            return (inner(u, p) + (parts(u)[0] - parts(m)[1]) * p[1] - m[0] * p[0]) * dx

        def in_time(u, u_t, m, p, t):
            return (u_t[0] * p[0] + parts(u_t)[1] * p[1]) * dx + steady(u, m, p)

        pde = oed.TransientPDE(space, in_time, [0, 0.5, 1]) if timed else oed.PDE(space, steady)
        times = [1.0] if timed else None
        sensors = oed.PointSensors(POINTS, lambda u, m: u[0] + 3 * parts(u)[1], times=times)
        return eig(oed.Problem(pde, prior, sensors, oed.Noise(0.01)))

    expected = gain(lambda f: (f[0], f[1]))
    assert gain(lambda f: (f.sub(0), f.sub(1))) == pytest.approx(expected)
    assert gain(lambda f: f.split()) == pytest.approx(expected)
