"""hIPPYlib itself solves a problem that no stored reference covers, and must agree."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import oedtoolkit as oed

pytestmark = pytest.mark.hippylib


def test_laplace_posterior_matches_hippylib(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    import peer

    points, subset = np.random.default_rng(11).uniform(0.1, 0.9, (14, 2)), [1, 4, 9]
    noise = oed.Noise(std=np.linspace(0.01, 0.03, 14), correlation_length=0.2)
    problem = peer.build("reaction", points, noise)
    readings, posterior, task = peer.invert_a_draw(problem, seed=11)

    answers = peer.run_hippylib(
        "reaction", problem, [task], subset=subset, variance=True, warm_up=False
    )
    theirs = {name: values[0] for name, values in answers.items()}

    # hIPPYlib stops at our gradient if that is larger than its own goal, so this comes first.
    assert theirs["rival_gradient"] < 1e-5
    assert_allclose(posterior.mean.x.array, theirs["parameter"], atol=1e-4)
    assert_allclose([posterior.cost, posterior.kl], [theirs["cost"], theirs["kl"]], rtol=1e-5)
    assert_allclose(posterior.variance().x.array, theirs["variance"], rtol=1e-4)
    for spectrum in ("gram", "slepc"):
        eigenvalues = oed.laplace(problem, readings, spectrum=spectrum).eigenvalues
        assert_allclose(eigenvalues, theirs["eigenvalues"], rtol=1e-4)

    forward = problem.model()
    jacobian = forward.at(posterior.law.mean).transpose(np.eye(len(points)))
    study = oed.Study(problem.sites, noise, {"gram": forward.prior.gram(jacobian)[None]})
    expected = np.log1p(theirs["subset_eigenvalues"]).sum() / 2
    assert oed.evaluate(study, subset).eig == pytest.approx(expected, rel=1e-4)
