"""The plot of when a design's information arrives, and from which experiments."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from oedtoolkit.design.search.assessment import Assessment
from oedtoolkit.report.style import ACCENT, CANDIDATE, CHOSEN, PLAIN, new_figure, shortened, wrapped


def arrival_figure(assessment: Assessment) -> Figure | None:
    """None for a design with no choice of times or experiments to show."""
    arrivals, experiments = assessment.arrivals, assessment.experiments
    if not (count := bool(arrivals) + bool(experiments)):
        return None
    figure = new_figure(9, max(3.4, 1.2 + 0.35 * len(experiments)))
    panels = list(figure.subplots(1, count, squeeze=False)[0])
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    if arrivals:
        axes, values = panels[0], [each.figure for each in arrivals]
        axes.plot(
            [each.time for each in arrivals], values, "o-", color=CHOSEN, drawstyle="steps-post"
        )
        axes.axhline(assessment.start, color=CANDIDATE, linestyle="--", linewidth=1)
        axes.set(xlabel="time", ylabel="from the readings so far")
        axes.set_ylim(min(0.0, *values), 1.08 * max(assessment.start, *values) or 1.0)
        axes.yaxis.set_major_locator(MaxNLocator(5))
        axes.grid(alpha=0.3)
    if experiments:
        axes, rows = panels[-1], np.arange(len(experiments))
        axes.barh(rows - 0.2, [x.alone for x in experiments], 0.4, color=ACCENT, label="it alone")
        axes.barh(
            rows + 0.2, [x.without for x in experiments], 0.4, color=CANDIDATE, label="the others"
        )
        axes.axvline(assessment.figure, color=CHOSEN, label="all")
        axes.set_yticks(rows, [shortened(each.name, 20) for each in experiments], **PLAIN)
        axes.invert_yaxis()
        figure.legend(loc="outside lower right", ncols=3, frameon=False)
    figure.suptitle(wrapped(assessment.label, 90), fontsize=11, **PLAIN)
    return figure
