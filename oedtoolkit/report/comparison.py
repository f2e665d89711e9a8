"""Tables and pictures of a comparison of the engines."""

import numpy as np
from matplotlib.figure import Figure

from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.results.comparison import Comparison
from oedtoolkit.core.results.verification import Range
from oedtoolkit.core.sites import Sites
from oedtoolkit.report.canvas import Canvas
from oedtoolkit.report.style import CANDIDATE, CHOSEN, EDGE, RIVAL, new_figure

type Table = tuple[list[str], list[list[str]]]

ENGINE_STYLES = {
    "adjoint": (CHOSEN, "o"),
    "surrogate": (RIVAL, "s"),
    "simulation": ("#edae49", "^"),
}


def comparison_tables(comparison: Comparison) -> tuple[Table, Table]:
    """The header and rows for the designs, and for each engine's agreement with the referee."""
    engines = list(comparison.agreement)
    designs = [
        [
            name,
            _span(row.worst),
            f"{comparison.share_of_best(name):.1%}",
            _span(row.nominal),
            *("–" if (x := row.estimates[engine]) is None else f"{x:.2f}" for engine in engines),
            f"{row.solves:,}",
            f"{row.seconds:.1f}",
        ]
        for name, row in comparison.contenders.items()
    ]
    header = ["design", "verified, worst noise", "of the best", "verified, nominal"]
    header += [*(f"{engine} says" for engine in engines), "PDE solves", "seconds"]
    agreement = [
        [name, f"{row.bias:+.3f}", f"{row.relative_error:.1%}", f"{row.rank_correlation:.3f}"]
        for name, row in comparison.agreement.items()
    ]
    return (header, designs), (
        ["engine", "bias (nats)", "mean error", "rank correlation"],
        agreement,
    )


def comparison_figure(comparison: Comparison) -> Figure:
    """Each design's verified range beside the estimates, and the engines against the referee."""
    figure = new_figure(11, 4.4)
    designs, scatter = figure.subplots(1, 2)
    rows = list(comparison.contenders.values())
    lows, highs, _ = np.transpose([row.worst for row in rows])
    designs.hlines(range(len(rows)), lows, highs, color=CANDIDATE, linewidth=10, label="verified")
    truth = [found.middle for found in comparison.verified]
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


def layouts_figure(comparison: Comparison, sites: Sites, domain: Simplices) -> Figure:
    """Every contender's sensors."""
    figure = new_figure(11, 3.2 if sites.points.shape[1] == 1 else 7.2)
    for place, (name, row) in enumerate(comparison.contenders.items(), 1):
        canvas = Canvas(figure, (2, 3, place), domain, sites.points)
        canvas.ground()
        canvas.marks(sites.points, s=6, color=CANDIDATE, linewidths=0)
        canvas.marks(sites.points[row.indices], s=45, color=CHOSEN, edgecolors="white")
        canvas.axes.set_title(name)
    return figure


def _span(found: Range) -> str:
    return f"{found.lower:.2f} to {found.upper:.2f}"
