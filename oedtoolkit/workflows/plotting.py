"""A picture of any result."""

from matplotlib.figure import Figure

from oedtoolkit.core.errors import InputError
from oedtoolkit.core.results.comparison import Comparison
from oedtoolkit.core.results.design import Design
from oedtoolkit.core.results.posterior import Posterior
from oedtoolkit.report.comparison import comparison_figure
from oedtoolkit.report.layout import layout_figure
from oedtoolkit.report.posterior import posterior_figure
from oedtoolkit.workflows.plans import Plan


def plot(result: Plan | Design | Posterior | Comparison) -> Figure:
    """Draw a plan, a design, a posterior or a comparison. Collective for a posterior.

    Returns:
        A Matplotlib figure, which a notebook shows and `savefig` writes.
    """
    if isinstance(result, Plan):
        return result.plot()
    if isinstance(result, Design):
        return layout_figure(result, None)
    if isinstance(result, Posterior):
        return posterior_figure(result)
    if isinstance(result, Comparison):
        return comparison_figure(result)
    raise InputError(f"there is no picture of a {type(result).__name__}")
