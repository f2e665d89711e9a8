"""Draws of a model's unknowns, and of all that follows from them."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.model import Linearization, Model, When
from oedtoolkit.core.results.posterior import chosen_name
from oedtoolkit.core.sites import Sites

type Read = Callable[..., Any] | str | None
"""`read(u, m)`, the name of a field, or None for the state."""


class ModelDraws:
    """`Draws` by real solves. Collective on the mesh.

    Args:
        parameters: This rank's entries of each z.
        solved: The model at each, if that is known. Otherwise it is solved when first needed.
    """

    def __init__(
        self,
        model: Model,
        parameters: Sequence[Floats] | Floats,
        solved: Sequence[Linearization] | None = None,
    ) -> None:
        self._model, self._prior, self.parameters = model, model.prior, parameters
        if solved is not None:
            self.solved = solved

    def __len__(self) -> int:
        return len(self.parameters)

    def __repr__(self) -> str:
        return f"{len(self)} draws of {', '.join(self._prior.kinds)}"

    @cached_property
    def solved(self) -> Sequence[Linearization]:
        """The model at each draw."""
        return [self._model.at(z) for z in self.parameters]

    def parameter(self, name: str | None = None, points: ArrayLike | None = None) -> Floats:
        """A vector unknown, (n, size), or a field at `points`, (n, P, components)."""
        name = chosen_name(name, self._prior.kinds)
        if not (vector := self._prior.vectors.get(name)):
            return self._model.field_values(name, field_sites(name, points), self.parameters)
        values = vector.transform(np.array([vector.normals(z) for z in self.parameters]))
        if points is None or not vector.zones:
            return values
        return by_point(values, *self._model.zones_at(name, field_sites(name, points).points))

    def state(
        self, points: ArrayLike, time: ArrayLike | None = None, experiment: str | None = None
    ) -> Floats:
        """The PDE's solution at `points`, (n, P, entries), as in a posterior's `state`."""
        return self.predict(points, None, time, experiment)

    def predict(
        self,
        points: Sites | ArrayLike,
        read: Read,
        time: ArrayLike | None = None,
        experiment: str | None = None,
    ) -> Floats:
        """`read(u, m)` at `points`, (n, P, entries)."""
        at = reader_of(self._model, points, read, When(time, experiment))
        return np.array(list(map(at, self.solved)))

    def forecast(self, name: str | None = None) -> Floats:
        """A forecast, (n,)."""
        scales = self._model.forecasts
        name = chosen_name(name, scales, "forecast")
        values = self.forecasts[:, list(scales).index(name)]
        return np.exp(values) if scales[name].log else values

    @cached_property
    def forecasts(self) -> Floats:
        """All of them, (n, forecasts), as the model gives them."""
        return np.array([point.forecasts() for point in self.solved])


class ListedDraws(ModelDraws, list[Any]):
    """They are also a list of the unknowns, in the form that the prior was given in."""

    def __init__(self, model: Model, *arguments: Any) -> None:
        super().__init__(model, *arguments)
        self.extend(map(model.prior.values, self.parameters))

    __len__ = list.__len__


def reader_of(
    model: Model, points: Sites | ArrayLike, read: Read, when: When
) -> Callable[[Linearization], Floats]:
    """Gives a solution's `read(u, m)` at `points`, (P, entries). It solves what that needs."""
    reader = model.reading(points if isinstance(points, Sites) else Sites(points), read, when)
    return lambda point: point.seen_by(reader).readings.reshape(len(reader.sites), -1)


def by_point(values: Floats, entries: Indices, known: Floats | float = 0.0) -> Floats:
    """Zones' values (..., size) at points, (..., P, 1), from what `Model.zones_at` gives."""
    return np.where(entries < 0, known, values[..., entries])[..., None]


def field_sites(name: str, points: Sites | ArrayLike | None) -> Sites:
    """The places at which a field is wanted."""
    if points is None:
        raise InputError(f"{name} is a field: say at which points it is wanted")
    return points if isinstance(points, Sites) else Sites(points)
