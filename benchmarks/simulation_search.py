"""Searches on raw simulations, and `oed.candidates`, beside those of release 0.1.0.

Give a folder to keep the datasets in, and a later run will not simulate them again.
"""

import hashlib
import json
import os
import subprocess
import sys
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from dolfinx.mesh import create_unit_cube, create_unit_square
from fresh_draws import batch_values
from harness import ROOT, Report, released, timed
from mpi4py import MPI

import oedtoolkit as oed
from oedtoolkit.core.arrays import Floats

SOLVES, FEW_SOLVES, CANDIDATES = 20_000, 2_000, 50_000
PROBLEMS = {
    "subsurface": partial(oed.problems.subsurface, n=32),
    "bvp": oed.problems.bvp,
    "darcy": oed.problems.darcy,
    "many": partial(oed.problems.subsurface, n=16, sites=20),
}
# Each problem, its budget, and what else is asked.
SEARCHES = {
    "`subsurface`, 8": ("subsurface", 8, {}),
    "`bvp`, 4": ("bvp", 4, {}),
    "`darcy`, 8": ("darcy", 8, {}),
    "`darcy`, 8, `sensor_loss`": ("darcy", 8, {"sensor_loss": True}),
    "`subsurface`, 8 of 400 sites, σ = 0.15": ("many", 8, {"noise": oed.Noise(0.15)}),
}
MESHES = {
    "square": lambda: create_unit_square(MPI.COMM_SELF, 64, 64),
    "aquifer": lambda: oed.read_mesh(ROOT / "meshes/aquifer.msh"),
    "cube": lambda: create_unit_cube(MPI.COMM_SELF, 12, 12, 12),
}


def simulate(problem: str, seed: int, path: str) -> float:
    work = partial(oed.simulate, PROBLEMS[problem](), SOLVES, seed, points=1)
    seconds, dataset = timed(work)
    dataset.save(path)
    return seconds


def search(name: str, path: str, runs: int = SOLVES) -> tuple[float, list[int]]:
    (_, budget, asked), dataset = SEARCHES[name], oed.load(path)
    source = dataset if runs == SOLVES else first_runs(dataset, runs)
    seconds, design = timed(partial(oed.optimize, source, budget, **asked))
    return seconds, list(map(int, design.indices))


def first_runs(dataset: Any, runs: int) -> Any:
    from oedtoolkit.design.ensemble.members import Ensemble, Members

    return Ensemble(
        dataset.sites.with_noise(dataset.noise), Members.single(dataset.readings[:runs])
    )


def candidates(mesh: str) -> tuple[float, str]:
    seconds, sites = timed(partial(oed.candidates, MESHES[mesh](), CANDIDATES))
    return seconds, hashlib.sha256(sites.points.tobytes()).hexdigest()


def in_release(release: Path, function: str, *arguments: object) -> Any:
    """What a function of this file gives with the package that is in the folder `release`."""
    command = [sys.executable, __file__, "--call", function, json.dumps(arguments)]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(release)})
    return json.loads(output.splitlines()[-1])


def judged(fresh: Any, design: list[int], **asked: Any) -> Floats:
    """A design's gain at its worst noise and loss, for each batch of the fresh draws."""
    from oedtoolkit.core.noise_model import NoiseModel

    found = oed.evaluate(fresh, design, **asked)
    noise = NoiseModel(fresh.sites, found.worst_noise)
    left = np.array([x for x in design if not found.setback or x != found.setback.lost])
    return batch_values(fresh.readings[:, left], noise.covariance(left, noise.nominal))


def searches(report: Report, release: Path, folder: Path) -> None:
    @cache
    def dataset(problem: str, seed: int) -> str:
        """Made by the release, so that both can read it."""
        if not (path := folder / f"{problem}-{seed}.h5").exists():
            seconds = in_release(release, "simulate", problem, seed, str(path))
            print(f"{SOLVES:,} solves of {problem}: {seconds:.0f} s", file=sys.stderr)
        return str(path)

    columns = ("Release", "Now", "Faster", "Gain", f"On {FEW_SOLVES:,} solves", "Its gain")
    title = f"Searches on {SOLVES:,} solves: CPU seconds, and gains over the release's design"
    report.table(title, "Problem and budget", *columns)
    for name, (problem, _, asked) in SEARCHES.items():
        path, fresh = dataset(problem, 0), oed.load(dataset(problem, 1))
        before, old = in_release(release, "search", name, path)
        (now, new), (brief, rough) = search(name, path), search(name, path, FEW_SOLVES)
        base, *others = (judged(fresh, each, **asked) for each in (old, new, rough))
        changes = [100 * (each - base) / base.mean() for each in others]
        gains = [f"{x.mean():+.2f} ± {x.std(ddof=1) / len(x) ** 0.5:.2f}%" for x in changes]
        times = f"{before:.1f}", f"{now:.1f}", f"{before / now:.1f}×"
        report.row(name, *times, gains[0], f"{brief:.1f}", gains[1])


def spreading(report: Report, release: Path) -> None:
    columns = ("Mesh", "Release", "Now", "Faster", "The same sites")
    report.table(f"{CANDIDATES:,} candidates, in CPU seconds", *columns)
    for mesh in MESHES:
        (before, old), (now, new) = in_release(release, "candidates", mesh), candidates(mesh)
        same = "yes" if old == new else "**no**"
        report.row(mesh, f"{before:.1f}", f"{now:.2f}", f"{before / now:.1f}×", same)


def main(folder: str | None = None) -> None:
    report = Report(__file__)
    with released() as release:
        searches(report, release, Path(folder or release))
        spreading(report, release)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--call"]:
        print(json.dumps(globals()[sys.argv[2]](*json.loads(sys.argv[3]))))
    else:
        main(*sys.argv[1:])
