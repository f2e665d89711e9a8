"""The real solves on which a search can run in place of the adjoint engine."""

import numpy as np

from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.request import Request
from oedtoolkit.core.sites import Sites
from oedtoolkit.design.ensemble.members import GROUP_SIZE, GROUPS, Ensemble, Members
from oedtoolkit.design.estimators.brackets import relative_weights
from oedtoolkit.inference.jobs import Jobs
from oedtoolkit.inference.referee.goal_values import GoalValues
from oedtoolkit.inference.referee.law import Law
from oedtoolkit.inference.referee.nuisances import nuisance_block
from oedtoolkit.inference.referee.referee import Referee
from oedtoolkit.io.checkpoints import Outcome, stacked

SMALLEST_GROUP = 8


def draw_ensemble(
    law: Law, sites: Sites, request: Request, count: int, jobs: Jobs, share: float = 1.0
) -> Ensemble:
    """Up to `count` draws, and as many more for any nuisances. Collective on the ranks of `jobs`.

    Args:
        sites: The model's, with their terms and their noise.
        share: Of the solves that the cap leaves, the most to spend.
    """
    model, nuisance, key = law.model, tuple(request.nuisance), Key(request.seed, Stream.SIMULATE, 0)
    goal = GoalValues(model, list(request.goals), nuisance) if request.goals else None
    referee = Referee(law, np.arange(sites.reading_count), key, jobs, goal, controlled=False)
    spare = (1 - share) * min(jobs.left, 1e18)
    referee.grow_within_cap(count, share / (2 if nuisance else 1))
    members = Members.single(referee.readings, referee.weights, referee.values)
    # Beside readings in hand, a draw of the nuisances may take a few solves to propose.
    size = min(referee.tried, referee.spent // (3 if law.posterior else 1)) // GROUPS
    size = min(max(size, SMALLEST_GROUP), GROUP_SIZE)

    def work(position: int, number: int) -> Outcome:
        own = Key(request.seed, Stream.NUISANCE, number)
        truth, log_weight, _ = law.draw(own)
        block = nuisance_block(law, nuisance, truth, own, size - 1)
        weights, failed = relative_weights(block.log_weights), size - len(block.points)
        return {
            "log_weight": np.array(log_weight),
            "readings": np.pad([each.readings for each in block.points], ((0, failed), (0, 0))),
            "weights": np.pad(weights / weights.sum(), (0, failed)),
        }

    blocks = None
    if nuisance:
        floats, detail = size * sites.reading_count, [referee.name, nuisance]
        outcomes, step = list[Outcome](), 2
        while step > 0:
            later = GROUPS - len(outcomes) - step
            outcomes += jobs.run("groups of nuisances", step, work, later, floats, detail)
            each = np.mean([float(outcome["solves"]) for outcome in outcomes] or [size])
            step = int(min(GROUPS - len(outcomes), (jobs.left - spare) / (2 * each)))
        groups = stacked(outcomes)
        weights = relative_weights(groups["log_weight"])[:, None] * groups["weights"]
        blocks = Members(groups["readings"], weights, groups["readings"][..., :0])
    given = law.posterior.observations.among(sites) if law.posterior else None
    failed = referee.tried - len(referee.readings)
    return Ensemble(sites, members, goal.parts if goal else {}, nuisance, blocks, given, failed)
