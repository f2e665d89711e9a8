import pytest


@pytest.fixture
def shared_path(tmp_path):
    """A temporary folder that is the same on every rank."""
    from mpi4py import MPI

    yield MPI.COMM_WORLD.bcast(tmp_path)
    MPI.COMM_WORLD.barrier()
