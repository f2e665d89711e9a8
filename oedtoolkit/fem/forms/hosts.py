"""Integrals over the few cells that hold some points, in one form with a user's own tags."""

from dataclasses import dataclass

import numpy as np
import ufl
from dolfinx import fem

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.fem.mesh.locating import Located


@dataclass(frozen=True, eq=False)
class Hosts:
    """The `subdomain_data` of such an integral.

    Attributes:
        points: Their coordinates, (n, dim).
        located: Their places on the mesh.
        cells: This rank's cells to integrate over.
        numbers: All that defines the integral's quadrature rule, the same on every rank.
    """

    points: Floats
    located: Located
    cells: Indices
    numbers: list[Floats]

    def ufl_id(self) -> int:
        return id(self)


class PointWeights(fem.Function):
    """Quadrature weights, which have a meaning only in the `Hosts` of their integral."""


def with_one_tagging(form: ufl.Form) -> ufl.Form:
    """The form with one list of tagged cells for all its integrals, as dolfinx needs."""
    over_cells = form.integrals_by_type("cell")
    others = [each for each in over_cells if not isinstance(each.subdomain_data(), Hosts)]
    if len(others) == len(over_cells):
        return form
    tagged = _listed(others)
    integrals = [each for each in form.integrals() if each.integral_type() != "cell"]
    integrals += [each.reconstruct(subdomain_data=tagged) for each in others]
    for integral in over_cells:
        if isinstance(hosts := integral.subdomain_data(), Hosts):
            tag = 1 + max((tag for tag, _ in tagged), default=0)
            tagged.append((tag, hosts.cells.astype(np.int32)))
            integrals.append(integral.reconstruct(subdomain_id=tag, subdomain_data=tagged))
    return ufl.Form(integrals)


def _listed(integrals: list[ufl.Integral]) -> list[tuple[int, Indices]]:
    """This rank's cells for each tag that some integrals use."""
    given = (each.subdomain_data() for each in integrals if each.subdomain_data() is not None)
    ids = [each.subdomain_id() for each in integrals if not isinstance(each.subdomain_id(), str)]
    used = sorted({int(tag) for each in ids for tag in np.ravel(each)})
    return fem.forms.get_integration_domains(fem.IntegralType.cell, next(given, None), used)
