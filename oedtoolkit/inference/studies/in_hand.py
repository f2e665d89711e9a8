"""From `given=` to the posterior whose draws a study is linearised at."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from oedtoolkit.core.errors import InputError
from oedtoolkit.core.model import Model
from oedtoolkit.core.observations import Given, Observations, observed
from oedtoolkit.core.progress import Progress
from oedtoolkit.core.results.posterior import Posterior
from oedtoolkit.core.sites import Sites
from oedtoolkit.inference.choosing import Inference, posterior_of
from oedtoolkit.inference.posterior import ModelPosterior
from oedtoolkit.io.checkpoints import INFERENCE
from oedtoolkit.io.files import FilePath

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

DRAWS_FOR_A_STUDY = 400


def inference_for(
    samples: int, method: str, max_solves: int | None, allow_misfit: bool, seed: int
) -> Inference:
    """The settings for a study of so many samples, which needs fewer draws than `infer` does."""
    return Inference(method, max(2 * samples, DRAWS_FOR_A_STUDY), max_solves, allow_misfit, seed)


def readings_in_hand(model: Model, given: Given | Posterior, at: str | None) -> Observations:
    """The readings of `given` among the model's sites, if a study can be conditioned on them."""
    if at == "map":
        raise InputError("with given readings the draws are the posterior's: leave out at='map'")
    read = observed(model.sites, given.observations if isinstance(given, Posterior) else given)
    if _correlations(read.candidates) != _correlations(model.sites):
        raise InputError(
            "the readings' noise has another correlation than the problem's, which the new "
            "sensors would share: state one for both"
        )
    return read


def posterior_in_hand(
    model: Model,
    given: Given | Posterior,
    read: Observations,
    options: Inference,
    comm: Intracomm | None,
    checkpoint: FilePath | None,
    progress: Progress,
) -> ModelPosterior:
    """`given` if it is this model's posterior, or else that of `read`. Collective on `comm`."""
    if not isinstance(given, Posterior):
        folder = None if checkpoint is None else Path(checkpoint, INFERENCE)
        return posterior_of(model, read, options, comm, folder, progress)
    if (
        not isinstance(given, ModelPosterior)
        or not given.model.sites.same_as(model.sites)
        or given.model.fingerprints() != model.fingerprints()
        or given.is_stale()
    ):
        raise InputError(
            "the posterior is of another problem, or this one has changed: give its readings"
        )
    return given


def _correlations(sites: Sites) -> list[object]:
    return [
        (each.length_bounds().tolist(), each.time_bounds().tolist(), each.nugget)
        for each in (sites.noise or {}).values()
    ]
