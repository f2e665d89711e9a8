"""What tells one problem's checkpoint from another's."""

import hashlib
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.fem.models.problem import Problem
from oedtoolkit.fem.models.steady import Solution
from oedtoolkit.io.checkpoints import Checkpoint
from oedtoolkit.io.files import FilePath
from oedtoolkit.parallel.sharing import FailedDraw, solved_draw


def checkpoint_for(
    problem: Problem,
    folder: FilePath,
    seed: int,
    facts: Mapping[str, Any],
    probe: Callable[[Solution], Floats],
) -> Checkpoint:
    """A checkpoint that only this problem, seed and `facts` can resume. Collective on the mesh.

    No digest sees the values inside a user's forms, so the problem is known by what it computes:
    the readings at one fixed draw, and whatever else `probe` takes from that solution.
    """
    noise = {
        kind: each.to_dict()
        for kind, each in NoiseModel(problem.sites, problem.noise).by_kind.items()
    }
    known = {
        "seed": seed,
        "mesh": problem.mesh_fingerprint,
        "set of sites": _digest([problem.sites.ids, problem.sites.kinds]),
        "noise": _digest(noise),
    }
    forward, numbers = problem.forward_map(), np.empty(0)
    for sample in range(8):
        with suppress(FailedDraw):
            solution = solved_draw(forward, Key(0, Stream.CHECK, sample))
            numbers = np.concatenate([solution.readings, probe(solution)])
            break
    return Checkpoint(folder, known | dict(facts), numbers)


def _digest(plain: Any) -> str:
    return hashlib.sha256(json.dumps(plain).encode()).hexdigest()
