"""Poses one case to both toolkits, and runs hIPPYlib on it in a subprocess."""

import os
import pickle
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from cases import CASES
from dolfinx import fem, mesh
from mpi4py import MPI

import oedtoolkit as oed
from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.parallel.sharing import solved_draw

HERE = Path(__file__).resolve().parent
PREFIX = HERE.parent / ".conda" / "hippylib"


class Settings(NamedTuple):
    """How hIPPYlib is run, beyond `solver_type="lu"`.

    Attributes:
        packages: PETSc's factorisations for definite and for general matrices; none for FEniCS's.
        newton: Parameters of its Newton-CG.
    """

    packages: tuple[str, ...]
    newton: dict[str, float]


STOCK = Settings((), {})
# Of UMFPACK, KLU, CHOLMOD and its own, PETSc's own factorisations were the fastest in 2-D.
TUNED = Settings(("cholesky/petsc", "lu/petsc"), {})


class Sample(NamedTuple):
    """Whitened data, where hIPPYlib starts, and our MAP point for it to judge."""

    data: Floats
    start: Floats
    rival: Floats


def build(name: str, points: Floats, noise: oed.Noise) -> oed.Problem:
    """A case, as this toolkit states it."""
    case = CASES[name]
    create = mesh.create_unit_square if case.dim == 2 else mesh.create_unit_cube
    domain = create(MPI.COMM_SELF, *[case.cells] * case.dim)
    space, field = (fem.functionspace(domain, ("Lagrange", k)) for k in (case.degree, 1))
    height = fem.Function(space)
    height.interpolate(lambda x: x[case.dim - 1])
    ends = fem.locate_dofs_geometrical(space, lambda x: np.isclose(abs(x[case.dim - 1] - 0.5), 0.5))
    return oed.Problem(
        pde=oed.PDE(space, case.residual, bcs=[fem.dirichletbc(height, ends)]),
        prior=oed.MaternPrior.from_coefficients(field, case.gamma, case.delta, case.anisotropy),
        sensors=oed.PointSensors(points),
        noise=noise,
    )


def covariance(problem: oed.Problem) -> Floats:
    """The nominal noise covariance of all the candidates."""
    noise = NoiseModel(problem.sites, problem.noise)
    return noise.covariance(np.arange(len(problem.sites)), noise.nominal)


def invert_a_draw(problem: oed.Problem, seed: int) -> tuple[Floats, Any, Sample]:
    """Noisy readings of a draw from the prior, our posterior, and the same task for hIPPYlib."""
    exact = solved_draw(problem.model(), Key(seed, Stream.SIMULATE, 0)).readings
    root = np.linalg.cholesky(covariance(problem))
    readings = exact + root @ np.random.default_rng(seed).standard_normal(len(exact))
    posterior = oed.laplace(problem, readings)
    task = Sample(np.linalg.solve(root, readings), problem.model().prior.mean, posterior.law.mean)
    return readings, posterior, task


def run_hippylib(
    name: str,
    problem: oed.Problem,
    samples: Sequence[Sample],
    settings: Settings = STOCK,
    *,
    subset: Sequence[int] = (0,),
    tolerance: float = 1e-6,
    variance: bool = False,
    warm_up: bool = True,
    chains: dict[str, Any] | None = None,
) -> dict[str, Floats]:
    """What `Inversion.solve` in hippylib_side.py gives, stacked over the samples."""
    field = problem.model().prior.functions["m"].function_space
    job = {
        "case": name,
        "nodes": field.tabulate_dof_coordinates()[:, : CASES[name].dim],
        "points": np.array(problem.sites.points),
        "covariance": covariance(problem),
        "samples": [sample._asdict() for sample in samples],
        "settings": settings._asdict(),
        "subset": np.array(subset),
        "tolerance": tolerance,
        "variance": variance,
        "warm_up": warm_up,
        "chains": chains,
    }
    return run_script("hippylib_side.py", job)


def run_script(script: str, job: dict[str, Any]) -> dict[str, Floats]:
    """The answers that a script in hIPPYlib's environment gives to a job's samples, stacked."""
    if not (python := PREFIX / "bin" / "python").exists():
        raise FileNotFoundError(f"hIPPYlib is not installed in {PREFIX}: run `make env-hippylib`")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job").write_bytes(pickle.dumps(job))
        command = [str(python), str(HERE / script), folder]
        run = subprocess.run(
            command, env=_environment(), cwd=folder, capture_output=True, text=True
        )
        if run.returncode:
            raise RuntimeError(f"hIPPYlib failed:\n{run.stdout[-2000:]}\n{run.stderr[-4000:]}")
        answers = pickle.loads(Path(folder, "answers").read_bytes())
    return {key: np.array([answer[key] for answer in answers]) for key in answers[0]}


def _environment() -> dict[str, str]:
    """One thread, and what FEniCS's compiler needs from an activated environment."""
    return dict(os.environ) | {
        "PATH": f"{PREFIX / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "CONDA_PREFIX": str(PREFIX),
        "PKG_CONFIG_PATH": str(PREFIX / "lib" / "pkgconfig"),
        "OMP_NUM_THREADS": "1",
    }
