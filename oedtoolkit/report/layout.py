"""The picture of a design."""

from matplotlib.figure import Figure

from oedtoolkit.core.design import Design
from oedtoolkit.core.simplices import Simplices
from oedtoolkit.core.sites import Sites
from oedtoolkit.report.canvas import Canvas
from oedtoolkit.report.style import CANDIDATE, CHOSEN, RIVAL, new_figure

MOST_LABELS = 30


def layout_figure(sites: Sites, design: Design, domain: Simplices | None) -> Figure:
    """The chosen sensors among the candidates, on the domain."""
    figure = new_figure(7, 2.6 if sites.points.shape[1] == 1 else 6)
    canvas = Canvas(figure, (1, 1, 1), domain, sites.points)
    canvas.ground()
    draw_layout(canvas, sites, design)
    canvas.axes.set_title(f"Estimated EIG at the worst noise: {design.eig:.2f} nats")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


def draw_layout(canvas: Canvas, sites: Sites, design: Design) -> None:
    """Candidates, installed sensors and chosen ones, with their ids while those stay legible."""
    size = min(12.0, max(1.0, 3000 / len(sites)))
    canvas.marks(sites.points, s=size, color=CANDIDATE, linewidths=0, label="candidate")
    if design.installed:
        present = sites.points[design.installed]
        canvas.marks(present, s=55, marker="s", color=RIVAL, edgecolors="white", label="installed")
    canvas.marks(design.points, s=70, color=CHOSEN, edgecolors="white", label="chosen")
    if len(design.ids) <= MOST_LABELS:
        canvas.labels(design.points, design.ids)
