"""A PDE as the user states it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import ufl
from dolfinx import fem
from numpy.typing import ArrayLike

from oedtoolkit.core.errors import InputError
from oedtoolkit.fem.forms.fields import FieldValue
from oedtoolkit.fem.forms.linear_solver import Options


@dataclass(frozen=True, eq=False)
class Dirichlet:
    """A Dirichlet condition whose data depend on the unknowns.

    Attributes:
        space: The state's space or a subspace of it, with Lagrange elements.
        facets: This rank's indices of the facets on which it holds.
        value: `value(m)` returns a UFL expression in the shape of the space's functions. It is
            imposed at the nodes, and may also use the coordinates.
    """

    space: fem.FunctionSpace
    facets: ArrayLike
    value: Callable[[Any], Any]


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
        if not isinstance(self.space, fem.FunctionSpace) or not callable(self.residual):
            raise InputError(
                "PDE takes a dolfinx function space, then a function residual(u, m, p)"
            )
        if self.space.mesh.geometry.x.dtype != np.float64:
            raise InputError("the mesh must have float64 coordinates")
        if not isinstance(self.bcs, Sequence):
            raise InputError("bcs must be a list of boundary conditions")
        for number, condition in enumerate(self.bcs):
            if isinstance(condition, Dirichlet):
                space = condition.space._cpp_object
            elif isinstance(condition, fem.DirichletBC):
                space = getattr(condition.function_space, "_cpp_object", condition.function_space)
            else:
                raise InputError(f"bcs[{number}] is a {type(condition).__name__}, not a condition")
            # dolfinx would ignore such a condition without an error.
            if not self.space._cpp_object.contains(space):
                raise InputError(f"bcs[{number}] is not on the PDE's space or a subspace of it")
