"""Frees the MPI communicators of discarded problems. Each uses 25 of MPICH's roughly 2,000."""

import gc
import weakref
from itertools import count

from dolfinx.mesh import Mesh
from mpi4py import MPI
from petsc4py import PETSc

from oedtoolkit.fem.forms.linear_solver import Options
from oedtoolkit.parallel.collectives import everywhere

# Python's collector does not know that communicators are scarce, so it is run at this interval.
PROBLEMS_PER_COLLECTION = 16

_made = count(1)
# Each distributed mesh, with an empty vector that keeps its PETSc communicator alive.
_anchors: list[tuple[weakref.ref[Mesh], PETSc.Vec]] = []
# PETSc crashes when it frees a communicator that superlu_dist has used.
_never_freed: list[Mesh] = []


def free_dropped(mesh: Mesh, options: list[Options]) -> None:
    """Call it for each new problem, with its PDEs' PETSc options. Collective on the mesh.

    In parallel, PETSc defers freeing an object until `garbage_cleanup` is called on that object's
    communicator, and every mesh has its own communicator.
    """
    if next(_made) % PROBLEMS_PER_COLLECTION == 0:
        gc.collect()
    if mesh.comm.size == 1:
        return
    if any("superlu_dist" in each.values() for each in options):
        _never_freed.append(mesh)
    kept = []
    for owner, anchor in _anchors:
        if anchor.comm.tompi4py().Compare(mesh.comm) in (MPI.IDENT, MPI.CONGRUENT):
            dropped = everywhere(mesh.comm, owner() is None)
            PETSc.garbage_cleanup(anchor.comm)
            if dropped:
                anchor.destroy()
                continue
        kept.append((owner, anchor))
    if not any(owner() is mesh for owner, _ in kept):
        kept.append((weakref.ref(mesh), PETSc.Vec().create(mesh.comm)))
    _anchors[:] = kept
