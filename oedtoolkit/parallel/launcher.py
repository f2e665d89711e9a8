"""Whether this process is one of several that a launcher started."""

from __future__ import annotations

import os
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

# Set by the launchers of MPICH, Open MPI and Slurm.
RANK_VARIABLES = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK")


def launched_world() -> Intracomm | None:
    """COMM_WORLD under an MPI launcher. Otherwise None, and mpi4py need not be installed."""
    if not any(name in os.environ for name in RANK_VARIABLES):
        return None
    if find_spec("mpi4py") is None:
        # Slurm sets them for a lone task too, as on a GPU node with only the surrogate.
        if any(os.environ.get(name, "0") != "0" for name in RANK_VARIABLES):
            raise SystemExit("error: several ranks need mpi4py: install it, or start one task")
        return None
    from mpi4py import MPI

    return MPI.COMM_WORLD
