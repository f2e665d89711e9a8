import gc

import pytest


def pytest_collection_modifyitems(items):
    """The shortest files go last, so that the workers finish together."""
    shortest = ("tests/core", "tests/design", "tests/fem", "tests/io")
    items.sort(key=lambda item: item.nodeid.startswith(shortest))


def pytest_collection_finish():
    """Without this, a tenth of the time goes on searching the imported libraries for garbage."""
    gc.freeze()


@pytest.fixture
def shared_path(tmp_path):
    """A temporary folder that is the same on every rank."""
    from mpi4py import MPI

    yield MPI.COMM_WORLD.bcast(tmp_path)
    MPI.COMM_WORLD.barrier()
