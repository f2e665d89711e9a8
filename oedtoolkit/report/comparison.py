"""Pictures of a comparison of the engines."""

import numpy as np
from matplotlib.figure import Figure

from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.results.comparison import Comparison, truth_in
from oedtoolkit.core.sites import Sites
from oedtoolkit.report.canvas import Canvas
from oedtoolkit.report.style import ACCENT, CANDIDATE, CHOSEN, EDGE, new_figure

ENGINE_STYLES = {
    "adjoint": (CHOSEN, "o"),
    "surrogate": (ACCENT, "s"),
    "simulation": ("#edae49", "^"),
}


def comparison_figure(comparison: Comparison) -> Figure:
    """Each design's verified range beside the estimates, and the engines against the referee."""
    figure = new_figure(11, 4.4)
    designs, scatter = figure.subplots(1, 2)
    rows = list(comparison.contenders.values())
    lows, highs, _ = np.transpose([row.worst for row in rows])
    designs.hlines(range(len(rows)), lows, highs, color=CANDIDATE, linewidth=10, label="verified")
    truth = [truth_in(found) for found in comparison.verified]
    for name, agreement in comparison.agreement.items():
        colour, marker = ENGINE_STYLES[name]
        says = np.array([row.estimates[name] for row in rows], dtype=float)
        designs.scatter(
            says, range(len(rows)), s=28, color=colour, marker=marker, zorder=3, label=name
        )
        values = np.array(agreement.estimates, dtype=float)
        scatter.scatter(truth, values, s=16, color=colour, marker=marker)
    designs.set_yticks(range(len(rows)), list(comparison.contenders))
    designs.invert_yaxis()
    designs.set(title="Designs, by who chose them", xlabel="EIG at the worst noise (nats)")
    scatter.axline((truth[0], truth[0]), slope=1, color=EDGE, linewidth=0.8)
    scatter.set(
        title="Random designs", xlabel="verified EIG (nats)", ylabel="the engine's estimate"
    )
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return figure


def layouts_figure(comparison: Comparison, sites: Sites, domain: Simplices | None) -> Figure:
    """Every contender's sensors."""
    figure = new_figure(11, 3.2 if sites.points.shape[1] == 1 else 7.2)
    for place, (name, row) in enumerate(comparison.contenders.items(), 1):
        canvas = Canvas(figure, (2, 3, place), domain, sites.points)
        canvas.ground()
        canvas.marks(sites.points, s=6, color=CANDIDATE, linewidths=0)
        canvas.marks(sites.points[sites.terms.installed], s=35, marker="s", color=ACCENT)
        canvas.marks(sites.points[row.indices], s=45, color=CHOSEN, edgecolors="white")
        canvas.axes.set_title(name)
    return figure
