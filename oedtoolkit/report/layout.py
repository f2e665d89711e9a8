"""The picture of a design."""

import textwrap

from matplotlib.figure import Figure

from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.results.design import Design
from oedtoolkit.report.canvas import Canvas, figure_height
from oedtoolkit.report.style import ACCENT, CANDIDATE, CHOSEN, EDGE, PLAIN, READ, new_figure

MOST_LABELS = 30


def layout_figure(design: Design, domain: Simplices | None, title: str = "") -> Figure:
    """The chosen sensors among the candidates, on the domain, with ids while those stay legible."""
    sites, forbidden = design.sites, design.sites.terms.forbidden
    figure = new_figure(8, figure_height(7, domain, sites.points) + 0.3)
    canvas = Canvas(figure, (1, 1, 1), domain, sites.points)
    canvas.ground()
    size = min(12.0, max(1.0, 3000 / len(sites)))
    canvas.marks(sites.points, s=size, color=CANDIDATE, linewidths=0, label="candidate")
    if forbidden.any():
        barred = sites.points[forbidden]
        canvas.marks(barred, s=2 * size, marker="x", color=EDGE, linewidths=0.9, label="forbidden")
    draw_sensors(canvas, design, size=70)
    named = [*design.indices, *design.installed]
    if len(named := named if len(named) <= MOST_LABELS else design.indices) <= MOST_LABELS:
        canvas.labels(sites.points[named], [sites.ids[site] for site in named])
    title = title or f"Estimated EIG at the worst noise: {design.eig:.2f} nats"
    canvas.axes.set_title(textwrap.fill(title, 70), **PLAIN)
    figure.legend(loc="outside lower center", ncols=5, frameon=False)
    return figure


def draw_sensors(canvas: Canvas, design: Design, size: float, only_read: bool = False) -> None:
    """The sensors that were read, then the installed and the chosen ones."""
    groups = [
        ("read", design.given, "D", READ, 0.6),
        ("installed", design.installed, "s", ACCENT, 0.8),
        ("chosen", design.indices, "o", CHOSEN, 1.0),
    ]
    for label, members, marker, colour, scale in groups[: 1 if only_read else None]:
        if members:
            style = {"marker": marker, "color": colour, "edgecolors": "white", "label": label}
            canvas.marks(design.sites.points[members], s=scale * size, **style)
