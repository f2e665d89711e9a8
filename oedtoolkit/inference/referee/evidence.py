"""Bounds from inner draws that are made for one outer draw, and so have no ceiling.

With nuisances, the gain about the rest is that about everything, less the gain about the nuisances
when the rest is known. For that second term, the inner draws keep the rest at the truth's.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.core.model import Linearization
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.whitening import Sensing
from oedtoolkit.design.estimators.bounds import (
    defensive_mixture,
    linear_controls,
    nested_means,
    weighted_variance_bounds,
)
from oedtoolkit.design.estimators.brackets import Bracket, Interval, relative_weights
from oedtoolkit.inference.jacobians import whitened_jacobian
from oedtoolkit.inference.referee.estimators import Repeated
from oedtoolkit.inference.referee.importance import Proposal, start_count
from oedtoolkit.inference.referee.law import Draw
from oedtoolkit.inference.referee.nuisances import nuisance_block, nuisance_proposal
from oedtoolkit.inference.referee.referee import Referee
from oedtoolkit.inference.restricted import Restricted
from oedtoolkit.io.checkpoints import Outcome
from oedtoolkit.parallel.collectives import summed
from oedtoolkit.parallel.sharing import FailedDraw

# The forward solves that each outer draw spends on its control variates.
TANGENTS = 16


class _Importance(Repeated):
    """Simulates readings at each outer draw, and weighs proposals for their posterior."""

    method = "importance"

    def _read(self, drawn: Draw, key: Key) -> tuple[Linearization, Floats, Outcome]:
        """A truth, the whitened old and new readings, and what to keep of them."""
        sensing, (truth, log_weight, _) = self._sensing, drawn
        centre = sensing.centres(truth.readings[sensing.rows])
        noise = key.generator("noise").standard_normal(len(centre))
        kept = {"log_weight": np.array(log_weight), "noise": noise, "data": centre + noise}
        return truth, np.concatenate([sensing.past, centre + noise]), kept

    def _proposal(self, data: Floats) -> Proposal:
        """One for all the unknowns, which starts from the referee's draws that fit best."""
        sensing, model = self._sensing, self._referee.law.model
        starts = self._referee.closest(sensing, data[sensing.old :], start_count(self._inner))
        return Proposal(model, model.prior, sensing.joint, data, starts)


class ImportanceGain(_Importance):
    """The gain about everything; or with `nuisance`, about those when the rest is known.

    With readings y₀ in hand, the evidence of new ones is p(y, y₀)/p(y₀). The truth is a draw from
    the posteriors of both, so both are bounded on each side.
    """

    def __init__(self, referee: Referee, sensing: Sensing, nuisance: Sequence[str] = ()) -> None:
        super().__init__(referee, sensing, (4, 256), 32 if nuisance else 48)
        self._nuisance, self._past = nuisance, dict[int, Proposal]()
        self._detail.append(list(nuisance))

    def _work(self, key: Key) -> Outcome:
        truth, data, kept = self._read(self._referee.law.draw(key), key)
        referee, law, inner = self._referee, self._referee.law, self._inner
        if self._nuisance:
            joint = nuisance_proposal(
                law, self._nuisance, truth, self._sensing.joint, data, key, inner
            )
        else:
            joint = self._proposal(data)
        # Without readings in hand, the denominator is the chance that a draw can be solved.
        past = np.log([referee.success_rate] * 2)
        if self._nuisance and (law.posterior or referee.success_rate < 1):
            past = nuisance_block(law, self._nuisance, truth, key, inner).log_evidence()
        elif law.posterior:
            past = self._past[inner].weigh(truth, key, inner).log_evidence()
        kept |= {"joint": joint.weigh(truth, key, inner).log_evidence(), "past": past}
        kept["tangent"] = self._tangent_controls(truth, kept["noise"], key)
        return kept | {"signals": referee.signals(self._functionals, truth)}

    def _tangent_controls(self, truth: Linearization, noise: Floats, key: Key) -> Floats:
        """The truth's `_tangent_terms` less their mean at other draws, which cost far less.

        At a high gain, most of the scatter is between draws, and these terms follow it closely.
        """
        referee, others = self._referee, []
        for number in range(round(TANGENTS * referee.tried / referee.spent)):
            with suppress(ConvergenceError):
                point = referee.law.draw(key._replace(stream=Stream.TANGENTS).part(number)).point
                others.append(self._tangent_terms(point, None))
        return (
            self._tangent_terms(truth, noise) - np.mean(others, axis=0) if others else np.zeros(2)
        )

    def _tangent_terms(self, point: Linearization, noise: Floats | None) -> Floats:
        """The two terms of the estimate, were the model its tangent at the point.

        With no `noise`, they are averaged over it.
        """
        sensing, old, whole = self._sensing, self._sensing.old, self._referee.law.model.prior
        prior = Restricted(whole, self._nuisance, point.parameter) if self._nuisance else whole
        jacobian = np.nan_to_num(whitened_jacobian(point, prior, sensing.joint), posinf=0, neginf=0)
        gram = prior.gram(jacobian)
        root = np.linalg.cholesky(gram + np.diag(1 + 1e-10 * gram.diagonal()))
        innovation = summed(prior.comm, jacobian @ (point.parameter - prior.mean))
        innovation[:old] += sensing.past - sensing.joint.apply(point.readings)[:old]
        inverse = np.linalg.inv(root)[old:]
        mean, slopes = inverse @ innovation, inverse[:, old:]
        if noise is None:
            squares = mean @ mean + (slopes**2).sum() - len(mean)
        else:
            squares = ((mean + slopes @ noise) ** 2).sum() - noise @ noise
        return np.array([np.log(root.diagonal()[old:]).sum(), squares / 2])

    def _prepare(self) -> None:
        law, inner = self._referee.law, self._inner
        self._functionals = self._referee.functionals(self._sensing, self._nuisance)
        if (posterior := law.posterior) and not self._nuisance and inner not in self._past:
            keys = [self._key._replace(sample=n) for n in range(start_count(8 * inner))]
            starts, read = list(map(posterior.solved_draw, keys)), posterior.observations
            prior = law.model.prior
            self._past[inner] = Proposal(law.model, prior, read.whitening, read.whitened, starts)

    def _interval(self, columns: Outcome) -> Interval:
        referee, noise = self._referee, columns["noise"]
        (low, high), (past_low, past_high) = columns["joint"].T, columns["past"].T
        squares, centres = (noise**2).sum(axis=1), referee.centres(self._sensing)
        evidence = defensive_mixture(low - past_low + squares / 2, centres, columns["data"], noise)
        estimates = Bracket(past_low - high - squares / 2, past_high - past_low - evidence)
        controls = squares[:, None] - noise.shape[1]
        if referee.has_controls and referee.law.gaussian:
            gram = referee.law.gaussian.gram(self._functionals)
            controls = linear_controls(columns["signals"], gram, noise)
        controls, weights = (
            np.hstack([controls, columns["tangent"]]),
            relative_weights(columns["log_weight"]),
        )
        return estimates.weighted(weights).controlled(controls).interval()


