"""The time `t` as forms see it, and quantities that are tabulated against it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import ufl
from dolfinx import fem
from dolfinx.mesh import Mesh
from numpy.typing import ArrayLike

from oedtoolkit.core.arrays import Floats, finite, increasing
from oedtoolkit.core.errors import InputError
from oedtoolkit.fem.forms.checks import required_arguments

# A step that ends this share of a table's shortest interval after a switch ends at the switch.
ROUNDING = 1e-7


class Clock(fem.Constant):
    """The Constant `t`. Setting it also sets those that `history` made.

    Attributes:
        tables: For each of those Constants, the arrays that define it.
    """

    def __init__(self, mesh: Mesh) -> None:
        self._mesh, self._symbolic = mesh, False
        self.tables: dict[fem.Constant, list[Floats]] = {}
        self._values: dict[fem.Constant, Callable[[float], ArrayLike]] = {}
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

    def set(self, time: float) -> None:
        """Move to a time."""
        self.value[...] = time
        for constant, at in self._values.items():
            constant.value = at(time)

    def drives(self, constant: Any) -> bool:
        """Whether a Constant changes with the time."""
        return constant is self or constant in self._values

    def tabulated(self, at: Callable[[float], ArrayLike], *table: Floats) -> fem.Constant:
        """A Constant that always holds `at(t)`. Equal tables give the same one."""
        for constant, arrays in self.tables.items():
            if len(arrays) == len(table) and all(map(np.array_equal, arrays, table)):
                return constant
        constant = fem.Constant(self._mesh, np.asarray(at(0.0), dtype=np.float64))
        self._values[constant], self.tables[constant] = at, list(table)
        return constant


def with_time(
    function: Callable[..., Any], arguments: list[Any], clock: Clock | None, what: str
) -> Any:
    """What a user's function returns. It is given the time too, if it needs one more argument."""
    if required_arguments(function) <= len(arguments):
        return function(*arguments)
    if clock is None:
        raise InputError(f"{what} takes the time, but its PDE is steady")
    with clock.symbolic():
        return function(*arguments, clock)


def history(t: Any, times: ArrayLike, values: Any) -> ufl.core.expr.Expr:
    """A quantity that is tabulated in time, such as a pumping rate, as UFL.

    Args:
        t: The time, as a residual or a boundary value is given it.
        times: Increasing, (n,).
        values: Numbers or UFL, such as a vector unknown. With n of them, it is linear between the
            times, and level outside them. With n − 1, each holds from just after one time up to
            the next, and it is zero outside them.
    """
    if not isinstance(t, Clock):
        raise InputError("history(t, times, values) takes the t that your function was given")
    knots = increasing(times, "a history's times", least=2)
    if isinstance(values, list | tuple) and any(isinstance(x, ufl.core.expr.Expr) for x in values):
        values = ufl.as_vector(values)
    known = not isinstance(values, ufl.core.expr.Expr)
    values = finite(values, "a history's values") if known else values
    shape = values.shape if known else values.ufl_shape
    if shape not in ((len(knots),), (len(knots) - 1,)):
        raise InputError(
            f"a history at {len(knots)} times takes {len(knots)} values, or {len(knots) - 1} that "
            f"hold between them, not an array of shape {shape}"
        )
    places, slack = np.arange(shape[0]), ROUNDING * np.diff(knots).min()

    def weights(time: float) -> Floats:
        if len(places) < len(knots):
            return 1.0 * (places == np.searchsorted(knots, time - slack) - 1)
        return (1 - np.abs(places - np.interp(time, knots, places))).clip(0)

    if known:
        return t.tabulated(lambda time: weights(time) @ values, knots, places, values)
    return ufl.dot(t.tabulated(weights, knots, places), values)
