"""The robust design of `subsurface` by the published method, beside the toolkit's defaults.

    mpirun -n 2 python drivers/robust_design.py --out results/robust

The published method (Chowdhary, Attia and Alexanderian, arXiv:2409.09137) takes 32 MAP points, the
frozen-KL utility and a policy search. Both designs are then valued on one study of fresh draws.
Good designs differ by a few hundredths of a nat, so it takes about 1,000 draws to rank them.
"""

from pathlib import Path
from time import perf_counter

import numpy as np
import typer
from matplotlib.figure import Figure

import oedtoolkit as oed
from oedtoolkit.cli.terminal import job, progress, show
from oedtoolkit.core.results.printing import TextTable
from oedtoolkit.design.criteria.laplace import LaplaceEIG
from oedtoolkit.design.estimators.brackets import std_error
from oedtoolkit.io.records import write_json
from oedtoolkit.report.canvas import Canvas
from oedtoolkit.report.style import ACCENT, CANDIDATE, CHOSEN, new_figure, save
from oedtoolkit.workflows.outputs import Output

METHODS = {
    "defaults": ({"samples": 128, "at": "prior"}, {}),
    "published": ({"samples": 32, "at": "map"}, {"criterion": "frozen-kl", "method": "policy"}),
}
STYLES = {"defaults": (CHOSEN, "o"), "published": (ACCENT, "x")}


def main(
    out: Path = Path("results/robust"),
    n: int = 64,
    budget: int = 8,
    seed: int = 0,
    fresh_samples: int = 1024,
    random_designs: int = 100,
    force: bool = False,
) -> None:
    with job():
        output = Output(out, force)
        output.claim(["designs.json", "comparison.png"])
        problem = oed.problems.subsurface(n=n)
        designs, seconds = {}, {}
        with progress() as shown:
            for name, (sampling, search) in METHODS.items():
                started = perf_counter()
                study = oed.linearize(problem, seed=seed, progress=shown, **sampling)
                designs[name] = oed.optimize(study, budget, seed=seed, **search)
                seconds[name] = perf_counter() - started
            fresh = oed.linearize(
                problem, fresh_samples, seed=seed + 1, variance_samples=0, progress=shown
            )

        judged = {name: oed.evaluate(fresh, design.indices) for name, design in designs.items()}
        header = ["method", "sites", "its own worst-case EIG", "on fresh draws", "seconds"]
        rows = [
            (
                name,
                " ".join(own.ids),
                f"{own.eig:.3f}",
                f"{judged[name].eig:.3f}",
                f"{seconds[name]:.1f}",
            )
            for name, own in designs.items()
        ]
        output.write(lambda _: write_json(out / "designs.json", designs))
        output.write(
            lambda _: save(comparison(fresh, judged, random_designs), out / "comparison.png")
        )
        show(TextTable(header, rows))
        show(lead(fresh, judged), out)


def lead(study: oed.Study, designs: dict[str, oed.Design]) -> str:
    """The designs share their draws, so their difference is surer than either value."""
    gains = []
    for design in designs.values():
        noise = study.noise_model(design.worst_noise)
        criterion = LaplaceEIG(study.blocks.grams(), noise)
        gains.append(criterion.sample_values(np.array(design.indices), noise.nominal))
    leads = gains[0] - gains[1]
    return (
        f"On {study.samples:,} fresh draws, the defaults' gain less the published method's is "
        f"{leads.mean():+.3f} ± {std_error(leads):.3f} nats."
    )


def comparison(study: oed.Study, designs: dict[str, oed.Design], count: int) -> Figure:
    """The layouts; their worst cases against random layouts'; their values under random noise."""
    rng, criterion = np.random.default_rng(0), study.criterion()
    budget = len(designs["defaults"].indices)
    layouts = np.array([rng.choice(len(study.sites), budget, replace=False) for _ in range(count)])
    thetas = rng.random((count, len(criterion.noise.nominal)))

    figure = new_figure(13, 4.2)
    canvas = Canvas(figure, (1, 3, 1), study.domain, study.sites.points)
    canvas.ground()
    canvas.marks(study.sites.points, s=8, color=CANDIDATE)
    canvas.axes.set_title("Chosen sites")
    worst, varied = figure.add_subplot(1, 3, 2), figure.add_subplot(1, 3, 3)
    worst.hist([oed.evaluate(study, each).eig for each in layouts], color=CANDIDATE, label="random")
    worst.set(title="Against random designs", xlabel="worst-case EIG (nats)", ylabel="designs")
    pairs = zip(layouts, thetas, strict=True)
    by_chance = [criterion.values(layout[None], theta)[0] for layout, theta in pairs]
    varied.hist(by_chance, color=CANDIDATE)
    varied.set(title="Under random noise settings", xlabel="EIG (nats); dashed: the worst case")
    for name, design in designs.items():
        colour, marker = STYLES[name]
        canvas.marks(design.points, s=60, color=colour, marker=marker)
        worst.axvline(design.eig, color=colour, label=name)
        values = [criterion.values(np.array([design.indices]), theta)[0] for theta in thetas]
        varied.hist(values, color=colour, histtype="step", linewidth=1.5)
        varied.axvline(design.eig, color=colour, linestyle="--")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


if __name__ == "__main__":
    typer.run(main)
