"""From a dataset to a surrogate."""

import hashlib
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

from oedtoolkit.core.arrays import positive, whole_number
from oedtoolkit.core.errors import InputError, check_choice, listing
from oedtoolkit.core.geometry.scattered import Scattered
from oedtoolkit.core.progress import Progress, silent
from oedtoolkit.io.dataset import Dataset
from oedtoolkit.io.files import FilePath, claim
from oedtoolkit.surrogate.density.coupling import Coupling
from oedtoolkit.surrogate.devices import choose_device, seeded
from oedtoolkit.surrogate.domain import Domain
from oedtoolkit.surrogate.encoding.codecs import Codec, FieldCodec, VectorCodec
from oedtoolkit.surrogate.encoding.meta_learning import learn_field
from oedtoolkit.surrogate.held_out import HeldOutReport
from oedtoolkit.surrogate.model import Surrogate
from oedtoolkit.surrogate.tensor_files import FORMAT_VERSION
from oedtoolkit.surrogate.trainer import Trainer

FEWEST_RUNS = 100


def train(
    dataset: Dataset,
    *,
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
        device: "auto", "cpu", "cuda", or a card such as "cuda:1".
        code_size: The state's, or one by name for "state" and any unknown field. By default, the
            smallest that meets the tolerance in a short trial.
        tolerance: The mean squared relative error that held-out functions must meet, named in
            the same way. By default trials aim at a median of 1e-3, and may miss it.
        loss: Trains the energy by energy "discrepancy" or contrastive "divergence".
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
        name: float(positive(x, "a tolerance")) for name, x in _by_field(tolerance, dataset).items()
    }
    effort = float(positive(effort, "effort"))
    seed, target = whole_number(seed, "the seed", least=0), choose_device(device)
    if out is not None:
        claim([Path(out)], force)
    scratch = Path(f"{out}.checkpoint") if out is not None and checkpoint is None else None
    checkpoint = checkpoint or scratch
    identity = _fingerprint(dataset, sizes, limits, loss, effort, seed) if checkpoint else ""
    trainer = Trainer(target, seed, effort, progress, checkpoint, identity)
    order = np.random.default_rng(seed).permutation(len(dataset))
    held_out, used = np.split(order, [min(len(dataset) // 10, 1000)])
    _refuse_long_vectors(dataset)

    domain = Domain(dataset.outline, dataset.margin)
    codecs: dict[str, Codec] = {}
    codes, errors, profiles = [], {}, {}
    for name, runs in (dataset.parameters | {"state": dataset.state}).items():
        if isinstance(runs, Scattered):
            codecs[name], own, errors[name], profiles[name] = learn_field(
                name, runs[used], runs[held_out], domain, sizes.get(name), limits.get(name), trainer
            )
        else:
            codecs[name] = vector = VectorCodec.of(runs[used])
            own = vector.encode(runs[np.concatenate([used, held_out])], target)
        with seeded(target, seed, name, "blur"):
            codes.append(own + codecs[name].blur * torch.randn_like(own))
    state = codecs.pop("state")
    assert isinstance(state, FieldCodec)

    with seeded(target, seed, "coupling"):
        coupling = Coupling(codecs, state, domain, profiles["state"]).to(target)
    pairs = torch.cat(codes, dim=1)
    gain = coupling.learn(pairs[: len(used)], pairs[len(used) :], loss, trainer)
    coverage = _coverage(coupling, dataset.state[held_out])
    seconds = time.perf_counter() - started
    report = HeldOutReport(len(used), len(held_out), errors, gain, coverage, seconds)
    sites = dataset.sites and dataset.sites.replace(noise=None)
    surrogate = Surrogate(coupling, report, sites, dataset.noise, dataset.reads_state)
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


def _refuse_long_vectors(dataset: Dataset) -> None:
    vectors = [runs for runs in dataset.parameters.values() if not isinstance(runs, Scattered)]
    if (entries := sum(runs.shape[1] for runs in vectors)) > len(dataset) / 3:
        raise InputError(
            f"{len(dataset)} runs are too few to learn {entries} parameter entries: simulate at "
            f"least {3 * entries}, or give nodal values as a field, (points, values)"
        )


def _fingerprint(dataset: Dataset, *settings: object) -> str:
    digest = hashlib.sha256(repr((FORMAT_VERSION, list(dataset.parameters), settings)).encode())
    for runs in (*dataset.parameters.values(), dataset.state):
        for array in (
            (runs.points, runs.values, runs.real) if isinstance(runs, Scattered) else (runs,)
        ):
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _coverage(coupling: Coupling, held_out: Scattered) -> float:
    """The fraction of held-out values, at one point per run, inside generated 90% intervals."""
    with seeded(coupling.device, "coverage"):
        codes = coupling.codes(coupling.energy.draw(1000))
    columns = np.random.default_rng(0).integers(held_out.real.sum(axis=1))
    points, values = (
        array[np.arange(len(columns)), columns] for array in (held_out.points, held_out.values)
    )
    low, high = np.quantile(coupling.state_at(codes, points), [0.05, 0.95], axis=0)
    return float(np.mean((low <= values) & (values <= high)))
