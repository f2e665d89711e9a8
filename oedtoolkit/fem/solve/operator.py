"""The factorised Jacobian ∂R/∂u, which linear PDEs with the same left-hand side share."""

import ufl

from oedtoolkit.fem.forms.assembly import Matrix
from oedtoolkit.fem.forms.linear_solver import LinearSolver, Options
from oedtoolkit.fem.forms.reuse import FormData


class Operator:
    """Collective.

    Args:
        linear: Whether it is that of a linear PDE, and so often the same from point to point.
        stepping: As for `LinearSolver`.

    Attributes:
        version: Changes with each factorisation.
    """

    def __init__(
        self, form: ufl.Form, matrix: Matrix, options: Options, linear: bool, stepping: bool = False
    ) -> None:
        space = form.arguments()[0].ufl_function_space()
        self.matrix, self.solver = matrix, LinearSolver(matrix, space, options, stepping)
        self._data = FormData(form) if linear else None
        self.version, self._regular = 0, False

    def factorise(self, checked: bool) -> None:
        """At the loaded values. If `checked`, a singular matrix is a ConvergenceError."""
        if self._data and self._data.unchanged() and self._regular:
            return
        self.version, self._regular = self.version + 1, False
        self.matrix.assemble()
        self.solver.refresh()
        if checked:
            self.solver.check_regular()
            self._regular = True
