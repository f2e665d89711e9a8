"""Memory and MPI communicators stay level over many solves, studies and problems."""

import gc
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from dolfinx.mesh import create_unit_square
from models import SELF, WORLD, source
from mpi4py import MPI

import oedtoolkit as oed

pytestmark = pytest.mark.parallel


def free_communicators():
    gc.collect()
    taken = []
    with suppress(MPI.Exception):
        while len(taken) < 4096:
            taken.append(SELF.Dup())
    for comm in taken:
        comm.Free()
    if len(taken) == 4096:
        pytest.skip("this MPI library has too many communicators to count")
    return len(taken)


def resident_pages():
    if not (status := Path("/proc/self/statm")).exists():
        pytest.skip("memory is measured on Linux only")
    return int(status.read_text().split()[1])


def communicators_lost(work, repeats):
    work()
    work()
    before = free_communicators()
    for _ in range(repeats):
        work()
    return before - free_communicators()


def test_solves_keep_nothing():
    forward = source(WORLD, n=16).model()

    def solve():
        forward.at(forward.prior.mean).transpose(np.eye(12)[:2])

    assert communicators_lost(solve, 3) <= 0
    before = resident_pages()
    for _ in range(20):
        solve()
    assert resident_pages() - before < 64


@pytest.mark.parametrize("comm", [SELF, WORLD], ids=["shared samples", "shared mesh"])
def test_studies_keep_nothing(comm):
    problem = source(comm, n=4, sites=2)
    assert communicators_lost(lambda: oed.linearize(problem, 1), 3) <= 0


@pytest.mark.parametrize("build", [oed.problems.subsurface, oed.problems.bvp])
def test_dropped_problems_are_freed(build):
    def work():
        gc.collect()
        build(WORLD, n=4).solve()

    # On several ranks, dolfinx itself loses a communicator for each mesh that it partitions.
    by_dolfinx = communicators_lost(lambda: create_unit_square(WORLD, 4, 4), 2)
    assert communicators_lost(work, 2) <= by_dolfinx
