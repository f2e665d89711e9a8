"""The Hessian's spectrum by SLEPc, for when there are too many readings for a dense Gram matrix."""

from collections.abc import Callable

import numpy as np
from petsc4py import PETSc
from slepc4py import SLEPc

from oedtoolkit.core.arrays import Floats, in_blocks
from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.core.model import Gaussian, Linearization
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.whitening import Whitening
from oedtoolkit.inference.laplace.spectrum import Spectrum
from oedtoolkit.parallel.collectives import owned_range

# With no more readings than this, SLEPc finds every eigenvalue.
WHOLE_SPECTRUM = 200
# Otherwise it stops at this eigenvalue. Smaller ones change a variance by less than this fraction.
SMALLEST_EIGENVALUE = 1e-3


def slepc_spectrum(point: Linearization, prior: Gaussian, whitening: Whitening) -> Spectrum:
    """The eigenpairs that matter, from incremental state and adjoint solves. Collective."""
    probe = prior.deviations([Key(0, Stream.PROBES, 0)])[0]
    # Known entries are left out, since they would make the precision singular.
    comm, free = prior.comm, probe != 0
    local = int(free.sum())
    size = owned_range(comm, local)[1]
    most = min(len(whitening.rows), size)
    if not whitening.apply(point.jacobian(probe)).any():  # SLEPc breaks down on a zero Hessian.
        return Spectrum(np.zeros(1), np.zeros((1, len(probe))), np.zeros((1, len(probe))))

    def shell(act: Callable[[Floats], Floats]) -> PETSc.Mat:
        return PETSc.Mat().createPython(((local, size),) * 2, _Action(act, free), comm=comm)

    hessian = shell(lambda vector: point.transpose(whitening.weigh(point.jacobian(vector))))
    precision = shell(prior.precision)
    solver = SLEPc.EPS().create(comm)
    solver.setOperators(hessian, precision)
    solver.setProblemType(SLEPc.EPS.ProblemType.GHEP)
    solver.setWhichEigenpairs(SLEPc.EPS.Which.LARGEST_REAL)
    # Eigenvalues are dimensionless and enter as 1 + λ, so the absolute error is what matters.
    solver.setConvergenceTest(SLEPc.EPS.Conv.ABS)
    solver.setTolerances(1e-8)
    solver.setPurify(False)
    inverse = solver.getST().getKSP()
    inverse.setType("preonly")
    inverse.pc.setType("python")
    inverse.pc.setPythonContext(_Action(prior.covariance, free))
    vector = hessian.createVecRight()
    try:
        wanted = min(most, WHOLE_SPECTRUM)
        while True:
            solver.setDimensions(wanted, min(size, 2 * wanted + 10), min(size, wanted + 10))
            solver.solve()
            if solver.getConverged() < wanted:
                raise ConvergenceError(
                    f"the eigensolver converged for only {solver.getConverged()} of {wanted} "
                    "eigenvalues: try spectrum='gram'"
                )
            if wanted == most or solver.getEigenvalue(wanted - 1).real < SMALLEST_EIGENVALUE:
                break
            wanted = min(most, 2 * wanted)
        eigenvalues, modes = np.empty(wanted), np.zeros((wanted, len(probe)))
        for index in range(wanted):
            eigenvalues[index] = max(solver.getEigenpair(index, vector).real, 0.0)
            modes[index, free] = np.sqrt(eigenvalues[index]) * vector.array_r
    finally:
        for used in (solver, vector, hessian, precision):
            used.destroy()
    return Spectrum(eigenvalues, in_blocks(prior.precision, modes), modes)


class _Action:
    """A function of arrays, as a PETSc matrix or preconditioner on their `free` entries."""

    def __init__(self, act: Callable[[Floats], Floats], free: np.ndarray) -> None:
        self._act, self._free = act, free

    def mult(self, owner: PETSc.Mat | PETSc.PC, source: PETSc.Vec, target: PETSc.Vec) -> None:
        whole = np.zeros(len(self._free))
        whole[self._free] = source.array_r
        target.array_w[:] = self._act(whole)[self._free]

    apply = mult
