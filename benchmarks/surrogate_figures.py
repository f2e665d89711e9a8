"""The source paper's pictures of the `bvp` surrogate, for `surrogate_accuracy.py`."""

import numpy as np
from matplotlib.figure import Figure
from sklearn.manifold import TSNE
from sklearn.preprocessing import scale
from surrogate_exact import Floats, bvp_values, draw_bvp

import oedtoolkit as oed
from oedtoolkit.report.style import ACCENT, CHOSEN, new_figure

GRID = np.linspace(-1, 1, 201)


def conditional_figure(surrogate: oed.Surrogate) -> Figure:
    """Figure 1: simulated and generated states, given (a, b) = (1, −1)."""
    series = draw_bvp(100, np.random.default_rng(0), at=np.array([1.0, -1.0]))[1]
    generated = surrogate.sample(100, given={"a": 1.0, "b": -1.0}).state(GRID)[..., 0]
    figure = new_figure(7, 2.6)
    panels = [("simulated", bvp_values(series, GRID), CHOSEN), ("generated", generated, ACCENT)]
    for axes, (title, u, colour) in zip(figure.subplots(1, 2, sharey=True), panels, strict=True):
        axes.plot(GRID, u.T, color=colour, linewidth=0.5, alpha=0.4)
        axes.set(title=f"{title} u, given a = 1, b = −1", xlabel="x")
    return figure


def inference_figure(surrogate: oed.Surrogate) -> Figure:
    """Figure 2: the posterior from 10 noisy readings, where (a, b) = (2.9, −0.11)."""
    rng, truth = np.random.default_rng(0), np.array([2.9, -0.11])
    series, x = draw_bvp(1, rng, at=truth)[1], rng.uniform(-1, 1, 10)
    readings = bvp_values(series, x)[0] + rng.normal(0, 0.1, 10)
    draws = surrogate.condition(x, readings, oed.Noise(0.1)).sample(1000)
    figure = new_figure(8, 2.6)
    left, middle, right = figure.subplots(1, 3, width_ratios=[1, 2, 1])
    for axes, name, value in zip((left, right), "ab", truth, strict=True):
        axes.hist(draws.parameter(name), 25, color=ACCENT)
        axes.axvline(value, color=CHOSEN)
        axes.set(xlabel=name, yticks=[])
    curves = middle.plot(GRID, draws.state(GRID)[::5, :, 0].T, color=ACCENT, linewidth=0.4)
    curves[0].set_label("posterior draws")
    middle.plot(GRID, bvp_values(series, GRID)[0], color=CHOSEN, label="truth")
    middle.plot(x, readings, "k.", label="readings")
    middle.set(xlabel="x", ylabel="u")
    middle.legend(frameon=False)
    return figure


def embedding_figure(real: Floats, generated: Floats, count: int = 1000) -> Figure:
    """A t-SNE map of simulated and generated pairs together."""
    both = TSNE(random_state=0).fit_transform(scale(np.vstack([real[:count], generated[:count]])))
    figure = new_figure(3.6, 3.6)
    axes = figure.add_subplot(xticks=[], yticks=[])
    axes.scatter(*both[:count].T, s=5, linewidths=0, color=CHOSEN, label="simulated")
    axes.scatter(*both[count:].T, s=5, linewidths=0, color=ACCENT, label="generated")
    figure.legend(loc="outside lower center", ncols=2, frameon=False, markerscale=3)
    return figure
