"""Built-in problems. Each is a function `build(comm, **settings)`, written on the public API."""

from oedtoolkit.problems.boundary_value import build as bvp
from oedtoolkit.problems.contaminant_plume import build as plume
from oedtoolkit.problems.darcy_flow import build as darcy
from oedtoolkit.problems.point_source import build as source
from oedtoolkit.problems.pumping_tests import build as pumping
from oedtoolkit.problems.subsurface_flow import build as subsurface

__all__ = ["bvp", "darcy", "plume", "pumping", "source", "subsurface"]
