"""The `Engine` protocol for engines that compute on NumPy arrays in host memory."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from qhybrid.compiler import CompiledCircuit
from qhybrid.engines.protocol import Capabilities

NUMPY_DTYPES: dict[torch.dtype, np.dtype] = {
    torch.float32: np.dtype(np.float32),
    torch.float64: np.dtype(np.float64),
}


def convert_to_array(tensor: Tensor) -> np.ndarray:
    """Return `tensor` as a contiguous host array, which shares its memory where possible."""
    return np.ascontiguousarray(tensor.numpy(force=True))


def convert_to_tensor(array: np.ndarray, reference: Tensor) -> Tensor:
    """Return `array` as a tensor with the device and dtype of `reference`."""
    tensor = torch.from_numpy(array.astype(NUMPY_DTYPES[reference.dtype], copy=False))
    return tensor if reference.is_cpu else tensor.to(reference.device)


def has_identical_rows(weights: Tensor) -> bool:
    """Return whether `weights`, of shape (batch, weights), is a broadcast of a single vector."""
    return weights.stride(0) == 0 or weights.shape[0] == 1 or weights.shape[1] == 0


class HostEngine(ABC):
    """Copies tensors from and to their device, and reduces per-sample weights to inputs.

    A subclass implements shared weights only. Its arrays are contiguous and have one dtype.

    Raises:
        InputError: `circuit` requires a feature that `capabilities` does not include.
    """

    name: str
    capabilities: Capabilities

    def __init__(self, circuit: CompiledCircuit) -> None:
        self.capabilities.require_support(circuit, self.name)
        self.circuit = circuit

    @abstractmethod
    def compute_outputs(
        self, inputs: np.ndarray, weights: np.ndarray, save_state: bool
    ) -> tuple[np.ndarray, Any]:
        """Like `Engine.forward`, for `weights` of shape (weights,)."""

    @abstractmethod
    def compute_gradients(
        self,
        inputs: np.ndarray,
        weights: np.ndarray,
        output_gradients: np.ndarray,
        state: Any,
        per_sample_gradients: bool,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Like `Engine.vjp`, for `weights` of shape (weights,).

        Returns:
            The input gradients, and rows (n, weights) that sum to the weight gradient. With
            `per_sample_gradients`, there is one row for each sample.
        """

    @cached_property
    def _weightless_engine(self) -> Self:
        return type(self)(self.circuit.convert_weights_to_inputs())

    def forward(
        self,
        inputs: Tensor,
        weights: Tensor,
        save_state: bool = False,
        rng: np.random.Generator | None = None,
    ) -> tuple[Tensor, Any]:
        """See `Engine.forward`."""
        if weights.ndim == 2:
            if not has_identical_rows(weights):
                parameters = torch.cat([inputs, weights], dim=1)
                return self._weightless_engine.forward(parameters, weights[0, :0], save_state)
            weights = weights[0]
        outputs, state = self.compute_outputs(
            convert_to_array(inputs), convert_to_array(weights), save_state
        )
        return convert_to_tensor(outputs, inputs), state

    def vjp(
        self,
        inputs: Tensor,
        weights: Tensor,
        output_gradients: Tensor,
        state: Any = None,
        rng: np.random.Generator | None = None,
    ) -> tuple[Tensor, Tensor]:
        """See `Engine.vjp`."""
        if is_per_sample := weights.ndim == 2:
            if not has_identical_rows(weights):
                gradients, _ = self._weightless_engine.vjp(
                    torch.cat([inputs, weights], dim=1), weights[0, :0], output_gradients, state
                )
                return gradients[:, : inputs.shape[1]], gradients[:, inputs.shape[1] :]
            weights = weights[0]
        input_gradients, weight_gradients = self.compute_gradients(
            convert_to_array(inputs),
            convert_to_array(weights),
            convert_to_array(output_gradients),
            state,
            is_per_sample,
        )
        if not is_per_sample:
            rows = weight_gradients
            weight_gradients = rows[0] if len(rows) == 1 else np.add.reduce(rows)
        return (
            convert_to_tensor(input_gradients, inputs),
            convert_to_tensor(weight_gradients, inputs),
        )
