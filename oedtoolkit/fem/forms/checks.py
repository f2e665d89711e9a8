"""Mistakes in a user's UFL that DOLFINx does not report: steps, and tags that match nothing."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import ufl
from dolfinx.mesh import Mesh, MeshTags
from ufl.algorithms import extract_coefficients
from ufl.algorithms.analysis import extract_type
from ufl.classes import Condition

from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.fem.forms.hosts import Hosts


def switches_on(source: ufl.Form | ufl.core.expr.Expr, function: ufl.Coefficient) -> bool:
    """Whether a condition, such as that of `ufl.sign`, tests the function.

    A step's derivative is zero, so differentiating does not reveal this dependence.
    """
    return any(function in extract_coefficients(test) for test in extract_type(source, Condition))


def check_tags(form: ufl.Form, mesh: Mesh, what: str) -> None:
    """Refuse an integral over a tag that nothing has, which dolfinx takes as zero. Collective."""
    integrals = [x for x in form.integrals() if not isinstance(x.subdomain_data(), Hosts)]
    # dolfinx shares one measure's tags among all the integrals of its type.
    shared: dict[str, Any] = {}
    for integral in integrals:
        kind, tags = integral.integral_type(), integral.subdomain_data()
        if tags is not None and shared.setdefault(kind, tags) is not tags:
            raise InputError(
                f"{what} has integrals ({kind}) whose measures have different subdomain_data: "
                "put all their tags in one MeshTags"
            )
    for integral in integrals:
        wanted, tags = integral.subdomain_id(), shared.get(integral.integral_type())
        if isinstance(wanted, str):
            continue
        term = f"{what} has an integral ({integral.integral_type()}) over tag {wanted}"
        if tags is None:
            raise InputError(f"{term}, but its measure has no tags: give it subdomain_data")
        if isinstance(tags, MeshTags):
            present = np.unique(np.concatenate(mesh.comm.allgather(np.unique(tags.values))))
            if not np.isin(wanted, present).all():
                raise InputError(f"{term}, but its measure's tags are: {listing(present)}")


def required_arguments(function: Callable[..., Any]) -> int:
    """How many a user's function needs. Those with defaults are its own affair."""
    parameters = inspect.signature(function).parameters.values()
    named = [each for each in parameters if each.kind is not each.VAR_KEYWORD]
    return sum(each.default is each.empty for each in named)


def holds_ufl(value: Any) -> bool:
    """Whether it is UFL, or lists with some in them."""
    if isinstance(value, list | tuple):
        return any(map(holds_ufl, value))
    return isinstance(value, ufl.core.expr.Expr)
