"""The picture of predicted readings against the observed."""

import numpy as np
from matplotlib.figure import Figure, FigureBase

from oedtoolkit.core.results.fit import Fit
from oedtoolkit.report.style import ACCENT, CANDIDATE, GROUND, PLAIN, new_figure, shortened

MOST_LABELS, HEIGHT = 30, 3.2


def fit_figure(fit: Fit) -> Figure:
    """`draw_fit` by itself."""
    figure = new_figure(10, HEIGHT)
    draw_fit(figure, fit)
    return figure


def draw_fit(figure: FigureBase, fit: Fit) -> None:
    """Observed against predicted, and each residual in units of its noise."""
    against, by_reading = figure.subplots(1, 2, width_ratios=[2, 3])
    against.axline((fit.predicted[0], fit.predicted[0]), slope=1, color=CANDIDATE, linewidth=1)
    against.errorbar(fit.predicted, fit.observed, 2 * fit.std, fmt="o", markersize=4, color=ACCENT)
    against.set(xlabel="predicted", ylabel="observed ± 2σ")
    places = np.arange(len(fit.labels))
    by_reading.axhspan(-2, 2, color=GROUND)
    by_reading.axhline(0, color=CANDIDATE, linewidth=1)
    by_reading.plot(places, fit.residuals, "o", markersize=4, color=ACCENT)
    by_reading.set(xlabel="reading", ylabel="(observed − predicted) / σ")
    if len(places) <= MOST_LABELS:
        labels = [shortened(label, 20) for label in fit.labels]
        by_reading.set_xticks(places, labels, rotation=90, fontsize=8, **PLAIN)
