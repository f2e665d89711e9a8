"""Draws that are thought to be near the posterior, such as a surrogate's."""

from collections.abc import Callable
from typing import NamedTuple

from oedtoolkit.core.arrays import Floats, Indices


class Guide(NamedTuple):
    """They only say where to look, so a poor guide costs solves and never changes the answer.

    Attributes:
        identity: A text that differs between guides, for checkpoints.
        size: How many draws there are.
        parameters: Gives some of them as a block of z. Collective on the mesh.
    """

    identity: str
    size: int
    parameters: Callable[[Indices], Floats]
