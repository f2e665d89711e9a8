"""A quick examination of a problem, before a long run."""

import time

import numpy as np

from oedtoolkit.core.arrays import Floats, whole_number
from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.core.geometry.snapping import describe_moves
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.progress import Progress, silent
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.reporting import Tally, reports, step
from oedtoolkit.core.results.checks import Check, Checks
from oedtoolkit.fem.forms.assembly import owned_size
from oedtoolkit.fem.models.model import FemModel
from oedtoolkit.fem.models.problem import Problem
from oedtoolkit.fem.priors.matern import MaternPrior
from oedtoolkit.inference.derivative_checks import check_derivatives
from oedtoolkit.inference.steps import READINGS, describe_steps, stepped_unknowns
from oedtoolkit.parallel.collectives import owned_range
from oedtoolkit.parallel.sharing import solved_draw
from oedtoolkit.workflows.estimating import estimates
from oedtoolkit.workflows.planning import SAMPLES

DRAWS = 8
# At the prior's median and so many draws, halving the steps may move a reading by this many σ.
HALVED_DRAWS, MOST_MOVED = 3, 0.5


@reports
def check(
    problem: Problem,
    seed: int = 0,
    *,
    samples: int | None = None,
    setup_seconds: float = 0.0,
    progress: Progress = silent,
) -> Checks:
    """Test the sites, solves, time steps and derivatives, and estimate what a plan would cost.

    Collective on the mesh.

    Args:
        samples: Those of the plan; by default, 128.
        setup_seconds: How long the problem took to build, to count in the plan's time.
        progress: Told of each slow stage.

    Returns:
        Each check's `name`, `finding` and whether it `passed`. They stop at the first failed solve.
    """
    samples = whole_number(SAMPLES["adjoint"] if samples is None else samples, "samples")
    seed = whole_number(seed, "the seed", least=0)
    sites, model = problem.sites, problem.model()
    noise = NoiseModel(sites)
    std = noise.reading_std(noise.nominal)
    states, unknowns = (
        owned_range(problem.mesh.comm, count)[1]
        for count in (
            sum(owned_size(x.experiment.pde.space) for x in model.parts.values()),
            len(model.prior.mean),
        )
    )
    checks = [
        Check("sites", f"{len(sites)} on the mesh, giving {sites.reading_count} readings", True),
        Check("size", f"{states:,} entries in the state, {unknowns:,} in the unknowns", True),
    ]
    moves = filter(None, [describe_moves(sites.ids, sites.moved), *model.discrete.notes])
    checks[1:1] = [Check("moved", each, True) for each in moves]
    if model.discrete.unresolved:
        checks.append(Check("point sources", model.discrete.unresolved, False))
    for name, field in model.prior.fields.items():
        if isinstance(field.prior, MaternPrior):
            cells = f"{field.prior.cells_per_range:.3g} cells a range for {name}"
            checks.append(Check("resolution", cells, True))
    stage = "forward solve"
    try:
        with step(stage):
            readings = model.at(model.prior.mean).readings
        span = f"readings from {readings.min():.4g} to {readings.max():.4g} at the prior's median"
        checks.append(Check(stage, span, True))

        stage, started = "prior draws", time.perf_counter()
        drawn, tally = [], Tally(stage, DRAWS)
        for draw in range(DRAWS):
            drawn.append(solved_draw(model, Key(seed, Stream.CHECK, draw)).readings)
            tally.add(1)
        seconds = (time.perf_counter() - started) / DRAWS
        checks.append(Check(stage, f"{DRAWS} solved, in {seconds:.2g} s each", True))
        signal = (np.std(drawn, axis=0, ddof=1) / std).max()
        varies = f"the best reading varies by {signal:.3g} times its noise"
        checks.append(Check("signal", varies, bool(signal > 1e-8)))

        if sites.schedule.occasions.times:
            stage = "time steps"
            with step("halving the time steps"):
                checks.append(_halved_steps(model, std, seed))

        stage = "derivatives"
        if steps := stepped_unknowns(model):
            remedy = "Smooth it, as with ufl.tanh, or let `plan` search on real solves"
            checks.append(Check("steps", f"{describe_steps(steps)}. {remedy}", False))
        with step("testing the derivatives"):
            checks += check_derivatives(model, std, seed)

        stage = "linearisation"
        return Checks(
            checks + estimates(model, samples, READINGS in steps, seconds, setup_seconds, seed)
        )
    except ConvergenceError as error:
        return Checks([*checks, Check(stage, str(error), False)])


def _halved_steps(model: FemModel, std: Floats, seed: int) -> Check:
    drawn = (solved_draw(model, Key(seed, Stream.CHECK, n)) for n in range(HALVED_DRAWS))
    finer, points = model.halved(), [model.at(model.prior.mean), *drawn]
    moved = np.max([abs(finer.at(x.parameter).readings - x.readings) / std for x in points], axis=0)
    finding = f"halving them moves a reading by at most {moved.max():.2g} σ"
    if moved.max() <= MOST_MOVED:
        return Check("time steps", finding, True)
    worst = model.sites.labels()[moved.argmax()]
    return Check("time steps", f"{finding} ({worst}), above {MOST_MOVED}: use shorter ones", False)
