"""Placement of samples on a torch device."""

import torch
from torch import Tensor, nn

from qhybrid.errors import InputError
from qhybrid.models.controls import rebuild_layer, replace_quantum_layers
from qhybrid.nn import QuantumLayer
from qhybrid.recipe.backend import DEFAULT_BACKEND
from qhybrid.training.cuda_graph import has_gpu_circuit


def require_available_device(device: str) -> None:
    """Raise `InputError` if torch cannot allocate a tensor on `device`."""
    try:
        torch.empty(0, device=device)
    except RuntimeError, AssertionError, ImportError:
        raise InputError(f"Invalid device: torch cannot use {device} on this machine.") from None


def move_samples(samples: Tensor, device: str) -> Tensor:
    """Move `samples` to `device`, except float64 samples to MPS, which does not support float64.

    In that case `Standardize` moves each batch, after it has subtracted the mean on the CPU.
    """
    is_unsupported = samples.dtype == torch.float64 and torch.device(device).type == "mps"
    return samples if is_unsupported else samples.to(device)


def move_to_cpu(model: nn.Module) -> nn.Module:
    """Return `model` on the CPU. If it has `triton` layers, return a copy with CPU layers."""
    if not has_gpu_circuit(model.cpu()):
        return model

    def replace_backend(layer: QuantumLayer) -> QuantumLayer:
        if layer.backend != "triton":
            return layer
        return rebuild_layer(layer, layer.function, layer.weight, DEFAULT_BACKEND)

    return replace_quantum_layers(model, replace_backend).train(model.training)
