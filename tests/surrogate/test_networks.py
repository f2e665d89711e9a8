import pytest
import torch
from scipy.stats import logistic

from oedtoolkit.core.progress import silent
from oedtoolkit.surrogate.density import energy as energy_module
from oedtoolkit.surrogate.density.density import Density
from oedtoolkit.surrogate.density.energy import Energy
from oedtoolkit.surrogate.density.mixture import COMPONENTS, Mixture
from oedtoolkit.surrogate.density.targets import Size, Targets
from oedtoolkit.surrogate.density.tempering import equilibrate
from oedtoolkit.surrogate.density.transport import Transport
from oedtoolkit.surrogate.encoding.siren import Siren
from oedtoolkit.surrogate.trainer import Trainer

CPU = torch.device("cpu")


def test_the_siren_s_jacobian_is_autograd_s():
    siren, points, codes = Siren(3, 2, 4), torch.rand(1, 5, 3), torch.randn(1, 4)
    expected = torch.autograd.functional.jacobian(lambda z: siren(points, z), codes)[..., 0, :]
    torch.testing.assert_close(siren.linearize(points, codes)[1], expected)


def test_gauss_newton_finds_the_code_of_a_function_in_the_family():
    siren, points, truth = Siren(2, 1, 4), torch.rand(8, 50, 2), torch.randn(8, 4) / 2
    values, codes = siren(points, truth), torch.zeros(8, 4)
    for _ in range(8):
        codes = siren.refine(codes, points, values, torch.ones_like(values))
    torch.testing.assert_close(codes, truth, atol=1e-3, rtol=0)


def test_the_transport_learns_a_thin_curve_and_inverts():
    def curve(count):
        t = 3.4 * torch.rand(count, 1) - 1.7
        return torch.cat([t, torch.sin(2 * t), t**2 - 1], dim=1) + 0.01 * torch.randn(count, 3)

    transport, unseen = Transport(1, 2), curve(500)
    transport.learn(curve(4000), unseen, Trainer(CPU, 0, 0.4, silent))
    torch.testing.assert_close(transport(transport.inverse(unseen)), unseen, atol=1e-4, rtol=0)
    t, sine, square = transport(torch.randn(2000, 3)).T
    assert (sine - torch.sin(2 * t)).std() < 0.03
    assert (square + 1 - t**2).std() < 0.04
    assert t.std() == pytest.approx(3.4 / 12**0.5, rel=0.06)


@pytest.mark.parametrize("loss", ["discrepancy", "divergence"])
def test_the_energy_learns_a_coupling_and_both_samplers_draw_it(loss):
    covariance = torch.tensor([[0.7, 0.35], [0.35, 0.5]])
    pairs, energy = torch.randn(9000, 2) @ torch.linalg.cholesky(covariance).T, Energy(1, 1)
    assert energy.learn(pairs[:8000], pairs[8000:], loss, Trainer(CPU, 0, 0.2, silent)) > 0.03
    for draws in (energy.draw(4096), equilibrate(energy, 2, 4096, CPU)[0].position):
        torch.testing.assert_close(draws.T.cov(), covariance, atol=0.07, rtol=0)


def test_rejection_sampling_proposes_little_more_than_it_needs(monkeypatch):
    monkeypatch.setattr(energy_module, "rows_at_once", lambda device: 2**18)  # As on a GPU.
    energy, proposed = Energy(1, 1), []
    energy.register_forward_hook(lambda module, given, values: proposed.append(len(values)))
    assert energy.draw(4000).shape == (4000, 2)
    # An untrained network is log 2 everywhere, so half of the proposals are accepted.
    assert 7500 < sum(proposed) < 9000
    assert len(proposed) <= 3


