"""The problem: meshes, the PDE and its derivatives, solvers, priors and sensors."""

from mpi4py import MPI

from oedtoolkit.parallel.ending import end_job_on_uncaught_errors

end_job_on_uncaught_errors(MPI.COMM_WORLD)
