"""The picture of a posterior."""

import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure, FigureBase

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.results.posterior import Posterior
from oedtoolkit.report import fit
from oedtoolkit.report.canvas import Canvas
from oedtoolkit.report.style import ACCENT, CHOSEN, GROUND, PLAIN, new_figure, wrapped

MOST_HISTOGRAMS, COLUMNS, BINS = 24, 4, 30


def posterior_figure(posterior: Posterior) -> Figure:
    """Each field's mean and standard deviation, each number's histogram, and the fit.

    It is not collective once the posterior's `summary` has been made.
    """
    summary, read = posterior.summary, posterior.observations.sites.points
    domain, panels = summary.domain, summary.components().items()
    numbers = dict(list(summary.quantiles.items())[:MOST_HISTOGRAMS])
    heights = [3.8] * len(panels) + [1.8 * math.ceil(len(numbers) / COLUMNS) + 0.3] * bool(numbers)
    figure = new_figure(10, sum(heights) + fit.HEIGHT)
    rows = figure.subfigures(len(heights) + 1, height_ratios=[*heights, fit.HEIGHT], squeeze=False)[
        :, 0
    ]
    for row, (name, (mean, std)) in zip(rows, panels, strict=False):
        sides = [("mean", mean, "viridis"), ("standard deviation", std, "cividis")]
        for column, (title, values, colours) in enumerate(sides, 1):
            canvas = Canvas(row, (1, 2, column), domain, read)
            canvas.field(values, name, cmap=colours)
            marker = "^" if canvas.dim == 1 else "o"  # On a graph, a dot would look like a value.
            canvas.marks(
                read, s=22, marker=marker, color=CHOSEN, edgecolors="white", linewidths=0.6
            )
            canvas.axes.set_title(f"{title}, and where the sensors are" if column == 1 else title)
    if numbers:
        _histograms(rows[-2], numbers)
    fit.draw_fit(rows[-1], summary.fit)
    return figure


def _histograms(figure: FigureBase, numbers: dict[str, Floats]) -> None:
    figure.suptitle("posterior densities, with their 90% intervals shaded")
    columns = min(COLUMNS, len(numbers))
    for place, (name, values) in enumerate(numbers.items(), 1):
        axes = figure.add_subplot(math.ceil(len(numbers) / columns), columns, place)
        axes.axvspan(*np.quantile(values, [0.05, 0.95]), color=GROUND)
        bins: Any = BINS if np.ptp(values) > 1e-12 * np.abs(values).max() else 1
        if values.min() > 0 and values.max() > 10 * np.median(values):  # Else it would be one bar.
            bins = np.geomspace(values.min(), values.max(), BINS)
            axes.set_xscale("log")
            axes.tick_params(which="minor", labelbottom=False)
        else:
            axes.locator_params("x", nbins=3)  # Long numbers would run together.
        axes.hist(values, bins, color=ACCENT)
        axes.set_yticks([])
        axes.set_xlabel(wrapped(name, 24, 2), **PLAIN)
        axes.tick_params(labelsize=8)
