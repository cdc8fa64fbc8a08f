"""The training loop, for any module that maps a batch of tensors to logits."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.utils.deterministic
from torch import Tensor, nn

from qhybrid.errors import QhybridError
from qhybrid.nn import DeviceNoise, seeded_context
from qhybrid.recipe import TrainingConfig
from qhybrid.training.adam import AsynchronousAdam, ClippedAdam
from qhybrid.training.cuda_graph import CapturedStep, has_gpu_circuit, is_capturable
from qhybrid.training.metrics import Epoch, apply_in_batches, compute_scores, find_best_epoch
from qhybrid.training.modes import find_frozen_modules
from qhybrid.utils.events import EventCallback, Progress, emit_warnings

_WARMUP_FRACTION = 0.05
_MIN_CAPTURED_STEP_COUNT = 8  # With fewer steps per epoch, capturing is slower than eager steps.
_SYNCHRONIZATION_INTERVAL_STEPS = 32  # Bounds the delay of progress events and of an interrupt.


def _compute_cosine_lr_factor(step: int, step_count: int) -> float:
    """Return the minimum of a linear warmup and a cosine decay from 1 to 0."""
    warmup = (step + 1) / (_WARMUP_FRACTION * step_count)
    return min(warmup, (1 + math.cos(math.pi * step / step_count)) / 2)


@contextmanager
def _deterministic_context(seed: int, device: str) -> Iterator[None]:
    """Seed torch. On a GPU, also select algorithms that reduce gradients in a fixed order."""
    with ExitStack() as exit_stack:
        if device != "cpu" and not torch.are_deterministic_algorithms_enabled():
            # Unlike `use_deterministic_algorithms`, this does not import torch's compiler.
            torch.set_deterministic_debug_mode("warn")
            exit_stack.callback(torch.set_deterministic_debug_mode, "default")
            # Filling would add a kernel launch to every `torch.empty`.
            options, name = torch.utils.deterministic, "fill_uninitialized_memory"
            exit_stack.callback(setattr, options, name, getattr(options, name))
            setattr(options, name, False)
        with seeded_context(seed, device):
            yield


def _compute_loss(logits: Tensor, targets: Tensor, weights: Tensor, smoothing: float) -> Tensor:
    """Return the mean cross-entropy, with class `weights` and label `smoothing`."""
    compute_cross_entropy = partial(nn.functional.cross_entropy, label_smoothing=smoothing)
    if smoothing and logits.is_cuda:  # With both options, torch's mean synchronizes with the host.
        return (
            compute_cross_entropy(logits, targets, weights, reduction="sum")
            / weights[targets].sum()
        )
    return compute_cross_entropy(logits, targets, weights)


class Examples(NamedTuple):
    """A network's `inputs` (n, ...) and int64 class indices `labels` (n,).

    Both are on the training device, except inputs that `move_samples` leaves on the CPU.
    """

    inputs: Tensor
    labels: Tensor


class Trainer:
    """Trains a network one epoch at a time, and stores the weights of the best or last epoch.

    Each epoch seeds torch from `config.seed` and the epoch number, so `state_dict` and `history`
    suffice to resume exactly, including the batch order and the shots. Submodules that are frozen
    and in evaluation mode on construction stay in that mode.

    With the `triton` backend on a CUDA device, a step reads no value on the host.

    Args:
        network: Maps a batch of `train.inputs` to logits (n, classes).
        train: The training examples. Classes are weighted by their inverse frequency.
        validation: The examples that are scored after each epoch.
        config: The optimizer and schedule settings.
        noise_modules: The noise inside `network`, whose `shots` are set for each epoch.
        lr_scales: Maps a parameter to a factor on its learning rate.
        allow_capture: Whether to replay steps from a CUDA graph if `is_capturable(network)`. A
            replay calls no hook.

    Attributes:
        history: The completed epochs, in order.
    """

    def __init__(
        self,
        network: nn.Module,
        train: Examples,
        validation: Examples,
        config: TrainingConfig,
        noise_modules: Iterable[DeviceNoise] = (),
        lr_scales: Mapping[Tensor, float] | None = None,
        *,
        allow_capture: bool = False,
    ) -> None:
        self.network = network
        self.history: list[Epoch] = []
        self._train = train
        self._validation = validation
        self._config = config
        self._noise_modules = list(noise_modules)
        is_asynchronous = train.labels.is_cuda and has_gpu_circuit(network)
        self._allow_capture = allow_capture and is_asynchronous
        self._optimizer = (AsynchronousAdam if is_asynchronous else ClippedAdam)(
            network, config.lr, config.clip_norm, config.weight_decay, lr_scales
        )
        self._frozen_modules = list(find_frozen_modules(network))
        self._selected_state = {name: value.clone() for name, value in network.state_dict().items()}
        class_sizes = train.labels.bincount()
        self._class_weights = len(train.labels) / (len(class_sizes) * class_sizes)

    @property
    def selected_epoch(self) -> Epoch:
        """The best or the last completed epoch, according to `config.keep`."""
        return self.history[-1] if self._config.keep == "last" else find_best_epoch(self.history)

    def run_epoch(self, observer: EventCallback = emit_warnings) -> Epoch:
        """Train on every example once, and score the validation examples.

        Args:
            observer: Receives a `Progress` event after each batch.

        Returns:
            The new entry of `history`.

        Raises:
            QhybridError: The loss or its gradient is not finite.
        """
        config, epoch_number, start_time = self._config, len(self.history) + 1, time.perf_counter()
        seed = np.random.SeedSequence([config.seed, epoch_number]).generate_state(1)[0]
        is_noise_warmup = config.has_noise_warmup and epoch_number <= config.epochs // 2
        for noise in self._noise_modules:
            noise.shots = None if is_noise_warmup else config.shots
        try:
            with _deterministic_context(int(seed), config.device), torch.enable_grad():
                train_loss = self._train_one_epoch(observer)
                logits = apply_in_batches(self.network.eval(), self._validation.inputs)
            scores = compute_scores(logits, self._validation.labels)
            if not math.isfinite(scores.loss):
                raise FloatingPointError
        except FloatingPointError:
            raise QhybridError(
                f"The loss or its gradient became NaN or infinite in epoch {epoch_number}, so "
                f"training stopped. Start a new run with an --lr below {config.lr:g}."
            ) from None

        seconds = time.perf_counter() - start_time
        epoch = Epoch(epoch_number, train_loss, scores.loss, scores.accuracy, seconds)
        self.history.append(epoch)
        if self.selected_epoch is epoch:
            for name, tensor in self.network.state_dict().items():
                self._selected_state[name].copy_(tensor)
        return epoch

    def _train_one_epoch(self, observer: EventCallback) -> float:
        config, optimizer, labels = self._config, self._optimizer, self._train.labels
        self.network.train()
        for module in self._frozen_modules:
            module.eval()
        progress_label = f"Epoch {len(self.history) + 1}/{config.epochs}"
        batches = torch.randperm(len(labels)).to(labels.device).split(config.batch_size)
        # Merge a final batch of size 1, for which `BatchNorm1d` raises in training mode.
        if config.merge_single_sample_batch and len(batches[-1]) == 1 < config.batch_size:
            batches = (*batches[:-2], torch.cat(batches[-2:]))
        sum_device = labels.device if labels.is_cuda else "cpu"  # MPS does not support float64.
        loss_sum, sample_count = torch.zeros((), dtype=torch.float64, device=sum_device), 0
        run_step: Callable[[Tensor], None] = partial(self._run_step, loss_sum)
        if (
            self._allow_capture
            and len(batches) >= _MIN_CAPTURED_STEP_COUNT
            and is_capturable(self.network, labels.device)
        ):
            # Each epoch captures again, since its noise may differ. A resumed epoch therefore also
            # launches the same kernels as an uninterrupted one.
            run_step = CapturedStep(run_step)
        step_count = config.epochs * len(batches)
        for step, batch in enumerate(batches, len(self.history) * len(batches)):
            if config.schedule == "cosine":
                optimizer.set_lr(config.lr * _compute_cosine_lr_factor(step, step_count))
            run_step(batch)
            sample_count += len(batch)
            if isinstance(optimizer, AsynchronousAdam) and (
                sample_count == len(labels) or (step + 1) % _SYNCHRONIZATION_INTERVAL_STEPS == 0
            ):
                optimizer.require_finite()
            observer(Progress(progress_label, sample_count, len(labels)))
        return loss_sum.item() / sample_count

    def _run_step(self, loss_sum: Tensor, indices: Tensor) -> None:
        """Train on the examples at `indices`, and add the sum of their losses to `loss_sum`."""
        inputs, labels = self._train
        logits = self.network(inputs.index_select(0, indices.to(inputs.device)))
        targets, class_weights = (
            labels.index_select(0, indices),
            self._class_weights.to(logits.dtype),
        )
        loss = _compute_loss(logits, targets, class_weights, self._config.label_smoothing)
        self._optimizer.step(loss)
        loss_sum.add_(loss.detach().to(loss_sum.device), alpha=len(indices))

    def restore_selected_weights(self) -> None:
        """Load the weights of `selected_epoch` into the network. Call it after the last epoch."""
        self.network.load_state_dict(self._selected_state)

    def state_dict(self) -> dict[str, Tensor]:
        """Return the current weights, the selected weights and the optimizer state, not copied."""
        state_by_prefix = {
            "current": self.network.state_dict(),
            "best": self._selected_state,
            "adam": self._optimizer.state_dict(),
        }
        return {
            f"{prefix}.{name}": tensor
            for prefix, state in state_by_prefix.items()
            for name, tensor in state.items()
        }

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Copy a result of `state_dict` into this trainer.

        Raises:
            KeyError: `state` lacks a tensor.
            RuntimeError: A tensor has an incompatible shape.
        """
        for name, tensor in self.state_dict().items():
            tensor.copy_(state[name])
