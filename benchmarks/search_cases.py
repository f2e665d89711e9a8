"""Searches that today's package and release 0.1.0 can both run. As a script, it times one."""

import json
import resource
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import ufl
from harness import peak_gigabytes, timed

import oedtoolkit as oed

KNOWN, QUIET = oed.Noise(0.1, 0.1), oed.Noise(0.01)
UNCERTAIN = oed.Noise(oed.Between(0.005, 0.02), oed.Between(0.02, 0.5))
# Each search's study, its budget, and what else is asked.
CASES: dict[str, tuple[str, int, dict[str, Any]]] = {
    "200 sites of 10 readings": ("10 readings", 8, {}),
    "200 sites of 20 readings": ("20 readings", 8, {}),
    "200 sites of 50 readings": ("50 readings", 8, {}),
    "200 sites of 10 readings, uncertain noise": ("10 readings", 8, {"noise": UNCERTAIN}),
    "900 sites, uncertain noise, 25 sensors": ("900 sites", 25, {}),
    "900 sites, uncertain noise, 50 sensors": ("900 sites", 50, {}),
    "900 sites, known noise, 100 sensors": ("900 sites", 100, {"noise": KNOWN}),
    "900 sites, known noise, 112 sensors": ("900 sites", 112, {"noise": KNOWN}),
    "900 sites, known noise, 500 sensors": ("900 sites", 500, {"noise": KNOWN}),
    "A forecast, 128 samples": ("forecast", 10, {"goal": "head"}),
    "The same with `sensor_loss`": ("forecast", 10, {"goal": "head", "sensor_loss": True}),
}


def forecast() -> oed.Study:
    """The mean head in a patch of `subsurface`, with 100 sites."""
    base = oed.problems.subsurface(n=24, sites=10)

    def head(u: Any, m: Any) -> ufl.Form:
        x, y = ufl.SpatialCoordinate(u.function_space.mesh)
        return u * ufl.exp(-((x - 0.3) ** 2 + (y - 0.6) ** 2) / 0.04) * ufl.dx(degree=4)

    problem = oed.Problem(base.pde, base.prior, base.sensors, base.noise, forecasts={"head": head})
    return oed.linearize(problem, 128, variance_samples=0)


def loggers(sites: int, times: int, samples: int = 8) -> oed.Study:
    """One pumping test of `pumping`. The release has no time, so it cannot make this."""
    base = oed.problems.pumping(steps=times)
    points = np.random.default_rng(0).uniform(0.05, 0.95, (sites, 2))
    sensors = oed.PointSensors(points, times=np.linspace(0, 0.2, times + 1)[1:])
    problem = replace(base, pde=base.pde["centre"], sensors=sensors)
    return oed.linearize(problem, samples, variance_samples=0)


def save_loggers(folder: Path) -> None:
    """As bare arrays, which the release takes for sensors with many components."""
    for times in (10, 20, 50):
        study = loggers(200, times)
        np.savez(folder / f"{times} readings.npz", points=study.sites.points, **study.blocks)


STEADY: dict[str, Callable[[], oed.Study]] = {
    "900 sites": lambda: oed.linearize(oed.problems.subsurface(sites=30), 8, variance_samples=0),
    "forecast": forecast,
}


def study_in(folder: Path, name: str) -> oed.Study:
    """A steady one is saved by the first package to ask. That must be the release."""
    if name in STEADY:
        if not (path := folder / f"{name}.h5").exists():
            STEADY[name]().save(path)
        return oed.load(path)
    blocks = dict(np.load(folder / f"{name}.npz"))
    points = blocks.pop("points")
    study = oed.Study(oed.Sites(points, widths=int(name.split()[0])), QUIET, blocks)
    return replace(study, provenance=replace(study.provenance, tolerance=0.01))


def measure(folder: Path, case: str, most_seconds: int) -> dict[str, float]:
    """The process is ended if the search takes much longer than `most_seconds`."""
    name, budget, asked = CASES[case]
    study = study_in(folder, name)
    limit = int(sum(resource.getrusage(resource.RUSAGE_SELF)[:2])) + 1 + most_seconds
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (limit, limit))
    seconds, design = timed(partial(oed.optimize, study, budget, **asked))
    figure = design.goal.after if design.goal else design.value
    figure = design.setback.figure if design.setback else figure
    return {"seconds": seconds, "figure": figure, "gigabytes": peak_gigabytes()}


if __name__ == "__main__":
    print(json.dumps(measure(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))))
