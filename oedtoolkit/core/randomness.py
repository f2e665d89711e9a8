"""Random numbers keyed by their purpose, so that they do not depend on the MPI rank."""

from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np

# Keys from this number on are parts of others.
PARTS = 2**24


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
    CALIBRATION = 9
    MODES = 10
    SURVEY = 11
    ADEQUACY = 12
    SAMPLER = 13
    TRUTH = 14
    BENDING = 15
    TANGENTS = 16
    REVERIFY = 17
    NUISANCE = 18
    GUIDE = 19


class Key(NamedTuple):
    """Identifies one random draw."""

    seed: int
    stream: Stream
    sample: int

    def generator(self, purpose: str) -> np.random.Generator:
        """This draw's generator for one purpose, such as the noise or one unknown."""
        path = (self.stream, self.sample, *purpose.encode())
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=path))

    def part(self, number: int) -> "Key":
        """The key of one of the many draws that go into this one."""
        return self._replace(sample=(self.sample + 1) * PARTS + number)


def evenly_spread(key: Key) -> float:
    """A uniform number in [0, 1). Golden-ratio steps spread any run of samples evenly over that."""
    return (_offset(key.seed, key.stream) + key.sample * (5**0.5 - 1) / 2) % 1


@lru_cache(maxsize=16)
def _offset(seed: int, stream: Stream) -> float:
    return Key(seed, stream, 0).generator("offset").random()
