"""A form's matrices or vectors at the steps of a run, assembled only when they would differ."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable

import ufl
from dolfinx import fem

from oedtoolkit.core.arrays import Floats
from oedtoolkit.fem.forms.assembly import Matrix, Vector, owned_size
from oedtoolkit.fem.forms.linear_solver import LinearSolver, Options
from oedtoolkit.fem.forms.reuse import FormData
from oedtoolkit.fem.stepping.step import Step, Symbols

# The bytes that one form's matrices may take on a rank, and those of the factorisations.
MATRIX_BYTES, FACTOR_BYTES = 2**26, 2**28
BYTES_PER_ENTRY, FILL = 16, 10
# Other solvers than these each take some of MPI's few communicators.
LIGHT_SOLVERS, MOST_HEAVY_SOLVERS = ("cholmod", "klu"), 4


class Kept[T](ABC):
    """What is assembled from a form, for as many steps as fit in memory. Collective.

    One that depends on neither the state nor the time is assembled once a run, and stays for the
    next run too if it does not depend on the unknowns.

    Attributes:
        constant: Whether it is the same in all steps of the same length.
        capacity: For how many steps it can be kept.
    """

    capacity: int

    def __init__(self, form: ufl.Form, symbols: Symbols) -> None:
        clock, scales = symbols.clock, set(symbols.scales)
        moving = {symbols.state, symbols.rate, symbols.adjoint}
        self._symbols = symbols
        self._comm = form.arguments()[0].ufl_function_space().mesh.comm
        self._moves = bool(moving & set(form.coefficients()))
        self._timed = any(map(clock.drives, form.constants()))
        self._scaled = bool(scales & set(form.constants()))
        self._data = FormData(
            form, lambda each: clock.drives(each) or any(each is x for x in scales)
        )
        self.constant = not (self._moves or self._timed)
        self._owner: Hashable = None
        self._held: dict[Hashable, T] = {}
        self._spare: list[T] = []

    def at(self, step: Step) -> T:
        """It is valid until the next call."""
        if step.owner != self._owner:
            self._symbols.unknowns.load(step.z)
            if self._moves or not self._data.unchanged():
                self._spare += self._held.values()
                self._held.clear()
            self._owner = step.owner
        key = (
            step.number
            if self._moves
            else (
                self._timed and (step.time, step.span),
                self._scaled and (step.rate[0], step.state[0]),
            )
        )
        if key not in self._held:
            # Sweeps go round all the steps, so it is best to give up the newest.
            if len(self._held) >= self.capacity:
                self._spare.append(self._held.popitem()[1])
            self._held[key] = self._assembled(step, self._spare.pop() if self._spare else None)
        return self._held[key]

    def holds(self, steps: int) -> bool:
        """Whether so many steps can be visited in any order, with each assembled once."""
        return self.constant or steps <= self.capacity

    @abstractmethod
    def _assembled(self, step: Step, spare: T | None) -> T:
        """For a step, in the storage of one that is no longer needed."""

    def _fitting(self, memory: int, each: float) -> int:
        return max(2, int(memory / max(*self._comm.allgather(each), 1)))


class KeptVector(Kept[Floats]):
    def __init__(self, form: ufl.Form, symbols: Symbols) -> None:
        super().__init__(form, symbols)
        self._vector = Vector(form)
        self.capacity = self._fitting(
            MATRIX_BYTES, 8 * owned_size(form.arguments()[0].ufl_function_space())
        )

    def _assembled(self, step: Step, spare: Floats | None) -> Floats:
        self._symbols.load(step)
        return self._vector.assemble()


class KeptMatrix(Kept[Matrix]):
    def __init__(self, form: ufl.Form, symbols: Symbols) -> None:
        super().__init__(form, symbols)
        self._pattern = Matrix(form)
        self._spare.append(self._pattern)
        self.capacity = self._fitting(MATRIX_BYTES, BYTES_PER_ENTRY * self._pattern.entries)

    def _assembled(self, step: Step, spare: Matrix | None) -> Matrix:
        self._symbols.load(step)
        return (spare or self._pattern.twin()).assemble()


class KeptSolver(Kept[LinearSolver]):
    """Factorisations. If `checked`, a singular matrix is a ConvergenceError."""

    def __init__(
        self,
        form: ufl.Form,
        symbols: Symbols,
        bcs: list[fem.DirichletBC],
        options: Options,
        checked: bool,
    ) -> None:
        super().__init__(form, symbols)
        self._pattern, self._checked = Matrix(form, bcs), checked
        space = form.arguments()[0].ufl_function_space()
        self._solver: Callable[[Matrix], LinearSolver] = lambda matrix: LinearSolver(
            matrix, space, options, stepping=True
        )
        self._spare.append(self._solver(self._pattern))
        self.capacity = self._fitting(FACTOR_BYTES, FILL * BYTES_PER_ENTRY * self._pattern.entries)

    def _assembled(self, step: Step, spare: LinearSolver | None) -> LinearSolver:
        solver = spare or self._solver(self._pattern.twin())
        self._spare.append(solver)  # In case it fails.
        self._symbols.load(step)
        solver.matrix.assemble()
        solver.refresh()
        if self._checked:
            solver.check_regular()
        if solver.ksp.pc.getFactorSolverType() not in LIGHT_SOLVERS:
            self.capacity = min(self.capacity, MOST_HEAVY_SOLVERS)
        return self._spare.pop()
