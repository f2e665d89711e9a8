"""A solution belongs to the values that the user's Constants and Functions had when it was made."""

import zlib

import numpy as np
import ufl

from oedtoolkit.core.errors import InputError
from oedtoolkit.fem.forms.reuse import FormData, Ignored
from oedtoolkit.fem.solve.boundary import Boundary
from oedtoolkit.parallel.collectives import everywhere


class Stamps:
    """Checksums of the user's data in a residual and its boundary conditions.

    Args:
        own: Says which of the form's Functions and Constants are the toolkit's.
    """

    def __init__(self, form: ufl.Form, boundary: Boundary, own: Ignored) -> None:
        self._data, self._boundary = FormData(form, own), boundary
        self._comm = form.arguments()[0].ufl_function_space().mesh.comm

    def now(self) -> int:
        """That of this rank's present values. Not collective."""
        arrays = [*self._data.arrays(), *self._boundary.arrays()]
        return zlib.crc32(np.concatenate(arrays, axis=None).tobytes())

    def holds(self, stamp: int) -> bool:
        """Whether nothing has changed since `now` gave this. Collective."""
        return everywhere(self._comm, self.now() == stamp)

    def require(self, stamp: int) -> None:
        """Refuse to go on if anything has. Collective."""
        if not self.holds(stamp):
            raise InputError(
                "the PDE's Constants or Functions have changed since this solution was made: set "
                "them back, or solve again"
            )
