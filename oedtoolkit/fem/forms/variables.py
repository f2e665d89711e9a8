"""The Functions that stand for the state and the unknowns in a user's UFL."""

from typing import Any

import ufl
from dolfinx import fem


class Variable(fem.Function):
    """A Function whose parts are UFL expressions of it.

    Those of DOLFINx are new Functions on the same numbers. UFL would take them for known data, and
    every derivative would miss them.
    """

    def sub(self, i: int) -> Any:
        return self.split()[i]

    def split(self) -> tuple[Any, ...]:
        return ufl.split(self)
