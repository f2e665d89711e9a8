"""Random numbers keyed by their purpose, so that they do not depend on the MPI rank."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np


class Stream(IntEnum):
    """The independent random streams that are derived from one seed."""

    LINEARIZE = 0
    SIMULATE = 1
    POSTERIOR = 2
    PROBES = 3
    CHECK = 4
    RERANK = 5
    VERIFY = 6
    IMPORTANCE = 7
    PROPOSAL = 8


class Key(NamedTuple):
    """Identifies one random draw."""

    seed: int
    stream: Stream
    sample: int

    def generator(self, purpose: str) -> np.random.Generator:
        """This draw's generator for one purpose, such as the noise or one unknown."""
        path = (self.stream, self.sample, *purpose.encode())
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=path))
