"""The discrete PDE R(u, z) = 0 with u = g(z) on the boundary, and its derivatives."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import ufl
from dolfinx import fem
from ufl.algorithms.check_arities import ArityMismatch

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import InputError
from oedtoolkit.fem.forms.assembly import Matrix, Vector, assign, owned_size
from oedtoolkit.fem.forms.checks import check_tags, switches_on
from oedtoolkit.fem.forms.compiling import (
    differentiate,
    second_derivatives,
    with_fixed_quadrature,
    with_zeros,
)
from oedtoolkit.fem.forms.linear_solver import Options
from oedtoolkit.fem.forms.reuse import FormData, Shared, form_key
from oedtoolkit.fem.forms.sides import check_sides, with_sides
from oedtoolkit.fem.priors.unknowns import Unknowns
from oedtoolkit.fem.solve.boundary import Boundary
from oedtoolkit.fem.solve.operator import Operator
from oedtoolkit.fem.solve.scales import Scales


class Multipliers(NamedTuple):
    """The Lagrange multipliers of an adjoint solve.

    Attributes:
        free: The adjoint state p, which is zero at the Dirichlet entries.
        prescribed: At the Dirichlet entries, the derivative with respect to their values.
    """

    free: Floats
    prescribed: Floats


class Equation:
    """Everything that is derived from the residual. Collective.

    A point w lists this rank's entries of the state u and then of the unknowns z. The matrices are
    assembled again only when a method is given another array than the last, so a point must never
    be changed in place.

    Args:
        form: The residual, as `checked_residual` gives it.
        shared: Where a linear equation looks for another with the same operator.
        stepping: As for `LinearSolver`.

    Attributes:
        functions: The state, then each part of z.
        size: This rank's number of state entries.
        linear: Whether the residual is affine in the state.
    """

    def __init__(
        self,
        form: ufl.Form,
        state: fem.Function,
        unknowns: Unknowns,
        boundary: Boundary,
        options: Options,
        shared: Shared | None = None,
        stepping: bool = False,
    ) -> None:
        self.form, self.state, self.unknowns, self.boundary = form, state, unknowns, boundary
        self.size = owned_size(state.function_space)
        self.functions = [state, *unknowns.functions.values()]
        self._by_state = differentiate(self.form, self.state)
        if self._by_state.empty():
            raise InputError("the residual does not depend on the state u")
        self.linear = not (
            self.state in self._by_state.coefficients() or switches_on(self.form, self.state)
        )
        self._residual = Vector(self.form)
        options, by_state = linear_options(options), self._by_state

        def operator() -> Operator:
            matrix = Matrix(by_state, boundary.conditions)
            return Operator(by_state, matrix, options, self.linear, stepping)

        key = Operator, form_key(by_state), boundary.dofs.tobytes(), repr(sorted(options.items()))
        self.operator = shared.get(key, operator) if shared and self.linear else operator()
        self.solver = self.operator.solver
        self.scales = Scales(state.function_space, self.solver)
        self._factorised: tuple[Floats | None, int] = (None, 0)
        self._differentiated: Floats | None = None
        self._weighted: tuple[Floats, Multipliers] | None = None
        self._at_zero = np.zeros(self.size)

    def load(self, w: Floats) -> None:
        """Copy a point into the functions that the forms use."""
        assign(self.state, w[: self.size])
        self.unknowns.load(w[self.size :])

    def residual(self) -> Floats:
        """R at the loaded point, with zeros at the prescribed entries."""
        return self._free(self._residual.assemble())

    def correction(self, residual: Floats) -> Floats:
        """What to take off the loaded state to remove its residual, by the last factorisation."""
        return self.solver.solve(residual, around=self.state.x.array[: self.size])

    def residual_at_zero(self) -> Floats:
        """`residual` where the loaded state is zero. It seldom depends on z, and so is kept."""
        if not (self._sources and self._sources.unchanged()):
            self._at_zero = self.residual()
        return self._at_zero.copy()

    def factorise(self, w: Floats | None = None) -> None:
        """Assemble and factorise ∂R/∂u at the loaded point.

        Pass that point as `w` to test for a singular matrix, and to let derivatives at `w` reuse
        the factorisation.
        """
        self._factorised = (None, 0)
        self.operator.factorise(checked=w is not None)
        self._factorised = (w, self.operator.version)

    def keep_factors_for(self, w: Floats) -> None:
        """Let derivatives at w use the last factorisation, made nearby. They will be inexact."""
        self._factorised = (w, self.operator.version)

    def lifted(self, change: Floats) -> Floats:
        """What a change in the prescribed entries adds to `residual`, at the loaded point."""
        self._differentiated = None
        return self._free(self._coupling.assemble().apply(change))

    def extend(self, w: Floats, directions: Floats) -> Floats:
        """For each direction dz, the direction (du, dz) along which the PDE stays solved."""
        self._differentiate(w)
        loads = np.zeros((*directions.shape[:-1], self.size))
        for part, matrix in self._sensitivities:
            loads -= matrix.apply(directions[..., part])
        prescribed: Floats | float = 0.0
        if self.boundary.varies:
            prescribed = self.boundary.apply(self._boundary_jacobians, directions)
            loads -= self._coupling.apply(prescribed)
        change = self.solver.solve(self._free(loads)) + prescribed
        return np.concatenate([change, directions], axis=-1)

    def adjoint(self, w: Floats, loads: Floats) -> Floats:
        """The adjoint state for derivatives in w. Equations that share an operator share it too."""
        self._differentiate(w)
        on_state = self._free(loads[..., : self.size].copy())
        return self._free(self.solver.solve(on_state, transpose=True))

    def reduce(
        self, w: Floats, loads: Floats, adjoint: Floats | None = None
    ) -> tuple[Floats, Multipliers]:
        """The transpose of `extend`, which turns derivatives in w into total derivatives in z."""
        self._differentiate(w)
        adjoint = self.adjoint(w, loads) if adjoint is None else adjoint
        on_state, total = loads[..., : self.size], loads[..., self.size :].copy()
        for part, matrix in self._sensitivities:
            total[..., part] -= matrix.apply_transpose(adjoint)
        if self.boundary.varies:
            on_state = on_state - self._coupling.apply_transpose(adjoint)
            total += self.boundary.apply_transpose(self._boundary_jacobians, on_state)
        return total, Multipliers(adjoint, on_state)

    def curvature(self, w: Floats, multipliers: Multipliers) -> Callable[[Floats], Floats]:
        """The action, on directions in w, of the PDE's share of the Lagrangian's Hessian."""
        boundary = self.boundary.curvature(w[self.size :], multipliers.prescribed)
        weighted = (w, multipliers)

        def act(directions: Floats) -> Floats:
            adjoint, blocks = self._second_derivatives
            if self._weighted is not weighted:
                self.load(w)
                assign(adjoint, multipliers.free)
                for _, _, matrix in blocks:
                    matrix.assemble()
                self._weighted = weighted
            result = np.zeros(directions.shape)
            for rows, columns, matrix in blocks:
                result[..., rows] -= matrix.apply(directions[..., columns])
                if rows is not columns:
                    result[..., columns] -= matrix.apply_transpose(directions[..., rows])
            result[..., self.size :] += boundary(directions[..., self.size :])
            return result

        return act

    @cached_property
    def affine(self) -> bool:
        """Whether the residual and the boundary data are affine in the state and z together."""
        adjoint = fem.Function(self.state.function_space)
        return self.boundary.affine and not second_derivatives(self.form, self.functions, adjoint)

    def _free(self, loads: Floats) -> Floats:
        loads[..., self.boundary.dofs] = 0.0
        return loads

    def _differentiate(self, w: Floats) -> None:
        point, version = self._factorised
        factorised = point is w and version == self.operator.version
        if factorised and self._differentiated is w:
            return
        self.load(w)
        if not factorised:
            self.factorise(w)
        for _, matrix in self._sensitivities:
            matrix.assemble()
        if self.boundary.varies:
            self._coupling.assemble()
            self._boundary_jacobians = self.boundary.jacobians(w[self.size :])
        self._differentiated = w

    @cached_property
    def _sources(self) -> FormData | None:
        """What the residual depends on where the state is zero, if anything."""
        form = with_zeros(self.form, [self.state])
        return None if form.empty() else FormData(form)

    @cached_property
    def _coupling(self) -> Matrix:
        """∂R/∂u with its Dirichlet columns, which `operator` leaves out."""
        return Matrix(self._by_state)

    @cached_property
    def _sensitivities(self) -> list[tuple[slice, Matrix]]:
        """∂R/∂z for each part of z that the residual uses."""
        forms = {n: differentiate(self.form, f) for n, f in self.unknowns.functions.items()}
        slices = self.unknowns.slices
        return [(slices[name], Matrix(form)) for name, form in forms.items() if not form.empty()]

    @cached_property
    def _second_derivatives(self) -> tuple[fem.Function, list[tuple[slice, slice, Matrix]]]:
        """A holder for p, and the non-zero upper blocks of the Hessian of p·R in w."""
        adjoint = fem.Function(self.state.function_space)
        parts = [slice(0, self.size)]
        parts += [
            slice(self.size + s.start, self.size + s.stop) for s in self.unknowns.slices.values()
        ]
        blocks = second_derivatives(self.form, self.functions, adjoint)
        return adjoint, [(parts[row], parts[column], Matrix(form)) for row, column, form in blocks]


def linear_options(options: Options) -> Options:
    """Those of a PDE's options that are for its linear solves."""
    return {name: value for name, value in options.items() if not name.startswith("snes_")}


def checked_residual(
    form: object, test: ufl.Argument, functions: list[fem.Function], call: str
) -> ufl.Form:
    """What a user's `call` returned, ready to be differentiated in `functions`. Collective."""
    if isinstance(form, ufl.Form) and len(form.arguments()) > 1:
        raise InputError("the residual has a TrialFunction: write it with its argument u instead")
    if not isinstance(form, ufl.Form) or form.arguments() != (test,):
        raise InputError(
            f"{call} must return a UFL form in p, with every term multiplied by a "
            f"measure such as ufl.dx; it returned a {type(form).__name__}"
        )
    check_tags(form, test.ufl_function_space().mesh, "the residual")
    try:
        form = with_sides(with_fixed_quadrature(form), functions)
    except ArityMismatch as error:
        raise InputError(f"every term of the residual must be linear in p: {error}") from error
    check_sides(form, functions, "the residual")
    return form
