"""Inverse problems that both toolkits solve. Each imports this file with its own UFL."""

from collections.abc import Callable
from typing import Any, NamedTuple

import ufl
from ufl import dot, exp, grad, inner


class Case(NamedTuple):
    """A PDE on the unit square or cube, where u is the last coordinate at the bottom and top.

    The unknown is a P1 field with a bi-Laplacian prior. Forms state their quadrature degree, so
    that both toolkits solve the same discrete problem.
    """

    residual: Callable[[Any, Any, Any], ufl.Form]
    dim: int
    cells: int
    degree: int
    gamma: float
    delta: float
    linear: bool = True
    symmetric: bool = True
    anisotropy: tuple[tuple[float, ...], ...] | None = None


def flow(u: Any, m: Any, p: Any) -> ufl.Form:
    return exp(m) * inner(grad(u), grad(p)) * ufl.dx(degree=3)


def poisson(u: Any, m: Any, p: Any) -> ufl.Form:
    """`flow`, with a rule that suits a quadratic state."""
    return exp(m) * inner(grad(u), grad(p)) * ufl.dx(degree=4)


def transport(u: Any, m: Any, p: Any) -> ufl.Form:
    """A solute that is carried, spreads, and decays at an unknown rate."""
    carried = dot(ufl.as_vector([0.4, -1.0]), grad(u))
    return (0.05 * inner(grad(u), grad(p)) + (carried + exp(m) * u) * p) * ufl.dx(degree=6)


def conduction(u: Any, m: Any, p: Any) -> ufl.Form:
    """A heated plate whose conductivity grows with its temperature."""
    return (exp(m) * (1 + 2 * u**2) * inner(grad(u), grad(p)) - 2 * p) * ufl.dx(degree=4)


def leakage(u: Any, m: Any, p: Any) -> ufl.Form:
    """Flow through a block that leaks everywhere."""
    return (exp(m) * inner(grad(u), grad(p)) + 3 * u * p) * ufl.dx(degree=2)


def reaction(u: Any, m: Any, p: Any) -> ufl.Form:
    """Nonlinear and non-symmetric, with the unknown in two terms."""
    sink = u.dx(0) + ufl.sinh(u) - m
    return (0.3 * exp(m) * inner(grad(u), grad(p)) + sink * p) * ufl.dx(degree=4)


def burgers(u: Any, m: Any, p: Any) -> ufl.Form:
    """A flow that carries itself along, with an unknown viscosity."""
    carried = u * (u.dx(0) + u.dx(1))
    return (0.2 * exp(m) * inner(grad(u), grad(p)) + (carried - 1) * p) * ufl.dx(degree=5)


def radiation(u: Any, m: Any, p: Any) -> ufl.Form:
    """A heated block that radiates from everywhere within."""
    return (exp(m) * inner(grad(u), grad(p)) + (4 * u**4 - 6) * p) * ufl.dx(degree=3)


def thinning(u: Any, m: Any, p: Any) -> ufl.Form:
    """Flow along a duct, of a fluid whose viscosity falls as it is sheared."""
    viscosity = exp(m) * (1 + inner(grad(u), grad(u))) ** -0.2
    return (viscosity * inner(grad(u), grad(p)) - 3 * p) * ufl.dx(degree=2)


def seepage(u: Any, m: Any, p: Any) -> ufl.Form:
    """Unsaturated ground under rain, whose conductivity grows exponentially with the head."""
    return (exp(m + 1.5 * u) * inner(grad(u), grad(p)) - 2 * p) * ufl.dx(degree=3)


def uptake(u: Any, m: Any, p: Any) -> ufl.Form:
    """A nutrient that spreads, and is consumed at an unknown rate that saturates."""
    return (0.1 * inner(grad(u), grad(p)) + exp(m) * u / (0.5 + u) * p) * ufl.dx(degree=4)


CASES = {
    "subsurface": Case(flow, dim=2, cells=64, degree=1, gamma=0.04, delta=0.2),
    "transport": Case(transport, dim=2, cells=48, degree=2, gamma=0.1, delta=0.8, symmetric=False),
    "conduction": Case(
        conduction, dim=2, cells=64, degree=1, gamma=0.1, delta=1.0, linear=False, symmetric=False
    ),
    "leakage": Case(leakage, dim=3, cells=16, degree=1, gamma=0.15, delta=1.5),
    "burgers": Case(
        burgers, dim=2, cells=40, degree=2, gamma=0.1, delta=1.0, linear=False, symmetric=False
    ),
    "radiation": Case(radiation, dim=3, cells=14, degree=1, gamma=0.15, delta=1.5, linear=False),
    "thinning": Case(thinning, dim=2, cells=72, degree=1, gamma=0.1, delta=1.0, linear=False),
    "seepage": Case(
        seepage, dim=2, cells=80, degree=1, gamma=0.1, delta=1.0, linear=False, symmetric=False
    ),
    "uptake": Case(uptake, dim=2, cells=44, degree=2, gamma=0.1, delta=0.8, linear=False),
    "reaction": Case(
        reaction, dim=2, cells=13, degree=2, gamma=0.15, delta=0.9, linear=False, symmetric=False
    ),
}
# The settings of hIPPYlib's Poisson tutorial, which has 32 cells a side.
CASES |= {
    f"poisson {cells}": Case(
        poisson, 2, cells, 2, 0.1, 0.5, anisotropy=((1.25, 0.75), (0.75, 1.25))
    )
    for cells in (32, 64, 128)
}
