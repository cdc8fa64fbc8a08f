"""Adam with gradient clipping and decoupled weight decay."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from qhybrid.training.torch_adapter import (
    apply_adam_update,
    compute_total_norm,
    scale_tensors,
    scale_tensors_in_place,
)

# The first moment of an inactive ReLU decays to subnormal values, on which arithmetic is slow.
# Flushing it to zero changes no weight, and 0.9**256 times the threshold is a normal float32.
_FLUSH_THRESHOLD = 1e-25
_FLUSH_INTERVAL_STEPS = 256


class ClippedAdam:
    """`clip_grad_norm_` followed by `torch.optim.Adam(fused=True)`, with its default constants.

    It calls the fused kernel directly, which halves the time of an update at this project's sizes.

    Args:
        module: The module whose trainable parameters are updated.
        lr: The learning rate. `set_lr` changes it between steps.
        clip_norm: The maximum Euclidean norm of the gradient.
        decay: AdamW's weight decay. It applies to weights with two or more dimensions, and so never
            to a bias or a circuit's angles.
        lr_scales: Maps a parameter to a factor on its learning rate. The default factor is 1.
    """

    def __init__(
        self,
        module: nn.Module,
        lr: float,
        clip_norm: float,
        decay: float = 0,
        lr_scales: Mapping[Tensor, float] | None = None,
    ) -> None:
        self.lr = lr
        self.clip_norm = clip_norm
        self.decay = decay
        self._weights: list[Tensor] = [
            weight for weight in module.parameters() if weight.requires_grad and weight.numel()
        ]
        self._decayed_weights = [weight for weight in self._weights if decay and weight.ndim > 1]
        self._first_moments = [torch.zeros_like(weight) for weight in self._weights]
        self._second_moments = [torch.zeros_like(weight) for weight in self._weights]
        self._step_count = torch.zeros((), dtype=torch.float32, device=self._weights[0].device)
        self._indices_by_lr_scale: dict[float, list[int]] = {}
        for index, weight in enumerate(self._weights):
            self._indices_by_lr_scale.setdefault((lr_scales or {}).get(weight, 1), []).append(index)

    def step(self, loss: Tensor) -> None:
        """Backpropagate the scalar `loss`, and update the weights.

        Raises:
            FloatingPointError: `loss` or its gradient is not finite. No state has changed.
        """
        gradients = self._compute_gradients(loss)
        norm = compute_total_norm(gradients).item()
        if not math.isfinite(norm + loss.item()):
            raise FloatingPointError
        with torch.no_grad():
            if norm > self.clip_norm:
                # Not in place: autograd returns one tensor for both operands of a sum.
                gradients = scale_tensors(gradients, self.clip_norm / norm)
            if self._decayed_weights:
                scale_tensors_in_place(self._decayed_weights, 1 - self.lr * self.decay)
            self._update_weights(gradients, self.lr)
            if self._step_count.item() % _FLUSH_INTERVAL_STEPS == 0:
                for moment in self._first_moments:
                    moment.masked_fill_(moment.abs() < _FLUSH_THRESHOLD, 0)

    def _compute_gradients(self, loss: Tensor) -> list[Tensor]:
        gradients = torch.autograd.grad(loss, self._weights, materialize_grads=True)
        # The fused kernel iterates in memory order, so a gradient needs the strides of its weight.
        return [
            gradient
            if gradient.stride() == weight.stride()
            else torch.empty_like(weight).copy_(gradient)
            for gradient, weight in zip(gradients, self._weights, strict=True)
        ]

    def _update_weights(
        self, gradients: list[Tensor], lr: float | Tensor, skip_update: Tensor | None = None
    ) -> None:
        self._step_count += 1
        for lr_scale, indices in self._indices_by_lr_scale.items():
            apply_adam_update(
                [self._weights[index] for index in indices],
                [gradients[index] for index in indices],
                [self._first_moments[index] for index in indices],
                [self._second_moments[index] for index in indices],
                self._step_count,
                lr if lr_scale == 1 else lr * lr_scale,
                skip_update,
            )

    def set_lr(self, lr: float) -> None:
        """Set the learning rate of the following steps."""
        self.lr = lr

    def state_dict(self) -> dict[str, Tensor]:
        """Return the step count and the moments under their checkpoint keys, not copied."""
        return {
            "steps": self._step_count,
            **{f"mean.{index}": moment for index, moment in enumerate(self._first_moments)},
            **{f"square.{index}": moment for index, moment in enumerate(self._second_moments)},
        }


class AsynchronousAdam(ClippedAdam):
    """`ClippedAdam` whose step reads no value on the host, so that a CUDA graph can capture it.

    After a non-finite loss or gradient, no step changes the weights, and `require_finite` raises.
    """

    def __init__(
        self,
        module: nn.Module,
        lr: float,
        clip_norm: float,
        decay: float = 0,
        lr_scales: Mapping[Tensor, float] | None = None,
    ) -> None:
        super().__init__(module, lr, clip_norm, decay, lr_scales)
        self._device_lr = torch.full_like(self._step_count, lr)
        self._has_diverged = torch.zeros_like(self._step_count)

    def set_lr(self, lr: float) -> None:
        """Set the learning rate of the following steps, including replays of a captured one."""
        super().set_lr(lr)
        self._device_lr.fill_(lr)

    def step(self, loss: Tensor) -> None:
        """Backpropagate the scalar `loss`, and update the weights."""
        gradients = self._compute_gradients(loss)
        with torch.no_grad():
            norm = compute_total_norm(gradients)
            # 0 times a non-finite value is NaN, which becomes 1. Any other value adds 0.
            self._has_diverged.add_(norm + loss, alpha=0).nan_to_num_(1)
            gradients = scale_tensors(gradients, (self.clip_norm / norm).clamp_(max=1))
            if self._decayed_weights:
                decay = self.decay * self._device_lr * (1 - self._has_diverged)
                scale_tensors_in_place(self._decayed_weights, 1 - decay)
            self._update_weights(gradients, self._device_lr, self._has_diverged)

    def require_finite(self) -> None:
        """Wait for the enqueued steps, and check that their losses and gradients were finite.

        Raises:
            FloatingPointError: The loss or the gradient of any step was not finite.
        """
        if self._has_diverged.item():
            raise FloatingPointError
