"""A study's blocks, from the Jacobians that another simulator gives."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from oedtoolkit.core.arrays import Floats, Indices, labels, require_one_order
from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.core.model import ForecastScale
from oedtoolkit.core.request import by_name, check_goal_names
from oedtoolkit.core.stated_sites import require_values
from oedtoolkit.design.study.contents import Contents
from oedtoolkit.design.study.covariances import Matrix, PriorCovariance, as_matrix, dense
from oedtoolkit.parallel.memory import require_memory

# The unknown that holds every parameter, or those that no named block does.
ALL, THE_REST = "parameters", "other parameters"
# Up to this many entries in all, G is stored in full even where a factor would be smaller.
DENSE_ENTRIES = 2**24
# Unless the covariance is dense already, that of correlated blocks is kept up to this size.
MOST_LINKED = 2_000

type Named = dict[str, Floats]


class Linearisations:
    """The arguments of `Study.from_jacobians`, checked against each other.

    Attributes:
        readings: The number of rows of each Jacobian.
        names: Those of the rows, if they came with any.
        contents: The unknowns and forecasts.
    """

    def __init__(
        self,
        jacobians: Any,
        covariance: Any,
        forecasts: Mapping[str, Any] | None,
        parameters: Mapping[str, Any] | None,
        variances: Any,
    ) -> None:
        forecasts, parameters = by_name(forecasts, "forecasts"), by_name(parameters, "parameters")
        if isinstance(jacobians, np.ndarray):  # The rows of an `np.matrix` have two axes too.
            several = jacobians.ndim == 3 and len(jacobians) > 0
        else:
            several = isinstance(jacobians, Sequence) and any(
                np.ndim(x) == 2 for x in jacobians[:1]
            )
        stated = {
            f"Jacobian {n}": x for n, x in enumerate(jacobians if several else [jacobians], 1)
        }
        self._jacobians, self.names = _matrices(stated.values()), labels(stated["Jacobian 1"])
        require_one_order({what: labels(each) for what, each in stated.items()})
        stated |= {f"the gradient of {name!r}": each for name, each in forecasts.items()}
        stated |= {"the covariance": covariance, "the variances": variances}
        require_one_order({what: labels(each, -1) for what, each in stated.items()})
        self.readings, size = self._jacobians[0].shape
        self._prior = PriorCovariance(covariance, size, variances)
        self._unknowns = _partition(parameters, size)
        self._gradients = [
            _gradients(name, each, len(self._jacobians), size) for name, each in forecasts.items()
        ]
        check_goal_names([*self._unknowns, *forecasts])
        self.contents = Contents(
            dict.fromkeys(self._unknowns, "vector"),
            dict.fromkeys(forecasts, ForecastScale()),
            linked={n: len(x) for n, x in self._unknowns.items() if self._prior.reaches_beyond(x)},
        )
        entries = len(self._jacobians) * self.readings**2
        self._in_full = self.readings <= size or entries <= DENSE_ENTRIES

    def blocks(self) -> Named:
        """All that `design.study.blocks` lists for such a model."""
        self._check_memory()
        samples = [self._sample(number) for number in range(len(self._jacobians))]
        blocks = {name: np.array([x.pop(name) for x in samples]) for name in list(samples[0])}
        linked = [self._unknowns[name] for name in self.contents.linked]
        if linked and (len(entries := np.concatenate(linked)) <= MOST_LINKED or self._prior.dense):
            blocks["linked_jacobian"] = np.array([dense(x[:, entries]) for x in self._jacobians])
            blocks["linked_covariance"] = self._prior.among(entries)[None]
        return blocks

    def _sample(self, number: int) -> Named:
        jacobian, prior = self._jacobians[number], self._prior
        cross, blocks = prior.times(jacobian), self._forecasts(number)
        if self._in_full:
            gram = dense(cross @ jacobian.T)
            blocks["gram"] = (gram + gram.T) / 2
        else:
            blocks["factor"] = prior.factor(jacobian, np.arange(prior.size))
            blocks["remainder"] = np.zeros((self.readings, 1))
        for name, entries in self._unknowns.items():
            whole, thin = len(entries) == prior.size, len(entries) < self.readings
            own = cross if whole else cross[:, entries]
            if prior.variances is not None:
                if not (variance := prior.variances[entries].mean()):
                    raise InputError(f"the prior gives {name!r} no variance: leave it out")
                blocks[f"variance.{name}"] = np.array(variance)
                if thin:
                    blocks[f"cross_factor.{name}"] = dense(own) / np.sqrt(len(entries))
                else:
                    blocks[f"cross_gram.{name}"] = dense(own @ own.T) / len(entries)
            if whole or name in self.contents.linked:
                continue
            if thin:
                blocks[f"factor.{name}"] = prior.factor(jacobian, entries)
            else:
                blocks[f"gram.{name}"] = dense(own @ jacobian[:, entries].T)
        return blocks

    def _forecasts(self, number: int) -> Named:
        if not self._gradients:
            return {}
        gradients = np.array([each[number] for each in self._gradients])
        spread = self._prior.times(gradients)
        return {
            "forecast_variance": (gradients * spread).sum(axis=1).clip(0),
            "forecast_covariance": self._jacobians[number] @ spread.T,
        }

    def _check_memory(self) -> None:
        readings, size = self.readings, self._prior.size
        widths = [min(len(entries), readings) for entries in self._unknowns.values()]
        kept = (readings if self._in_full else size) + sum(widths) * min(len(widths), 2)
        at_once = 0 if all(map(self._prior.stays_sparse, self._jacobians)) else size
        require_memory(
            8.0 * readings * ((len(self._jacobians) + 1) * kept + at_once),
            f"a study of {readings:,} readings and {size:,} parameters",
            "keep fewer candidates, Jacobians or blocks of parameters",
        )


def _matrices(jacobians: Iterable[Any]) -> list[Matrix]:
    matrices = [as_matrix(each, "a Jacobian") for each in jacobians]
    for each in matrices:
        require_values(each.data if sparse.issparse(each) else each, "a Jacobian")
    if len(shapes := dict.fromkeys(each.shape for each in matrices)) > 1:
        raise InputError(f"the Jacobians must all have one shape, not {listing(shapes)}")
    return matrices


def _gradients(name: str, stated: Any, samples: int, size: int) -> Floats:
    """One forecast's, (samples, size)."""
    what = f"the gradient of {name!r}"
    gradients = as_matrix(np.atleast_2d(dense(stated)), what)
    if gradients.shape not in ((1, size), (samples, size)):
        raise InputError(
            f"{what} must have shape ({size},), or ({samples}, {size}) with a row for each "
            f"Jacobian, not {np.shape(stated)}"
        )
    return np.broadcast_to(gradients, (samples, size))


def _partition(parameters: Mapping[str, Any], size: int) -> dict[str, Indices]:
    """The columns of each named block, and then those that are left."""
    every, taken, blocks = np.arange(size), np.zeros(size, int), {}
    for name, columns in parameters.items():
        if "/" in name:
            raise InputError(f"a block of parameters cannot have a / in its name, as {name!r} has")
        try:
            entries = every[columns if isinstance(columns, slice) else np.asarray(columns)].ravel()
        except IndexError as error:
            raise InputError(
                f"the block {name!r} must be a slice, indices or a mask of the {size:,} "
                f"parameters: {error}"
            ) from None
        np.add.at(taken, entries, 1)
        if not entries.size or taken[entries].max() > 1:
            raise InputError(f"the block {name!r} is empty, or has a parameter that is taken")
        blocks[name] = entries
    if not taken.all():
        rest = THE_REST if blocks else ALL
        blocks[rest] = np.append(blocks.get(rest, every[:0]), every[taken == 0])
    return blocks
