"""Fitting a `Regression`: its networks by descent, and its head by least squares."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from oedtoolkit.surrogate.density.regression import (
    Perceptron,
    Regression,
    features_of,
    log_spread,
    one_hot,
)
from oedtoolkit.surrogate.devices import seeded
from oedtoolkit.surrogate.trainer import Trainer

LAYERS, BATCH, RATE = 3, 256, 1.5e-2
SPREAD_WIDTH, SPREAD_STEPS = 32, 200
# From the strongest, which leaves the network out.
RIDGES = (1e12, 1e1, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-7, 1e-9, 1e-11)
# Errors of this share of the variation of the values themselves are not worth mending.
EXACT = 1e-4
# So many standard errors show that one ridge is better than another, and so does an error this many
# times as large. Where a few held-out runs have all the error, standard errors show nothing.
MARGIN, FACTOR = 3.0, 2.0
# In a regime's own head, a network's features count for so little, so that a few runs fix a line.
NETWORK_SCALE = 0.03
# A regime's remainder is blurred so much, lest round-off be taken for a pattern.
BLUR = 1e-5


class Size(NamedTuple):
    """A network's width, and the steps for which it is trained."""

    width: int
    steps: int


class Targets:
    """What a regression is fitted to. The first `trained` runs are learned, and the rest held out.

    Args:
        values: (runs, coefficients).
        members: 1 where a coefficient is in a group, (coefficients, groups).
        leading: The columns that the network itself is trained on.
        flags: The inputs that are the regimes' flags.
    """

    def __init__(
        self,
        values: Tensor,
        members: Tensor,
        leading: Tensor,
        trained: int,
        flags: slice = slice(0),
    ) -> None:
        self.values, self.members, self.leading, self.trained = values, members, leading, trained
        self.flags = flags
        # The first group, which sensors read, counts twice as much as all the others.
        self._shares = values.new_full((members.shape[1],), 0.5 / max(members.shape[1] - 1, 1))
        self._shares[0] = 1

    def fitted(
        self, name: str, inputs: Tensor, size: Size | None, trainer: Trainer
    ) -> tuple[Regression, "Targets"]:
        """The regression on inputs (runs, ·), and the remainder. With no size it is linear."""
        learns = size if inputs.shape[1] else None
        trunk = self._trunk(f"{name}, mean", inputs, learns, trainer) if learns else None
        head = trainer.once(f"{name}, head", lambda: {"head": self._head(inputs, trunk)})["head"]
        trunk = trunk if len(head) > 1 + inputs.shape[1] else None
        remainder = self.values - features_of(inputs, trunk) @ head
        chosen = one_hot(inputs[:, self.flags])
        regimes = [self._split(rows) for rows in chosen.T]
        if len(regimes) > 1:
            head, remainder = self._by_regime(name, inputs, trunk, head, regimes, trainer)
        squares = remainder.square() @ self.members + 1e-18
        typical = torch.stack([squares[seen].mean(dim=0) for seen, _ in regimes])
        relative = squares / (chosen @ typical)
        spreads = self._spreads(f"{name}, spread", inputs, relative, trainer) if learns else None
        regression = Regression(head, typical.sqrt(), trunk, spreads, self.flags)
        spread = regression.spread(inputs)
        lengths = squares / spread.square()
        for number, (seen, unseen) in enumerate(regimes):
            level = _honest_mean(lengths[seen], lengths[unseen])
            spread[seen] *= lengths[seen].mean(dim=0).sqrt()
            spread[unseen] *= level.sqrt()
            regression.typical[number] *= level.sqrt()
        remainder /= spread @ self.members.T
        return regression, Targets(remainder, self.members, self.leading, self.trained, self.flags)

    def _split(self, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The numbers of some runs: those that are learned, and those held out."""
        rows = mask.nonzero()[:, 0]
        return rows[rows < self.trained], rows[rows >= self.trained]

    def _trunk(self, name: str, inputs: Tensor, size: Size, trainer: Trainer) -> Perceptron | None:
        linear, members = features_of(inputs, None), self.members[self.leading]
        wanted = (self.values - linear @ self._head(inputs, None))[:, self.leading]
        sizes = (wanted.square() @ members).mean(dim=0).sqrt().clamp(min=EXACT)
        if sizes.max() <= EXACT:
            return None
        wanted = wanted / (members @ sizes)
        floor = (EXACT / sizes) ** 2
        with seeded(inputs.device, trainer.seed, name):
            trunk = Perceptron(inputs.shape[1], size.width, LAYERS, wanted.shape[1]).to(
                inputs.device
            )

        def loss(rows: Tensor | slice) -> Tensor:
            squares = (trunk(inputs[rows]) / size.width**0.5 - wanted[rows]).square() @ members
            # The root stops one hard run from dominating; the log keeps the gradients' scale.
            return (squares + floor).sqrt().mean(dim=0).log() @ self._shares

        return trunk if self._fit(name, trunk, loss, size.steps, trainer) else None

    def _spreads(
        self, name: str, inputs: Tensor, squares: Tensor, trainer: Trainer
    ) -> Perceptron | None:
        with seeded(inputs.device, trainer.seed, name):
            network = Perceptron(inputs.shape[1], SPREAD_WIDTH, 2, squares.shape[1]).to(
                inputs.device
            )

        def loss(rows: Tensor | slice) -> Tensor:
            logs = log_spread(network(inputs[rows]))
            return (squares[rows] * (-2 * logs).exp() / 2 + logs).mean(dim=0) @ self._shares

        return network if self._fit(name, network, loss, SPREAD_STEPS, trainer) else None

    def _fit(
        self,
        name: str,
        network: Perceptron,
        loss: Callable[[Tensor | slice], Tensor],
        steps: int,
        trainer: Trainer,
    ) -> bool:
        def batch() -> Tensor:
            return loss(torch.randint(self.trained, (BATCH,), device=self.values.device))

        score, held_out = partial(loss, slice(self.trained, None)), len(self.values) - self.trained
        return trainer.fit(name, network, batch, steps, RATE, score, held_out=held_out) > 0

    def _head(self, inputs: Tensor, trunk: Perceptron | None) -> Tensor:
        """Ridge regression of every coefficient, with no rows for a network that does not help."""
        features, values = features_of(inputs, trunk).double(), self.values.double()
        seen, count, linear = features[: self.trained], features.shape[1], 1 + inputs.shape[1]
        gram, moments = seen.T @ seen / len(seen), seen.T @ values[: self.trained] / len(seen)
        # Only the network's features are held back.
        penalised = torch.arange(count, device=gram.device) >= linear
        heads = torch.stack(
            [
                torch.linalg.solve(gram + torch.diag(ridge * penalised.double() + 1e-12), moments)
                for ridge in (RIDGES if trunk else RIDGES[:1])
            ]
        )
        errors = features[self.trained :] @ heads - values[self.trained :]
        best = self._strongest(errors)
        head = heads.gather(0, best[self.members.argmax(dim=1)].expand(1, count, -1))[0].float()
        return head if best.any() else head[:linear]

    def _by_regime(
        self,
        name: str,
        inputs: Tensor,
        trunk: Perceptron | None,
        shared: Tensor,
        regimes: list[tuple[Tensor, Tensor]],
        trainer: Trainer,
    ) -> tuple[Tensor, Tensor]:
        """Each regime's head, by a ridge regression toward the `shared` one, and the remainder.

        A rare regime may have no held-out run, so the errors are those of leaving one run out.
        """
        features = features_of(inputs, trunk).double()
        remainder, heads = self.values - features @ shared.double(), []
        scales = features.new_ones(features.shape[1], 1)
        scales[1 + inputs.shape[1] :] = NETWORK_SCALE
        ridges, groups = features.new_tensor(RIDGES)[:, None], self.members.argmax(dim=1)
        for number, (seen, unseen) in enumerate(regimes):
            left, sizes, right = torch.linalg.svd(features[seen] * scales.T, full_matrices=False)
            kept, moments = sizes**2 / (sizes**2 + ridges), left.T @ remainder[seen]
            errors = remainder[seen] - (left * kept[:, None]) @ moments
            errors /= 1 - (kept @ left.T**2)[..., None]
            found = {"best": self._strongest(errors)}
            best = trainer.once(f"{name}, regime {number}", found.copy)["best"][groups]
            change = scales * right.T @ (moments * (sizes / (sizes**2 + ridges[best])).T)
            remainder[seen] = errors.take_along_dim(best[None, None], 0)[0]
            remainder[unseen] -= features[unseen] @ change
            heads.append(shared + change)
        with seeded(inputs.device, trainer.seed, name, "blur"):
            remainder += BLUR * torch.randn_like(remainder)
        return torch.cat(heads).float(), remainder.float()

    def _strongest(self, errors: Tensor) -> Tensor:
        """Each group's strongest ridge whose error exceeds the least only by chance.

        A rougher mean would be of no use, and would blur the law of the remainder.

        Args:
            errors: (ridges, runs, coefficients).
        """
        lengths = (errors.square() @ self.members.double()).sqrt()
        excess = lengths - lengths.take_along_dim(lengths.mean(dim=1).argmin(dim=0)[None, None], 0)
        close = excess.mean(dim=1) <= MARGIN * excess.std(dim=1) / excess.shape[1] ** 0.5
        close &= lengths.mean(dim=1) <= FACTOR * lengths.mean(dim=1).amin(dim=0)
        return close.int().argmax(dim=0)


def _honest_mean(seen: Tensor, unseen: Tensor) -> Tensor:
    """The mean (groups,) of the squared errors of learned runs, raised to that of held-out ones.

    A fit flatters itself. A difference that chance explains is ignored (James-Stein shrinkage).
    """
    if len(unseen) < 2:
        return seen.mean(dim=0)
    excess = (unseen.mean(dim=0) - seen.mean(dim=0)).clamp(min=0)
    excess *= (1 - unseen.var(dim=0) / len(unseen) / (excess**2 + 1e-30)).clamp(min=0)
    return seen.mean(dim=0) + excess
