"""A transient PDE's solution, as users see it."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from dolfinx import fem
from dolfinx.io import VTKFile

from oedtoolkit.core.arrays import Floats, finite
from oedtoolkit.core.errors import InputError
from oedtoolkit.fem.forms.assembly import assign, owned_size
from oedtoolkit.fem.models.parts import Part, PartSolution
from oedtoolkit.io.files import FilePath

MOST_FRAMES = 200


class TimeSeries:
    """The state at any time. It iterates as pairs of a time and a Function. Collective.

    A long run keeps only some states, and computes the others when they are asked for.

    Attributes:
        times: The start, and the end of each step.
    """

    def __init__(self, part: Part, solution: PartSolution) -> None:
        self._solution, self._space = solution, part.experiment.pde.space
        solution.keep()
        self._steps = part.experiment.steps
        self.times: Floats = self._steps.times if self._steps else np.zeros(1)

    def __len__(self) -> int:
        return len(self.times)

    def __repr__(self) -> str:
        return f"TimeSeries({len(self) - 1} steps from {self.times[0]:g} to {self.times[-1]:g})"

    def __iter__(self) -> Iterator[tuple[float, fem.Function]]:
        return ((time, self.at(time)) for time in self.times.tolist())

    def at(self, time: float) -> fem.Function:
        """The state, which is interpolated linearly between steps."""
        when = finite(time, "the time")
        if when.ndim or (self._steps and not self._steps.covers(when)):
            raise InputError(
                f"give one time from {self.times[0]:g} to {self.times[-1]:g}, not {time}"
            )
        state = self._solution.point(float(when))[: owned_size(self._space)]
        return assign(fem.Function(self._space, name="u"), state)

    def write(self, path: FilePath, frames: int = MOST_FRAMES) -> None:
        """Write a .pvd file for ParaView, with at most so many of the times.

        Each field of a mixed state has its own file, with its number after the name.
        """
        path, rows = Path(path), np.linspace(0, len(self) - 1, min(len(self), frames))
        with ExitStack() as stack:
            files: dict[str, VTKFile] = {}
            for time in self.times[rows.round().astype(int)].tolist():
                for suffix, field in _fields(self.at(time)):
                    if suffix not in files:
                        file = VTKFile(
                            self._space.mesh.comm, path.with_stem(path.stem + suffix), "w"
                        )
                        files[suffix] = stack.enter_context(file)
                    files[suffix].write_function(field, time)


def _fields(function: fem.Function, suffix: str = "") -> Iterator[tuple[str, fem.Function]]:
    """Each field, in elements that VTK has."""
    space = function.function_space
    if (element := space.ufl_element()).is_mixed:
        for number in range(space.num_sub_spaces):
            yield from _fields(function.sub(number).collapse(), f"{suffix}-{number}")
        return
    if element.family_name != "P":
        nodal = ("DG", element.embedded_superdegree, tuple(space.value_shape))
        function, given = fem.Function(fem.functionspace(space.mesh, nodal)), function
        function.interpolate(given)
    function.name = f"u{suffix}"
    yield suffix, function
