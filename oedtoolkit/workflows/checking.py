"""A quick examination of a problem, before a long run."""

import time

import numpy as np

from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.fem.models.problem import Problem
from oedtoolkit.inference.derivative_checks import Check, check_derivatives
from oedtoolkit.parallel.collectives import owned_range
from oedtoolkit.parallel.sharing import solved_draw

DRAWS = 8


def check(problem: Problem, seed: int = 0) -> list[Check]:
    """Test the sites, forward solves and derivatives. Collective on the mesh.

    Returns:
        Each check's `name`, `finding` and whether it `passed`. They stop at the first failed solve.
    """
    sites, forward = problem.sites, problem.forward_map()
    noise = NoiseModel(sites, problem.noise)
    std = noise.std(np.arange(len(sites)), noise.nominal)[sites.slots >= 0]
    states, unknowns = (
        owned_range(problem.mesh.comm, count)[1]
        for count in (problem.equation.size, len(forward.prior.mean))
    )
    checks = [
        Check("sites", f"{len(sites)} on the mesh, giving {sites.reading_count} readings", True),
        Check("size", f"{states:,} entries in the state, {unknowns:,} in the unknowns", True),
    ]
    stage = "forward solve"
    try:
        readings = forward.at(forward.prior.mean).readings
        span = f"readings from {readings.min():.4g} to {readings.max():.4g} at the prior's median"
        checks.append(Check(stage, span, True))

        stage, started = "prior draws", time.perf_counter()
        drawn = [solved_draw(forward, Key(seed, Stream.CHECK, n)).readings for n in range(DRAWS)]
        seconds = (time.perf_counter() - started) / DRAWS
        checks.append(Check(stage, f"{DRAWS} solved, in {seconds:.2g} s each", True))
        signal = (np.std(drawn, axis=0, ddof=1) / std).max()
        varies = f"the best reading varies by {signal:.3g} times its noise"
        checks.append(Check("signal", varies, bool(signal > 1e-8)))

        stage = "derivatives"
        return checks + check_derivatives(forward, std, seed)
    except ConvergenceError as error:
        return [*checks, Check(stage, str(error), False)]
