"""The torch operators `qhybrid::circuit_forward` and `qhybrid::circuit_vjp`.

An operator takes only tensors and scalars, so it looks up its `CircuitRunner` by a string key.
Its shots are seeded by an `entropy` tensor, so it is a pure function.
"""

import itertools
import uuid
from typing import Any, NoReturn
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor
from torch.autograd import Function

from qhybrid.engines.runner import CircuitRunner
from qhybrid.errors import QhybridError

_runners: WeakValueDictionary[str, CircuitRunner] = WeakValueDictionary()
# The random prefix prevents another process's graph from resolving to an unrelated runner.
_key_prefix, _key_counter = uuid.uuid4().hex, itertools.count()


class RunnerHandle:
    """Registers `runner` under a unique `key` by weak reference. A copy gets a new key."""

    def __init__(self, runner: CircuitRunner) -> None:
        self.runner, self.output_count = runner, runner.output_count
        self.key = f"{_key_prefix}-{next(_key_counter)}"
        _runners[self.key] = runner

    def __reduce__(self) -> tuple[Any, ...]:
        return RunnerHandle, (self.runner,)


def _get_runner(key: str) -> CircuitRunner:
    if (runner := _runners.get(key)) is None:
        raise QhybridError(
            f"The QuantumLayer with the key {key} does not exist in this process. Keep the layer "
            "alive while a graph compiled or exported from it is in use."
        )
    return runner


def _create_generator(entropy: Tensor | None, *spawn_key: int) -> np.random.Generator | None:
    if entropy is None:
        return None
    return np.random.default_rng(np.random.SeedSequence(entropy.tolist(), spawn_key=spawn_key))


@torch.library.custom_op("qhybrid::circuit_forward", mutates_args=())
def circuit_forward(
    inputs: Tensor, weights: Tensor, entropy: Tensor | None, key: str, output_count: int
) -> Tensor:
    """Return the outputs (batch, output_count) of the runner `key`. See `Engine.forward`."""
    outputs, _ = _get_runner(key).forward(inputs, weights, False, _create_generator(entropy))
    return outputs.contiguous()


@torch.library.custom_op("qhybrid::circuit_vjp", mutates_args=())
def circuit_vjp(
    inputs: Tensor, weights: Tensor, output_gradients: Tensor, entropy: Tensor | None, key: str
) -> tuple[Tensor, Tensor]:
    """Return the gradients of `inputs` and `weights` from the runner `key`. See `Engine.vjp`."""
    rng = _create_generator(entropy, 1)  # Independent of the forward pass's shots.
    gradients = _get_runner(key).vjp(inputs, weights, output_gradients, None, rng)
    # An operator's results may not share storage.
    input_gradients, weight_gradients = (
        tensor.clone(memory_format=torch.contiguous_format) for tensor in gradients
    )
    return input_gradients, weight_gradients


@circuit_forward.register_fake
def _infer_forward_shape(
    inputs: Tensor, weights: Tensor, entropy: Tensor | None, key: str, output_count: int
) -> Tensor:
    return inputs.new_empty((inputs.shape[0], output_count))


@circuit_vjp.register_fake
def _infer_vjp_shapes(
    inputs: Tensor, weights: Tensor, output_gradients: Tensor, entropy: Tensor | None, key: str
) -> tuple[Tensor, Tensor]:
    return inputs.new_empty(inputs.shape), weights.new_empty(weights.shape)


def _move_mapped_dimension(tensor: Tensor, dimension: int | None, size: int) -> Tensor:
    return tensor.expand(size, *tensor.shape) if dimension is None else tensor.movedim(dimension, 0)


def _flatten_weights(weights: Tensor, batch_size: int) -> Tensor:
    """Convert (mapped, weights) or (mapped, batch, weights) to (mapped × batch, weights)."""
    if weights.ndim == 2:
        weights = weights.unsqueeze(1).expand(-1, batch_size, -1)
    return weights.flatten(0, 1)


def _select_entropy(entropy: Tensor | None, dimension: int | None) -> Tensor | None:
    """Return the first mapped `entropy`, which seeds one stream for the whole flattened batch."""
    return entropy if entropy is None or dimension is None else entropy.select(dimension, 0)


@circuit_forward.register_vmap
def _map_forward(
    vmap_info: Any,
    dimensions: tuple[int | None, ...],
    inputs: Tensor,
    weights: Tensor,
    entropy: Tensor | None,
    key: str,
    output_count: int,
) -> tuple[Tensor, int]:
    inputs = _move_mapped_dimension(inputs, dimensions[0], vmap_info.batch_size)
    if dimensions[1] is not None or weights.ndim == 2:
        weights = _move_mapped_dimension(weights, dimensions[1], vmap_info.batch_size)
        weights = _flatten_weights(weights, inputs.shape[1])
    entropy = _select_entropy(entropy, dimensions[2])
    outputs = circuit_forward(inputs.flatten(0, 1), weights, entropy, key, output_count)
    return outputs.unflatten(0, inputs.shape[:2]), 0


@circuit_vjp.register_vmap
def _map_vjp(
    vmap_info: Any,
    dimensions: tuple[int | None, ...],
    inputs: Tensor,
    weights: Tensor,
    output_gradients: Tensor,
    entropy: Tensor | None,
    key: str,
) -> tuple[tuple[Tensor, Tensor], tuple[int, int]]:
    inputs, weights, output_gradients = (
        _move_mapped_dimension(tensor, dimension, vmap_info.batch_size)
        for tensor, dimension in zip((inputs, weights, output_gradients), dimensions, strict=False)
    )
    gradients = circuit_vjp(
        inputs.flatten(0, 1),
        _flatten_weights(weights, inputs.shape[1]),
        output_gradients.flatten(0, 1),
        _select_entropy(entropy, dimensions[3]),
        key,
    )
    input_gradients, weight_gradients = (
        tensor.unflatten(0, inputs.shape[:2]) for tensor in gradients
    )
    if weights.ndim == 2:
        weight_gradients = weight_gradients.sum(1)
    return (input_gradients, weight_gradients), (0, 0)


def reject_second_derivatives(ctx: Any, *gradients: Tensor) -> NoReturn:
    """Raise an error, as the backward rule of the vector-Jacobian product.

    Raises:
        NotImplementedError: Always.
    """
    raise NotImplementedError(
        "QuantumLayer has no second derivatives: its gradient comes from an adjoint sweep or "
        "from parameter shifts, outside torch's graph."
    )


# `torch.func.grad` rejects the rule of `register_autograd`, so each operator also has a `Function`.
class TransformableForward(Function):
    """`circuit_forward` under `torch.func` transforms."""

    generate_vmap_rule = True

    @staticmethod
    def forward(*arguments: Any) -> Tensor:
        return circuit_forward(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:3])
        ctx.key = inputs[3]
        ctx.runner = _get_runner(ctx.key)  # A strong reference, held until the backward pass.

    @staticmethod
    def backward(ctx: Any, output_gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weights, entropy = ctx.saved_tensors
        gradients = _TransformableVjp.apply(inputs, weights, output_gradients, entropy, ctx.key)
        return *gradients, None, None, None


class _TransformableVjp(Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(*arguments: Any) -> tuple[Tensor, Tensor]:
        return circuit_vjp(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        """Save nothing, since `backward` raises."""

    backward = staticmethod(reject_second_derivatives)


circuit_forward.register_autograd(
    TransformableForward.backward, setup_context=TransformableForward.setup_context
)
circuit_vjp.register_autograd(reject_second_derivatives)
