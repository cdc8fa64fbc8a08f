"""The factory of the `triton` engine, which imports Triton only when it is called."""

from importlib.util import find_spec

import torch

from qhybrid.compiler import CompiledCircuit
from qhybrid.engines.protocol import Engine
from qhybrid.errors import InputError

_MIN_COMPUTE_CAPABILITY = 8, 0  # The oldest NVIDIA GPUs that Triton supports.


def build_triton_engine(circuit: CompiledCircuit) -> Engine:
    """Return the `triton` engine of `circuit`.

    Raises:
        InputError: Triton is not installed, or `circuit` has noise.
    """
    if find_spec("triton") is None:
        raise InputError(
            "The backend triton needs the package triton, which is part of torch's CUDA builds "
            'for Linux. Install one, or use backend="auto".'
        )
    from qhybrid.engines.cuda.engine import TritonEngine

    return TritonEngine(circuit)


def supports_triton(device: torch.device) -> bool:
    """Return whether the `triton` engine can run tensors on `device`."""
    return (
        device.type == "cuda"
        and torch.version.hip is None
        and find_spec("triton") is not None
        and torch.cuda.get_device_capability(device) >= _MIN_COMPUTE_CAPABILITY
    )
