"""The picture of a posterior."""

import math

import numpy as np
from matplotlib.figure import Figure

from oedtoolkit.core.results.posterior import Posterior
from oedtoolkit.report.canvas import Canvas
from oedtoolkit.report.style import ACCENT, CHOSEN, PLAIN, new_figure

MOST_VECTOR_ENTRIES = 24


def posterior_figure(posterior: Posterior) -> Figure:
    """Each field's mean and standard deviation, then intervals for the vectors' entries."""
    summary, read = posterior.summary, posterior.observations.sites.points
    domain, panels = summary.domain, summary.components().items()
    entries = list(summary.entries.items())[:MOST_VECTOR_ENTRIES]
    heights = [3.8] * len(panels) + [0.9 * math.ceil(len(entries) / 2) + 0.4] * bool(entries)
    figure = new_figure(10, sum(heights))
    rows = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]
    for row, (name, (mean, std)) in zip(rows, panels, strict=False):
        sides = [("mean", mean, "viridis"), ("standard deviation", std, "cividis")]
        for column, (title, values, colours) in enumerate(sides, 1):
            canvas = Canvas(row, (1, 2, column), domain, read)
            canvas.field(values, name, cmap=colours)
            canvas.marks(read, s=22, color=CHOSEN, edgecolors="white", linewidths=0.6)
            canvas.axes.set_title(title)
    if entries:
        rows[-1].suptitle("mean ± 2 standard deviations")
    for place, (name, (mean, std)) in enumerate(entries, 1):
        axes = rows[-1].add_subplot(math.ceil(len(entries) / 2), 2, place)
        axes.errorbar(mean, 0, xerr=2 * np.asarray(std), fmt="o", color=ACCENT, capsize=4)
        axes.set_yticks([0], [name], **PLAIN)
    return figure
