"""Sequential Monte Carlo with tempering and Langevin moves, and its convergence diagnostics."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.surrogate.density.langevin import Chains, Potential
from oedtoolkit.surrogate.devices import rows_at_once
from oedtoolkit.surrogate.graphs import Repeated

ISLANDS = 8
PROPOSALS_PER_CHAIN = 16
MOST_STAGES = 80
STEPS_PER_STAGE = 4
STEPS_PER_CHECK = 10
MOST_CHECKS = 8
# After a check that fails, chains jump in so many of their first entries, which matter most.
JUMPS = (2, 3, 2, 6, 2, 3)
# Multipliers of (chains, steps) for each attempt. The next is tried if the chains have not mixed.
ATTEMPTS = ((1, 1), (2, 4), (4, 8))
LARGEST_R_HAT = 1.05
STEPS_PER_DRAW = 6


@dataclass(frozen=True)
class Diagnostics:
    """How well the chains mixed.

    Attributes:
        r_hat: The largest nested R̂ of any coordinate or of the potential. It compares groups
            of chains ("islands") that are resampled separately, and is near 1 when they agree.
        effective_size: The number of independent draws that would give means as precise, for
            the median coordinate.
        acceptance: The fraction of proposals accepted at the end.
        chains, stages, steps: How many chains, temperatures, and Langevin steps in all.
    """

    r_hat: float
    effective_size: float
    acceptance: float
    chains: int
    stages: int
    steps: int


def equilibrate(
    potential: Potential,
    size: int,
    count: int,
    device: torch.device,
    inspect: Callable[[Chains], None] = lambda chains: None,
) -> tuple[Chains, Diagnostics]:
    """At least `count` chains, distributed as exp(−½‖w‖² − Φ(w)) over w of `size` entries.

    β rises from 0 to 1 in stages, with resampling, so that separate modes get their right weights.

    Args:
        inspect: Called with the chains after each stage; it may raise to stop early.

    Raises:
        ConvergenceError: If the chains do not mix.
    """
    each = max(-(-count // ISLANDS), 64)
    for more_chains, more_steps in ATTEMPTS:
        chains, found = _attempt(potential, size, each * more_chains, more_steps, device, inspect)
        if found.r_hat <= LARGEST_R_HAT:
            return chains, found
    raise ConvergenceError(
        f"the Langevin chains did not mix: R-hat is {found.r_hat:.3f}, above {LARGEST_R_HAT}, "
        f"after {found.steps} steps of {found.chains} chains. The posterior is too narrow or has "
        "too many modes: use more chains, or check that the noise is not understated"
    )


def walk(chains: Chains) -> Callable[[int], Tensor]:
    """A function that moves the chains on until they have given at least so many draws."""
    step = Repeated(chains.step, chains.position.device)

    def advance() -> Tensor:
        for _ in range(STEPS_PER_DRAW):
            step()
        return chains.position.clone()

    return lambda count: torch.cat([advance() for _ in range(0, count, len(chains.position))])


def _attempt(
    potential: Potential,
    size: int,
    each: int,
    more_steps: int,
    device: torch.device,
    inspect: Callable[[Chains], None],
) -> tuple[Chains, Diagnostics]:
    proposals = torch.randn(ISLANDS * each * PROPOSALS_PER_CHAIN, size, device=device)
    with torch.no_grad():
        values = torch.cat([potential(part) for part in proposals.split(rows_at_once(device) // 4)])
    beta, rows = _next_stage(values, 0.0, each)
    chains = Chains(potential, proposals[rows])
    step, stages, steps = Repeated(chains.step, device), 1, 0

    def run(count: int, adapting: bool) -> int:
        if adapting:
            chains.beta.fill_(beta)
            chains.precondition()
        chains.adapting.fill_(adapting)
        for _ in range(count):
            step()
        return count

    while True:
        steps += run(STEPS_PER_STAGE * more_steps, adapting=True)
        inspect(chains)
        if beta == 1:
            break
        if stages == MOST_STAGES:
            raise ConvergenceError(
                f"the Langevin chains did not mix: {stages} stages of tempering reached only "
                f"β = {beta:.2g}. Check that the noise is not understated"
            )
        beta, rows = _next_stage(chains.value, beta, each)
        chains.select(rows)
        stages += 1
    for check in range(MOST_CHECKS):
        for entries in JUMPS if check else ():
            chains.jump(min(entries, size))
        steps += run(STEPS_PER_CHECK * more_steps, adapting=False)
        ratios = _between_over_within(torch.column_stack([chains.position, chains.value]))
        r_hat = float((1 + ratios.max()).sqrt())
        if r_hat <= LARGEST_R_HAT:
            break
    effective = ISLANDS * min(float(1 / ratios.median()), each)
    return chains, Diagnostics(
        r_hat, effective, float(chains.acceptance), ISLANDS * each, stages, steps
    )


def _next_stage(values: Tensor, beta: float, each: int) -> tuple[float, Tensor]:
    """The largest β with an effective sample size of `each`/2 per island, and resampled rows."""
    values = values.double().nan_to_num(1e300, 1e300).reshape(ISLANDS, -1)
    deltas = [(1 - beta) * 0.8**power for power in range(160)]

    def is_gentle(delta: float) -> bool:
        weights = torch.softmax(-delta * values, dim=1)
        return float(weights.square().sum(dim=1).mean()) <= 2 / each

    # The effective size grows as the step shrinks, so bisection finds the longest step.
    choice = bisect_left(deltas[:-1], True, key=is_gentle)
    cumulative = torch.softmax(-deltas[choice] * values, dim=1).cumsum(dim=1)
    # Systematic resampling, within each island.
    levels = (torch.arange(each, device=values.device) + torch.rand_like(values[:, :1])) / each
    rows = torch.searchsorted(cumulative, levels).clamp(max=values.shape[1] - 1)
    rows += values.shape[1] * torch.arange(ISLANDS, device=values.device)[:, None]
    return 1.0 if choice == 0 else beta + deltas[choice], rows.flatten()


def _between_over_within(columns: Tensor) -> Tensor:
    """For each column, the variance of the islands' means over the variance within them."""
    islands = columns.double().reshape(ISLANDS, -1, columns.shape[1])
    return islands.mean(dim=1).var(dim=0) / (islands.var(dim=1).mean(dim=0) + 1e-30)
