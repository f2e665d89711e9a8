"""Simulate a built-in problem, train a surrogate on the runs, and design with it.

    python drivers/train_surrogate.py bvp --out results/bvp

Run it again after an interruption, and it goes on from where it was.
"""

import argparse
from pathlib import Path

import oedtoolkit as oed
from oedtoolkit.cli.problems import BUILT_IN
from oedtoolkit.cli.terminal import progress


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problem", choices=list(BUILT_IN), nargs="?", default="bvp")
    parser.add_argument("--out", type=Path, default=Path("results/surrogate"))
    parser.add_argument("--samples", type=int, help="by default, as many as help")
    parser.add_argument("--effort", type=float, default=1.0)
    parser.add_argument("--device", default="auto")
    given = parser.parse_args()
    stem = f"{given.problem}-{given.samples}" if given.samples else given.problem
    runs, checkpoint = given.out / f"{stem}.h5", given.out / f"{stem}.checkpoint"

    with progress() as shown:
        if not runs.exists():
            problem = getattr(oed.problems, given.problem)()
            oed.simulate(problem, given.samples, progress=shown).save(runs)
        surrogate = oed.train(
            oed.Dataset.load(runs),
            device=given.device,
            effort=given.effort,
            checkpoint=checkpoint,
            progress=shown,
        )
    surrogate.save(given.out / f"{stem}.safetensors")
    checkpoint.unlink()
    print(surrogate.report)
    plan = oed.plan(surrogate, BUILT_IN[given.problem])
    plan.plot().savefig(given.out / f"{stem}.png")
    print(plan)


if __name__ == "__main__":
    main()
