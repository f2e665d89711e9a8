"""The problem: meshes, the PDE and its derivatives, solvers, priors and sensors."""

# First, so that mpi4py starts and ends MPI, and PETSc does not.
from mpi4py import MPI  # isort: skip

import dolfinx

from oedtoolkit.core.errors import OEDError
from oedtoolkit.parallel.ending import end_job_on_uncaught_errors
from oedtoolkit.parallel.launcher import launched_world

# Each minor release changes the interface, so no other will do.
DOLFINX_RELEASE = "0.11"


class WrongVersionError(OEDError, ImportError):
    """A release of FEniCSx that the toolkit was not written for."""


if not dolfinx.__version__.startswith(f"{DOLFINX_RELEASE}."):
    raise WrongVersionError(
        f"oedtoolkit needs dolfinx {DOLFINX_RELEASE}, and this is {dolfinx.__version__}: run "
        f"`make env` in a checkout, or install conda-forge's fenics-dolfinx={DOLFINX_RELEASE}"
    )
launched_world()  # Refuses tasks that MPI has not joined.
end_job_on_uncaught_errors(MPI.COMM_WORLD)
