"""Determinants and traces of a matrix as each site in turn is added to a design."""

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices


def log_determinants(lower: Floats) -> Floats:
    """log det of L Lᵀ, for a stack of Cholesky factors L."""
    return 2 * np.log(lower.diagonal(axis1=-2, axis2=-1)).sum(axis=-1)


class Border:
    """Stacks of positive definite matrices [[B, c], [cᵀ, d]], with one border (c, d) per site.

    B is factorised once, and each site costs a Schur complement. Results at the sites of `base`
    are meaningless.

    Args:
        base: The k sites that make up B.
        rows: Their rows against all sites, (stack, kw, sites × w).
        own: Each site's d, (stack, sites, w, w).
    """

    def __init__(self, base: Indices, rows: Floats, own: Floats) -> None:
        stack, sites, width, _ = own.shape
        self._by_site = (stack, len(base) * width, sites, width)
        self._columns = (base[:, None] * width + np.arange(width)).ravel()
        self._root = np.linalg.cholesky(rows[:, :, self._columns])
        self._inverse_root = np.linalg.inv(self._root)
        self._whitened = self._inverse_root @ rows
        self._schur = own - self._pair(self._whitened, self._whitened)
        self._schur[:, base] = np.eye(width)

    def log_determinants(self) -> Floats:
        """The log-determinant of each bordered matrix, (stack, sites)."""
        if self._schur.shape[-1] > 1:
            added = log_determinants(np.linalg.cholesky(self._schur))
        elif self._schur.min() > 0:
            added = np.log(self._schur[..., 0, 0])
        else:
            raise np.linalg.LinAlgError("a Schur complement is not positive")
        return log_determinants(self._root)[:, None] + added

    def traces_of_inverse_times(self, rows: Floats, own: Floats) -> Floats:
        """tr(self⁻¹ X), (stack, sites). X has this matrix's layout; its stack size may be 1."""
        base = rows[:, :, self._columns]
        weights = self._inverse_root.mT @ self._whitened
        cross = self._pair(weights, np.broadcast_to(rows, weights.shape))
        left_over = own - cross - cross.mT + self._pair(weights, base @ weights)
        if self._schur.shape[-1] > 1:
            added = np.linalg.solve(self._schur, left_over).trace(axis1=-2, axis2=-1)
        else:
            added = (left_over / self._schur)[..., 0, 0]
        shared = ((self._inverse_root @ base) * self._inverse_root).sum(axis=(1, 2))
        return shared[:, None] + added

    def _pair(self, left: Floats, right: Floats) -> Floats:
        """leftᵀ right site by site, (stack, sites, w, w)."""
        left, right = left.reshape(self._by_site), right.reshape(self._by_site)
        if self._by_site[-1] < 4:  # Products of such thin matrices are slower one by one.
            return np.einsum("sanv,sanw->snvw", left, right)
        return left.transpose(0, 2, 3, 1) @ right.swapaxes(1, 2)
