"""What a launcher has started, and whether MPI can join it into one job."""

from __future__ import annotations

import os
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from oedtoolkit.core.errors import warn

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

# Set by the launchers of MPICH, Open MPI and Slurm.
RANK_VARIABLES = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK")
# Slurm's comes last: where mpirun starts its helpers through srun, that counts the helpers.
SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
NETWORK = "MPIR_CVAR_CH4_NETMOD"


def choose_network() -> None:
    """Have the environment's own MPICH join machines through libfabric, unless the user chose.

    Its default is UCX, with which PETSc's assembly hangs over TCP. MPI must not have started.
    """
    own_mpich = Path(sys.prefix, "bin", "mpiexec.hydra").exists()
    if NETWORK in os.environ or not (own_mpich and _spans_machines()):
        return
    if "mpi4py.MPI" not in sys.modules:
        os.environ[NETWORK] = "ofi"
    elif os.environ.get("PMI_RANK") == "0":
        warn(
            "MPI started before oedtoolkit was imported, so a mesh that spans machines may hang: "
            f"import oedtoolkit first, or export {NETWORK}=ofi"
        )


def launched_world() -> Intracomm | None:
    """COMM_WORLD under an MPI launcher. Otherwise None, and mpi4py need not be installed.

    Exits if MPI has not joined the tasks that were launched, since each would do the whole job
    and write the same files.
    """
    tasks = _launched_tasks()
    if (tasks or 1) == 1 and not any(name in os.environ for name in RANK_VARIABLES):
        return None
    if find_spec("mpi4py") is None:
        # Slurm sets them for a lone task too, as on a GPU node with only the surrogate.
        if (tasks or 1) > 1 or any(os.environ.get(name, "0") != "0" for name in RANK_VARIABLES):
            raise SystemExit("error: several ranks need mpi4py: install it, or start one task")
        return None
    from mpi4py import MPI

    if tasks not in (None, MPI.COMM_WORLD.size):
        raise SystemExit(
            f"error: the launcher started {tasks} tasks, but MPI counts {MPI.COMM_WORLD.size}: "
            "use `srun --mpi=pmi2`, or the mpirun of this environment. If the tasks are meant to "
            "be separate jobs, unset SLURM_STEP_NUM_TASKS in each"
        )
    return MPI.COMM_WORLD


def _spans_machines() -> bool:
    if here := os.environ.get("MPI_LOCALNRANKS"):  # Set by MPICH's mpirun.
        return here != os.environ.get("PMI_SIZE", here)
    return os.environ.get("SLURM_STEP_NUM_NODES", "1") != "1"


def _launched_tasks() -> int | None:
    """How many copies of this program were started, if a launcher says."""
    name = next((name for name in SIZE_VARIABLES if os.environ.get(name)), None)
    # Only the first task of `srun --pty bash` has the terminal, so what is typed there runs once.
    typed = "SLURM_PTY_PORT" in os.environ and os.environ.get("SLURM_PROCID") == "0"
    if name is None or (typed and name == "SLURM_STEP_NUM_TASKS"):
        return None
    return int(os.environ[name])
