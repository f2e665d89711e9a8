import pytest


def pytest_collection_modifyitems(items):
    """The shortest files go last, so that the workers finish together."""
    shortest = ("tests/core", "tests/design", "tests/fem", "tests/io")
    items.sort(key=lambda item: item.nodeid.startswith(shortest))


@pytest.fixture
def shared_path(tmp_path):
    """A temporary folder that is the same on every rank."""
    from mpi4py import MPI

    yield MPI.COMM_WORLD.bcast(tmp_path)
    MPI.COMM_WORLD.barrier()
