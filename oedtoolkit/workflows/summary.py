"""A Laplace posterior, in the forms that people look at."""

import shutil
import uuid
from pathlib import Path
from typing import Any

import numpy as np
from dolfinx import fem
from dolfinx.io import VTKFile

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.protocols import Moments
from oedtoolkit.fem.models.problem import Problem
from oedtoolkit.inference.laplace.posterior import LaplacePosterior
from oedtoolkit.parallel.collectives import on_root


class PosteriorSummary:
    """Means, standard deviations and a few draws of every unknown. Collective on the mesh.

    Attributes:
        domain: The mesh as simplices.
        fields: Each field at the domain's vertices, (vertices, components).
        vectors: Each entry of each vector unknown, under a name such as "load[2]".
        vector_samples: Those entries' draws, (samples,).
    """

    def __init__(
        self, problem: Problem, posterior: LaplacePosterior, samples: int, seed: int
    ) -> None:
        self.domain, self._comm, self._posterior = problem.domain, problem.mesh.comm, posterior
        by_name = problem.unknowns.unpacked
        means, variances = by_name(posterior.mean), by_name(posterior.variance())
        draws = [by_name(draw) for draw in posterior.sample(samples, seed)]
        self.fields: dict[str, Moments] = {}
        self.vectors: dict[str, Moments] = {}
        self.vector_samples: dict[str, Floats] = {}
        self._functions: dict[str, dict[str, fem.Function]] = {}
        for name, mean in means.items():
            if name in problem.unknowns.vectors:
                for index in np.ndindex(np.shape(mean)):
                    entry = f"{name}{list(index) or ''}"
                    self.vectors[entry] = Moments(mean[index], np.sqrt(variances[name][index]))
                    self.vector_samples[entry] = np.array([draw[name][index] for draw in draws])
                continue
            std = variances[name]
            std.x.array[:] **= 0.5
            self.fields[name] = Moments(problem.at_vertices(mean), problem.at_vertices(std))
            sampled = {f"sample_{number}": draw[name] for number, draw in enumerate(draws)}
            self._functions[name] = {"mean": mean.copy(), "std": std, **sampled}

    def rows(self) -> list[tuple[str, ...]]:
        """Each unknown's name, mean and standard deviation as text; ranges for a field."""
        numbers = [(name, *(f"{x:.6g}" for x in pair)) for name, pair in self.vectors.items()]
        return numbers + [
            (name, *(f"{x.min():.4g} to {x.max():.4g}" for x in pair))
            for name, pair in self.fields.items()
        ]

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON."""
        posterior = self._posterior
        return {
            "cost": posterior.cost,
            "kl": posterior.kl,
            "misfit": posterior.misfit,
            "unknowns": {
                name: {"mean": float(mean), "std": float(std)}
                for name, (mean, std) in self.vectors.items()
            },
            "eigenvalues": posterior.eigenvalues.tolist(),
        }

    def write_paraview(self, folder: Path) -> None:
        """Write NAME.pvd for each field into a folder, which this replaces. Collective."""
        if not self._functions:
            return
        scratch = folder.with_name(self._comm.bcast(f".{uuid.uuid4().hex}"))
        on_root(self._comm, lambda: scratch.mkdir(parents=True))
        for name, functions in self._functions.items():
            for label, function in functions.items():
                function.name = label
            with VTKFile(self._comm, scratch / f"{name}.pvd", "w") as file:
                file.write_function(list(functions.values()))
        self._comm.barrier()

        def swap() -> None:
            shutil.rmtree(folder, ignore_errors=True)
            scratch.rename(folder)

        on_root(self._comm, swap)
