"""Where to put sensors for a Bayesian inverse problem governed by a PDE.

The public names are listed in `__init__.pyi` and load on first use, so that a saved study opens
without FEniCSx, and a surrogate trains without it.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
