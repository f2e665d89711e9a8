"""The paper's experiments on `bvp` or `darcy`, on INR codes, against exact Bayesian answers.

    python benchmarks/surrogate_accuracy.py [bvp | darcy]

Figures and pictures go to results/PROBLEM. Times are CPU seconds.
"""

import argparse
import json
from typing import Any

import numpy as np
from harness import RESULTS, peak_gigabytes, timed
from sklearn.model_selection import cross_val_score
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import scale
from surrogate_exact import EXACT_EIG, ExactBvp, Floats, bvp_values, draw_bvp
from surrogate_figures import conditional_figure, embedding_figure, inference_figure

import oedtoolkit as oed
from oedtoolkit.core.geometry.scattered import Scattered
from oedtoolkit.report.style import save

PAPER_CODE_SIZES = {"bvp": {"state": 11}, "darcy": {"state": 16, "log_kappa": 2}}
NOISE = oed.Noise(0.1)


def relative_errors(found: Floats, truth: Floats) -> dict[str, float]:
    errors = ((found - truth) ** 2).sum(axis=(1, 2)) / (truth**2).sum(axis=(1, 2))
    return {"median": np.median(errors), "mean": errors.mean()}


def representation(surrogate: oed.Surrogate, state: Scattered, counts: Floats) -> dict[str, Any]:
    """Encode each function from its first `counts` points; decode at its own, and at others."""
    codec, fewest, most = surrogate.coupling.state_codec, counts.min(), counts.max()
    given = Scattered(state.points[:, :most], state.values[:, :most], counts)
    decoded = codec.decode(codec.encode(given, surrogate.coupling.device), state.points)
    return {
        "own points": relative_errors(decoded[:, :fewest], state.values[:, :fewest]),
        "unseen points": relative_errors(decoded[:, most:], state.values[:, most:]),
    }


def gains(surrogate: oed.Surrogate, problem: str) -> list[dict[str, float]]:
    rows = []
    for points, exact in EXACT_EIG[problem]:
        criterion, design = surrogate.criterion(points, NOISE), np.arange(len(points))
        bounds = criterion.bounds(design, criterion.noise.nominal)
        rows.append({"exact": exact, "eig": surrogate.eig(points, NOISE), **bounds._asdict()})
    return rows


def bvp_posteriors(surrogate: oed.Surrogate, truths: int) -> dict[str, Any]:
    """Errors of the posterior mean from 10 random sensors, beside the exact posterior's."""
    rng, exact, grid = np.random.default_rng(2), ExactBvp(), np.linspace(-1, 1, 101)
    ours, bayes, covered, r_hats = [], [], [], []
    for seed, (ab, series) in enumerate(zip(*draw_bvp(truths, rng), strict=True)):
        x, u = rng.uniform(-1, 1, 10), bvp_values(series[None], grid)[0]
        readings = bvp_values(series[None], x)[0] + rng.normal(0, 0.1, 10)
        draws = surrogate.condition(x, readings, NOISE, seed=seed).sample(1000)
        pairs = np.hstack([draws.parameter("a"), draws.parameter("b")])
        exact_ab, exact_series = exact.posterior_mean(x, readings, 0.1)
        for errors, mean_ab, mean_u in (
            (ours, pairs.mean(axis=0), draws.state(grid).mean(axis=0)[:, 0]),
            (bayes, exact_ab, bvp_values(exact_series[None], grid)[0]),
        ):
            errors.append([((mean_u - u) ** 2).sum() / (u**2).sum(), *(mean_ab - ab) ** 2])
        low, high = np.quantile(pairs, [0.05, 0.95], axis=0)
        covered.append((low <= ab) & (ab <= high))
        r_hats.append(draws.diagnostics.r_hat)
    return {
        "truths": truths,
        "squared errors of u (relative), a, b": np.mean(ours, axis=0).tolist(),
        "their standard errors": (np.std(ours, axis=0) / np.sqrt(truths)).tolist(),
        "the exact posterior's": np.mean(bayes, axis=0).tolist(),
        "coverage of 90% intervals": np.mean(covered, axis=0).tolist(),
        "largest r_hat": max(r_hats),
    }


def pairs_as_features(surrogate: oed.Surrogate, unseen: oed.Dataset) -> tuple[Floats, Floats]:
    """Simulated and generated pairs: the unknowns, then the state, all at the candidate sites."""
    points, draws = unseen.sites.points, surrogate.sample(len(unseen))
    real, generated = [], []
    for name, runs in unseen.parameters.items():
        if isinstance(runs, Scattered):
            codec = surrogate.coupling.unknowns[name]
            runs = codec.decode(codec.encode(runs, surrogate.coupling.device), points)[..., 0]
        real.append(runs)
        generated.append(draws.parameter(name, points).reshape(len(unseen), -1))
    state = draws.state(points)[..., 0]
    return np.hstack([*real, unseen.readings]), np.hstack([*generated, state])


def classifier_accuracy(real: Floats, generated: Floats) -> float:
    """How often a network tells the two apart, by five-fold cross-validation; ½ is chance."""
    classifier = MLPClassifier((128, 128), early_stopping=True, n_iter_no_change=25, random_state=0)
    labels = np.repeat([0, 1], len(real))
    return cross_val_score(classifier, scale(np.vstack([real, generated])), labels).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problem", nargs="?", choices=list(EXACT_EIG), default="bvp")
    parser.add_argument("--codes", choices=["paper", "chosen"], default="paper")
    parser.add_argument("--loss", choices=["discrepancy", "divergence"], default="discrepancy")
    parser.add_argument("--truths", type=int, default=300)
    given = parser.parse_args()
    problem, folder, name = given.problem, RESULTS / given.problem, f"{given.codes}-{given.loss}"
    build = getattr(oed.problems, problem)
    dataset = oed.simulate(build(), 20_000)
    sizes = PAPER_CODE_SIZES[problem] if given.codes == "paper" else None
    seconds, surrogate = timed(
        lambda: oed.train(dataset, method="inr", code_size=sizes, loss=given.loss)
    )
    results: dict[str, Any] = {"training": {"seconds": seconds, "peak GB": peak_gigabytes()}}
    fewest, most = (30, 40) if problem == "bvp" else (784, 784)
    unseen = oed.simulate(build(), 2000, seed=1, points=most + 200)
    counts = np.random.default_rng(1).integers(fewest, most + 1, len(unseen))
    real, generated = pairs_as_features(surrogate, unseen)
    results |= {
        "code sizes": {field: e.code_size for field, e in surrogate.report.fields.items()},
        "energy gain": surrogate.report.energy_gain,
        "representation": representation(surrogate, unseen.state, counts),
        "eig": gains(surrogate, problem),
        "classifier accuracy": classifier_accuracy(real, generated),
    }
    save(embedding_figure(real, generated), folder / f"{name}-tsne.png")
    if problem == "bvp":
        save(conditional_figure(surrogate), folder / f"{name}-conditional.png")
        save(inference_figure(surrogate), folder / f"{name}-inference.png")
        results["posterior"] = bvp_posteriors(surrogate, given.truths)
    (folder / f"{name}.json").write_text(text := json.dumps(results, indent=2))
    print(text)


if __name__ == "__main__":
    main()