class ImportanceVariance(_Importance):
    """The precision of the referee's values in some columns."""

    def __init__(self, referee: Referee, sensing: Sensing, columns: slice) -> None:
        super().__init__(referee, sensing, (16, 512), 48)
        self._columns = columns
        self._detail.append(columns.start)

    def _work(self, key: Key) -> Outcome:
        (truth, data, kept), goal = self._read(self._referee.draw(key), key), self._referee.goal
        assert goal
        drawn = self._proposal(data).weigh(truth, key, self._inner)
        rows, values = [0], [goal(truth)]
        for row, point in enumerate(drawn.points[1:], 1):
            with suppress(FailedDraw):
                values.append(goal(point))
                rows.append(row)
        own = np.array(values)[:, self._columns]
        return kept | {"bounds": weighted_variance_bounds(drawn.log_weights[rows], own)}

    def _interval(self, columns: Outcome) -> Interval:
        weights = relative_weights(columns["log_weight"])
        found = Bracket(*columns["bounds"].T).weighted(weights).interval()
        # An outer draw averages over its posterior. Mistaking two values that are d apart then
        # costs a variance of at most d²/4.
        return self._referee.allowing_for_unseen(found, self._columns, 4 * len(weights)).precision()


class NestedBlocks(Repeated):
    """The gain about nuisances when the rest is known, with no derivative of the new readings.

    Each outer draw has a block of nuisances, which are compared with one another.
    """

    def __init__(self, referee: Referee, sensing: Sensing, nuisance: Sequence[str]) -> None:
        super().__init__(referee, sensing, (32, 4096), 33 + 32 * bool(referee.law.posterior))
        self._nuisance = nuisance
        self._detail.append(list(nuisance))

    def _work(self, key: Key) -> Outcome:
        law, sensing = self._referee.law, self._sensing
        truth, log_weight, _ = law.draw(key)
        block = nuisance_block(law, self._nuisance, truth, key, self._inner)
        centres = sensing.centres(np.array([each.readings[sensing.rows] for each in block.points]))
        bounds = nested_means(centres, relative_weights(block.log_weights), key.generator("noise"))
        return {"log_weight": np.array(log_weight), "bounds": bounds}

    def _interval(self, columns: Outcome) -> Interval:
        weights = relative_weights(columns["log_weight"])
        return Bracket(*columns["bounds"].T).weighted(weights).interval()
