"""The only module that calls torch's private functions. It has one contract test.

On a 4-qubit model, the public equivalents together add over 10% to a training step, and
constructing `torch.optim.Adam` imports torch's compiler, which takes about a second.
"""

import torch
from torch import Tensor


def compute_total_norm(tensors: list[Tensor]) -> Tensor:
    """Return the Euclidean norm of all elements, as `torch.nn.utils.get_total_norm` does."""
    return torch.linalg.vector_norm(torch.stack(torch._foreach_norm(tensors)))


def scale_tensors(tensors: list[Tensor], factor: float | Tensor) -> list[Tensor]:
    """Return a new tensor `tensor * factor` for each of `tensors`."""
    return list(torch._foreach_mul(tensors, factor))


def scale_tensors_in_place(tensors: list[Tensor], factor: float | Tensor) -> None:
    """Multiply each of `tensors` by `factor`."""
    torch._foreach_mul_(tensors, factor)


def apply_adam_update(
    weights: list[Tensor],
    gradients: list[Tensor],
    first_moments: list[Tensor],
    second_moments: list[Tensor],
    step_count: Tensor,
    lr: float | Tensor,
    skip_update: Tensor | None = None,
) -> None:
    """Update weights and moments in place, as `torch.optim.Adam(fused=True)` does by default.

    Args:
        weights: The parameters. Each has the same strides as its gradient and its moments.
        gradients: One gradient per weight.
        first_moments: The moving averages of the gradients.
        second_moments: The moving averages of the squared gradients.
        step_count: A float32 scalar that counts the updates, including this one.
        lr: The learning rate, or a float32 scalar on the device of `weights`.
        skip_update: A float32 scalar on that device. If it is 1, nothing changes.
    """
    torch._fused_adam_(
        weights,
        gradients,
        first_moments,
        second_moments,
        [],
        [step_count] * len(weights),
        lr=lr,
        beta1=0.9,
        beta2=0.999,
        weight_decay=0.0,
        eps=1e-8,
        amsgrad=False,
        maximize=False,
        found_inf=skip_update,
    )
