"""The prior of some of the unknowns, with the others held fixed."""

from collections.abc import Sequence

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.model import Prior
from oedtoolkit.core.randomness import Key


class Restricted:
    """The prior of some unknowns, as a `Gaussian` in which the others stay as they are in z.

    Attributes:
        mask: Which of this rank's entries belong to those unknowns.
    """

    def __init__(self, prior: Prior, names: Sequence[str], z: Floats) -> None:
        self._prior, self.comm, self.mask = prior, prior.comm, np.zeros(len(z), dtype=bool)
        for name in names:
            self.mask[(prior.fields.get(name) or prior.vectors[name]).entries] = True
        self.mean = np.where(self.mask, prior.mean, z)

    # Unknowns are independent a priori, so masking once is enough.

    def covariance(self, block: Floats) -> Floats:
        return self._prior.covariance(self.mask * block)

    def precision(self, block: Floats) -> Floats:
        return self._prior.precision(self.mask * block)

    def gram(self, block: Floats) -> Floats:
        return self._prior.gram(self.mask * block)

    def deviations(self, keys: Sequence[Key]) -> Floats:
        return self.mask * self._prior.deviations(keys)

    def variance(self, learned: Floats | None = None) -> Floats:
        return self.mask * self._prior.variance(learned)
