"""Draws of the nuisances, with every other unknown held at a truth. Collective on the mesh."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.core.model import Linearization
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.whitening import Whitening
from oedtoolkit.inference.referee.importance import Proposal, Weighted, start_count
from oedtoolkit.inference.referee.law import Law
from oedtoolkit.inference.restricted import Restricted
from oedtoolkit.parallel.sharing import solved_draw

# Each start in the search for modes is the best of about this many draws from the prior.
DRAWS_PER_START = 2


def nuisance_proposal(
    law: Law,
    nuisance: Sequence[str],
    truth: Linearization,
    whitening: Whitening,
    data: Floats,
    key: Key,
    count: int,
) -> Proposal:
    """Near their posterior given whitened `data`, with the effort that suits `count` draws."""
    model, starts, drawn = law.model, start_count(count), []
    prior = Restricted(model.prior, nuisance, truth.parameter)
    for number in range(DRAWS_PER_START * starts):
        with suppress(ConvergenceError):
            drawn.append(solved_draw(model, key._replace(stream=Stream.MODES).part(number), prior))
    drawn.sort(key=lambda point: np.linalg.norm(whitening.apply(point.readings) - data))
    return Proposal(model, prior, whitening, data, drawn[:starts])


def nuisance_block(
    law: Law, nuisance: Sequence[str], truth: Linearization, key: Key, count: int
) -> Weighted:
    """The truth and `count` more, weighted to the nuisances' law given the readings in hand."""
    if law.posterior:
        read = law.posterior.observations
        proposal = nuisance_proposal(
            law, nuisance, truth, read.whitening, read.whitened, key, count
        )
        return proposal.weigh(truth, key, count)
    prior, points = Restricted(law.model.prior, nuisance, truth.parameter), [truth]
    for number in range(count):
        with suppress(ConvergenceError):
            own = key._replace(stream=Stream.PROPOSAL).part(number)
            points.append(solved_draw(law.model, own, prior))
    return Weighted(points, np.zeros(len(points)), count)
