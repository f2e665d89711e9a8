"""What is known of the unknowns after some readings, whichever engine found it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from oedtoolkit.core.arrays import Floats, Moments
from oedtoolkit.core.criterion import Criterion
from oedtoolkit.core.errors import InputError, check_choice, counted, listing
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.noise import StatedNoise
from oedtoolkit.core.observations import Observations
from oedtoolkit.core.results.printing import Printable, Sections, TextTable
from oedtoolkit.core.sites import Sites


class Summary(NamedTuple):
    """The mean and standard deviation of everything.

    Attributes:
        domain: Cells on which to show a field.
        fields: Each field at their vertices, (vertices, components).
        entries: Each entry of each vector unknown, under a name such as "load[2]".
    """

    domain: Simplices
    fields: dict[str, Moments]
    entries: dict[str, Moments]

    def columns(self) -> dict[str, Floats]:
        """The vertices' coordinates, then the mean and the standard deviation of each field."""
        columns = dict(zip("xyz", self.domain.vertices.T, strict=False))
        for label, (mean, std) in self.components().items():
            columns |= {f"{label} mean": mean, f"{label} std": std}
        return columns

    def components(self) -> dict[str, Moments]:
        """Each component of each field, (vertices,), under a name such as "state[1]"."""
        return {
            name if mean.shape[1] == 1 else f"{name}[{part}]": Moments(mean[:, part], std[:, part])
            for name, (mean, std) in self.fields.items()
            for part in range(mean.shape[1])
        }


class Posterior(Printable, ABC):
    """The unknowns given some readings. Points are (n, dim).

    Where a mesh is shared among ranks, every method but printing is collective.

    Attributes:
        observations: The readings, with their sites and noise.
        shapes: That of each vector unknown, and None for each field, by name.
    """

    observations: Observations
    shapes: Mapping[str, tuple[int, ...] | None]

    @abstractmethod
    def sample(self, n: int, seed: int = 0) -> Any:
        """`n` draws, in the engine's own representation; `len` counts them."""

    @abstractmethod
    def parameter(self, name: str | None = None, points: ArrayLike | None = None) -> Moments:
        """A vector unknown, (size,), or a field at `points`, (n, components).

        `name` may be left out where there is one unknown.
        """

    @abstractmethod
    def state(self, points: ArrayLike) -> Moments:
        """The PDE's solution at `points`, (n, components)."""

    @abstractmethod
    def criterion(self, sites: Sites | ArrayLike, noise: StatedNoise | None) -> Criterion:
        """What further sensors at `sites` would add to the readings in hand."""

    @abstractmethod
    def facts(self) -> dict[str, Any]:
        """What the engine has to say of its fit, by name. Not collective."""

    @abstractmethod
    def _remarks(self) -> list[str]:
        """The same in words."""

    @abstractmethod
    def _maps(self) -> tuple[Simplices, dict[str, Moments]]:
        """The domain and the fields of `summary`."""

    @abstractmethod
    def _vector_draws(self, n: int, seed: int) -> dict[str, Floats]:
        """The draws (n, size) of each vector unknown in `sample`."""

    @cached_property
    def summary(self) -> Summary:
        """Every unknown's mean and standard deviation."""
        vectors = [name for name, shape in self.shapes.items() if shape is not None]
        pairs = self._by_entry({name: np.array(self.parameter(name)) for name in vectors})
        return Summary(*self._maps(), {name: Moments(*pair) for name, pair in pairs.items()})

    def entry_draws(self, n: int, seed: int = 0) -> dict[str, Floats]:
        """`n` draws of each of `summary.entries`."""
        return self._by_entry(self._vector_draws(n, seed))

    def sections(self) -> Sections:
        summary, read = self.summary, self.observations
        rows = [[name, *(f"{x:.6g}" for x in pair)] for name, pair in summary.entries.items()]
        for name, pair in summary.fields.items():
            rows.append([name, *(f"{x.min():.4g} to {x.max():.4g}" for x in pair)])
        return [
            f"The posterior given {counted(len(read.values), 'reading')} "
            f"from {counted(len(read.indices), 'site')}",
            TextTable(["unknown", "mean", "standard deviation"], rows),
            *self._remarks(),
        ]

    def _by_entry(self, vectors: Mapping[str, Floats]) -> dict[str, Floats]:
        return {
            f"{name}[{index}]" if self.shapes[name] else name: column
            for name, values in vectors.items()
            for index, column in enumerate(values.T)
        }


def chosen_unknown(name: str | None, names: Mapping[str, Any]) -> str:
    """`name`, which may be left out where there is one unknown."""
    if name is None and len(names) > 1:
        raise InputError(f"name one of the unknowns: {listing(names)}")
    name = next(iter(names)) if name is None else name
    check_choice(name, names, "the unknown's name")
    return name
