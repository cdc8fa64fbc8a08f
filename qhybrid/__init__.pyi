# The public names of the package. Type checkers read this file, and so does `lazy_loader`.

from . import circuits as circuits
from . import compiler as compiler
from . import engines as engines
from . import jobs as jobs
from . import models as models
from . import nn as nn
from . import search as search
from . import training as training
from .errors import InputError as InputError
from .errors import QhybridError as QhybridError
from .hardware import collect as collect
from .hardware import forecast as forecast
from .hardware import submit as submit
from .hardware.transpilation import transpile as transpile
from .nn import DeviceNoise as DeviceNoise
from .nn import QuantumFilter as QuantumFilter
from .nn import QuantumLayer as QuantumLayer
from .reports.contents import report as report
from .studies import study as study
from .training import Run as Run
from .training import load_run as load_run
from .training import train as train
from .training.estimator import HybridClassifier as HybridClassifier
