"""When one assembled form can serve again: for other values of the unknowns, or another PDE."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import ufl
from dolfinx.mesh import Mesh
from mpi4py.MPI import Intracomm
from ufl.algorithms.analysis import extract_coefficients, extract_constants

from oedtoolkit.core.arrays import Floats
from oedtoolkit.parallel.collectives import everywhere

type Ignored = Callable[[object], bool]


class Data:
    """The numbers that some forms or expressions depend on: their mesh, Functions and Constants.

    Args:
        ignored: Says which of them to leave out.
    """

    def __init__(self, mesh: Mesh, sources: Sequence[Any], ignored: Ignored) -> None:
        self._mesh = mesh
        self._constants, self._functions = (
            [each for source in sources for each in extract(source) if not ignored(each)]
            for extract in (extract_constants, extract_coefficients)
        )
        self._seen = np.zeros(0)

    def arrays(self) -> list[Floats]:
        """This rank's values of the Constants and Functions."""
        return [each.value for each in self._constants] + [each.x.array for each in self._functions]

    def unchanged(self) -> bool:
        """Whether they are as when this was last asked. Collective."""
        before, self._seen = (
            self._seen,
            np.concatenate([self._mesh.geometry.x, *self.arrays()], axis=None),
        )
        return everywhere(self._mesh.comm, np.array_equal(before, self._seen))


class FormData(Data):
    """Those of one form that has a test function."""

    def __init__(self, form: ufl.Form, ignored: Ignored = lambda x: False) -> None:
        super().__init__(form.arguments()[0].ufl_function_space().mesh, [form], ignored)


def form_key(form: ufl.Form) -> Hashable:
    """What two forms have in common if they are the same in the same Functions and Constants."""
    held = [*form.coefficients(), *form.constants()]
    held += [argument.ufl_function_space() for argument in form.arguments()]
    held += [integral.subdomain_data() for integral in form.integrals()]
    return form.signature(), tuple(map(id, held))


class Shared:
    """Objects that several experiments can use together, by what defines them."""

    def __init__(self, comm: Intracomm) -> None:
        self._comm = comm
        self._made: list[tuple[Hashable, Any]] = []

    def get[T](self, key: Hashable, make: Callable[[], T]) -> T:
        """The one with this key on every rank, made now if there is none. Collective."""
        for other, made in self._made:
            if everywhere(self._comm, other == key):
                return made
        self._made.append((key, made := make()))
        return made
