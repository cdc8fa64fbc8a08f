"""Capture of a training step in a CUDA graph, which replaces its kernel launches with one."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor, nn

from qhybrid.engines.triton_factory import supports_triton
from qhybrid.models import find_quantum_layers
from qhybrid.nn import QuantumLayer
from qhybrid.nn.executors import get_executor


def has_gpu_circuit(network: nn.Module) -> bool:
    """Return whether any layer of `network` uses the `triton` backend."""
    return any(layer.backend == "triton" for layer in find_quantum_layers(network))


def is_capturable(network: nn.Module, device: torch.device) -> bool:
    """Return whether a training step of `network` is known only to enqueue work on `device`.

    A replay runs no Python code. A module class from another package may branch on values or store
    state on the host, so it is never captured.
    """
    return supports_triton(device) and all(map(_is_module_capturable, network.modules()))


def _is_module_capturable(module: nn.Module) -> bool:
    if not type(module).__module__.startswith(("torch.nn.modules.", "qhybrid.")):
        return False
    if isinstance(module, QuantumLayer):
        return (
            module.backend == "triton"
            and module.gradient == "adjoint"
            and module.shots is None
            # With noise, a layer uses the density matrix engine, which runs on the host.
            and module._handle.runner._engine.capabilities.asynchronous_cuda
            and get_executor(module) is None
        )
    # Without a momentum, batch normalization reads its batch count on the host.
    return getattr(module, "momentum", 0) is not None


@cache  # cuBLAS allocates a workspace for each stream, and never frees it.
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


class CapturedStep:
    """Calls `run_step` eagerly once, which compiles its kernels, and then replays its capture.

    Each call performs exactly one step. A batch with a different shape runs eagerly.

    Args:
        run_step: Takes a CUDA tensor of sample indices, and updates other tensors in place.
    """

    def __init__(self, run_step: Callable[[Tensor], None]) -> None:
        self._run_step = run_step
        self._graph = torch.cuda.CUDAGraph()
        self._indices: Tensor | None = None

    def __call__(self, indices: Tensor) -> None:
        if self._indices is None:
            self._indices = indices.clone()
            self._run_and_capture(self._indices)
        elif indices.shape == self._indices.shape:
            self._indices.copy_(indices)
            self._graph.replay()
        else:
            self._run_step(indices)

    def _run_and_capture(self, indices: Tensor) -> None:
        with torch.cuda.device(indices.device):
            stream = _get_capture_stream(indices.device)
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                self._run_step(indices)
            torch.cuda.current_stream().wait_stream(stream)
            with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
                self._run_step(indices)
