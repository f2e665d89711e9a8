"""The plot of a design's value against its number of sensors."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from oedtoolkit.design.search.assessment import Assessment
from oedtoolkit.report.style import CANDIDATE, CHOSEN, PLAIN, new_figure, wrapped


def gain_figure(assessment: Assessment, chosen: int) -> Figure:
    """Plot the value against count, and against cost if known. Highlights the first `chosen`."""
    values = [assessment.start, *(step.figure for step in assessment.curve)]
    costs = np.array([0.0, *(step.cost for step in assessment.curve)])
    scales = {"new sensors": np.arange(len(costs), dtype=float)}
    if not np.isnan(costs[: chosen + 1]).any():
        scales["their cost"] = costs
    figure = new_figure(9, 3.4)
    panels = figure.subplots(1, len(scales), sharey=True, squeeze=False)[0]
    for axes, (name, along) in zip(panels, scales.items(), strict=True):
        inside, beyond = slice(chosen + 1), slice(chosen, None)
        axes.plot(along[beyond], values[beyond], "o--", color=CANDIDATE, ms=4, label="further ones")
        axes.plot(along[inside], values[inside], "o-", color=CHOSEN, ms=5, label="this design")
        axes.set_xlabel(name)
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].xaxis.set_major_locator(MaxNLocator(integer=True))
    panels[0].set_ylim(min(0.0, *values), 1.08 * max(values) or 1.0)
    panels[0].legend(frameon=False, reverse=True)
    figure.suptitle(wrapped(assessment.label, 90), fontsize=11, **PLAIN)
    return figure
