"""Built-in problems. Each is a function `build(comm, **settings)`, written on the public API."""

from oedtoolkit.problems.boundary_value import build as bvp
from oedtoolkit.problems.darcy_flow import build as darcy
from oedtoolkit.problems.point_source import build as source
from oedtoolkit.problems.subsurface_flow import build as subsurface

__all__ = ["bvp", "darcy", "source", "subsurface"]
