"""A transient residual's derivatives in the unknowns, each assembled in the cheapest way."""

from functools import cached_property, partial

import numpy as np
import ufl
from dolfinx import fem
from ufl.algorithms import expand_derivatives

from oedtoolkit.fem.forms.assembly import Matrix
from oedtoolkit.fem.forms.compiling import differentiate, second_derivatives, with_zeros
from oedtoolkit.fem.forms.reuse import Shared, form_key
from oedtoolkit.fem.stepping.kept import BYTES_PER_ENTRY, KeptMatrix
from oedtoolkit.fem.stepping.probing import Colouring, ProbedMatrix, ProbedSum, Tensor
from oedtoolkit.fem.stepping.step import Symbols

type AtSteps = KeptMatrix | ProbedMatrix

# Probing takes about this many assemblies for each entry of the longest row, and may take so many
# bytes.
COLOURS_PER_ENTRY, PROBING_BYTES = 1.5, 2**28


class Derivatives:
    """Collective. Blocks are numbered as u, u_t and then each part of z.

    Args:
        operator: The form of a linear PDE's step, whose derivatives may then be probed.
        steps: How many a run has.
    """

    def __init__(
        self,
        form: ufl.Form,
        symbols: Symbols,
        shared: Shared,
        operator: ufl.Form | None,
        steps: int,
    ) -> None:
        self._form, self._symbols, self._shared = form, symbols, shared
        self._operator, self._steps, self._moving = operator, steps, [symbols.state, symbols.rate]

    def kept(self, form: ufl.Form) -> KeptMatrix:
        """Shared with other experiments, unless it depends on their different states."""
        make = partial(KeptMatrix, form, self._symbols)
        own = {*self._moving, self._symbols.adjoint} & set(form.coefficients())
        return make() if own else self._shared.get((KeptMatrix, form_key(form)), make)

    @cached_property
    def first(self) -> list[tuple[slice, AtSteps]]:
        """Terms of ∂R/∂z, each with the entries of z that it acts on."""
        unknowns, terms = self._symbols.unknowns, []
        for name, function in unknowns.functions.items():
            rest, linear = self._split(differentiate(self._form, function))
            matrices: list[AtSteps] = [
                *map(self.kept, rest),
                *(self._probed(*each) for each in linear),
            ]
            terms += [(unknowns.slices[name], matrix) for matrix in matrices]
        return terms

    @cached_property
    def second(self) -> tuple[list[tuple[int, int, AtSteps]], list[tuple[int, int, ProbedSum]]]:
        """Upper blocks of the Hessian of p·R: terms for each step, and sums over the steps."""
        symbols, colouring = self._symbols, self._colouring
        functions = [*self._moving, *symbols.unknowns.functions.values()]
        each_step: list[tuple[int, int, AtSteps]] = []
        sums = []
        for row, column, form in second_derivatives(self._form, functions, symbols.adjoint):
            if colouring and row < len(self._moving) and not self._is_timed(form):
                each_step.append((row, column, self._probed(form, symbols.adjoint)))
                continue
            rest, linear = self._split(form)
            each_step += [(row, column, self.kept(part)) for part in rest]
            sums += [
                (row, column, ProbedSum(part, symbols, x, colouring))
                for part, x in linear
                if colouring
            ]
        return each_step, sums

    def _split(self, form: ufl.Form) -> tuple[list[ufl.Form], list[tuple[ufl.Form, fem.Function]]]:
        """Terms to assemble at each step, and terms to probe, with what each is linear in."""
        moving = [each for each in self._moving if not form.empty() and each in form.coefficients()]
        if moving and self._colouring:
            linear = [
                (expand_derivatives(ufl.derivative(form, each, each)), each) for each in moving
            ]
            if not any(self._is_timed(part) for part, _ in linear):
                rest = with_zeros(form, moving)
                return [] if rest.empty() else [rest], linear
        return [] if form.empty() else [form], []

    def _probed(self, form: ufl.Form, function: fem.Function) -> ProbedMatrix:
        assert self._colouring
        tensor = self._shared.get(
            (Tensor, form_key(form)), partial(Tensor, form, function, self._colouring)
        )
        return ProbedMatrix(form, self._symbols, tensor)

    def _is_timed(self, form: ufl.Form) -> bool:
        return any(map(self._symbols.clock.drives, form.constants()))

    @cached_property
    def _colouring(self) -> Colouring | None:
        """None unless probing pays."""
        if self._operator is None or self._symbols.unknowns.comm.size > 1:
            return None
        pattern = Matrix(self._operator).assemble().as_sparse()
        colours = COLOURS_PER_ENTRY * np.diff(pattern.indptr).max()
        if colours >= self._steps or colours * BYTES_PER_ENTRY * pattern.nnz > PROBING_BYTES:
            return None
        return self._shared.get((Colouring, form_key(self._operator)), partial(Colouring, pattern))
