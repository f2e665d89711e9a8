"""Where to put sensors for a Bayesian inverse problem governed by a PDE.

The public names are listed in `__init__.pyi` and load on first use, so that a saved study opens
without FEniCSx, and a surrogate trains without it.
"""

import lazy_loader

from oedtoolkit.core.errors import OEDError
from oedtoolkit.parallel.launcher import choose_network as _choose_network

_choose_network()

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

_REMEDIES = dict.fromkeys(
    ("basix", "dolfinx", "mpi4py", "petsc4py", "slepc4py", "ufl"),
    "solving PDEs needs FEniCSx, which pip cannot install. Run `make env` in a checkout, or "
    "`conda install -c conda-forge fenics-dolfinx=0.11 slepc4py mpich c-compiler`",
) | {
    "torch": "the surrogate needs it. Run `pip install torch`",
    "safetensors": "the surrogate needs it. Run `pip install safetensors`",
    "bayes_opt": "the Bayesian search needs it. Run `pip install bayesian-optimization`",
}


class MissingPackageError(OEDError, ModuleNotFoundError):
    """A part of the toolkit whose libraries are not installed."""


def __getattr__(name: str) -> object:
    try:
        return _load(name)
    except ModuleNotFoundError as error:
        # A missing submodule means a broken or mismatched install, and keeps its traceback.
        if error.name not in _REMEDIES:
            raise
        message = f"{error.name} is not installed: {_REMEDIES[error.name]}"
        raise MissingPackageError(message, name=error.name) from None
