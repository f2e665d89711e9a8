"""From readings to a posterior, with either engine, and the files that show it."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oedtoolkit.core.arrays import whole_number
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.noise import StatedNoise
from oedtoolkit.core.observations import Given, Observations, observed
from oedtoolkit.core.progress import Lines, Progress, silent
from oedtoolkit.core.reporting import reports
from oedtoolkit.core.results.posterior import Posterior
from oedtoolkit.inference.choosing import EFFECTIVE_DRAWS, Inference, posterior_of
from oedtoolkit.inference.posterior import ModelPosterior
from oedtoolkit.io.files import FilePath, refuse_to_replace, replacing_files
from oedtoolkit.io.records import write_json
from oedtoolkit.io.tables.csv_files import write_csv
from oedtoolkit.parallel.launcher import launched_world
from oedtoolkit.workflows.outputs import Output
from oedtoolkit.workflows.surrogates import guide_for

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

FILES = ("posterior.json", "posterior.png", "samples.csv", "fields.csv", "fit.csv")
PARAVIEW = "paraview"


@reports
def infer(
    source: Any,
    readings: Given,
    *,
    method: str = "auto",
    surrogate: Any = None,
    noise: StatedNoise | None = None,
    ess: int = EFFECTIVE_DRAWS,
    max_solves: int | None = None,
    allow_misfit: bool = False,
    seed: int = 0,
    out: FilePath | None = None,
    draws: int = 8,
    force: bool = False,
    checkpoint: FilePath | None = None,
    comm: Intracomm | None = None,
    progress: Progress | None = None,
) -> Posterior:
    """The posterior of the unknowns given readings. This is `oed infer`.

    With a problem or `out`, it is collective on `comm`, whose ranks all get the same posterior.

    Args:
        source: A problem, or a surrogate. The mesh's communicator cuts `comm` into groups, which
            share the solves.
        readings: What `read_readings` returns, or a dict from id to a sensor's value or values.
        method: "auto" looks for other modes, tests the Laplace approximation against real solves,
            and samples unless it is adequate. "laplace" and "sampling" ask for one or the other.
        surrogate: One of the problem. Its posterior is the proposal for sampling, which real
            solves correct, so a poor surrogate costs time and not accuracy.
        noise: By default, the sensors' own. Uncertain settings take their nominal values.
        ess: Sampling stops at this many effective draws.
        max_solves: A cap on the PDE solves. The first fit is always finished, and the result says
            what the cap left unchecked.
        allow_misfit: Whether to go on with readings that the model cannot explain.
        seed: Fixes the random draws.
        out: A folder for the summary, a picture, and the fields. Until then it holds a checkpoint.
        draws: How many to write there.
        force: Whether results that are in `out` may be replaced.
        checkpoint: Another folder for the checkpoint, from which the call resumes. It is kept.
        comm: By default, COMM_WORLD.
        progress: Told of each stage. By default, one that takes long prints the time left.

    Raises:
        MisfitError: If the model cannot explain the readings, even at the noisiest setting.
        ConvergenceError: If no fit is found, or the chains do not mix.
    """
    options = Inference(method, ess, max_solves, allow_misfit, seed)
    if surrogate is not None and (method == "laplace" or not hasattr(source, "model")):
        raise InputError(
            "surrogate= guides the sampling of a problem: give one, and not the method 'laplace'"
        )
    output, draws = Output(out, force, comm), whole_number(draws, "draws")
    output.claim(FILES)
    output.write(lambda folder: refuse_to_replace(folder / PARAVIEW, force))
    resumable = hasattr(source, "model") and method != "laplace" and checkpoint is None
    with output.checkpoint(lambda folder: folder / "checkpoint", resumable) as beside_results:
        if hasattr(source, "condition"):
            posterior = _of_surrogate(source, readings, noise, options)
        elif hasattr(source, "model"):
            model, world = source.model(), comm or launched_world()
            read = observed(model.sites, readings).with_noise(noise)
            shown = progress or (silent if world and world.rank else Lines(ends=False))
            guide = None if surrogate is None else guide_for(surrogate, model, read, seed)
            posterior = posterior_of(
                model, read, options, comm, checkpoint or beside_results, shown, guide
            )
        else:
            raise InputError(f"infer takes a Problem or a Surrogate, not a {type(source).__name__}")
        _ = posterior.summary  # Made on all ranks now, so that one can print it.
        if output.path:
            _save(posterior, output, draws, seed)
    return posterior


def _of_surrogate(
    surrogate: Any, readings: Given, noise: StatedNoise | None, options: Inference
) -> Posterior:
    if options.method == "laplace" or options.max_solves or options.ess != EFFECTIVE_DRAWS:
        raise InputError(
            "a surrogate runs its own chains: leave out --method, --ess and --max-solves"
        )
    own = readings.candidates if isinstance(readings, Observations) else None
    read = observed(surrogate.sensors(own), readings)
    return surrogate.condition(
        read, noise=noise, seed=options.seed, allow_misfit=options.allow_misfit
    )


def _save(posterior: Posterior, output: Output, draws: int, seed: int) -> None:
    from oedtoolkit.report.posterior import posterior_figure
    from oedtoolkit.report.style import save

    assert output.path
    summary, drawn = posterior.summary, posterior.entry_draws(draws, seed)
    # Every rank of a mesh writes its own piece for ParaView, so those files are made first.
    pieces = output.path / f".{PARAVIEW}"
    output.write(lambda folder: shutil.rmtree(pieces, ignore_errors=True))
    if (
        isinstance(posterior, ModelPosterior)
        and (summary.fields or not posterior.model.sites.schedule.is_plain)
        and output.is_with(posterior.model.prior.comm)
    ):
        posterior.write_paraview(pieces, draws, seed)

    def write(folder: Path) -> None:
        with replacing_files(folder, (*FILES, PARAVIEW)) as scratch:
            known = {"ids": posterior.observations.sites.ids, "unknowns": summary.entries}
            known |= {"forecasts": summary.forecasts}
            write_csv(scratch / "fit.csv", summary.fit.columns())
            write_json(scratch / "posterior.json", known | posterior.facts())
            save(posterior_figure(posterior), scratch / "posterior.png")
            if drawn:
                write_csv(scratch / "samples.csv", drawn)
            if summary.fields:
                write_csv(scratch / "fields.csv", summary.columns())
            if pieces.exists():
                pieces.rename(scratch / PARAVIEW)

    output.write(write)
