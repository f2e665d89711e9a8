"""The least bound that a fixed amount of work can prove.

Work is counted as in `relaxations`, and never timed, so every run and rank gets the same bound.
Each way to relax a case is tried on its first few samples, and the best is then taken to them all.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from oedtoolkit.design.certificate import floored, joint
from oedtoolkit.design.certificate.ascent import Ascent, ascend
from oedtoolkit.design.certificate.cases import Setting
from oedtoolkit.design.certificate.cuts import Cut, Limits, mixed
from oedtoolkit.design.certificate.relaxations import Builder, Pooled, Relaxation

FEWEST_STEPS, WANTED_STEPS, MOST_STEPS = 5, 12, 20
# Samples are taken in batches of at most so many, and of about so many floats.
BATCH_SAMPLES, BATCH_FLOATS = 16, 2**18
# The share of the work for each trial.
TRIAL_SHARE = 0.2
# The work of making a relaxation from the joint covariance, for each cubed reading.
JOINT_WORK = 20


class Trial(NamedTuple):
    """A way to relax a case, and how it did on the first batch of samples."""

    setting: Setting
    build: Builder
    first: Relaxation
    ascent: Ascent

    def parts(self) -> Iterator[Relaxation]:
        """The relaxation of every batch, each made when it is asked for."""
        yield self.first
        size = self.first.samples
        for start in range(size, self.setting.case.grams.samples, size):
            yield self.build(slice(start, start + size))

    @property
    def work(self) -> float:
        """That of one cut on all the samples."""
        return self.first.work * self.setting.case.grams.samples / self.first.samples


def least_bound(ladders: Sequence[Sequence[Setting]], limits: Limits, work: float) -> float:
    """A bound on the least of some cases, or infinity if round-off leaves none.

    Args:
        ladders: For each case, the settings that may be tried in turn while they lower its bound.
    """
    # A joint covariance may prove singular in a later batch, where factors still serve.
    for jointly in (True, False):
        trials = [_best_trial(each, limits, work / len(ladders), jointly) for each in ladders]
        with suppress(np.linalg.LinAlgError):
            cuts = _cuts([trial for trial in trials if trial], limits, work)
            return limits.most_of_all(cuts) if cuts else np.inf
    return np.inf


def _best_trial(
    ladder: Sequence[Setting], limits: Limits, work: float, jointly: bool
) -> Trial | None:
    grams, readings = ladder[0].case.grams, ladder[0].slots.size
    floats = readings * min(readings, sum(term.array.shape[-1] for term in grams.terms()))
    batch = slice(int(np.clip(BATCH_FLOATS // max(floats, 1), 1, BATCH_SAMPLES)))
    best: Trial | None = None
    lead = Ascent(np.inf, limits.even(), [])

    def attempt(setting: Setting, build: Builder) -> None:
        nonlocal best, lead
        with suppress(np.linalg.LinAlgError):
            first = Pooled([part := build(batch)], setting.start)
            steps = int(np.clip(TRIAL_SHARE * work / first.work, FEWEST_STEPS, MOST_STEPS))
            ascent = ascend([first], limits, lead.logits, steps, to_beat=lead.bound)
            if ascent.bound < lead.bound:
                best, lead = Trial(setting, build, part, ascent), ascent

    for build in floored.builders(ladder[0], work / (WANTED_STEPS * grams.samples)):
        attempt(ladder[0], build)
    jointly = jointly and JOINT_WORK * grams.samples * readings**3 <= work
    for setting in ladder if jointly else ():
        before = lead
        for build in joint.builders(setting, expit(lead.logits)):
            attempt(setting, build)
        if lead is before and setting is not ladder[0]:
            break
    return best


def _cuts(trials: Sequence[Trial], limits: Limits, work: float) -> list[Cut]:
    """On all the samples."""
    if not trials:
        return []
    lowest = min(trials, key=lambda trial: trial.ascent.bound)
    if len(trials) == 1 and lowest.first.samples == lowest.setting.case.grams.samples:
        return lowest.ascent.cuts
    steps = min(int(work / sum(trial.work for trial in trials)), MOST_STEPS)
    if steps < FEWEST_STEPS:
        return [_one_cut(trial) for trial in trials]
    whole = [Pooled(list(trial.parts()), trial.setting.start) for trial in trials]
    return ascend(whole, limits, lowest.ascent.logits, steps).cuts


def _one_cut(trial: Trial) -> Cut:
    """At the trial's weights, with one batch of samples in memory at a time."""
    weights = expit(trial.ascent.logits)
    cuts, samples = zip(*((part.cut(weights), part.samples) for part in trial.parts()), strict=True)
    return mixed(cuts, np.array(samples)).raised(trial.setting.start)
