from .core.errors import ConvergenceError as ConvergenceError
from .core.errors import InputError as InputError
from .core.errors import OEDError as OEDError
from .core.noise import Between as Between
from .core.noise import Noise as Noise
from .core.sites import Sites as Sites
