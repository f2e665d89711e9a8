"""Running the toolkit as users do: in a new process, alone or under mpirun."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
ENVIRONMENT = os.environ | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1",
}
FENICSX = ["basix", "dolfinx", "mpi4py", "petsc4py", "slepc4py", "ufl"]
COMMAND = "from oedtoolkit.cli import main; main()"
HIDING = """
import sys

class Hider:
    def find_spec(self, name, path, target=None):
        if name in {!r}:
            raise ModuleNotFoundError(f"No module named {{name!r}}", name=name)

sys.meta_path.insert(0, Hider())
"""


def launch(*command, ranks=1, cwd=None, status=0):
    launcher = ["mpirun", "-n", str(ranks)] if ranks > 1 else []
    result = subprocess.run(
        [*launcher, *map(str, command)],
        cwd=cwd,
        env=ENVIRONMENT,
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


def without(packages, code, *arguments, **options):
    return launch(sys.executable, "-c", HIDING.format(packages) + code, *arguments, **options)
