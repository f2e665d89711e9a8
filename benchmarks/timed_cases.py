"""Transient inverse problems that both toolkits solve. Each imports this file with its own UFL."""

from collections.abc import Callable
from typing import Any, NamedTuple

import ufl
from ufl import exp, grad, inner


class TimedCase(NamedTuple):
    """A PDE on the unit square, whose P1 state is zero at the start and on the boundary.

    It takes implicit Euler steps. The unknown is a P1 field with a bi-Laplacian prior.
    """

    residual: Callable[[Any, Any, Any, Any, Any], ufl.Form]
    cells: int
    steps: int
    step: float
    sites: int
    readings: int
    std: float
    gamma: float = 0.2
    delta: float = 1.0
    linear: bool = True


def bump(x: Any, centre: tuple[float, float], radius: float) -> Any:
    return exp(-((x[0] - centre[0]) ** 2 + (x[1] - centre[1]) ** 2) / radius**2)


def pumping(u: Any, u_t: Any, m: Any, p: Any, x: Any) -> ufl.Form:
    """A pumping test in ground of unknown log-transmissivity."""
    source = 100 * bump(x, (0.4, 0.55), 0.1)
    return (u_t * p + exp(m) * inner(grad(u), grad(p)) - source * p) * ufl.dx(degree=6)


def invasion(u: Any, u_t: Any, m: Any, p: Any, x: Any) -> ufl.Form:
    """A population that crowding drives outwards, and whose logistic growth rate is unknown."""
    growth = 4 * exp(m) * u * (1 - u) + 3 * bump(x, (0.6, 0.4), 0.15)
    return ((u_t - growth) * p + 0.03 * (1 + u**2) * inner(grad(u), grad(p))) * ufl.dx(degree=4)


TIMED_CASES = {
    "pumping": TimedCase(pumping, 32, 40, 0.01, sites=30, readings=10, std=0.01),
    "invasion": TimedCase(
        invasion, 28, 24, 0.05, 20, 6, std=0.02, gamma=0.3, delta=1.5, linear=False
    ),
}
