"""Hybrid quantum-classical image classifiers, for simulators and IBM hardware."""

from importlib.util import find_spec

import lazy_loader

# `__init__.pyi` lists the public names. Each is imported on first access, so that `qhybrid --help`
# does not import torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# A star import must not bind the subpackages, since `nn` would shadow torch's.
__all__ = [name for name in __all__ if not find_spec(f"{__name__}.{name}")]
