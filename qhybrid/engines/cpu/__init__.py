"""The `numba` backend: a statevector engine with adjoint gradients, on the CPU."""

import lazy_loader

# The density matrix uses `kernels` without torch, which `CpuEngine` imports.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
