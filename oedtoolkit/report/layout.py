"""The picture of a design."""

from collections import Counter, defaultdict
from itertools import cycle
from textwrap import fill

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.results.design import Design
from oedtoolkit.design.findings import Findings
from oedtoolkit.report.canvas import Canvas, figure_height
from oedtoolkit.report.parts import draw_parts
from oedtoolkit.report.style import (
    ACCENT,
    CANDIDATE,
    CHOSEN,
    EDGE,
    PLAIN,
    READ,
    new_figure,
    shortened,
)
from oedtoolkit.report.unplaced import roster_figure, worth_figure

MOST_LABELS = 60
# With several kinds of sensor, a marker's shape gives the kind, and only its colour the role.
KIND_MARKERS = "o^sDvP*X<>ph"

TITLE_WIDTH = 70  # In characters.


def plan_figure(plan: Findings) -> Figure:
    """Its `layout_figure`; or, for sites with no coordinates, what each new sensor is worth."""
    if plan.design.sites.placed or not plan.assessed or not plan.design.ids:
        return layout_figure(plan.design, plan.domain, plan.title)
    figure = worth_figure(plan.design.ids, plan.columns()["worth"], plan.worth_unit)
    figure.suptitle(_title(plan.title), **PLAIN)
    return figure


def layout_figure(design: Design, domain: Simplices | None, title: str = "") -> Figure:
    """The chosen sensors among the candidates, on the domain, with ids while those stay legible."""
    sites, forbidden = design.sites, design.sites.terms.forbidden
    named = [*design.indices, *design.installed]
    title = _title(title or f"Estimated EIG at the worst noise: {design.eig:.2f} nats")
    if not sites.placed:
        return roster_figure(design, title)
    # On a line, labels can only make way upwards and downwards.
    stacked = min(0.1 * len(named), 2.0) * (sites.points.shape[1] == 1)
    figure = new_figure(8, figure_height(7, domain, sites.points) + 0.3 + stacked)
    canvas = Canvas(figure, (1, 1, 1), domain, sites.points)
    canvas.ground()
    size = min(12.0, max(1.0, 3000 / len(sites)))
    canvas.marks(sites.points, s=size, color=CANDIDATE, linewidths=0, label="candidate")
    if forbidden.any():
        barred = sites.points[forbidden]
        canvas.marks(barred, s=2 * size, marker="x", color=EDGE, linewidths=0.9, label="forbidden")
    draw_sensors(canvas, design, size=70)
    canvas.keep_clear(sites.points[[*design.indices, *design.installed, *design.given]])
    most = len(named) if len(named) <= MOST_LABELS else len(design.indices)
    for rank, site in enumerate(named):
        canvas.label(sites.points[[site]], sites.ids[site], wanted=rank < most <= MOST_LABELS)
    if domain is not None:
        draw_parts(canvas, domain)
    canvas.axes.set_title(title, **PLAIN)
    draw_legend(figure, canvas, design)
    return figure


def draw_sensors(canvas: Canvas, design: Design, size: float, only_read: bool = False) -> None:
    """The sensors that were read, then the installed and the chosen ones."""
    groups = [
        ("read", design.given, "D", READ, 0.6),
        ("installed", design.installed, "s", ACCENT, 0.8),
        ("chosen", design.indices, "o", CHOSEN, 1.0),
    ]
    sites, markers = design.sites, _kind_markers(design)
    groups = [group for group in groups[: 1 if only_read else None] if group[1]]
    # Sensors at one place are nested, with the first drawn largest.
    left = Counter(sites.points[site].tobytes() for _, members, *_ in groups for site in members)
    for label, members, marker, colour, scale in groups:
        style = {"color": colour, "edgecolors": "white"}
        marker, area = ("o", size) if markers else (marker, scale * size)
        # An empty set of marks stands for the role in the legend.
        canvas.marks(sites.points[:0], s=area, marker=marker, label=label, **style)
        alike = defaultdict(list)
        for site in members:
            left[place := sites.points[site].tobytes()] -= 1
            alike[min(left[place], 3), markers.get(sites.kinds[site], marker)].append(site)
        for (above, shape), own in alike.items():
            grown = area * (1 + 0.6 * above) ** 2
            canvas.marks(sites.points[own], s=grown, marker=shape, **style).zorder -= above / 100


def draw_legend(figure: Figure, canvas: Canvas, design: Design) -> None:
    """What is on the canvas, then the kinds of sensor if there are several."""
    handles, texts = canvas.axes.get_legend_handles_labels()
    for kind, marker in _kind_markers(design).items():
        handles.append(Line2D([], [], marker=marker, color=EDGE, fillstyle="none", linestyle=""))
        texts.append(shortened(kind, 24))
    # About 90 characters fit in a row, and a marker takes the room of 7.
    widths = [7 + len(text) for text in texts]
    columns = len(texts) if sum(widths) <= 90 else 90 // max(widths)
    legend = figure.legend(handles, texts, loc="outside lower center", ncols=columns, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)


def _title(text: str) -> str:
    lines = [text] if len(text) < TITLE_WIDTH else text.replace(": ", ":\n").splitlines()
    return "\n".join(fill(line, TITLE_WIDTH) for line in lines)


def _kind_markers(design: Design) -> dict[str, str]:
    """The markers of the kinds in the design; none if all the candidates are of one kind."""
    kinds = design.sites.kinds
    markers = dict(zip(dict.fromkeys(kinds), cycle(KIND_MARKERS)))
    used = {kinds[site] for site in (*design.given, *design.installed, *design.indices)}
    return {kind: marker for kind, marker in markers.items() if kind in used and len(markers) > 1}
