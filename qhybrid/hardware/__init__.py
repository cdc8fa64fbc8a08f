"""The workflows that connect a model to a device: transpile, forecast, submit and collect.

Names load on first use, so that listing jobs or transpiling a file does not import torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
