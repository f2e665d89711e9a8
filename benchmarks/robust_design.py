"""The robust design of `subsurface` beside hIPPYlib's MAP points and spectra, on the same data.

Usage: python benchmarks/robust_design.py [SAMPLES]
"""

import sys
from functools import partial

import numpy as np
from harness import Report, timed
from peer import STOCK, TUNED, Sample, covariance, run_hippylib
from scipy.linalg import eigvalsh

import oedtoolkit as oed
from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.inference.jacobians import jacobian_rows
from oedtoolkit.inference.laplace.map_point import MOST_ITERATIONS, NewtonCG
from oedtoolkit.inference.studies.linearize import Sampler
from oedtoolkit.parallel.sharing import solved_draw

BUDGET = 8


def tasks(problem: oed.Problem, samples: int, from_mean: bool) -> list[Sample]:
    """The data that `linearize` makes, and our MAP points. It does all of `linearize`'s work."""
    sampler = Sampler(problem.model(), tolerance=0.01, max_iterations=MOST_ITERATIONS)
    forward, prior = sampler.model, sampler.model.prior
    at_mean, made = forward.at(prior.mean), []
    for sample in range(samples):
        key = Key(0, Stream.LINEARIZE, sample)
        truth = solved_draw(forward, key)
        data = sampler.synthetic_data(truth, key)
        newton = NewtonCG(prior, sampler.whitening, data, gram_at_mean=sampler.gram_at_mean)
        point = newton.solve(at_mean, None if from_mean else truth).point
        prior.gram(jacobian_rows(point, prior, np.arange(len(data))))
        made.append(Sample(data, prior.mean if from_mean else truth.parameter, point.parameter))
    return made


def set_up_seconds(answers: dict[str, Floats]) -> float:
    return float(answers["map"].sum() + answers["spectrum"].sum())


def main(samples: int = 32) -> None:
    problem = oed.problems.subsurface(n=64)
    oed.optimize(oed.linearize(problem, samples=2, at="map"), BUDGET)  # Warms every cache.
    linearizing, study = timed(lambda: oed.linearize(problem, samples, at="map"), repeats=2)
    exchange, design = timed(lambda: oed.optimize(study, BUDGET))
    policy, _ = timed(lambda: oed.optimize(study, BUDGET, method="policy", criterion="frozen-kl"))
    defaults, _ = timed(lambda: oed.optimize(oed.linearize(problem), BUDGET))
    criterion, chosen = study.criterion(), np.array([design.indices])
    value, _ = timed(
        lambda: [criterion.values(chosen, criterion.noise.nominal) for _ in range(999)]
    )
    cold, from_mean = timed(lambda: tasks(problem, samples, from_mean=True))
    from_draw = tasks(problem, samples, from_mean=False)

    run = partial(run_hippylib, "subsurface", problem, subset=design.indices)
    stock, tuned, tuned_cold = run(from_draw, STOCK), run(from_draw, TUNED), run(from_mean, TUNED)

    report = Report(__file__)
    report.table(f"`subsurface`, n = 64, {samples} MAP points and spectra", "Run", "CPU seconds")
    for name, seconds in {
        'hIPPYlib, `solver_type="lu"`, from the draw': set_up_seconds(stock),
        "hIPPYlib, tuned, from the draw": set_up_seconds(tuned),
        "hIPPYlib, tuned, from the prior mean": set_up_seconds(tuned_cold),
        "`linearize`, which starts from the draw": linearizing,
        "The same work from the prior mean": cold,
        "Search: `exchange` on `eig`": exchange,
        "Search: `policy` on `frozen-kl`": policy,
        "The defaults: 128 prior draws, and the search": defaults,
    }.items():
        report.row(name, f"{seconds:.2f}")

    for title, answers in {'`solver_type="lu"`': stock, "tuned": tuned}.items():
        theirs = set_up_seconds(answers)
        report.targets(f"Speed-up over hIPPYlib, {title}")
        report.at_least("`linearize`", 6, theirs / linearizing, "×")
        report.at_least("Whole design, `exchange`", 5, theirs / (linearizing + exchange), "×")
        report.at_least("Whole design, `policy`", 5, theirs / (linearizing + policy), "×")
        report.at_least("Whole design, defaults", 5, theirs / defaults, "×")
        report.at_least("One design's value", 2000, answers["subset"].sum() / (value / 999), "×")
    report.note("Both from the prior mean", set_up_seconds(tuned_cold) / cold, "×")

    report.targets("The same answers")
    gradients = np.concatenate([tuned["rival_gradient"], tuned_cold["rival_gradient"]])
    report.note("Our relative gradient in hIPPYlib's norm, median", float(np.median(gradients)))
    report.note("The largest; hIPPYlib may stop at ours where it is over 1e-6", gradients.max())
    ours = [eigvalsh(gram, covariance(problem)) for gram in study.blocks["gram"]]
    gaps = np.abs(np.log1p(ours).sum(axis=1) / np.log1p(tuned["eigenvalues"]).sum(axis=1) - 1)
    report.at_most("Largest relative difference in Σ log(1 + λ)", 1e-4, gaps.max())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
