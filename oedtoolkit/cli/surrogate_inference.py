"""`oed infer --surrogate`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import oedtoolkit as oed
from oedtoolkit.cli.outputs import write_json
from oedtoolkit.cli.terminal import once, say, show_table

if TYPE_CHECKING:
    from oedtoolkit.cli.surrogate_source import ModelSource
    from oedtoolkit.core.arrays import Floats, Indices
    from oedtoolkit.core.noise import NoiseByKind


def infer_by_surrogate(
    source: ModelSource,
    indices: Indices,
    readings: Floats,
    noise: NoiseByKind | None,
    samples: int,
    seed: int,
    out: Path | None,
) -> None:
    """Show the posterior given readings at some of the sites, and write it to `out`."""
    from oedtoolkit.core.protocols import Moments
    from oedtoolkit.core.sites import Sites
    from oedtoolkit.report.posterior import posterior_figure
    from oedtoolkit.report.style import save

    sites, coupling = source.sites, source.surrogate.coupling
    ids, kinds = ([names[site] for site in indices] for names in (sites.ids, sites.kinds))
    read = Sites(sites.points[indices], ids, kinds)
    posterior = source.surrogate.condition(read, readings, source.noise(noise), seed=seed)
    mesh, draws, mixing = (
        coupling.domain.mesh(),
        posterior.sample(samples, seed),
        posterior.diagnostics,
    )
    fields, vectors, drawn = {"state": posterior.state(mesh.vertices)}, {}, {}
    for name in coupling.unknowns:
        mean, std = posterior.parameter(name, mesh.vertices)
        if mean.ndim == 2:
            fields[name] = Moments(mean, std)
            continue
        for index, column in enumerate(draws.parameter(name).T):
            entry = name if len(mean) == 1 else f"{name}[{index}]"
            vectors[entry], drawn[entry] = Moments(mean[index], std[index]), column

    rows = [(name, *(f"{x:.6g}" for x in pair)) for name, pair in vectors.items()]
    rows += [
        (name, *(f"{x.min():.4g} to {x.max():.4g}" for x in pair)) for name, pair in fields.items()
    ]
    say(f"{len(readings)} readings from {len(read)} sites")
    show_table(["unknown", "mean", "standard deviation"], rows)
    say(f"{mixing.chains} chains mixed, with R-hat {mixing.r_hat:.3f}")

    def write(folder: Path) -> None:
        unknowns = {name: moments._asdict() for name, moments in vectors.items()}
        summary = {"ids": read.ids, "unknowns": unknowns, "diagnostics": asdict(mixing)}
        write_json(folder / "posterior.json", summary)
        if drawn:
            oed.write_csv(folder / "samples.csv", drawn)
        columns = dict(zip("xyz", mesh.vertices.T, strict=False))
        for name, moments in fields.items():
            for statistic, values in moments._asdict().items():
                for part, column in enumerate(values.T):
                    label = name if values.shape[1] == 1 else f"{name}[{part}]"
                    columns[f"{label} {statistic}"] = column
        oed.write_csv(folder / "fields.csv", columns)
        save(posterior_figure(mesh, fields, vectors, read.points), folder / "posterior.png")

    if out is not None:
        once(lambda: write(out))
        say(f"Wrote the results to {out}")
