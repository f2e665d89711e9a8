"""Groups of runs with a clear gap between them, as a switch or a threshold makes.

No smooth network can put a gap in its draws, so each group gets a label of its own.
"""

import numpy as np
import torch
from scipy.linalg import polar

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.surrogate.devices import floats
from oedtoolkit.surrogate.encoding.basis import leading_modes

MOST_REGIMES = 8
# A gap must be wider than the spans of so many runs on its two sides, together. In a continuous
# law, one spacing in a billion is.
NEIGHBOURS = 15
# Gaps are sought among so many leading modes.
MODES = 24
ICA_STEPS, MEANS_STEPS = 40, 12


def find_regimes(table: Floats, settings: Floats) -> Indices:
    """A label (n,) for each of some runs (n, numbers), from 0 for the commonest.

    Args:
        settings: Recorded unknowns (n, ·). A gap that is only that between the few values at
            which some were run, as on a grid, is no regime. That of a switch, with two, is.
    """
    few = [2 < len(np.unique(column)) < len(column) / 10 for column in settings.T]
    levels = np.unique(settings[:, few], axis=0, return_inverse=True)[1]
    waiting, groups = [np.arange(len(table))], list[Indices]()
    while waiting:
        rows, room = waiting.pop(0), len(waiting) + len(groups) + 1 < MOST_REGIMES
        if room and (side := _split(table[rows], levels[rows])) is not None:
            waiting += [rows[side], rows[~side]]
        else:
            groups.append(rows)
    labels = np.empty(len(table), np.intp)
    for label, rows in enumerate(sorted(groups, key=len, reverse=True)):
        labels[rows] = label
    return labels


def _split(table: Floats, levels: Indices) -> np.ndarray | None:
    """Which runs are on one side of the clearest gap, if there is one."""
    centred = table - table.mean(axis=0)
    if len(table) <= 2 * NEIGHBOURS + 2 or np.linalg.norm(centred) <= 1e-9 * np.linalg.norm(table):
        return None
    modes = floats(leading_modes(torch.from_numpy(centred).float(), min(MODES, len(table) // 30)))
    whitened = np.linalg.qr(centred @ modes)[0] * len(table) ** 0.5
    projections = whitened @ _parting_axes(whitened)
    ranked = np.sort(projections, axis=0)
    size = NEIGHBOURS
    gaps = np.diff(ranked[size:-size], axis=0)
    # Round-off must not count as a gap between runs that are the same.
    spans = ranked[2 * size + 1 :] - ranked[: -2 * size - 1] - gaps + 0.1
    ratios = gaps / spans
    for column in np.argsort(-ratios.max(axis=0)):
        if ratios[(place := ratios[:, column].argmax()), column] < 1:
            break
        side = projections[:, column] > ranked[size + place, column]
        if np.intersect1d(levels[side], levels[~side]).size:
            return side
    return None


def _parting_axes(whitened: Floats) -> Floats:
    """Unit columns along which the runs come nearest to falling into two groups."""
    # The starts are the modes, independent components, and the runs that are farthest out.
    farthest = whitened[np.argsort((whitened**2).sum(axis=1))[-MODES:]].T
    independent = [_independent(whitened, skewed) for skewed in (True, False)]
    axes = np.hstack([np.eye(whitened.shape[1]), *independent, farthest])
    for _ in range(MEANS_STEPS):  # Two-means, which ends on the axis between two groups.
        along = whitened @ axes
        axes = _unit(whitened.T @ (along > _threshold(along)))
    return axes


def _independent(whitened: Floats, skewed: bool) -> Floats:
    """Axes (modes, modes) by symmetric FastICA, on skewness or else on the usual log cosh."""
    axes = np.eye(whitened.shape[1])
    for _ in range(ICA_STEPS):
        along = whitened @ axes
        contrast = along**2 if skewed else np.tanh(along)
        slope = 0 if skewed else 1 - (contrast**2).mean(axis=0)
        axes = polar(whitened.T @ contrast / len(along) - slope * axes)[0]
    return axes


def _threshold(along: Floats) -> Floats:
    """Otsu's, for each centred column: the cut that leaves the least variance on its two sides."""
    ranked, below = np.sort(along, axis=0)[:-1], np.arange(1, len(along))[:, None]
    between = ranked.cumsum(axis=0) ** 2 / (below * (len(along) - below))
    return np.take_along_axis(ranked, between.argmax(axis=0)[None], axis=0)


def _unit(columns: Floats) -> Floats:
    return columns / (np.linalg.norm(columns, axis=0) + 1e-300)
