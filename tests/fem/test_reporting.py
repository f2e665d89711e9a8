"""Progress while a problem is built."""

import time
from collections import defaultdict

import numpy as np
import pytest

import oedtoolkit as oed
from oedtoolkit.cli import terminal
from oedtoolkit.core import reporting
from oedtoolkit.fem.forms import linear_solver
from oedtoolkit.fem.mesh import locating


class Told(defaultdict):
    def __init__(self):
        super().__init__(list)

    def __call__(self, task, done, total):
        self[task].append((done, total))


@pytest.fixture
def all_is_slow(monkeypatch):
    monkeypatch.setattr(reporting, "QUIET_SECONDS", 0.0)
    monkeypatch.setitem(linear_solver.SLOW_ABOVE, 2, 100)
    monkeypatch.setattr(locating, "BATCH", 10)


@pytest.mark.usefixtures("all_is_slow")
def test_each_slow_step_is_counted_to_its_end():
    with oed.reporting(Told()) as told:
        problem = oed.problems.subsurface(n=12)
        problem.model().prior.variance()
    assert told["factorising a matrix of 169 rows"] == [(0, 1), (1, 1)]
    assert told["compiling forms"][-2:] == [(0, 1), (1, 1)]
    for task in ("the prior's variance", "locating points"):
        done, totals = np.transpose(told[task])
        assert len(done) > 3 and (np.diff(done) > 0).all() and (totals == done[-1]).all()

    told.clear()
    oed.problems.subsurface(n=12)
    assert not told


@pytest.mark.usefixtures("all_is_slow")
def test_a_verb_tells_its_own_progress_of_what_is_built_on_first_use():
    oed.simulate(oed.problems.subsurface(n=12), 1, points=1, progress=(told := Told()))
    assert {"factorising a matrix of 169 rows", "locating points", "simulations"} <= set(told)


@pytest.mark.usefixtures("all_is_slow")
def test_a_command_logs_the_steps(capsys):
    with terminal.progress():
        oed.problems.subsurface(n=12)
    lines = capsys.readouterr().err.splitlines()
    assert "factorising a matrix of 169 rows: started" in lines
    assert "locating points: 64/64" in lines


def test_a_step_is_told_of_while_it_runs_and_only_if_it_is_slow(monkeypatch):
    monkeypatch.setattr(reporting, "QUIET_SECONDS", 600.0)
    with oed.reporting(Told()) as told:
        with reporting.step("quick"):
            reporting.Tally("short", 1).add(1)
        monkeypatch.setattr(reporting, "QUIET_SECONDS", 0.01)
        with reporting.step("slow"):
            deadline = time.monotonic() + 30
            while not told.get("slow") and time.monotonic() < deadline:
                time.sleep(0.01)
            assert told == {"slow": [(0, 1)]}
    assert told == {"slow": [(0, 1), (1, 1)]}
