"""Numbers that the user wants to predict, as functionals of the state and the unknowns."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import ufl
from dolfinx import fem

from oedtoolkit.core.arrays import Floats, finite
from oedtoolkit.core.errors import ConvergenceError, InputError, NoLogarithmError
from oedtoolkit.fem.forms.assembly import Vector, assign, owned_size
from oedtoolkit.fem.forms.checks import check_tags
from oedtoolkit.fem.forms.clock import Clock, with_time
from oedtoolkit.fem.forms.compiling import compile_form, differentiate, with_fixed_quadrature
from oedtoolkit.fem.forms.sides import check_sides, with_sides
from oedtoolkit.fem.priors.unknowns import Unknowns
from oedtoolkit.fem.stepping.schemes import Steps

type Integral = Callable[..., ufl.Form]


@dataclass(frozen=True)
class Forecast:
    """A number to predict, whose variance may be a design's goal.

    Attributes:
        integral: `integral(u, m)` returns a UFL form with no test function, such as a flux times
            `ds`. For a transient PDE, it may be `integral(u, m, t)`.
        unit: Shown beside its figures.
        log: Whether to work with its natural logarithm, whose standard deviation is a relative
            error. A positive forecast with heavy tails, such as a flow, needs this.
        time: For a transient PDE, when it is taken. By default, at the end.
        period: In place of a time, a start and an end, over which it is integrated.
        experiment: Where there are several, the one whose state it uses. That may be one in which
            no sensor is read.
    """

    integral: Integral
    unit: str = ""
    log: bool = False
    time: float | None = None
    period: tuple[float, float] | None = None
    experiment: str | None = None


class Functional:
    """A forecast's integral at points w = (u, z). Collective.

    Args:
        clock, steps: Those of a transient PDE.
    """

    def __init__(
        self,
        name: str,
        forecast: Forecast,
        state: fem.Function,
        unknowns: Unknowns,
        clock: Clock | None,
        steps: Steps | None,
    ) -> None:
        self._name, self._forecast, self.log = name, forecast, forecast.log
        self._unknowns, self._clock = unknowns, clock
        self._functions = functions = [state, *unknowns.functions.values()]
        what, m = f"the forecast {name!r}", unknowns.packed(unknowns.symbols)
        _check_times(forecast, steps, what)
        form = with_time(forecast.integral, [state, m], clock, what)
        if not isinstance(form, ufl.Form) or form.empty() or form.arguments():
            raise InputError(
                f"the forecast {name!r} must return a UFL form with no test function: a scalar "
                f"times a measure such as ufl.dx. It returned a {type(form).__name__}"
            )
        check_tags(form, state.function_space.mesh, what)
        form = with_sides(with_fixed_quadrature(form), functions)
        check_sides(form, functions, what)
        self.form = unknowns.confined(form)
        self.reads_state = state in self.form.coefficients()
        self._compiled = compile_form(self.form)

    @property
    def affine(self) -> bool:
        """Whether the forecast is affine in w."""
        slopes = [differentiate(self.form, each) for each in self._functions]
        return not (self.log or any(set(x.coefficients()) & set(self._functions) for x in slopes))

    def rule(self, steps: Steps) -> tuple[Floats, Floats]:
        """The times at which a transient forecast takes its integral, and their weights."""
        time, period = self._forecast.time, self._forecast.period
        if period is not None:
            return steps.quadrature(*period)
        return np.array([steps.times[-1] if time is None else time]), np.ones(1)

    def value(self, w: Floats, time: float = 0.0) -> float:
        """The integral."""
        self._load(w, time)
        return float(self._unknowns.comm.allreduce(fem.assemble_scalar(self._compiled)))

    def slope(self, w: Floats, time: float = 0.0) -> Floats:
        """This rank's entries of its derivative in w."""
        self._load(w, time)
        return np.concatenate(
            [
                np.zeros(owned_size(function.function_space)) if slope is None else slope.assemble()
                for function, slope in zip(self._functions, self._slopes, strict=True)
            ]
        )

    def scaled(self, value: float) -> float:
        """A forecast's value, or its logarithm. One that has neither is refused."""
        if not math.isfinite(value):
            raise ConvergenceError(f"the forecast {self._name!r} is not finite")
        if self.log and value <= 0:
            raise NoLogarithmError(
                f"the forecast {self._name!r} is logarithmic, so it must be positive, but at one "
                f"draw it is {value:.3g}: change its sign, or leave out log=True"
            )
        return math.log(value) if self.log else value

    def _load(self, w: Floats, time: float) -> None:
        size = owned_size(self._functions[0].function_space)
        assign(self._functions[0], w[:size])
        self._unknowns.load(w[size:])
        if self._clock is not None:
            self._clock.set(time)

    @cached_property
    def _slopes(self) -> list[Vector | None]:
        forms = [differentiate(self.form, function) for function in self._functions]
        return [None if form.empty() else Vector(form) for form in forms]


def _check_times(forecast: Forecast, steps: Steps | None, what: str) -> None:
    time, period = forecast.time, forecast.period
    if time is None and period is None:
        return
    if steps is None:
        raise InputError(f"{what} has a time or a period, but its PDE is steady")
    times = finite(np.array(period) if time is None else time, f"the time of {what}")
    alone = period is None and not times.ndim
    if not (alone or (time is None and times.shape == (2,) and times[0] < times[1])):
        raise InputError(f"{what} takes either one time, or a period (start, end)")
    if not steps.covers(times).all():
        raise InputError(
            f"{what} is wanted at {times}, but its PDE runs from {steps.times[0]:.10g} to "
            f"{steps.times[-1]:.10g}"
        )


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
