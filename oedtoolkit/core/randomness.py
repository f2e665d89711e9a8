"""Random numbers that depend on what they are for, and never on which rank asks."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np


class Stream(IntEnum):
    """Uses of one seed that must not see each other's numbers."""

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
    """The name of one random draw."""

    seed: int
    stream: Stream
    sample: int

    def generator(self, purpose: str) -> np.random.Generator:
        """This draw's numbers for one purpose, such as the noise or one unknown."""
        path = (self.stream, self.sample, *purpose.encode())
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=path))