def test_an_energy_alone_learns_separate_modes_and_is_restored():
    sides = torch.randint(2, (4000,)) * 2.0 - 1
    codes = torch.stack([torch.randn(4000), 0.95 * sides + 0.3 * torch.randn(4000)], dim=1)
    learned, restored = Density((1, 1)), Density((1, 1))
    learned.learn(codes, 3600, "energy", "discrepancy", Trainer(CPU, 0, 0.15, silent))
    restored.restore(learned.state_dict(), learned.alone)
    assert restored.parts == ["an energy"]
    with torch.no_grad():
        drawn = restored(restored.draw(1024))[:, 1]
    assert (drawn.abs() < 0.3).float().mean() < 0.06  # A normal law has 24% there, and this 1.5%.
    assert drawn.abs().mean() == pytest.approx(0.95, abs=0.08)


def test_a_mixture_s_quantiles_and_their_gradients_are_those_of_its_law():
    outputs, odds = torch.randn(200, 3 * COMPONENTS).double(), 3 * torch.randn(200).double()
    mixture = Mixture.of(outputs)
    values = mixture.quantile(odds.requires_grad_())
    laws = logistic(mixture.centres, mixture.log_widths.exp())
    level, density = (
        (mixture.log_weights.exp() * torch.tensor(part(values.detach()[:, None]))).sum(dim=1)
        for part in (laws.cdf, laws.pdf)
    )
    torch.testing.assert_close(level.logit(), odds, atol=0.01, rtol=0)
    torch.testing.assert_close(mixture.log_density(values).exp(), density)
    (slopes,) = torch.autograd.grad(values.sum(), odds)
    torch.testing.assert_close(slopes, (level * (1 - level) / density).clamp(max=torch.e**5))


def test_a_mixture_s_quantiles_hold_far_into_both_tails():
    mixture, odds = Mixture.of(torch.randn(200, 3 * COMPONENTS)), torch.linspace(-40, 40, 200)
    torch.testing.assert_close(mixture.log_odds(mixture.quantile(odds))[0], odds, atol=0.01, rtol=0)


@pytest.mark.parametrize("exact", [False, True])
def test_a_map_with_shear_and_some_mixtures_inverts_and_has_the_density_of_its_jacobian(exact):
    transport = Transport(3, 7, exact, mixed=True).requires_grad_(False)
    transport.last.normal_(0, 0.03)
    transport.keep_mixtures([block != 1 for block in range(len(transport.blocks))])
    transport, latent = Transport.restored((3, 7), exact, transport.state_dict()), torch.randn(10)
    codes = transport(latent[None])
    torch.testing.assert_close(transport.inverse(codes)[0], latent, atol=1e-3, rtol=0)
    jacobian = torch.autograd.functional.jacobian(lambda w: transport(w[None])[0], latent)
    expected = -latent.square().sum() / 2 - jacobian.slogdet()[1]
    torch.testing.assert_close(transport.log_density(codes)[0], expected, atol=1e-3, rtol=0)


def test_a_map_s_steps_stay_on_their_device_and_read_nothing_on_the_host():
    # Tensors on this device have no values, and do not mix with the host's.
    transport = Transport(1, 4, mixed=True).to("meta")
    latent = torch.zeros(5, 5, device="meta", requires_grad=True)
    (transport(latent).sum() + transport._negative_log_density(latent).sum()).backward()
    assert latent.grad.is_meta and transport.last.grad.is_meta


def test_a_far_better_network_is_kept_though_few_runs_are_held_out():
    inputs, unseen = torch.randn(100, 1), torch.linspace(-1.5, 1.5, 50)[:, None]
    inputs[-1] = inputs.abs().max()  # So that one held-out run has most of a line's error.
    targets = Targets(inputs**3, torch.ones(1, 1), torch.tensor([0]), 90)
    found = targets.fitted("cube", inputs, Size(32, 200), Trainer(CPU, 0, 1, silent))[0]
    assert (found.features(unseen) @ found.head - unseen**3).abs().max() < 0.1


def test_a_given_unknown_between_modes_is_not_taken_for_another():
    density = Density((1, 0))
    density.transport = Transport(1, 0, mixed=True).requires_grad_(False)
    density.transport.last_bias[..., -COMPONENTS:] = -20  # Narrow modes, at ±1 and ±1/3.
    assert density(density.leading(torch.tensor([[0.335]]))[None]) == pytest.approx(0.335, abs=1e-3)
    assert density.leading(torch.tensor([[0.7]])).isinf().all()
