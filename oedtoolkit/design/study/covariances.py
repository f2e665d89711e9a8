"""The prior covariance C of an outside model's parameters: dense, sparse or an operator."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.linalg.lapack import dpotrf

from oedtoolkit.core.arrays import Floats, Indices, finite
from oedtoolkit.core.errors import InputError
from oedtoolkit.design.criteria.triangular import pivoted_root

# An operator's diagonal takes one product for each parameter, and is found for up to so many.
MOST_PROBED = 10_000
# A dense covariance of up to this size is factorised, to see that it is one.
MOST_FACTORISED = 2_000
# Above this share of non-zero entries, dense products are the faster.
DENSE = 0.1

type Matrix = Any
"""A float64 array of two axes, dense or sparse."""


class PriorCovariance:
    """Nothing of size parameters² is made, unless it was given.

    Args:
        stated: A matrix; variances, one for all or one each; or what multiplies a vector by C.
        size: The number of parameters.
        variances: An operator's diagonal, if it is known.

    Attributes:
        dense: Whether all of its entries were given.
    """

    def __init__(self, stated: Any, size: int, variances: ArrayLike | None = None) -> None:
        self.size, self._variances = size, None
        self._matrix: Matrix = None
        self._product: Any = getattr(stated, "matvec", stated if callable(stated) else None)
        if self._product is None and variances is not None:
            raise InputError("variances= goes with an operator: a matrix has its own diagonal")
        if self._product is None and not sparse.issparse(stated) and np.ndim(stated) < 2:
            stated = sparse.diags_array(_variances(stated, size))
        if self._product is None:
            self._matrix = stated = as_matrix(stated, "the covariance")
            variances = self._matrix.diagonal()
        if (shape := tuple(getattr(stated, "shape", (size, size)))) != (size, size):
            raise InputError(
                f"the Jacobian has {size:,} columns, one for each parameter, but the covariance "
                f"has shape {shape}"
            )
        if variances is not None:
            self._variances = _variances(variances, size)
        self.dense = isinstance(self._matrix, np.ndarray)
        self._check()

    @cached_property
    def variances(self) -> Floats | None:
        """Its diagonal, (size,); None for a large operator that came without it."""
        if self._variances is not None or self.size > MOST_PROBED:
            return self._variances
        return _variances([self._column(n)[n] for n in range(self.size)], self.size)

    def stays_sparse(self, rows: Matrix) -> bool:
        """Whether `times` gives a sparse matrix for these."""
        return sparse.issparse(rows) and sparse.issparse(self._matrix)

    def times(self, rows: Matrix) -> Matrix:
        """Rows (k, size) times C."""
        if self._matrix is not None:
            return rows @ self._matrix
        rows, products = rows.tocsr() if sparse.issparse(rows) else rows, np.empty(rows.shape)
        for n, product in enumerate(products):
            product[:] = self._applied(dense(rows[[n]])[0])
        return products

    def among(self, entries: Indices) -> Floats:
        """The covariance of some parameters, (k, k)."""
        if self._matrix is not None:
            return dense(self._matrix[np.ix_(entries, entries)])
        return np.array([self._column(n)[entries] for n in entries])

    def factor(self, rows: Matrix, entries: Indices) -> Floats:
        """F, for which F Fᵀ is the covariance that some parameters give to rows (k, size)."""
        if self._diagonal:
            return dense(rows[:, entries]) * np.sqrt(self._matrix.diagonal()[entries])
        return rows[:, entries] @ pivoted_root(self.among(entries))

    def reaches_beyond(self, entries: Indices) -> bool:
        """Whether some parameters are correlated with any of the others."""
        if self._diagonal or len(entries) == self.size:
            return False
        probe = np.zeros((1, self.size))
        probe[0, entries] = np.random.default_rng(0).standard_normal(len(entries))
        return bool(np.delete(self.times(probe)[0], entries).any())

    @cached_property
    def _diagonal(self) -> bool:
        if self._matrix is None:
            return False
        filled = np.count_nonzero(self._matrix) if self.dense else self._matrix.count_nonzero()
        return bool(filled == np.count_nonzero(self._matrix.diagonal()))

    def _column(self, entry: int) -> Floats:
        return self._applied((np.arange(self.size) == entry).astype(np.float64))

    def _applied(self, vector: Floats) -> Floats:
        # One vector at a time: a product that was written for (size,) may broadcast (size, 1).
        product = finite(self._product(vector), "the covariance operator's product")
        if product.size != self.size:
            raise InputError(
                f"the covariance operator must give {self.size:,} numbers, not {product.shape}"
            )
        return product.ravel()

    def _check(self) -> None:
        if self.dense and self.size <= MOST_FACTORISED:
            valid = is_covariance(self._matrix, thoroughly=True)
        else:
            probes = np.random.default_rng(0).standard_normal((4, self.size))
            valid = is_covariance(self.times(probes) @ probes.T, thoroughly=True)
        if not valid:
            raise InputError(
                "the covariance must be symmetric and positive semi-definite. If this is its "
                "factor L, give L Lᵀ"
            )


def as_matrix(stated: Any, what: str) -> Matrix:
    """A finite matrix, which is sparse only if that pays."""
    if not sparse.issparse(stated):
        matrix = finite(stated, what)
    else:
        matrix = sparse.csc_array(stated)
        matrix.data = finite(matrix.data, what)
    if matrix.ndim != 2 or 0 in matrix.shape:
        raise InputError(f"{what} must be a matrix, not of shape {matrix.shape}")
    return dense(matrix) if matrix.size > DENSE * np.prod(matrix.shape) else matrix


def dense(matrix: Matrix) -> Floats:
    """As an array."""
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def is_covariance(gram: Floats, thoroughly: bool) -> bool:
    """Whether it is symmetric with no negative variance; and if `thoroughly`, semi-definite."""
    # The floor keeps round-off in a reading that hardly varies from counting.
    scale = np.sqrt(np.abs(gram.diagonal()) + 1e-9 * np.abs(gram.diagonal()).max() + 1e-300)
    correlation = gram / scale / scale[:, None]
    if np.abs(correlation - correlation.T).max() > 1e-5 or correlation.diagonal().min() < -1e-4:
        return False
    return not thoroughly or not dpotrf(correlation + 1e-4 * np.eye(len(gram)))[1]


def _variances(stated: ArrayLike, size: int) -> Floats:
    variances = finite(stated, "the prior variances")
    if variances.shape not in ((), (size,)):
        raise InputError(
            f"the Jacobian has {size:,} columns, one for each parameter, but there are "
            f"{variances.size:,} variances"
        )
    if variances.min() < 0:
        raise InputError(f"a prior variance cannot be negative, as {variances.min():g} is")
    return np.broadcast_to(variances, size).copy()
