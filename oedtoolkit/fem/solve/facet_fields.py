"""A field that lives on facets must not be used off them, where the cells would set its value."""

import numpy as np
import ufl
from dolfinx import fem
from ufl.algorithms import extract_coefficients

from oedtoolkit.core.errors import InputError
from oedtoolkit.fem.forms.assembly import assign
from oedtoolkit.fem.forms.hosts import Hosts
from oedtoolkit.fem.mesh.locating import Located
from oedtoolkit.fem.priors.unknowns import Unknowns
from oedtoolkit.fem.sensors.sampling import sampled_values

# A point may be about this share of a cell from the facets, as one on a curved surface is.
NEAR = 0.1


def check_integrals(unknowns: Unknowns, form: ufl.Form) -> None:
    """Refuse such a field in an integral over cells, or at points off its facets. Collective."""
    for integral in form.integrals_by_type("cell"):
        if isinstance(hosts := integral.subdomain_data(), Hosts):
            check_points(unknowns, integral.integrand(), hosts.located, "at_points")
        elif used := _used(unknowns, integral.integrand()):
            raise InputError(
                f"the unknown {used[0]} lives on facets, so it has no meaning in an integral over "
                "dx: use ds or dS, or give its prior cells= in place of facets="
            )


def check_points(
    unknowns: Unknowns, expression: ufl.core.expr.Expr, located: Located, what: str
) -> None:
    """Refuse an expression, called `what`, that takes such a field off its facets. Collective."""
    for name in _used(unknowns, expression):
        support, space = unknowns.fields[name].support, unknowns.functions[name].function_space
        on_facets = assign(fem.Function(space), support.extended(support.values(1.0, name)))
        if (off := np.abs(sampled_values(on_facets, located)[:, 0] - 1) > NEAR).any():
            raise InputError(
                f"the unknown {name} lives on facets, but {what} takes it off them, where it has "
                f"no meaning, at {off.sum():,} of {len(off):,} points"
            )


def _used(unknowns: Unknowns, expression: ufl.core.expr.Expr) -> list[str]:
    names = [name for name, field in unknowns.fields.items() if field.on_facets]
    return [name for name in names if unknowns.functions[name] in extract_coefficients(expression)]
