"""From a dataset to a surrogate."""

import hashlib
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from oedtoolkit.core.arrays import positive_number, whole_number
from oedtoolkit.core.errors import ConvergenceError, InputError, check_choice, listing
from oedtoolkit.core.geometry.scattered import Scattered
from oedtoolkit.core.progress import Progress, silent
from oedtoolkit.core.schedule import Schedule
from oedtoolkit.core.sites import Sites
from oedtoolkit.io.dataset import Dataset, read_on
from oedtoolkit.io.files import FilePath, claim
from oedtoolkit.io.records import to_json
from oedtoolkit.surrogate.couplings.base import Coupling
from oedtoolkit.surrogate.couplings.inr_learning import learn_inr
from oedtoolkit.surrogate.couplings.pod_learning import learn_pod
from oedtoolkit.surrogate.couplings.recipe import Recipe
from oedtoolkit.surrogate.density.density import PARTS
from oedtoolkit.surrogate.devices import choose_device, seeded
from oedtoolkit.surrogate.held_out import HeldOutReport
from oedtoolkit.surrogate.model import Surrogate
from oedtoolkit.surrogate.tensor_files import FORMAT_VERSION
from oedtoolkit.surrogate.trainer import Trainer

FEWEST_RUNS = 100
# Each method's way to learn, and its default density.
METHODS = {"pod": (learn_pod, "auto"), "inr": (learn_inr, "auto"), "paper": (learn_inr, "energy")}


