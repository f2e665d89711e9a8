"""The cache of compiled code, which any processes on any machines may share.

FFCx claims an entry by making its source file, and others wait for it. But nobody can tell the
claim of a killed process from that of a live one on another node. So here each entry is a folder
that is built under a private name, renamed when it is whole, and never changed.
"""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ffcx
import ufl
from dolfinx import default_scalar_type, jit
from ffcx.codegeneration.jit import _compilation_signature, _compute_option_signature
from ffcx.naming import compute_signature
from mpi4py import MPI

from oedtoolkit.core.arrays import Floats

type Source = ufl.Form | tuple[ufl.core.expr.Expr, Floats]


def cached(source: Source) -> dict[str, Any]:
    """Compile a form, or an expression at points, if need be. Not collective.

    Returns:
        The `jit_options` with which DOLFINx finds the code.
    """
    options = {"scalar_type": default_scalar_type}
    entry = _entry(source, options)
    if not entry.exists():
        entry.parent.mkdir(parents=True, exist_ok=True)
        with _taking_turns(entry.with_suffix(".lock")):
            if not entry.exists():
                _build(source, options, entry)
    return {"cache_dir": entry}


def _entry(source: Source, options: dict[str, Any]) -> Path:
    """The folder for this code. It has FFCx's own signature, so FFCx never adds to it."""
    build = jit.get_options()
    tag = _compute_option_signature(ffcx.get_options(options))
    tag += _compilation_signature(build["cffi_extra_compile_args"], build["cffi_debug"])
    return build["cache_dir"] / "oedtoolkit" / compute_signature([source], tag)


def _build(source: Source, options: dict[str, Any], entry: Path) -> None:
    with TemporaryDirectory(prefix=".", dir=entry.parent, ignore_cleanup_errors=True) as scratch:
        private = Path(scratch, entry.name)
        jit.ffcx_jit(MPI.COMM_SELF, source, options, {"cache_dir": private})
        try:
            private.rename(entry)
        except OSError:
            if not entry.exists():  # Otherwise another process was first, with the same code.
                raise


@contextmanager
def _taking_turns(path: Path) -> Iterator[None]:
    """Only saves work: where locks fail, or hold on one node alone, several processes compile."""
    with path.open("a") as lock:
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield
    path.unlink(missing_ok=True)
