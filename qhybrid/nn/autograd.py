"""A circuit as a differentiable torch function.

Eager calls use an `autograd.Function`, which is the cheapest route and reuses the forward pass's
final states. Compilation and `torch.func` transforms use the operators in `qhybrid.nn.ops`.
"""

from typing import Any

from torch import Tensor, is_grad_enabled
from torch._C import _are_functorch_transforms_active
from torch.autograd import Function
from torch.autograd.forward_ad import unpack_dual
from torch.compiler import is_compiling

from qhybrid.engines.runner import CircuitRunner
from qhybrid.nn import ops
from qhybrid.nn.randomness import ShotSeeds


def run_circuit(
    handle: ops.RunnerHandle, inputs: Tensor, weights: Tensor, seeds: ShotSeeds | None
) -> Tensor:
    """Compute a circuit's outputs, with first derivatives.

    Args:
        handle: The circuit and its engine.
        inputs: (batch, inputs), in float32 or float64.
        weights: (weights,) or (batch, weights), with the dtype and device of `inputs`.
        seeds: The source of the shots, or None for exact outputs.

    Returns:
        The outputs (batch, outputs), with the dtype and device of `inputs`.
    """
    is_traced = is_compiling()
    # Torch has no public test for a transform. `Function.apply` itself uses this one.
    if is_traced or _are_functorch_transforms_active():
        entropy = None if seeds is None else seeds.draw_entropy_tensor()
        function = ops.circuit_forward if is_traced else ops.TransformableForward.apply
        return function(inputs, weights, entropy, handle.key, handle.output_count)
    rng = None if seeds is None else seeds.create_generator()
    needs_gradient = is_grad_enabled() and (inputs.requires_grad or weights.requires_grad)
    # A forward-mode tangent must reach `apply`, which rejects it, instead of being dropped.
    if needs_gradient or _has_tangent(inputs) or _has_tangent(weights):
        # `apply` has a cost for each argument, so the runner and `rng` are one tuple.
        return _EagerForward.apply(inputs, weights, (handle.runner, rng))
    return handle.runner.forward(inputs, weights, False, rng)[0]


def _has_tangent(tensor: Tensor) -> bool:
    return unpack_dual(tensor).tangent is not None


class _EagerForward(Function):
    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weights: Tensor, options: tuple[CircuitRunner, Any]
    ) -> Tensor:
        runner, rng = ctx.options = options
        outputs, ctx.state = runner.forward(inputs, weights, True, rng)
        ctx.save_for_backward(inputs, weights)
        return outputs

    @staticmethod
    def backward(ctx: Any, output_gradients: Tensor) -> tuple[Tensor | None, ...]:
        (inputs, weights), (runner, rng) = ctx.saved_tensors, ctx.options
        # The state is released by the first backward pass, so a retained graph holds none.
        state, ctx.state = ctx.state, None
        if is_grad_enabled():
            return *_EagerVjp.apply(inputs, weights, output_gradients, runner, state, rng), None
        return *runner.vjp(inputs, weights, output_gradients, state, rng), None


class _EagerVjp(Function):
    """Connects gradients to all their arguments, so that differentiating them raises.

    Torch's `once_differentiable` connects them only to `output_gradients`. Where that is constant,
    a Hessian or a gradient penalty would silently treat them as constant too.
    """

    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        weights: Tensor,
        output_gradients: Tensor,
        runner: CircuitRunner,
        state: Any,
        rng: Any,
    ) -> tuple[Tensor, Tensor]:
        return runner.vjp(inputs, weights, output_gradients, state, rng)

    backward = staticmethod(ops.reject_second_derivatives)
