"""The certificate's gap and cost, beside the search that it follows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from harness import Report, peak_gigabytes, timed
from search_cases import STEADY, loggers

import oedtoolkit as oed
from oedtoolkit.design.certificate.certify import certify
from oedtoolkit.design.search.robust import constraints_of, objective_of

# The widest gap on `subsurface`, in per cent, by its noise.
TARGETS = {
    "its own uncertain noise": (None, 8),
    "independent σ = 0.15": (oed.Noise(0.15), 3),
    "independent σ = 0.01": (oed.Noise(0.01), 15),
}
MOST_SECONDS = 2
PRICED = {"costs": 1 + np.arange(64) % 5, "max_cost": 15, "installed": [3, 40]}


def built_in(name: str, samples: int = 128, **settings: int) -> Callable[[], oed.Study]:
    return lambda: oed.linearize(getattr(oed.problems, name)(**settings), samples)


# Each study, and what is asked of it.
CASES: dict[str, tuple[Callable[[], oed.Study], dict[str, oed.Request]]] = {
    "`subsurface`": (
        built_in("subsurface"),
        {
            "8, σ = 0.05, correlation length 0.2": oed.Request(8, noise=oed.Noise(0.05, 0.2)),
            "8, `goal='m'`": oed.Request(8, goal="m"),
            "8, `sensor_loss`": oed.Request(8, sensor_loss=True),
            "priced sites, 2 installed": oed.Request(**PRICED),
        },
    ),
    "`darcy`": (
        built_in("darcy"),
        {"6": oed.Request(6), "6, `nuisance=['W']`": oed.Request(6, nuisance=["W"])},
    ),
    "`source`": (
        built_in("source"),
        {"3": oed.Request(3), "3, `goal='variance'`": oed.Request(3, goal="variance")},
    ),
    "`plume`": (
        built_in("plume"),
        {
            "10": oed.Request(10),
            "10, `goal='m'`": oed.Request(10, goal="m"),
            "10, `times=4`": oed.Request(10, times=4),
        },
    ),
    "`pumping`": (
        built_in("pumping"),
        {"4": oed.Request(4), "4, `experiments=2`": oed.Request(4, experiments=2)},
    ),
    "100 sites": (STEADY["forecast"], {"10, a forecast": oed.Request(10, goal="head")}),
    "900 sites": (
        STEADY["900 sites"],
        {
            "8, independent σ = 0.05": oed.Request(8, noise=oed.Noise(0.05)),
            "25, uncertain correlated noise": oed.Request(25),
            "500, σ = 0.1, correlation length 0.1": oed.Request(500, noise=oed.Noise(0.1, 0.1)),
        },
    ),
    "10,000 sites": (
        lambda: oed.linearize(oed.problems.subsurface(sites=100), 8, variance_samples=0),
        {
            "50, independent σ = 0.15": oed.Request(50, noise=oed.Noise(0.15)),
            "50, uncertain correlated noise": oed.Request(50),
        },
    ),
    "200 sites × 50 times": (partial(loggers, 200, 50), {"8": oed.Request(8)}),
    "2,000 sites × 50 times": (partial(loggers, 2_000, 50, 4), {"8": oed.Request(8)}),
}


def measure(study: oed.Study, request: oed.Request) -> tuple[Any, float, float]:
    """The certificate, its CPU seconds, and those of the search."""
    searching, design = timed(partial(oed.optimize, study, request))
    objective = objective_of(study, request)
    constraints = constraints_of(objective, request)
    seconds, certificate = timed(partial(certify, study, objective, constraints, request, design))
    return certificate, seconds, searching


def main() -> None:
    report = Report(__file__)
    report.targets("`subsurface`, 8 of 64 sites, 128 samples")
    study = built_in("subsurface")()
    for name, (noise, widest) in TARGETS.items():
        certificate, seconds, _ = measure(study, oed.Request(8, noise=noise))
        report.at_most(f"Gap, {name}", widest, 100 * certificate.gap, "%")
        report.at_most(f"Time, {name}", MOST_SECONDS, seconds, " s")
    columns = "Study", "Samples", "Sensors and request", "Gap", "Certificate (s)", "Search (s)"
    report.table("Other studies", *columns)
    for name, (make, requests) in CASES.items():
        study = make()
        for asked, request in requests.items():
            certificate, *seconds = measure(study, request)
            gap = f"{certificate.gap:.1%}"
            report.row(name, study.samples, asked, gap, *(f"{x:.2f}" for x in seconds))
    report.targets("The whole run")
    report.note("Peak memory, with the linearisations and searches", peak_gigabytes(), " GB")


if __name__ == "__main__":
    main()
