"""Pictures of uncertainty before and after a design."""

import numpy as np
from matplotlib.figure import Figure
from scipy.spatial import KDTree

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.results.design import Design
from oedtoolkit.design.study.study import Study
from oedtoolkit.design.study.uncertainty import Spread, Uncertainty
from oedtoolkit.report.canvas import Canvas, figure_height
from oedtoolkit.report.layout import draw_legend, draw_sensors
from oedtoolkit.report.style import ACCENT, CANDIDATE, PLAIN, new_figure, wrapped


def spread_figures(study: Study, design: Design, uncertainty: Uncertainty) -> dict[str, Figure]:
    """Figures by caption: one per field; or else of the readings, if they have places."""
    if not study.sites.placed:
        return {}
    if study.domain is None or not uncertainty.fields:
        # Kinds have different units, so each kind of new sensor has a figure of its own.
        sites, figures = study.sites, {}
        for kind in dict.fromkeys([sites.kinds[x] for x in design.indices] or sites.kinds[:1]):
            alike = sites.of_kind(kind)
            spread = Spread(*(values[alike] for values in uncertainty.readings))
            where = "each site" + f" of the kind {kind}" * (len(alike) < len(sites))
            caption = (
                f"Standard deviation of what a sensor would read at {where}, without its noise"
            )
            figures[caption] = _figure(study, design, "reading", spread, sites.points[alike])
        return figures
    return {
        f"Standard deviation of {name}": _figure(
            study,
            design,
            name,
            (_on_facets if name in study.contents.on_facets else _at_every_vertex)(
                spread, study.domain, study.contents.fine_vertices
            ),
        )
        for name, spread in uncertainty.fields.items()
    }


def _figure(
    study: Study, design: Design, name: str, spread: Spread, points: Floats | None = None
) -> Figure:
    """`spread` is at `points`, or without them at the domain's vertices."""
    sites, domain = study.sites, study.domain
    if sites.points.shape[1] == 1:
        places = domain.vertices if points is None and domain else points
        assert places is not None
        return _profile(study, design, name, spread, places[:, 0])
    figure = new_figure(10, figure_height(4.2, domain, sites.points))
    lowest, highest = np.nanmin(spread.after), np.nanmax(spread.before)
    colours = {"cmap": "viridis", "vmin": min(lowest, 0.8 * highest), "vmax": highest}
    panels = []
    for column, (title, values) in enumerate(spread._asdict().items(), 1):
        canvas = Canvas(figure, (1, 2, column), domain, sites.points)
        if points is None:
            drawn = canvas.paint(values, **colours)
        else:
            canvas.ground()
            drawn = canvas.marks(points, c=values, s=min(130, 9000 / len(points)), **colours)
        draw_sensors(canvas, design, size=30, only_read=title == "before")
        canvas.axes.set_title(title)
        panels.append(canvas.axes)
    if canvas.dim == 2:
        canvas.axes.set(ylabel="", yticklabels=[])
        figure.set_layout_engine("compressed")  # The default cuts off the titles of wide maps.
    bar = figure.colorbar(drawn, ax=panels, shrink=0.8, pad=0.07 if canvas.dim == 3 else 0.02)
    bar.set_label(wrapped(f"standard deviation of {name}", 30), **PLAIN)
    return figure


def _profile(study: Study, design: Design, name: str, spread: Spread, x: Floats) -> Figure:
    figure = new_figure(9, 3.4)
    canvas, order = Canvas(figure, (1, 1, 1), study.domain, study.sites.points), np.argsort(x)
    for (title, values), colour in zip(spread._asdict().items(), (CANDIDATE, ACCENT), strict=True):
        canvas.axes.plot(x[order], values[order], color=colour, linewidth=2, label=title)
    canvas.axes.set_ylabel(wrapped(f"standard deviation of {name}", 30), **PLAIN)
    canvas.axes.set_ylim(bottom=-0.1 * spread.before.max())
    draw_sensors(canvas, design, size=45)
    draw_legend(figure, canvas, design)
    return figure


def _on_facets(spread: Spread, domain: Simplices, known: list[int]) -> Spread:
    """Values at those of the `known` vertices that are on the facets, and NaN at the rest."""
    values, lives = np.full((2, len(domain.vertices)), np.nan), spread.before > 0
    values[:, known] = np.where(lives | ~lives.any(), spread, np.nan)
    return Spread(*values)


def _at_every_vertex(spread: Spread, domain: Simplices, known: list[int]) -> Spread:
    """Values at the `known` vertices, extended to the rest by local linear regression."""
    if len(known) == len(domain.vertices):
        return spread
    dim = domain.vertices.shape[1]
    places, ranks = domain.vertices[known], range(1, 1 + min(len(known), 4 * dim))
    gaps, nearest = KDTree(places).query(domain.vertices, ranks)
    reach = gaps[:, -1:] + 1e-9 * gaps.max()
    terms = np.insert((places[nearest] - domain.vertices[:, None]) / reach[..., None], 0, 1, axis=2)
    weighted = terms.mT / (gaps / reach + 0.01)[:, None] ** 2
    # The ridge on the slopes serves where the neighbours lie in a line.
    weights = np.linalg.solve(weighted @ terms + np.diag([0] + [0.01] * dim), weighted)[:, 0]
    return Spread(*((weights * values[nearest]).sum(axis=1).clip(0) for values in spread))