def train(
    dataset: Dataset,
    *,
    method: str | None = None,
    density: str | None = None,
    device: str = "auto",
    code_size: int | Mapping[str, int] | None = None,
    tolerance: float | Mapping[str, float] | None = None,
    loss: str = "discrepancy",
    effort: float = 1.0,
    checkpoint: FilePath | None = None,
    out: FilePath | None = None,
    force: bool = False,
    seed: int = 0,
    progress: Progress = silent,
) -> Surrogate:
    """Learn the joint distribution of the unknowns and the state. Solves no PDE; not collective.

    A tenth of the runs, and at most 1,000, are held out for early stopping and for the report.

    Args:
        dataset: At least 100 runs.
        method: "pod" regresses POD modes on a short code. "inr" learns one density of the codes of
            implicit neural representations, and "paper" does so by an energy alone. The default
            is "pod", or "inr" if a code size is given.
        density: That of the code: a transport "map", an "energy", or "both". By default, the
            map, or no network at all if held-out runs show that the code is Gaussian.
        device: "auto", "cpu", "cuda", or a card such as "cuda:1".
        code_size: An INR's: the state's, or one by name for "state" and any unknown field. By
            default, the smallest that meets the tolerance in a short trial.
        tolerance: The mean squared relative error that held-out functions must meet, named in
            the same way.
        loss: Trains the energy by energy "discrepancy" or contrastive "divergence". The latter
            asks for an energy, so the default density is then "both".
        effort: Multiplies the number of steps.
        checkpoint: A file that is kept up to date, and from which the same call resumes.
        out: A file to save it in. Until then, the checkpoint is by default OUT.checkpoint.
        force: Whether `out` may be replaced.
        seed: Seeds the split, the weights and the batches.
        progress: Called as each network trains.
    """
    started = time.perf_counter()
    if not isinstance(dataset, Dataset):
        raise InputError(f"train takes a Dataset, not a {type(dataset).__name__}")
    if len(dataset) < FEWEST_RUNS:
        raise InputError(f"training needs at least {FEWEST_RUNS} runs, not {len(dataset)}")
    check_choice(loss, ("discrepancy", "divergence"), "loss")
    sizes = {
        name: whole_number(n, "a code size") for name, n in _by_field(code_size, dataset).items()
    }
    limits = {
        name: positive_number(x, "a tolerance") for name, x in _by_field(tolerance, dataset).items()
    }
    method = method or ("inr" if sizes else "pod")
    check_choice(method, METHODS, "method")
    learn, usual_density = METHODS[method]
    if loss == "divergence" and usual_density == "auto":
        usual_density = "both"
    check_choice(density := density or usual_density, PARTS, "density")
    if sizes and method == "pod":
        raise InputError("a code size is an INR's, and the method 'pod' has none: leave one out")
    recipe = Recipe(method, density, loss, sizes, limits)
    effort = positive_number(effort, "effort")
    seed, target = whole_number(seed, "the seed", least=0), choose_device(device)
    if out is not None:
        claim([Path(out)], force)
    scratch = Path(f"{out}.checkpoint") if out is not None and checkpoint is None else None
    checkpoint = checkpoint or scratch
    identity = _fingerprint(dataset, recipe, effort, seed) if checkpoint else ""
    trainer = Trainer(target, seed, effort, progress, checkpoint, identity)
    order = np.random.default_rng(seed).permutation(len(dataset))
    held_out = min(len(dataset) // 10, 1000)
    runs, trained = dataset[np.roll(order, -held_out)], len(dataset) - held_out
    coupling, errors, gain, parts = learn(runs, trained, recipe, trainer)
    for name, limit in limits.items():
        if not errors[name].mean <= limit:
            raise ConvergenceError(
                f"{name} has a held-out squared relative error of {errors[name].mean:.2g} at code "
                f"size {errors[name].code_size}, above the tolerance {limit:g}: raise the "
                "tolerance, the effort, the number of runs or any code size"
            )
    coverage, parts = _coverage(coupling, runs[trained:]), parts + coupling.density.parts
    seconds = time.perf_counter() - started
    report = HeldOutReport(trained, held_out, errors, gain, coverage, seconds, parts)
    sites = dataset.sites and dataset.sites.replace(noise=None)
    sensors = dataset.origin.sensors if dataset.origin else []
    surrogate = Surrogate(coupling, report, sites, dataset.noise, dataset.reads_state, sensors)
    if out is not None:
        surrogate.save(out)
    if scratch:
        scratch.unlink()
    return surrogate


def _by_field[T](setting: T | Mapping[str, T] | None, dataset: Dataset) -> dict[str, T]:
    if setting is None:
        return {}
    named = dict(setting) if isinstance(setting, Mapping) else {"state": setting}
    fields = [name for name, runs in dataset.parameters.items() if isinstance(runs, Scattered)]
    if unexpected := set(named) - {"state", *fields}:
        raise InputError(
            f"only fields have a code size or a tolerance: {listing(['state', *fields])}, not "
            f"{listing(sorted(unexpected))}"
        )
    return named


def _fingerprint(dataset: Dataset, *settings: object) -> str:
    """A digest of the runs' numbers, of what they stand for, and of some settings."""
    meaning = to_json([list(dataset.parameters), dataset.schedule])
    digest = hashlib.sha256(repr((FORMAT_VERSION, meaning, settings)).encode())
    others = [
        *dataset.forecasts.values(),
        *([] if dataset.readings is None else [dataset.readings]),
    ]
    for runs in (*dataset.parameters.values(), dataset.state, *others):
        for array in (
            (runs.points, runs.values, runs.real) if isinstance(runs, Scattered) else (runs,)
        ):
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _coverage(coupling: Coupling, held_out: Dataset) -> float:
    """The fraction of held-out values, at one point per run, inside generated 90% intervals."""
    state = held_out.state[: max(2**13 // held_out.state.values.shape[2], 10)]
    with seeded(coupling.device, "coverage"):
        codes = coupling.codes(coupling.density.draw(1000))
    places = np.random.default_rng(0).integers(state.real.sum(axis=1))
    points, values = (x[np.arange(len(places)), places] for x in (state.points, state.values))
    sites = read_on(Sites(points), held_out.schedule or Schedule.plain(np.array(values.shape[1:])))
    low, high = np.quantile(coupling.readings(sites).rough(codes), [0.05, 0.95], axis=0)
    # A value that a boundary condition fixes says nothing of the law.
    values = values.ravel()
    free = high - low > 1e-6 * (high - low).max()
    return float(np.mean(((low <= values) & (values <= high))[free])) if free.any() else 1.0
