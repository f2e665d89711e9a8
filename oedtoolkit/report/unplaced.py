"""Pictures of a design whose sites have no coordinates."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from oedtoolkit.core.errors import listing
from oedtoolkit.core.results.design import Design
from oedtoolkit.report.style import ACCENT, CHOSEN, PLAIN, new_figure, shortened, wrapped

MOST_BARS = 40


def worth_figure(ids: Sequence[str], worths: Sequence[float], unit: str) -> Figure:
    """A bar for each sensor, with the one that would be missed most at the top."""
    order = np.argsort(np.negative(worths), kind="stable")[:MOST_BARS]
    figure = new_figure(8, 1.6 + 0.25 * len(order))
    axes, rows = figure.subplots(), np.arange(len(order))
    axes.barh(rows, np.take(worths, order), color=CHOSEN)
    axes.set_yticks(rows, [shortened(ids[sensor], 40) for sensor in order], **PLAIN)
    axes.set(xlim=(0, None), ylim=(len(order) - 0.4, -0.6))
    shown = f", for the best {len(order)} of {len(ids)}" * (len(order) < len(ids))
    axes.set_xlabel(wrapped(f"what losing each new sensor would cost ({unit}){shown}", 70), **PLAIN)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def roster_figure(design: Design, title: str) -> Figure:
    """Just the ids of the chosen and the installed sensors."""
    figure = new_figure(8, 3.2)
    figure.suptitle(title, **PLAIN)
    roles = [
        ("Chosen", design.indices, CHOSEN, 0.78),
        ("Installed", design.installed, ACCENT, 0.38),
    ]
    for role, members, colour, height in roles:
        if members:
            names = listing((shortened(design.sites.ids[site], 40) for site in members), MOST_BARS)
            text = wrapped(f"{role}: {names}", 80, lines=6)
            figure.text(0.05, height, text, color=colour, va="top", **PLAIN)
    return figure
