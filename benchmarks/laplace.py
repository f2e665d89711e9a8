"""`oed.laplace` beside hIPPYlib's MAP point and spectrum, on PDEs that are not built in."""

from functools import partial

import numpy as np
from cases import CASES
from harness import Report, timed
from peer import STOCK, TUNED, build, invert_a_draw, run_hippylib

import oedtoolkit as oed

TITLES = {
    "transport": "Advection and decay, P2, 48²",
    "conduction": "Nonlinear conduction, 64²",
    "leakage": "Leaky flow, 3-D, 16³",
    "burgers": "Burgers' equation, P2, 40²",
    "radiation": "A radiating block, 3-D, 14³",
    "thinning": "Shear-thinning flow, 72²",
    # No setting of the toolkit was chosen on these two.
    "seepage": "Unsaturated seepage, 80²",
    "uptake": "Saturating uptake, P2, 44²",
}
SENSORS = 50


def main() -> None:
    report, speed_ups, differences = Report(__file__), {}, {}
    columns = "`oed.laplace`", 'hIPPYlib, `solver_type="lu"`', "hIPPYlib, tuned"
    report.table(f"MAP point and spectrum from {SENSORS} readings, CPU seconds", "PDE", *columns)
    for name, title in TITLES.items():
        points = np.random.default_rng(0).uniform(0.1, 0.9, (SENSORS, CASES[name].dim))
        problem = build(name, points, oed.Noise(std=0.01))
        readings, posterior, task = invert_a_draw(problem, seed=0)
        ours, _ = timed(partial(oed.laplace, problem, readings), repeats=2)
        runs = [run_hippylib(name, problem, [task], settings) for settings in (STOCK, TUNED)]
        theirs = [run["map"][0] + run["spectrum"][0] for run in runs]
        report.row(title, *(f"{seconds:.2f}" for seconds in (ours, *theirs)))
        speed_ups[title] = min(theirs) / ours
        differences[title] = max(
            np.linalg.norm(mine - run[key][0]) / np.linalg.norm(mine)
            for run in runs
            for key, mine in {
                "parameter": task.rival,
                "eigenvalues": posterior.eigenvalues,
                "cost": posterior.cost,
                "kl": posterior.kl,
            }.items()
        )
    report.targets("Speed-up over the faster hIPPYlib run")
    for title, speed_up in speed_ups.items():
        report.at_least(title, 5, speed_up, "×")
    report.targets("Largest relative difference in MAP point, spectrum, cost and KL")
    for title, difference in differences.items():
        report.at_most(title, 1e-4, float(difference))


if __name__ == "__main__":
    main()
