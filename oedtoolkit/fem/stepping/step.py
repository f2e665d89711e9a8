"""One step of one run, and the Functions and Constants through which forms see it."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from dolfinx import fem

from oedtoolkit.core.arrays import Floats
from oedtoolkit.fem.forms.assembly import assign
from oedtoolkit.fem.forms.clock import Clock
from oedtoolkit.fem.forms.variables import Variable
from oedtoolkit.fem.priors.unknowns import Unknowns
from oedtoolkit.fem.stepping.schemes import Weights, Window, combined


class Step(NamedTuple):
    """All that its matrices depend on.

    Attributes:
        owner: Tells its run from every other.
        time: That at which the residual is taken.
        span: Its start and its end.
        rate: The window's weights in u_t.
        state: Its weights in u.
        window: The states; empty while the newest is still being found.
        adjoint: The step's multiplier, for second derivatives.
    """

    owner: Hashable
    z: Floats
    number: int
    time: float
    span: tuple[float, float]
    rate: Weights
    state: Weights
    window: Window
    adjoint: Floats | None = None


class Symbols:
    """u, u_t and t. Experiments on one space use the same ones, so their forms can be compared.

    Attributes:
        scales: The weights of the newest state in u_t and in u.
    """

    def __init__(self, state: fem.Function, unknowns: Unknowns, clock: Clock) -> None:
        space = state.function_space
        self.state, self.unknowns, self.clock = state, unknowns, clock
        self.rate, self.adjoint = Variable(space, name="u_t"), fem.Function(space)
        self.scales = [fem.Constant(space.mesh, np.float64(1.0)) for _ in range(2)]

    def values(self, function: fem.Function, step: Step) -> Floats:
        """What u, u_t or the adjoint is in a step."""
        if function is self.adjoint:
            assert step.adjoint is not None
            return step.adjoint
        return combined(step.state if function is self.state else step.rate, step.window)

    def load(self, step: Step) -> None:
        """Make the forms see a step. Collective."""
        self.unknowns.load(step.z)
        self.clock.set(step.time, step.span)
        self.scales[0].value, self.scales[1].value = step.rate[0], step.state[0]
        if step.window:
            assign(self.state, self.values(self.state, step))
            assign(self.rate, self.values(self.rate, step))
        if step.adjoint is not None:
            assign(self.adjoint, step.adjoint)
