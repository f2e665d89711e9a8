"""The loop that fits every network, with progress, early stopping and checkpoints."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from oedtoolkit.core.errors import ConvergenceError, InputError
from oedtoolkit.core.progress import Progress
from oedtoolkit.io.files import FilePath
from oedtoolkit.surrogate.devices import seeded
from oedtoolkit.surrogate.graphs import Repeated
from oedtoolkit.surrogate.soap import Soap
from oedtoolkit.surrogate.tensor_files import read_tensors, under, write_tensors

STEPS_PER_ROUND = 50
STEPS_PER_REFRESH = 25
SECONDS_PER_CHECKPOINT = 20.0
# Early stopping: a fit ends after this many rounds without a better held-out score.
PATIENCE = 20
# A fit must gain so many nats, and so many more over the number of held-out runs.
WORTHWHILE, CHANCE = 0.02, 3.0


class Trainer:
    """Runs named fits, and resumes each from a checkpoint if there is one.

    Random draws are keyed by (seed, fit, round), so a resumed run matches an uninterrupted one.

    Args:
        device: Where the networks and data are.
        seed: Seeds every draw.
        effort: Multiplies every fit's steps.
        progress: Called at each round.
        checkpoint: The file to resume from and to keep up to date.
        fingerprint: Identifies the data and settings, which a checkpoint must share.
    """

    def __init__(
        self,
        device: torch.device,
        seed: int,
        effort: float,
        progress: Progress,
        checkpoint: FilePath | None = None,
        fingerprint: str = "",
    ) -> None:
        self.device, self.seed, self.effort = device, seed, effort
        self._progress, self._path, self._fingerprint = progress, checkpoint, fingerprint
        self._stored: dict[str, Tensor] = {}
        self._written = time.monotonic()
        if checkpoint is not None and Path(checkpoint).exists():
            self._stored, settings = read_tensors(checkpoint, "checkpoint")
            if settings["fingerprint"] != fingerprint:
                raise InputError(
                    f"the checkpoint {checkpoint} is from other data or settings: use those, or "
                    "delete it to start afresh"
                )

    def fit(
        self,
        name: str,
        network: nn.Module,
        loss: Callable[[], Tensor],
        steps: int,
        rate: float,
        score: Callable[[], Tensor] | None = None,
        fewest_rounds: int = 4,
        held_out: int | None = None,
    ) -> float:
        """Minimise `loss`, which draws its own batch on the device.

        Given a held-out `score`, the weights at which it was least are kept. It may have an entry
        for each index of the weights' first axis, and then each is kept separately. However
        low the effort, `fewest_rounds` are run. Given how many runs are `held_out`, the first
        weights stay unless the score, in nats, falls by more than chance would explain.

        Returns:
            How far the score fell, beyond that; 0 without one.
        """
        rounds = max(round(steps * self.effort / STEPS_PER_ROUND), fewest_rounds)
        state = _State(network.requires_grad_(True))
        at_first = None if score is None else self._score(name, score)
        if at_first is not None and held_out:
            at_first = at_first - WORTHWHILE - CHANCE / held_out
        if stored := under(f"{name}/", self._stored):
            state.least = stored["least"].to(self.device)
            state.load_state_dict(stored)
        elif at_first is not None:
            state.keep_if_better(at_first)
        step = Repeated(lambda: state.optimiser.step(loss()), self.device)
        try:
            while state.rounds < rounds and state.stale < PATIENCE:
                self._progress(name, int(state.rounds) * STEPS_PER_ROUND, rounds * STEPS_PER_ROUND)
                self._round(name, state, step, rate, rounds)
                if score is not None:
                    state.keep_if_better(self._score(name, score))
                self._stored |= {
                    f"{name}/{key}": values.clone() for key, values in state.state_dict().items()
                }
                if time.monotonic() - self._written > SECONDS_PER_CHECKPOINT:
                    self._write()
        finally:
            self._write()
        if score is not None:
            state.restore_best()
        network.requires_grad_(False)
        self._progress(name, rounds * STEPS_PER_ROUND, rounds * STEPS_PER_ROUND)
        return 0.0 if at_first is None else float((at_first - state.least).sum())

    def once(self, name: str, compute: Callable[[], Mapping[str, Tensor]]) -> dict[str, Tensor]:
        """What `compute` gives, or what it gave before the checkpoint was written.

        This is for results that later fits build on, and that another device or library may give
        otherwise, as it may the signs of singular vectors.
        """
        if not under(f"{name}/", self._stored):
            # Contiguous, as in a file, so that later round-off is the same too.
            self._stored |= {
                f"{name}/{key}": x.contiguous().clone() for key, x in compute().items()
            }
        return {
            key: values.to(self.device, copy=True)
            for key, values in under(f"{name}/", self._stored).items()
        }

    def _round(self, name: str, state: "_State", step: Repeated, rate: float, rounds: int) -> None:
        first, steps = int(state.rounds) * STEPS_PER_ROUND, rounds * STEPS_PER_ROUND
        with seeded(self.device, self.seed, name, first), torch.enable_grad():
            for done in range(first, first + STEPS_PER_ROUND):
                # The learning rate warms up for a round, holds, then decays linearly to zero.
                factor = min(1, (done + 1) / STEPS_PER_ROUND, (1 - done / steps) / 0.7)
                state.optimiser.rate.fill_(rate * factor)
                step()
                if done < 10 or done % STEPS_PER_REFRESH == 0:
                    state.optimiser.refresh()
        if not all(weight.isfinite().all() for weight in state.optimiser.weights):
            raise ConvergenceError(
                f"training diverged at step {first} of the {name}: look for runs with extreme "
                "values, or try another seed"
            )
        state.rounds += 1

    def _score(self, name: str, score: Callable[[], Tensor]) -> Tensor:
        # The same draws each time, so that scores differ only through the weights.
        with seeded(self.device, self.seed, name, "score"), torch.no_grad():
            return score()

    def _write(self) -> None:
        if self._path is not None:
            settings = {"fingerprint": self._fingerprint}
            write_tensors(self._path, "checkpoint", self._stored, settings)
        self._written = time.monotonic()


class _State(nn.Module):
    """Everything that is needed to resume a fit."""

    rounds: Tensor
    stale: Tensor
    least: Tensor

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.weights = nn.ParameterList(network.parameters())
        self.best = nn.ParameterList(weight.detach().clone() for weight in self.weights)
        self.optimiser = Soap(self.weights)
        self.register_buffer("rounds", torch.tensor(0))
        self.register_buffer("stale", torch.tensor(0))
        self.register_buffer("least", torch.tensor(torch.inf, device=self.weights[0].device))

    @torch.no_grad()
    def keep_if_better(self, score: Tensor) -> None:
        better = score < self.least
        self.least = torch.where(better, score, self.least)
        self.stale.fill_(0 if better.any() else int(self.stale) + 1)
        for best, weight in zip(self.best, self.weights, strict=True):
            best.copy_(weight.where(better.reshape(-1, *[1] * (weight.ndim - 1)), best))

    @torch.no_grad()
    def restore_best(self) -> None:
        for best, weight in zip(self.best, self.weights, strict=True):
            weight.copy_(best)
