"""Setup of a model and its trainer, for a new run, a resumed run, a trial and the estimator."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from qhybrid.circuits import CircuitFunction
from qhybrid.data import LabeledSamples, Splits
from qhybrid.errors import InputError
from qhybrid.models import (
    HybridModel,
    InputStatistics,
    build_model,
    choose_circuit,
    require_compatible_inputs,
    wrap_user_module,
)
from qhybrid.nn import DeviceNoise, RandomAugmentation, seeded_context
from qhybrid.recipe import ModelConfig, TrainingConfig
from qhybrid.training.loop import Examples, Trainer
from qhybrid.training.modes import evaluation_mode
from qhybrid.training.noise_injection import NoisyNetwork
from qhybrid.training.placement import move_samples, require_available_device
from qhybrid.training.user_inputs import require_logits

_TRAINING_LOCK = threading.RLock()


@contextmanager
def single_threaded_context() -> Iterator[None]:
    """Limit torch to one thread, and block other threads of this process that enter this context.

    A result is then the same on every worker: torch's rounding depends on its thread count, and
    all threads of a process use one random generator.
    """
    with _TRAINING_LOCK:
        thread_count = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(thread_count)


@dataclass(frozen=True, eq=False)
class TrainingData:
    """The data that training may read, which excludes the test split.

    Attributes:
        train: Raw training samples (n, *statistics.shape) and their labels.
        validation: Raw validation samples and their labels.
        class_count: The number of logits that the model outputs.
        statistics: The shape, mean and standard deviation of the training samples.
    """

    train: LabeledSamples
    validation: LabeledSamples
    class_count: int
    statistics: InputStatistics

    @classmethod
    def from_samples(
        cls, train: LabeledSamples, validation: LabeledSamples, class_count: int
    ) -> Self:
        """Return the two splits, with statistics computed from `train`."""
        return cls(train, validation, class_count, InputStatistics.from_samples(train.pixels))

    @classmethod
    def from_splits(cls, splits: Splits, statistics: InputStatistics) -> Self:
        """Return the training and validation splits of a run, with its recorded `statistics`."""
        return cls(splits.train, splits.validation, len(splits.classes), statistics)

    @classmethod
    def from_indices(
        cls,
        samples: LabeledSamples,
        train_indices: np.ndarray | Tensor,
        validation_indices: np.ndarray | Tensor,
        class_count: int,
    ) -> Self:
        """Return the splits at two integer arrays of indices, such as a cross-validation fold.

        Raises:
            InputError: A split is empty, or an index is in both splits.
            IndexError: An index is out of range for `samples`.
        """
        all_indices = torch.arange(len(samples))
        train, validation = all_indices[train_indices], all_indices[validation_indices]
        overlap_count = int(torch.isin(validation, train).sum())
        if overlap_count or not len(train) or not len(validation):
            raise InputError(
                "Expected train_indices and validation_indices to be non-empty and disjoint; got "
                f"{len(train):,} and {len(validation):,} indices, with {overlap_count:,} in both."
            )
        return cls.from_samples(samples[train], samples[validation], class_count)


class TrainingSetup(NamedTuple):
    """The result of `prepare_training`.

    Attributes:
        model: Maps raw samples to logits (n, classes). It is on the training device.
        trainer: Updates the weights of `model` in place.
        function: The model's circuit, or None for a user-defined module.
    """

    model: nn.Module
    trainer: Trainer
    function: CircuitFunction | None


def prepare_training(
    model_config: ModelConfig,
    training_config: TrainingConfig,
    data: TrainingData,
    *,
    function: CircuitFunction | None = None,
    module: nn.Module | None = None,
    standardize: bool = True,
    compute_lr_scales: Callable[[nn.Module], Mapping[Tensor, float]] | None = None,
) -> TrainingSetup:
    """Build a model, move it to the training device, fit its fixed stages and create its trainer.

    Leading stages without trainable weights are applied to `data` once, in evaluation mode, unless
    augmentation or noise is enabled.

    Args:
        model_config: The architecture. For a `module`, only its control, backend and seed apply.
        training_config: The settings of the training loop.
        data: The training and validation samples.
        function: A circuit to use instead of the one that `model_config` selects.
        module: A user-defined module to train instead of a registered model.
        standardize: Whether to insert a `Standardize` stage before `module`.
        compute_lr_scales: Maps the model to a learning rate factor for any of its parameters.

    Returns:
        The model, its trainer and its circuit.

    Raises:
        InputError: The model or a setting is incompatible with `data`, or the device is
            unavailable.
    """
    model: nn.Module
    if module is None:
        require_compatible_inputs(model_config, data.statistics)
        function = function or choose_circuit(model_config)
        model = build_model(model_config, function, data.statistics, data.class_count)
    else:
        model = wrap_user_module(module, model_config, data.statistics, standardize=standardize)
        require_logits(model, data.train.pixels, data.class_count)
    require_available_device(training_config.device)
    model.to(training_config.device)
    lr_scales = compute_lr_scales(model) if compute_lr_scales else None
    trainer = _create_trainer(model, training_config, data, lr_scales, allow_capture=module is None)
    return TrainingSetup(model, trainer, function)


def _create_trainer(
    model: nn.Module,
    config: TrainingConfig,
    data: TrainingData,
    lr_scales: Mapping[Tensor, float] | None,
    allow_capture: bool,
) -> Trainer:
    network, inputs = model, [data.train.pixels, data.validation.pixels]
    if isinstance(model, HybridModel):
        with evaluation_mode(model):
            model.encoder.fit(data.train.pixels)
    if config.active_augmentations:
        network = nn.Sequential(_build_augmentation(config, data.statistics), model)
    elif isinstance(model, HybridModel) and not config.has_noise:
        network = model.get_trainable_stages()
        with evaluation_mode(model), seeded_context(config.seed):  # A frozen circuit may sample.
            inputs = [model.apply_frozen_stages(samples) for samples in inputs]
    noise_modules: list[DeviceNoise] = []
    if config.has_noise:
        network = noisy_network = NoisyNetwork(network, config)
        noise_modules = noisy_network.noise_modules
    train, validation = (
        Examples(move_samples(samples, config.device), split.labels.to(config.device))
        for samples, split in zip(inputs, (data.train, data.validation), strict=True)
    )
    return Trainer(
        network, train, validation, config, noise_modules, lr_scales, allow_capture=allow_capture
    )


def _build_augmentation(config: TrainingConfig, statistics: InputStatistics) -> nn.Module:
    if not statistics.is_image:
        name, value = next(iter(config.active_augmentations.items()))
        raise InputError(f"{name} = {value} does not apply to data that is not images. Omit it.")
    return RandomAugmentation(config.shift, config.rotate, config.zoom, config.flip)
