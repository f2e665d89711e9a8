"""One PDE of a problem, compiled."""

import ufl
from dolfinx import fem

from oedtoolkit.fem.forms.clock import Clock
from oedtoolkit.fem.forms.reuse import Shared
from oedtoolkit.fem.forms.variables import Variable
from oedtoolkit.fem.models.forecasts import Functional
from oedtoolkit.fem.priors.unknowns import Unknowns
from oedtoolkit.fem.solve.boundary import Boundary
from oedtoolkit.fem.solve.equation import Equation, checked_residual
from oedtoolkit.fem.solve.pde import PDE, TransientPDE
from oedtoolkit.fem.solve.state_solver import StateSolver
from oedtoolkit.fem.stepping.run import Run
from oedtoolkit.fem.stepping.schemes import Steps
from oedtoolkit.fem.stepping.step import Symbols
from oedtoolkit.fem.stepping.stepper import Stepper


class Experiment:
    """Collective on the mesh.

    Args:
        shared: What it may have in common with others: its state's symbol, and its operator.

    Attributes:
        state: The symbol u, in its residual, its sensors and its forecasts.
        functions: That, and then each part of z.
        variables: Those, and any rate u_t.
        solver: Of the whole PDE if it is steady, and otherwise of one step.
        steps: Its scheme and times, if it is transient.
        functionals: Its forecasts, by name.
        recent: The latest of its runs through time, whose states are still kept.
    """

    def __init__(self, pde: PDE | TransientPDE, unknowns: Unknowns, shared: Shared) -> None:
        self.pde, space = pde, pde.space
        self.state = shared.get((fem.Function, id(space)), lambda: Variable(space, name="u"))
        self.functions = self.variables = [self.state, *unknowns.functions.values()]
        self.functionals: dict[str, Functional] = {}
        self.recent: list[list[Run]] = []
        self.solver: StateSolver | Stepper
        self.steps: Steps | None = None
        self.clock: Clock | None = None
        if isinstance(pde, TransientPDE):
            self.clock = clock = shared.get(Clock, lambda: Clock(space.mesh))
            symbols = shared.get((Symbols, id(space)), lambda: Symbols(self.state, unknowns, clock))
            self.solver = stepper = Stepper(pde, symbols, shared)
            self.steps = Steps(pde.times, pde.scheme)
            self.form, self.boundary, self.variables = (
                stepper.form,
                stepper.boundary,
                stepper.functions,
            )
            return
        self.boundary, test = Boundary(pde, unknowns), ufl.TestFunction(space)
        stated = pde.residual(self.state, unknowns.packed(unknowns.symbols), test)
        form = checked_residual(stated, test, self.functions, "residual(u, m, p)")
        self.form = unknowns.confined(form)
        options = pde.petsc_options
        equation = Equation(self.form, self.state, unknowns, self.boundary, options, shared)
        self.solver = StateSolver(equation, options)
