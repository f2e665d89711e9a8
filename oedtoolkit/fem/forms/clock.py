"""The time `t` as forms see it, and quantities that are tabulated against it."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import Any

import numpy as np
import ufl
from dolfinx import fem
from dolfinx.mesh import Mesh
from numpy.typing import ArrayLike
from ufl.algorithms.analysis import extract_type
from ufl.classes import BinaryCondition, Coefficient, GeometricQuantity, Terminal
from ufl.utils.stacks import StackDict

from oedtoolkit.core.arrays import Floats, finite, increasing
from oedtoolkit.core.errors import InputError
from oedtoolkit.fem.forms.checks import holds_ufl, required_arguments

# A switch within this share of a step, or of a table's shortest interval, is at its end.
ROUNDING = 1e-7

type Span = tuple[float, float]
type Table = Callable[[float, Span | None], ArrayLike]


class Clock(fem.Constant):
    """The Constant `t`. Setting it also sets those that `history` made.

    Attributes:
        tables: For each of those Constants, the arrays that define it.
    """

    def __init__(self, mesh: Mesh) -> None:
        self._mesh, self._symbolic = mesh, False
        self.tables: dict[fem.Constant, list[Floats]] = {}
        self._values: dict[fem.Constant, Table] = {}
        self._held: list[fem.Constant] = []
        super().__init__(mesh, np.float64(0.0))

    @property
    def value(self) -> Floats:
        if self._symbolic:
            raise InputError(
                "t is a UFL symbol, not a number, since one form serves every step: use ufl.sin, "
                "ufl.conditional and so on, or oed.history(t, times, values) for a table"
            )
        return self._cpp_object.value

    @contextmanager
    def symbolic(self) -> Iterator[None]:
        """While a user's function runs, which would otherwise freeze the time without a word."""
        self._symbolic = True
        try:
            yield
        finally:
            self._symbolic = False

    def set(self, time: float, span: Span | None = None) -> None:
        """Move to a time. Values that are held between switches take their mean over any `span`."""
        self.value[...] = time
        for constant, at in self._values.items():
            constant.value = at(time, span)

    def switching_steps(self, sources: Sequence[Any], times: Floats) -> list[int]:
        """The steps in which some forms or expressions jump, through a history or a condition."""
        held, tests = set(), set()
        for source in sources:
            held |= set(self._held) & extract_type(source, Terminal)
            tests |= set(filter(self._tests_time_alone, extract_type(source, BinaryCondition)))
        if not (held or tests):
            return []
        constants = {
            x for test in tests for x in extract_type(test, Terminal) if isinstance(x, fem.Constant)
        } | held
        states = []
        for span in pairwise(times.tolist()):
            self.set(span[1], span)
            now = {each: each.value.tolist() for each in constants}
            states.append([*(now[each] for each in held), *(_holds(test, now) for test in tests)])
        return [n for n, (before, after) in enumerate(pairwise(states), 2) if before != after]

    def drives(self, constant: Any) -> bool:
        """Whether a Constant changes with the time."""
        return constant is self or constant in self._values

    def tabulated(self, at: Table, held: bool, *table: Floats) -> fem.Constant:
        """A Constant that follows a table. Equal tables give the same one."""
        for constant, arrays in self.tables.items():
            if len(arrays) == len(table) and all(map(np.array_equal, arrays, table)):
                return constant
        constant = fem.Constant(self._mesh, np.asarray(at(0.0, None), dtype=np.float64))
        self._values[constant], self.tables[constant] = at, list(table)
        if held:
            self._held.append(constant)
        return constant

    def _tests_time_alone(self, test: BinaryCondition) -> bool:
        leaves = extract_type(test, Terminal)
        in_space = any(isinstance(each, Coefficient | GeometricQuantity) for each in leaves)
        return not in_space and any(map(self.drives, leaves))


def _holds(test: BinaryCondition, values: dict[Any, Any]) -> bool | None:
    with suppress(ArithmeticError, ValueError):
        arrays = {constant: np.array(value) for constant, value in values.items()}
        return bool(test.evaluate(None, arrays, (), StackDict()))
    return None


def with_time(
    function: Callable[..., Any], arguments: list[Any], clock: Clock | None, what: str
) -> Any:
    """What a user's function returns. It is given the time too, if it has a place for that."""
    names = list(inspect.signature(function).parameters)
    if "t" in names[: len(arguments)]:
        raise InputError(
            f"{what} must take the unknowns m before the time t, even if it needs none"
        )
    needed = required_arguments(function) > len(arguments)
    if clock is None and needed:
        raise InputError(f"{what} takes the time, but its PDE is steady")
    if clock is None or not (needed or names[len(arguments) :][:1] == ["t"]):
        return function(*arguments)
    with clock.symbolic():
        return function(*arguments, clock)


def history(t: Any, times: ArrayLike, values: Any) -> ufl.core.expr.Expr:
    """A quantity that is tabulated in time, such as a pumping rate, as UFL.

    Args:
        t: The time, as a residual or a boundary value is given it.
        times: Increasing, (n,).
        values: Numbers or UFL, such as a vector unknown. With n of them, it is linear between the
            times, and level outside them. With n − 1, each holds from just after one time up to
            the next, and it is zero outside them; a step takes the mean over its length. A table
            with a column for each of several wells gives a vector.
    """
    if not isinstance(t, Clock):
        raise InputError("history(t, times, values) takes the t that your function was given")
    knots = increasing(times, "a history's times", least=2)
    if isinstance(values, list | tuple) and holds_ufl(values):
        values = ufl.as_tensor(values)
    known = not isinstance(values, ufl.core.expr.Expr)
    values = finite(values, "a history's values") if known else values
    shape = values.shape if known else values.ufl_shape
    if shape[:1] not in ((len(knots),), (len(knots) - 1,)):
        raise InputError(
            f"a history at {len(knots)} times takes {len(knots)} values, or {len(knots) - 1} that "
            f"hold between them, not an array of shape {shape}"
        )
    places, held = np.arange(shape[0]), shape[0] < len(knots)

    def weights(time: float, span: Span | None) -> Floats:
        if not held:
            return (1 - np.abs(places - np.interp(time, knots, places))).clip(0)
        if span is None:
            slack = ROUNDING * np.diff(knots).min()
            return 1.0 * (places == np.searchsorted(knots, time - slack) - 1)
        passed = ((knots - span[0]) / (span[1] - span[0])).clip(0, 1)
        return np.diff(np.where(np.abs(passed - passed.round()) < ROUNDING, passed.round(), passed))

    if known:
        return t.tabulated(
            lambda *when: np.tensordot(weights(*when), values, 1), held, knots, places, values
        )
    return ufl.dot(t.tabulated(weights, held, knots, places), values)
