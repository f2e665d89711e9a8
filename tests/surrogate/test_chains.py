"""The sampler, on densities that are known."""

import pytest
import torch
from scipy.stats import f_oneway

import oedtoolkit as oed
from oedtoolkit.surrogate.density import tempering
from oedtoolkit.surrogate.density.langevin import Chains
from oedtoolkit.surrogate.density.tempering import equilibrate

CPU = torch.device("cpu")


def test_steps_keep_a_skewed_density_whatever_the_preconditioner():
    def potential(w):
        return (2 * w[:, 0] + w[:, 1]).exp()

    chains = Chains(potential, torch.zeros(20_000, 2))
    chains.root = torch.tensor([[0.5, 0.2], [0.2, 0.9]])
    for _ in range(150):
        chains.step()
    grid = torch.cartesian_prod(*[torch.linspace(-6, 6, 400)] * 2)
    weights = torch.softmax(-grid.square().sum(dim=1) / 2 - potential(grid), dim=0)
    torch.testing.assert_close(chains.position.mean(dim=0), weights @ grid, atol=0.02, rtol=0)
    torch.testing.assert_close(
        chains.position.T.cov(), grid.T.cov(correction=0, aweights=weights), atol=0.03, rtol=0
    )


def test_a_narrow_gaussian_in_many_dimensions():
    rows = torch.randn(5, 30) * torch.tensor([30.0, 10, 3, 1, 0.3])[:, None]
    chains, diagnostics = equilibrate(
        lambda w: (w @ rows.T - 1).square().sum(dim=1) / 2, 30, 2048, CPU
    )
    precision = (torch.eye(30) + rows.T @ rows).double()
    mean = torch.linalg.solve(precision, rows.sum(dim=0).double())
    standard = (chains.position - mean) @ torch.linalg.cholesky(precision)
    assert standard.mean(dim=0).abs().max() < 0.15
    assert (standard.T.cov() - torch.eye(30)).abs().max() < 0.15
    assert diagnostics.stages > 1
    # Nested R̂ follows from the F statistic of an analysis of variance between the islands.
    islands = torch.column_stack([chains.position, chains.value]).double().reshape(8, 256, 31)
    largest = f_oneway(*islands.numpy()).statistic.max()
    assert diagnostics.r_hat**2 - 1 == pytest.approx(largest / 256)


def test_separate_modes_get_their_weights():
    def potential(w):
        return ((w[:, 0] + 0.5) * (w[:, 0] - 1.5) / 0.05).square() / 2

    right = (equilibrate(potential, 3, 4096, CPU)[0].position[:, 0] > 0.5).float().mean()
    assert right == pytest.approx(torch.sigmoid(torch.tensor(-1.0)), abs=0.04)


def test_jumps_alone_mend_the_weights_of_modes_and_keep_their_widths():
    def potential(w):
        return ((w[:, 0] + 0.5) * (w[:, 0] - 1.5) / 0.05).square() / 2

    start = torch.randn(4096, 2)
    start[:, 0] = 0.025 * start[:, 0] + torch.where(torch.rand(4096) < 0.9, 1.5, -0.5)
    chains = Chains(potential, start)
    for entries in [1, 2] * 10:
        chains.jump(entries)
    right = chains.position[:, 0] > 0.5
    assert right.float().mean() == pytest.approx(torch.sigmoid(torch.tensor(-1.0)), abs=0.025)
    assert chains.position[~right].std(dim=0).tolist() == pytest.approx([0.025, 1], rel=0.06)


def test_jumps_keep_a_narrow_mode_far_from_the_origin():
    chains = Chains(
        lambda w: ((w - 1.5) / 2e-4).square().sum(dim=1) / 2, 1.5 + 2e-4 * torch.randn(2048, 2)
    )
    for _ in range(20):
        chains.jump(2)
    assert chains.position.std(dim=0).tolist() == pytest.approx([2e-4] * 2, rel=0.06)


def test_chains_that_are_stuck_are_an_error(monkeypatch):
    monkeypatch.setattr(tempering, "ATTEMPTS", ((1, 1),))

    def rugged(w):
        # Its gradient is zero, and almost every move is uphill by far.
        return 3e3 * torch.frac(1e3 * w.detach().abs()).sum(dim=1) + 0 * w.sum(dim=1)

    with pytest.raises(oed.ConvergenceError, match="did not mix"):
        equilibrate(rugged, 4, 512, CPU)


def test_a_stage_takes_the_longest_step_that_keeps_half_of_the_sample():
    # For exponential values, a step δ leaves an effective share of (1 + 2δ)/(1 + δ)².
    values = 100 * torch.empty(8 * 20_000).exponential_()
    beta, rows = tempering._next_stage(values, 0.25, 20_000)
    assert 0.8 * (1 + 2**0.5) < 100 * (beta - 0.25) < 1 + 2**0.5
    assert values[rows].mean() == pytest.approx(100 / (1 + 100 * (beta - 0.25)), rel=0.02)
