"""The two searches for a surrogate's next sensor, on posteriors of `darcy`.

Usage: python benchmarks/next_sensor.py MODEL
"""

import sys
from functools import partial

import numpy as np
from harness import Report, timed

import oedtoolkit as oed
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.parallel.sharing import solved_draw
from oedtoolkit.workflows.sequential import DRAWS, SEARCHES, place_anywhere

TRUTHS, READ, STD = 8, 4, 0.1


def main(model: str) -> None:
    surrogate, noise, rng = oed.Surrogate.load(model), oed.Noise(STD), np.random.default_rng(0)
    outcomes: dict[str, list[tuple[float, float]]] = {method: [] for method in SEARCHES}
    problem = oed.problems.darcy()
    points = rng.uniform(0.05, 0.95, (TRUTHS, READ, 2))
    for seed, read in enumerate(points):
        forward = problem.model().reading(oed.Sites(read))
        exact = solved_draw(forward, Key(0, Stream.VERIFY, seed)).readings
        posterior = surrogate.condition(read, exact + STD * rng.standard_normal(READ), noise)
        draws = posterior.sample(DRAWS)
        for method, found in outcomes.items():
            seconds, point = timed(partial(place_anywhere, draws, noise, 1, method, seed))
            # Judged on other draws than the search's, and the same for both searches.
            found.append((oed.evaluate(posterior.criterion(point, noise), [0]).eig, seconds))
    report = Report(__file__)
    report.table(
        f"One more sensor, mean of {TRUTHS} posteriors", "Search", "EIG (nats)", "CPU seconds"
    )
    for method, found in outcomes.items():
        report.row(method, *(f"{mean:.3f}" for mean in np.mean(found, axis=0)))


if __name__ == "__main__":
    main(sys.argv[1])
