"""The typed settings of a run. This package imports no torch, so that `--help` stays fast."""

import lazy_loader

# `__init__.pyi` lists the public names. Each is imported on first access, so that importing
# `qhybrid.recipe.backend` does not import pydantic.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
