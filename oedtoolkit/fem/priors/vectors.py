"""Priors on a number or a vector, each a smooth transform of independent standard normals z."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from typing import Self

import numpy as np
import ufl
from dolfinx import fem
from dolfinx.mesh import Mesh
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from oedtoolkit.core.arrays import Floats, finite, positive
from oedtoolkit.core.errors import InputError

type Expr = ufl.core.expr.Expr


class VectorPrior(ABC):
    """The distribution of g(offset + scale·z) or offset + scale·g(z), for an entrywise map g.

    Attributes:
        shape: () for a number, (size,) for a vector.
    """

    def __init__(self, offset: Floats, scale: Floats) -> None:
        if max(offset.ndim, scale.ndim) > 1 or len({offset.size, scale.size} - {1}) > 1:
            raise InputError(
                f"a {type(self).__name__} prior takes numbers or vectors of one length, not "
                f"shapes {offset.shape} and {scale.shape}"
            )
        self._offset, self._scale = np.broadcast_arrays(offset, scale)
        self.shape, self.size = self._offset.shape, self._offset.size

    @property
    def arguments(self) -> tuple[Floats, Floats]:
        """The offset and the scale."""
        return self._offset, self._scale

    def select(self, entry: int) -> Self:
        """The prior of one entry."""
        return self._with(np.array(self._offset[entry]), np.array(self._scale[entry]))

    def joined(self, priors: Sequence[Self]) -> Self:
        """The prior of a vector, from those of its entries, which are of this type."""
        return self._with(*np.transpose([each.arguments for each in priors]))

    def _with(self, offset: Floats, scale: Floats) -> Self:
        other = copy(self)
        VectorPrior.__init__(other, offset, scale)
        return other

    @abstractmethod
    def value(self, z: Floats) -> Floats:
        """The unknown at z, (..., size)."""

    @abstractmethod
    def normal(self, value: Floats) -> Floats:
        """The z that gives a value; NaN outside the prior's support."""

    @abstractmethod
    def entry(self, offset: Expr, scale: Expr, z: Expr) -> Expr:
        """`value` for one entry, in UFL."""

    def symbol(self, mesh: Mesh, z: list[Expr]) -> Expr:
        """The unknown in UFL. It uses Constants, so changing the prior needs no recompiling."""
        offsets, scales = (fem.Constant(mesh, x.flatten()) for x in (self._offset, self._scale))
        entries = [self.entry(offsets[i], scales[i], z[i]) for i in range(self.size)]
        return ufl.as_vector(entries) if self.shape else entries[0]


class Normal(VectorPrior):
    """A number, or a vector of independent entries, with a normal prior.

    Args:
        mean: A number, or one for each entry of a vector.
        std: The standard deviation, likewise.
    """

    def __init__(self, mean: ArrayLike = 0.0, std: ArrayLike = 1.0) -> None:
        super().__init__(finite(mean, "the prior's mean"), _spread(std, "std"))

    def value(self, z: Floats) -> Floats:
        return self._offset + self._scale * z

    def normal(self, value: Floats) -> Floats:
        return (value - self._offset) / self._scale

    def entry(self, offset: Expr, scale: Expr, z: Expr) -> Expr:
        return offset + scale * z


class LogNormal(VectorPrior):
    """A positive number, or a vector of independent ones, whose logarithm is normal.

    Args:
        median: A number, or one for each entry of a vector.
        log_std: The standard deviation of the natural logarithm, likewise.
    """

    def __init__(self, median: ArrayLike, log_std: ArrayLike) -> None:
        centre = np.log(positive(median, "the prior's median"))
        super().__init__(centre, _spread(log_std, "log_std"))

    def value(self, z: Floats) -> Floats:
        return np.exp(self._offset + self._scale * z)

    def normal(self, value: Floats) -> Floats:
        return (np.log(np.where(value > 0, value, np.nan)) - self._offset) / self._scale

    def entry(self, offset: Expr, scale: Expr, z: Expr) -> Expr:
        return ufl.exp(offset + scale * z)


class Uniform(VectorPrior):
    """A number, or a vector of independent entries, that is equally likely anywhere in a range.

    Args:
        low: The least value: a number, or one for each entry of a vector.
        high: The greatest value, likewise.
    """

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        super().__init__(finite(low, "the prior's low"), finite(high, "the prior's high"))
        self._scale = positive(self._scale - self._offset, "the prior's high − low")

    def value(self, z: Floats) -> Floats:
        return self._offset + self._scale * ndtr(z)

    def normal(self, value: Floats) -> Floats:
        # The bounds map to z = ±∞, but ±8.3 already reaches them in double precision.
        return np.clip(ndtri((value - self._offset) / self._scale), -8.3, 8.3)

    def entry(self, offset: Expr, scale: Expr, z: Expr) -> Expr:
        return offset + scale * (1 + ufl.erf(z / np.sqrt(2))) / 2


def _spread(given: ArrayLike, name: str) -> Floats:
    if not finite(given, f"the prior's {name}").all():
        raise InputError(
            f"the prior's {name} must be positive, not 0. For a known value, write a plain number "
            "in place of the prior, in the residual or in the dict of Zones"
        )
    return positive(given, f"the prior's {name}")
