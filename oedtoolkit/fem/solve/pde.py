"""A PDE as the user states it."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import ufl
from dolfinx import fem
from numpy.typing import ArrayLike

from oedtoolkit.core.arrays import Floats, increasing
from oedtoolkit.core.errors import InputError, check_choice
from oedtoolkit.fem.forms.fields import FieldValue
from oedtoolkit.fem.forms.linear_solver import Options

SCHEMES = ("bdf2", "euler", "midpoint")


@dataclass(frozen=True, eq=False)
class Dirichlet:
    """A Dirichlet condition whose data depend on the unknowns, or on the time.

    Attributes:
        space: The state's space or a subspace of it, with Lagrange elements.
        facets: This rank's indices of the facets on which it holds.
        value: `value(m)` returns a UFL expression in the shape of the space's functions. It is
            imposed at the nodes, and may also use the coordinates. In a `TransientPDE`, data that
            vary in time are `value(m, t)`.
    """

    space: fem.FunctionSpace
    facets: ArrayLike
    value: Callable[..., Any]


@dataclass(frozen=True, eq=False)
class PDE:
    """Find u in `space` such that residual(u, m, p) = 0 for every test function p.

    Attributes:
        space: The state's function space.
        residual: Returns a UFL form. Every derivative is taken from it.
        bcs: dolfinx's Dirichlet conditions, and `Dirichlet` for those with unknown data. Where
            they overlap, the last one holds.
        initial_guess: Where Newton's method first starts, for a nonlinear PDE.
        petsc_options: Options for the SNES, KSP and PC, such as {"snes_max_it": 100}. They
            choose the method, but cannot loosen the accuracy: every solution is checked.
    """

    space: fem.FunctionSpace
    residual: Callable[[fem.Function, Any, ufl.Argument], ufl.Form]
    bcs: Sequence[fem.DirichletBC | Dirichlet] = ()
    initial_guess: FieldValue | None = None
    petsc_options: Options = field(default_factory=dict)

    def __post_init__(self) -> None:
        _check(self, "u, m, p")


@dataclass(frozen=True, eq=False)
class TransientPDE:
    """Find u(t) in `space` such that residual(u, u_t, m, p, t) = 0 for every test function p.

    Attributes:
        space: The state's function space.
        residual: Returns a UFL form. `u_t` is the state's rate, and `t` a UFL scalar. A field of a
            mixed state whose rate is not used, such as a pressure, is algebraic.
        times: The start, and then the end of each step. Steps may differ in length.
        initial: The state at the start: a number, a Function, a function of m that returns UFL, or
            "steady" for the solution with u_t = 0 at that time.
        bcs: As for `PDE`. Data that vary in time need a `Dirichlet` with `value(m, t)`.
        scheme: "bdf2" is of second order, and damps what the steps cannot resolve. "euler" is
            implicit Euler, of first order. "midpoint" is of second order, and conserves the energy
            of linear waves.
        initial_guess: Where Newton's method starts, for the steady state of a nonlinear PDE.
        petsc_options: As for `PDE`.
    """

    space: fem.FunctionSpace
    residual: Callable[..., ufl.Form]
    times: Floats
    initial: Any = 0.0
    bcs: Sequence[fem.DirichletBC | Dirichlet] = ()
    scheme: str = "bdf2"
    initial_guess: FieldValue | None = None
    petsc_options: Options = field(default_factory=dict)

    def __post_init__(self) -> None:
        _check(self, "u, u_t, m, p, t")
        check_choice(self.scheme, SCHEMES, "the scheme")
        if isinstance(self.initial, str):
            check_choice(self.initial, ["steady"], "an initial state that is given as text")
        what = "the PDE's times, which are its start and the end of each step,"
        object.__setattr__(self, "times", increasing(self.times, what, least=2))


def _check(pde: PDE | TransientPDE, arguments: str) -> None:
    name = type(pde).__name__
    if not isinstance(pde.space, fem.FunctionSpace) or not callable(pde.residual):
        raise InputError(
            f"{name} takes a dolfinx function space, then a function residual({arguments})"
        )
    try:
        inspect.signature(pde.residual).bind(*arguments.split(", "))
    except TypeError as error:
        raise InputError(f"the residual of a {name} takes ({arguments}): {error}") from None
    if pde.space.mesh.geometry.x.dtype != np.float64:
        raise InputError("the mesh must have float64 coordinates")
    if not isinstance(pde.bcs, Sequence):
        raise InputError("bcs must be a list of boundary conditions")
    for number, condition in enumerate(pde.bcs):
        if isinstance(condition, Dirichlet):
            space = condition.space._cpp_object
        elif isinstance(condition, fem.DirichletBC):
            space = getattr(condition.function_space, "_cpp_object", condition.function_space)
        else:
            raise InputError(f"bcs[{number}] is a {type(condition).__name__}, not a condition")
        # dolfinx would ignore such a condition without an error.
        if not pde.space._cpp_object.contains(space):
            raise InputError(f"bcs[{number}] is not on the PDE's space or a subspace of it")
