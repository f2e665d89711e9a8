"""What training with the defaults costs on a CPU, and how near its gains are to quadrature.

    python benchmarks/surrogate_training.py [PROBLEM ...] [--runs 2000]

It calls only the public names, so it can time another release too.
"""

import argparse
from functools import partial

from harness import Report, timed
from surrogate_exact import EXACT_EIG

import oedtoolkit as oed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=list(EXACT_EIG))
    parser.add_argument("--runs", type=int, default=2000)
    given, report = parser.parse_args(), Report(__file__)
    for problem in given.problems:
        dataset = oed.simulate(getattr(oed.problems, problem)(), given.runs)
        seconds, surrogate = timed(partial(oed.train, dataset, device="cpu"))
        report.targets(f"{problem}, {given.runs:,} runs")
        report.note("training", seconds, " CPU s")
        for name, errors in surrogate.report.fields.items():
            report.note(
                f"{name}, code size {errors.code_size}: squared relative error", errors.mean
            )
        for points, exact in EXACT_EIG[problem]:
            error = surrogate.eig(points, oed.Noise(0.1)) - exact
            report.within(f"error in a gain of {exact} nats", -0.05, 0.05, error)


if __name__ == "__main__":
    main()
