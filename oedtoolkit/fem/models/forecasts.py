"""Numbers that the user wants to predict, as functionals of the state and the unknowns."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import ufl
from dolfinx import fem

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import ConvergenceError, InputError
from oedtoolkit.fem.forms.assembly import Vector, owned_size
from oedtoolkit.fem.forms.checks import check_tags
from oedtoolkit.fem.forms.compiling import compile_form, differentiate, with_fixed_quadrature
from oedtoolkit.fem.forms.sides import check_sides, with_sides
from oedtoolkit.fem.solve.equation import Equation

type Integral = Callable[[fem.Function, Any], ufl.Form]


@dataclass(frozen=True)
class Forecast:
    """A number to predict, whose variance may be a design's goal.

    Attributes:
        integral: `integral(u, m)` returns a UFL form with no test function, such as a flux times
            `ds`.
        unit: Shown beside its figures.
        log: Whether to work with its natural logarithm, whose standard deviation is a relative
            error. A positive forecast with heavy tails, such as a flow, needs this.
    """

    integral: Integral
    unit: str = ""
    log: bool = False


class Functional:
    """A forecast at points w = (u, z) that solve an equation, or its logarithm. Collective."""

    def __init__(self, name: str, forecast: Forecast, equation: Equation) -> None:
        self._name, self._log, self._equation = name, forecast.log, equation
        unknowns = equation.unknowns
        form = forecast.integral(equation.state, unknowns.packed(unknowns.symbols))
        if not isinstance(form, ufl.Form) or form.empty() or form.arguments():
            raise InputError(
                f"the forecast {name!r} must return a UFL form with no test function: a scalar "
                f"times a measure such as ufl.dx. It returned a {type(form).__name__}"
            )
        check_tags(form, equation.state.function_space.mesh, f"the forecast {name!r}")
        self.form = with_sides(with_fixed_quadrature(form), equation.functions)
        check_sides(self.form, equation.functions, f"the forecast {name!r}")
        self._compiled = compile_form(self.form)

    def value(self, w: Floats) -> float:
        """The forecast, or its logarithm."""
        value = self._integral(w)
        return math.log(value) if self._log else value

    def gradient(self, w: Floats) -> Floats:
        """This rank's entries of the derivative of `value` in z, by one adjoint solve."""
        value = self._integral(w)
        loads = [
            np.zeros(owned_size(function.function_space)) if slope is None else slope.assemble()
            for function, slope in zip(self._equation.functions, self._slopes, strict=True)
        ]
        return self._equation.reduce(w, np.concatenate(loads))[0] / (value if self._log else 1)

    def _integral(self, w: Floats) -> float:
        self._equation.load(w)
        value = float(self._equation.unknowns.comm.allreduce(fem.assemble_scalar(self._compiled)))
        if not math.isfinite(value):
            raise ConvergenceError(f"the forecast {self._name!r} is not finite")
        if self._log and value <= 0:
            raise InputError(
                f"the forecast {self._name!r} is logarithmic, so it must be positive, but at one "
                f"draw it is {value:.3g}: change its sign, or leave out log=True"
            )
        return value

    @cached_property
    def _slopes(self) -> list[Vector | None]:
        forms = [differentiate(self.form, function) for function in self._equation.functions]
        return [None if form.empty() else Vector(form) for form in forms]


def checked_forecasts(forecasts: Any, reserved: list[str]) -> dict[str, Forecast]:
    """The user's forecasts by name, with plain functions wrapped."""
    if not isinstance(forecasts, dict):
        raise InputError(f"forecasts must be a dict by name, not a {type(forecasts).__name__}")
    for name, forecast in forecasts.items():
        if not isinstance(name, str) or not name or name in reserved:
            raise InputError(f"{name!r} cannot name a forecast: use text that names no other goal")
        if not callable(getattr(forecast, "integral", forecast)):
            raise InputError(f"the forecast {name!r} must be a function of (u, m), or a Forecast")
    return {n: f if isinstance(f, Forecast) else Forecast(f) for n, f in forecasts.items()}
