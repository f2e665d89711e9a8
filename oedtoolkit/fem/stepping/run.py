"""The states of one run, and the sweeps that take derivatives along it."""

from itertools import count

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.fem.solve.equation import Multipliers
from oedtoolkit.fem.stepping.replay import Replay
from oedtoolkit.fem.stepping.schemes import Moment, Steps, Window, combined
from oedtoolkit.fem.stepping.starts import Start
from oedtoolkit.fem.stepping.step import Step
from oedtoolkit.fem.stepping.stepper import Stepper
from oedtoolkit.parallel.collectives import everywhere

# The bytes of states that a rank keeps at each level of a `Replay`, and the fewest states.
STATE_BYTES, FEWEST_STATES = 2**27, 12

type Tangents = Replay[tuple[Window, Window]]

_owners = count()


def new_owner() -> int:
    """A number that tells one run's kept matrices from every other's."""
    return next(_owners)


class Run:
    """The solution at one z, computed as far as it is asked for. Collective.

    Attributes:
        initial: The point w = (initial state, z).
        states: Each step's window.
    """

    def __init__(self, stepper: Stepper, start: Start, steps: Steps, z: Floats) -> None:
        self.stepper, self.start, self.steps, self.z = stepper, start, steps, z
        self.owner, self.initial = new_owner(), start.solve(z)
        self._largest = max(stepper.unknowns.comm.allgather(stepper.size))
        # The function must not refer to this object, or dropped runs would wait for the collector.
        owner = self.owner

        def advance(number: int, window: Window) -> Window:
            step = _step(owner, z, steps, number, ())
            return stepper.advance(step, window[:2]), *window[:2]

        first = (self.initial[: stepper.size],) * 3
        self.states: Replay[Window] = Replay(first, advance, range(steps.count + 1), self.room(1))
        stepper.sweeps += 1

    def room(self, vectors: int) -> int:
        """For how many steps so many vectors each can be kept."""
        return max(FEWEST_STATES, STATE_BYTES // (8 * vectors * self._largest))

    def step(self, number: int, window: Window) -> Step:
        return _step(self.owner, self.z, self.steps, number, window)

    def point(
        self, moment: Moment, window: Window | None = None, z: Floats | None = None
    ) -> Floats:
        """The point w = (u, z) at a moment, or a direction in w from a window of changes."""
        window = self.states.at(moment.step) if window is None else window
        state = combined(self.weights(moment), window)
        if not everywhere(self.stepper.unknowns.comm, z is not None or np.isfinite(state).all()):
            raise ConvergenceError(f"the PDE's solution is not finite at t = {moment.time:.6g}")
        return np.concatenate([state, self.z if z is None else z], axis=-1)

    def weights(self, moment: Moment) -> list[float | Floats]:
        """Those of the window's states; entry by entry, where algebraic ones have their own."""
        if (algebraic := self.steps.algebraic) is None:
            return list(moment.differential)
        pairs = zip(moment.differential, moment.algebraic, strict=True)
        return [own if own == other else np.where(algebraic, other, own) for own, other in pairs]

    def tangents(self, directions: Floats, last: int) -> Tangents:
        """Each step's window, and its change for one direction in z or a block of them."""
        stepper, vectors = self.stepper, len(np.atleast_2d(directions))

        def advance(number: int, windows: tuple[Window, Window]) -> tuple[Window, Window]:
            window, past = self.states.after(number, windows[0]), windows[1][:2]
            return window, (stepper.tangent(self.step(number, window), past, directions), *past)

        first = (self.start.extend(self.initial, directions)[..., : stepper.size],) * 3
        stepper.sweeps += vectors
        return Replay((self.states.at(0), first), advance, range(last + 1), self.room(1 + vectors))


class Adjoint:
    """A sweep back through a run, for one functional or a block of them. Collective.

    Attributes:
        loads: The functional's derivatives in the present window's states, with later ones solved.
        gradient: What its derivative in z has come to.
    """

    def __init__(self, run: Run, batch: tuple[int, ...]) -> None:
        self._run, self._zero = run, np.zeros((*batch, run.stepper.size))
        self.loads = [self._zero] * 3
        self.gradient = np.zeros((*batch, len(run.z)))

    def add(self, weights: list[float | Floats] | tuple[float, ...], on_state: Floats) -> None:
        """Add the derivative in a weighted sum of the window's states."""
        self.loads = [
            x + w * on_state if isinstance(w, np.ndarray) or w else x
            for w, x in zip(weights, self.loads, strict=True)
        ]

    def add_at(self, moment: Moment, on_point: Floats) -> None:
        """Add the derivative in the point w of a moment."""
        size = self._run.stepper.size
        self.add(self._run.weights(moment), on_point[..., :size])
        self.gradient += on_point[..., size:]

    def solve(self, step: Step) -> Multipliers:
        """Move back over a step, but leave `gradient` alone."""
        multipliers, past = self._run.stepper.adjoint(step, self.loads)
        self.loads = [*past, self._zero]
        return multipliers

    def add_curvature(
        self, step: Step, multipliers: Multipliers, changes: Window, directions: Floats
    ) -> None:
        """Add a step's share of a Lagrangian's Hessian, applied to `Run.tangents`."""
        run = self._run
        if step.number:
            on_state, on_rate, on_z = run.stepper.curvature(step, multipliers, changes, directions)
            self.add(step.state, on_state)
            self.add(step.rate, on_rate)
            self.gradient += on_z
        else:
            along = np.concatenate([changes[0], directions], axis=-1)
            loads = run.start.curvature(run.initial, multipliers)(along)
            self.add_at(run.steps.start, loads)

    def pass_over(self, step: Step) -> Multipliers:
        """Move back over a step. After step 0, which is the start, `gradient` is whole."""
        run = self._run
        if step.number:
            multipliers = self.solve(step)
            run.stepper.add_gradient(step, multipliers, self.gradient)
        else:
            loads = np.concatenate([self.loads[0], self.gradient], axis=-1)
            self.gradient, multipliers = run.start.reduce(run.initial, loads)
            run.stepper.sweeps += len(np.atleast_2d(loads))
        return multipliers


def _step(owner: int, z: Floats, steps: Steps, number: int, window: Window) -> Step:
    time, span = steps.at[number], (steps.times[max(number - 1, 0)], steps.times[number])
    return Step(owner, z, number, time, span, steps.rate[number], steps.state, window)
