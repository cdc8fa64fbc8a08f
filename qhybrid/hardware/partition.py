"""Splitting a model at its quantum layers, so that a device can compute their outputs."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from qhybrid.errors import InputError
from qhybrid.jobs.keys import is_same_function
from qhybrid.models import HybridModel, find_quantum_layers
from qhybrid.nn import QuantumLayer, override_executors
from qhybrid.training import apply_in_batches

# Constant circuit outputs, on both sides of any threshold that a model could apply to them.
_EXTREME_OUTPUTS = (-1e3, 1e3)


def to_numpy(tensor: Tensor) -> np.ndarray:
    """Return `tensor` as a float64 array on the CPU."""
    return tensor.detach().cpu().double().numpy()


class ModelPartition:
    """The classical computation before and after a model's quantum layers.

    The layers must have the same circuit, and their inputs must not depend on each other's outputs.
    A call may pass several rows per sample, which must be adjacent, as they are when the first
    dimension is the batch. The model is not modified, so other threads may use it concurrently.

    Attributes:
        function: The circuit for the device. With several layers, each input row ends with its
            layer's weights, so that one circuit serves all layers.
        weights: The circuit's weights. Empty with several layers.

    Raises:
        InputError: The model has no quantum layer, or its layers have different circuits.
    """

    def __init__(self, model: nn.Module) -> None:
        self.model, self._encoder, self._remainder = model, None, model
        if isinstance(model, HybridModel):
            self._encoder, self._remainder = model.encoder, nn.Sequential(model.quantum, model.head)
        self._layers = find_quantum_layers(model)
        if not self._layers:
            raise InputError("The model is classical: it has no circuit for a device to run.")
        first_layer, *other_layers = self._layers
        if not all(
            is_same_function(layer.function, first_layer.function) for layer in other_layers
        ):
            raise InputError(
                "The model's quantum layers have different circuits. Submit each from Python."
            )
        self.function, self.weights = first_layer.function, to_numpy(first_layer.weight)
        if other_layers:
            columns = self.function.inputs + self.function.weights
            self.function = replace(self.function, inputs=columns, weights=())
            self.weights = np.empty(0)

    def hash_weights(self) -> str:
        """Return the SHA-256 hash of all the model's weights."""
        digest = hashlib.sha256()
        for _, tensor in sorted(self.model.state_dict().items()):
            digest.update(to_numpy(tensor).tobytes())
        return digest.hexdigest()

    def encode(self, images: Tensor) -> Tensor:
        """Return the encoder's features for `images`, or `images` for a custom module."""
        return images if self._encoder is None else apply_in_batches(self._encoder, images)

    def extract_inputs(self, features: Tensor) -> np.ndarray:
        """Return the circuit's inputs (rows, columns) for `features`, without simulating it."""

        def extract_batch(batch: Tensor) -> Tensor:
            calls = self._record_calls(batch, torch.zeros)
            if not calls:
                raise InputError("The model never calls its quantum layer.")
            if len(calls) > 1:
                self._require_independent_calls(batch, calls)
            return torch.cat(calls, dim=1).flatten(0, 1)

        return to_numpy(apply_in_batches(extract_batch, features))

    def _record_calls(
        self, batch: Tensor, build_outputs: Callable[[tuple[int, ...]], Tensor]
    ) -> list[Tensor]:
        """Return each layer call's inputs (samples, rows, columns), with substituted outputs."""
        calls: list[Tensor] = []

        def record_call(layer: QuantumLayer, rows: Tensor) -> Tensor:
            weights = [layer.weight.expand(*rows.shape[:2], -1)] * (len(self._layers) > 1)
            calls.append(torch.cat([rows, *weights], dim=2))
            return build_outputs((*rows.shape[:2], self.function.readout.size)).to(rows)

        self._run_model(batch, record_call)
        return calls

    def _require_independent_calls(self, batch: Tensor, expected_calls: list[Tensor]) -> None:
        """Raise `InputError` if different circuit outputs change the inputs of any layer call.

        Comparing values also detects a dependency through `argmax`, a threshold or control flow.
        """
        output_builders = [partial(torch.full, fill_value=value) for value in _EXTREME_OUTPUTS]
        output_builders.append(partial(torch.randn, generator=torch.Generator().manual_seed(0)))
        for build_outputs in output_builders:
            calls = self._record_calls(batch, build_outputs)
            if len(calls) != len(expected_calls) or not all(
                actual.shape == expected.shape and torch.allclose(actual, expected, equal_nan=True)
                for actual, expected in zip(calls, expected_calls, strict=True)
            ):
                raise InputError(
                    "The inputs of a quantum layer depend on the outputs of an earlier call, which "
                    "one submission cannot run. Submit each layer from Python."
                )

    def compute_logits(self, features: Tensor, outputs: np.ndarray) -> Tensor:
        """Return the logits for `features` and the circuit's `outputs` (rows, outputs)."""
        outputs_by_sample = torch.from_numpy(outputs).reshape(
            len(features), -1, self.function.readout.size
        )

        def classify_batch(indices: Tensor) -> Tensor:
            remaining_outputs = outputs_by_sample[indices]

            def replay_outputs(layer: QuantumLayer, rows: Tensor) -> Tensor:
                nonlocal remaining_outputs
                call_outputs, remaining_outputs = remaining_outputs.tensor_split(
                    [rows.shape[1]], dim=1
                )
                return call_outputs.to(rows)

            return self._run_model(features[indices], replay_outputs)

        return apply_in_batches(classify_batch, torch.arange(len(features)))

    def _run_model(
        self, batch: Tensor, executor: Callable[[QuantumLayer, Tensor], Tensor]
    ) -> Tensor:
        """Run the model, with `executor` mapping a layer's (samples, rows, inputs) to outputs."""

        def execute_layer(layer: QuantumLayer, inputs: Tensor, weights: Tensor) -> Tensor:
            return executor(layer, inputs.reshape(len(batch), -1, inputs.shape[-1])).flatten(0, 1)

        with override_executors({layer: partial(execute_layer, layer) for layer in self._layers}):
            return self._remainder(batch)
