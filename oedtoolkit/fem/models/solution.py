"""All of a model's experiments at one parameter; `oedtoolkit.core.model` states the methods."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.core.model import Negligible
from oedtoolkit.fem.models.parts import PartSolution

if TYPE_CHECKING:
    from oedtoolkit.fem.models.model import FemModel


class Solution:
    """The `Linearization` of a `FemModel`. An experiment that is not read waits until needed.

    Args:
        solved: At least the experiments that the model reads, by name.
    """

    def __init__(self, model: FemModel, solved: dict[str, PartSolution]) -> None:
        self.model, self._solved = model, solved
        self.parameter = next(iter(solved.values())).z
        self.rough = any(part.rough for part in solved.values())
        self.readings = self.joined([part.readings for part, _ in self.read])
        if not np.isfinite(self.readings).all():
            raise ConvergenceError("a sensor's reading is not finite")

    @property
    def read(self) -> list[tuple[PartSolution, Indices]]:
        """The experiments that are read, each with the numbers of its readings."""
        return [(self._solved[name], rows) for name, rows in self.model.rows.items()]

    def part(self, name: str) -> PartSolution:
        """One experiment."""
        if name not in self._solved:
            self._solved[name] = self.model.solve(name, self.parameter)
        return self._solved[name]

    def joined(self, pieces: list[Floats]) -> Floats:
        """All the readings, from those of each experiment that is `read`."""
        count = self.model.sites.reading_count
        if pieces[0].shape[-1] == count:
            return pieces[0]
        whole = np.zeros((*pieces[0].shape[:-1], count))
        for piece, rows in zip(pieces, self.model.rows.values(), strict=True):
            whole[..., rows] = piece
        return whole

    def moved(self, parameter: Floats, negligible: Negligible | None = None) -> Solution:
        def among_all(test: Negligible, rows: Indices, errors: Floats) -> bool:
            whole = np.zeros(len(self.readings))
            whole[rows] = errors
            return test(whole)

        self.model.discrete.forward_solves += 1
        solved = {
            name: self._solved[name].moved(
                parameter, negligible and partial(among_all, negligible, rows)
            )
            for name, rows in self.model.rows.items()
        }
        return Solution(self.model, solved)

    def jacobian(self, block: Floats) -> Floats:
        return self.joined([part.jacobian(block) for part, _ in self.read])

    def transpose(self, block: Floats) -> Floats:
        weighted = [(part, own) for part, rows in self.read if (own := block[..., rows]).any()]
        return _total(
            [part.transpose(own) for part, own in weighted]
            or [np.zeros((*block.shape[:-1], len(self.parameter)))]
        )

    def rows(self, rows: Indices) -> Floats:
        found = None
        for own, peers, targets in self._sharing_adjoints(rows):
            for target, block in zip(targets, peers[0].rows(own, peers), strict=True):
                if len(target) == len(rows):
                    return block
                found = np.zeros((len(rows), len(self.parameter))) if found is None else found
                found[target] = block
        return np.zeros((len(rows), len(self.parameter))) if found is None else found

    def solves_for(self, rows: Indices) -> float:
        return sum(peers[0].solves_for(own) for own, peers, _ in self._sharing_adjoints(rows))

    def expand(self, weights: Floats) -> JointExpansion:
        return JointExpansion(self, weights)

    def forecasts(self) -> Floats:
        pairs = zip(self.model.hosts.values(), self.plain_forecasts, strict=True)
        return np.array([own.scaled(value) for (_, own), value in pairs])

    def forecast_gradients(self) -> Floats:
        self.forecasts()  # Refuses a value that has no logarithm.
        hosts, gradients = self.model.hosts, np.empty((len(self.model.hosts), len(self.parameter)))
        for row, (name, value) in enumerate(zip(hosts, self.plain_forecasts, strict=True)):
            host, own = hosts[name]
            gradients[row] = self.part(host).forecast_gradient(name) / (value if own.log else 1.0)
        return gradients

    def seen_by(self, model: Any) -> Solution:
        solved = {name: self.part(name) for name in [*model.rows, *self._solved]}
        if model.parts is not self.model.parts:  # `only` keeps the sensors, and so the readings.
            solved = {name: part.seen_by(model.parts[name]) for name, part in solved.items()}
        return Solution(model, solved)

    def snapshot(self) -> Floats:
        own = (part.snapshot() for part, _ in self.read)
        return np.concatenate([self.model.order.gathered(self.parameter), *own])

    @cached_property
    def plain_forecasts(self) -> list[float]:
        """Before any logarithm is taken."""
        return [self.part(host).forecast(name) for name, (host, _) in self.model.hosts.items()]

    def _sharing_adjoints(
        self, rows: Indices
    ) -> Iterator[tuple[Indices, list[PartSolution], list[Indices]]]:
        """An experiment's own rows, those that share their solves, and each one's places."""
        groups: dict[Any, list[Any]] = defaultdict(list)
        for part, numbers in self.read:
            if (target := np.flatnonzero(np.isin(rows, numbers))).size:
                own = np.searchsorted(numbers, rows[target])
                groups[part.adjoint_key, own.tobytes()].append((own, part, target))
        for members in groups.values():
            owns, peers, targets = zip(*members, strict=True)
            yield owns[0], list(peers), list(targets)


class JointExpansion:
    """The `Expansion` of a weighted sum of all the experiments' readings."""

    def __init__(self, solution: Solution, weights: Floats) -> None:
        self._solution = solution
        self._parts = [part.expand(weights[rows]) for part, rows in solution.read]
        self.gradient = _total([each.gradient for each in self._parts])

    def hessian(self, block: Floats, weigh: Callable[[Floats], Floats]) -> Floats:
        changes, finishers = zip(*(each.hessian(block) for each in self._parts), strict=True)
        weighted = weigh(self._solution.joined(list(changes)))
        pairs = zip(finishers, self._solution.model.rows.values(), strict=True)
        return _total([finish(weighted[..., rows]) for finish, rows in pairs])


def _total(terms: list[Floats]) -> Floats:
    return sum(terms[1:], terms[0])
