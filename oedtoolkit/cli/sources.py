"""What a design can be searched on: a problem, its simulations, a saved study or a surrogate."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import oedtoolkit as oed
from oedtoolkit.cli.problems import BUILT_IN, build_problem
from oedtoolkit.cli.surrogate_source import ModelSource
from oedtoolkit.cli.terminal import once, progress, say
from oedtoolkit.core.errors import InputError, check_choice

if TYPE_CHECKING:
    from oedtoolkit.core.arrays import Floats, Indices
    from oedtoolkit.core.geometry.simplices import Simplices
    from oedtoolkit.core.sites import Sites
    from oedtoolkit.design.planning import Request

CHECKPOINT = "checkpoint"
SIMULATIONS = 8_192


def is_saved(name: str) -> bool:
    """Whether the argument names a saved file, and not a problem to build."""
    return name not in BUILT_IN and not name.endswith(".py") and Path(name).is_file()


def is_model(name: str) -> bool:
    """Whether the argument names a saved surrogate."""
    from oedtoolkit.workflows.loading import holds_tensors

    return is_saved(name) and holds_tensors(name)


def open_source(
    name: str,
    settings: list[str] | None,
    ranks_per_solve: int,
    sites: Sites | None,
    device: str,
    engine: str = "adjoint",
    **sampling: Any,
) -> Source | Model:
    """Whatever the PROBLEM argument names. Only a surrogate takes `sites` and `device`."""
    check_choice(engine, ("adjoint", "simulation"), "--engine")
    if engine == "simulation":
        if is_saved(name) or sampling.pop("at") is not None or sites is not None:
            raise InputError("--engine simulation takes a problem, and neither --at nor --sites")
        return Simulated(name, settings, ranks_per_solve, **sampling)
    fixed = [
        option
        for option, value in (sampling | {"set": settings or None}).items()
        if value is not None
    ]
    if fixed and is_saved(name):
        raise InputError(f"{name} is already made, so --{fixed[0]} cannot change it")
    if is_model(name):
        return Model(name, sites, device)
    if sites is not None:
        raise InputError(
            f"{name} has its own candidates: only a surrogate takes --sites. For their costs, and "
            "which are installed or forbidden, use --constraints"
        )
    return Source(name, settings, ranks_per_solve, **sampling)


class Source:
    """A saved study, or a problem that is linearised only once the request is known to be good.

    Args:
        name: The PROBLEM argument.
        settings: The --set options.
        ranks_per_solve: How many ranks share a mesh.
        sampling: Arguments for `linearize`, None where they were not given.

    Attributes:
        problem: None for a saved study.
        sites: The candidates. A new study takes their terms.
        given: The sites that have been read.
    """

    def __init__(
        self, name: str, settings: list[str] | None, ranks_per_solve: int, **sampling: Any
    ) -> None:
        self._sampling = {option: value for option, value in sampling.items() if value is not None}
        self.problem: oed.Problem | None = None
        self.given: list[int] = []
        if not is_saved(name):
            self.problem = build_problem(name, settings, ranks_per_solve)
            self.sites: Sites = self.problem.sites
            self._inputs = {"Problem": " ".join([Path(name).name, *(settings or ())])}
            self._inputs |= fingerprints(name)
            return
        self._study = oed.Study.load(name)
        self.sites, self.given = self._study.sites, self._study.contents.given

    @property
    def makes_study(self) -> bool:
        """Whether `engine` saves a new study."""
        return self.problem is not None

    @property
    def domain(self) -> Simplices | None:
        """The mesh, once `engine` has been called."""
        return self._study.domain

    def take(self, readings: tuple[Indices, Floats], path: Path) -> None:
        """Design for what would add to the readings from a file."""
        if self.problem is None:
            raise InputError("--data needs the problem, not a saved study: it takes new PDE solves")
        self._sampling["given"], self.given = readings, readings[0].tolist()
        self._inputs |= fingerprints(path)

    def check(self, request: Request) -> None:
        """Refuse a bad goal, noise or rival before any PDE is solved. Collective."""
        if self.problem is not None:
            from oedtoolkit.inference.studies.goal_blocks import contents_of

            request.check(self.sites, replace(contents_of(self.problem), given=self.given))

    def engine(self, request: Request, out: Path | None = None) -> tuple[Any, Request]:
        """What to search, and what to ask of it. A new study is saved in `out`. Collective."""
        if self.problem is not None:
            with progress() as shown:
                made = oed.linearize(
                    self.problem,
                    seed=request.seed,
                    checkpoint=out and out / CHECKPOINT,
                    progress=shown,
                    **self._sampling,
                )
            provenance = replace(made.provenance, inputs=self._inputs)
            self._study = replace(made, sites=self.sites, provenance=provenance)
            if out is not None:
                once(lambda: self._study.save(out / "study.h5"))
        report_failures(self._study.provenance.failed, self._study.samples)
        return self._study, request


class Simulated(Source):
    """A problem whose raw simulations are searched, with no derivative and no training."""

    makes_study = False

    @property
    def domain(self) -> Simplices | None:
        return self.problem.domain if self.problem else None

    def take(self, readings: tuple[Indices, Floats], path: Path) -> None:
        raise InputError("--data needs the adjoint engine or a surrogate")

    def check(self, request: Request) -> None:
        _only_information(request)
        super().check(request)

    def engine(self, request: Request, out: Path | None = None) -> tuple[Any, Request]:
        assert self.problem is not None
        samples, checkpoint = self._sampling.get("samples", SIMULATIONS), out and out / CHECKPOINT
        with progress() as shown:
            dataset = oed.simulate(
                self.problem, samples, request.seed, points=1, checkpoint=checkpoint, progress=shown
            )
        report_failures(dataset.failed, len(dataset))
        return replace(dataset, sites=self.sites), request


class Model(ModelSource):
    """A saved surrogate, asked as a `Source` is."""

    makes_study = False

    def __init__(self, path: str, sites: Sites | None, device: str) -> None:
        super().__init__(path, sites, device)
        self.given: list[int] = []
        if sites is not None:
            self.sites.terms = sites.terms

    def take(self, readings: tuple[Indices, Floats], path: Path) -> None:
        self._readings, self.given = readings, readings[0].tolist()

    def check(self, request: Request) -> None:
        _only_information(request)

    def engine(self, request: Request, out: Path | None = None) -> tuple[oed.Criterion, Request]:
        """The criterion, which holds the noise, and so a request with none."""
        criterion = self.criterion(request.criterion or "eig", request.noise, request.seed)
        if self.given:
            from oedtoolkit.workflows.sequential import given_readings

            criterion = given_readings(self.surrogate, criterion, self._readings, request.seed)
        return criterion, replace(request, noise=None)


def _only_information(request: Request) -> None:
    if (
        request.goal != "eig"
        or request.nuisance
        or request.rivals
        or request.criterion not in (None, "eig")
    ):
        raise InputError("--criterion, --goal, --nuisance and --rival need the adjoint engine")


def fingerprints(*paths: str | Path | None) -> dict[str, str]:
    """Those of the arguments that name files, by folder and name."""
    from oedtoolkit.io.fingerprints import fingerprint

    return {
        "/".join(Path(path).parts[-2:]): fingerprint(path)
        for path in paths
        if path and path not in BUILT_IN and Path(path).is_file()
    }


def report_failures(failed: int, kept: int) -> None:
    """Say how many draws were left out, if any were."""
    if failed:
        say(f"The PDE failed at {failed} of {failed + kept} draws, which were left out.")
