"""From a built-in name or a file to a Problem, or to something that was saved."""

from __future__ import annotations

import ast
import inspect
import runpy
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import oedtoolkit as oed
from oedtoolkit.cli.tables import file_and_sheet
from oedtoolkit.core.errors import InputError, listing

# The built-in problems, with their usual budgets.
BUILT_IN = {"subsurface": 8, "bvp": 4, "darcy": 8, "source": 4, "plume": 10, "pumping": 6}
_SWITCH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def usual_budget(name: str, budget: int | None) -> int:
    """The --budget, which a built-in problem can do without."""
    if (budget := BUILT_IN.get(name) if budget is None else budget) is None:
        raise InputError("say how many sensors to place with --budget")
    return budget


def open_source(name: str, settings: list[str] | None, ranks_per_solve: int, device: str) -> Any:
    """Whatever the PROBLEM argument names. Collective."""
    if (path := _saved_file(name)) is None:
        return build_problem(name, settings, ranks_per_solve)
    if settings:
        raise InputError(f"{name} is already made, so --set cannot change it")
    return oed.load(path, device)


def described(name: str, settings: list[str] | None, *files: Path | str | None) -> dict[str, str]:
    """The PROBLEM argument and the fingerprints of the files that were used, for a report."""
    from oedtoolkit.io.fingerprints import fingerprints

    paths = [file_and_sheet(file)[0] for file in files if file]
    if saved := _saved_file(name):
        return fingerprints(saved, *paths)
    built = {"Problem": " ".join([Path(name).name, *(settings or ())])}
    return built | fingerprints(None if name in BUILT_IN else file_and_sheet(name)[0], *paths)


def _saved_file(name: str) -> Path | None:
    """The file that PROBLEM names, unless it must be built. A plan's folder names its study."""
    if name in BUILT_IN or name.endswith(".py"):
        return None
    return next((path for path in (Path(name), Path(name, "study.h5")) if path.is_file()), None)


def build_problem(
    name: str, settings: list[str] | None, ranks_per_solve: int | None
) -> oed.Problem:
    """The problem, with its mesh on groups of `ranks_per_solve` ranks, or on all. Collective."""
    build = _builder(name)
    signature = inspect.signature(build)
    values = dict(_setting(text, signature) for text in settings or ())
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    ranks = ranks_per_solve or world.size
    if world.size % ranks:
        raise InputError(f"--ranks-per-solve {ranks} does not divide the {world.size} ranks")
    try:
        signature.bind(world, **values)
    except TypeError as error:
        accepted = list(signature.parameters)[1:]
        raise InputError(
            f"build(comm, **settings) of {name}: {error}. Its settings are: {listing(accepted)}"
        ) from None
    problem = build(world.Split(world.rank // ranks), **values)
    if not isinstance(problem, oed.Problem):
        raise InputError(f"build() in {name} must return a Problem, not {type(problem).__name__}")
    return problem


def _builder(name: str) -> Callable[..., Any]:
    if name in BUILT_IN:
        return getattr(oed.problems, name)
    path = Path(name)
    if path.suffix != ".py" or not path.is_file():
        raise InputError(
            f"{name} is neither a built-in problem ({listing(BUILT_IN)}) nor a Python file"
            + ("" if path.exists() else ": there is no such file")
        )
    _ = oed.Problem  # Says what to install, before the file's own imports can fail.
    sys.path.insert(0, str(path.resolve().parent))  # As for a script, its neighbours import.
    if not callable(build := runpy.run_path(str(path.resolve())).get("build")):
        raise InputError(f"{name} has no function build(comm, **settings)")
    return build


def _setting(text: str, signature: inspect.Signature) -> tuple[str, Any]:
    """A Python literal, or else text. The kind of the setting's default settles any doubt."""
    name, equals, stated = text.partition("=")
    if not equals:
        raise InputError(f"--set takes NAME=VALUE, not {text!r}")
    default, value = getattr(signature.parameters.get(name), "default", None), stated
    with suppress(ValueError, SyntaxError, TypeError):
        value = ast.literal_eval(stated)
    if isinstance(default, bool) and isinstance(value, str):
        # As text, "false" would count as true.
        if value.lower() not in _SWITCH:
            raise InputError(f"--set {name} takes true or false, not {stated!r}")
        return name, _SWITCH[value.lower()]
    if isinstance(default, str) and isinstance(value, int | float | complex):
        return name, stated
    return name, value
