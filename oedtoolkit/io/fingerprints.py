"""What a result was made with, so that it can be made again."""

import hashlib
import platform
import sys
from importlib.metadata import version
from pathlib import Path

from oedtoolkit.io.files import FilePath

LIBRARIES = ("numpy", "scipy", "dolfinx", "petsc4py", "torch")


def versions() -> dict[str, str]:
    """Those of Python, the toolkit, and the libraries that this process has used."""
    used = {name: str(sys.modules[name].__version__) for name in LIBRARIES if sys.modules.get(name)}
    return {"oedtoolkit": version("oedtoolkit"), "python": platform.python_version()} | used


def fingerprint(path: FilePath) -> str:
    """The start of a file's SHA-256, as `sha256sum` prints it."""
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def fingerprints(*paths: FilePath | None) -> dict[str, str]:
    """Those of the arguments that name files, by folder and name."""
    files = [Path(path) for path in paths if path and Path(path).is_file()]
    return {"/".join(path.parts[-2:]): fingerprint(path) for path in files}
