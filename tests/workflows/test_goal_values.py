"""The referee and the study must mean the same by an unknown's average variance."""

import models
import pytest
from models import SELF, WORLD

import oedtoolkit as oed
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.inference.referee.goal_values import NODES, GoalValues
from oedtoolkit.parallel.sharing import solved_draw


def test_a_field_that_varies_from_node_to_node_is_bracketed():
    problem = models.source(n=4)
    design = oed.optimize(oed.linearize(problem, 1), 2, goal="m")
    found = oed.verify(problem, design, samples=1024, method="nested").goal
    assert found.lower <= design.goal.after <= found.upper < 1.15 * found.lower


@pytest.mark.parametrize(("n", "tolerance"), [(6, 1e-9), (40, 0.01)])
def test_the_nodes_average_as_the_study_does(n, tolerance):
    problem = models.source(n=n)
    x, y, _ = problem.model().prior.functions["m"].function_space.tabulate_dof_coordinates().T
    field = 1 + 8 * ((x - 0.5) ** 2 + (y - 0.5) ** 2)  # Largest at the edges, as a variance is.
    values = GoalValues(problem.model(), ["m"])(problem.model().at(field**0.5))
    assert len(values) == min(NODES, len(field))
    assert values @ values == pytest.approx(
        problem.model().prior.fields["m"].weights @ field, rel=tolerance
    )


@pytest.mark.parallel
@pytest.mark.parametrize("build", [models.everything, lambda comm: models.source(comm, n=24)])
def test_the_values_do_not_depend_on_how_the_mesh_is_shared(build):
    def values(problem):
        solution = solved_draw(problem.model(), Key(0, Stream.VERIFY, 0))
        return GoalValues(problem.model(), ["variance"])(solution)

    assert values(build(WORLD)) == pytest.approx(values(build(SELF)))
