"""A finished run: its model, its record, and its evaluation and prediction methods."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from qhybrid.data import (
    LabeledSamples,
    Splits,
    choose_stratified_subset,
    locate_dataset,
    restore_splits,
)
from qhybrid.data.arrays import convert_samples
from qhybrid.data.inputs import InputSamples, read_inputs
from qhybrid.errors import InputError
from qhybrid.models import find_quantum_layers, get_input_dtype
from qhybrid.models.controls import has_simulated_noise
from qhybrid.models.user_module import has_standardization
from qhybrid.recipe import ARRAYS
from qhybrid.recipe.noise import NoiseConfig, describe_device_noise
from qhybrid.training.metrics import Epoch, Scores, apply_in_batches, compute_class_scores
from qhybrid.training.provenance import register_test_seed
from qhybrid.training.record import RunRecord, TrainingResult
from qhybrid.training.run_directory import RunDirectory
from qhybrid.utils.events import EventCallback, WarningMessage, emit_warnings


@dataclass(frozen=True)
class Prediction:
    """The classification of one sample.

    Attributes:
        source: The sample's file, `file:row`, or its index in an array.
        label: The name of the most probable class.
        probability: The probability of that class.
        probabilities: The probability of every class, by name.
    """

    source: str
    label: str
    probability: float
    probabilities: dict[str, float]


@dataclass(frozen=True, eq=False)
class Run:
    """A trained model with its record. `train` and `load_run` return one.

    Attributes:
        path: The run directory.
        record: The content of `run.json`.
        model: Maps raw samples, as stored in the dataset's files or arrays, to logits (n, classes).
            It has the selected epoch's weights, and is on the CPU, in evaluation mode.
        noise_config: The noise settings that `model` was loaded with, or None for the recipe's.
    """

    path: Path
    record: RunRecord
    model: nn.Module
    noise_config: NoiseConfig | None = None

    def __post_init__(self) -> None:
        register_test_seed(self.model, self.record.recipe)

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, in the order of the logits."""
        return self.record.data.classes

    @property
    def result(self) -> TrainingResult:
        """The validation and test scores that were recorded at the end of training."""
        assert self.record.result is not None
        return self.record.result

    @property
    def noise(self) -> str | None:
        """A description of the simulated noise under which `model` runs, or None without any."""
        if channels := (self.noise_config or self.record.recipe.noise_config).describe_channels():
            return channels
        descriptions = dict.fromkeys(
            describe_device_noise(
                layer.backend if layer.noise_model is None else "the layer's noise model",
                layer.noise_scale,
                layer.idle_decay,
            )
            for layer in find_quantum_layers(self.model)
            if has_simulated_noise(layer)
        )
        return "; ".join(descriptions) or None

    @property
    def history(self) -> list[Epoch]:
        """The losses, validation accuracy and duration of each epoch, read from `history.csv`."""
        return RunDirectory(self.path).read_history()[: self.record.recipe.epochs]

    def splits(
        self, data_dir: Path | None = None, observer: EventCallback = emit_warnings
    ) -> Splits:
        """Load the run's data.

        Args:
            data_dir: The new location of the dataset, if it has moved.
            observer: Receives download progress.

        Returns:
            The training, validation and test splits.

        Raises:
            InputError: The dataset is missing, or differs from the one that the run used.
        """
        return restore_run_splits(RunDirectory(self.path), self.record, data_dir, observer)

    def test_images(
        self,
        samples: int | None = None,
        data_dir: Path | None = None,
        observer: EventCallback = emit_warnings,
    ) -> LabeledSamples:
        """Load the test split.

        Args:
            samples: The maximum size of a stratified subset, which the run's seed determines.
            data_dir: The new location of the dataset, if it has moved.
            observer: Receives download progress.

        Returns:
            Raw samples (n, *sample shape) and their class indices (n,).

        Raises:
            InputError: `samples` is below 1, or the dataset is missing or has changed.
        """
        if samples is not None and samples < 1:
            raise InputError(f"Invalid samples: expected at least 1; got {samples}.")
        test = self.splits(data_dir, observer).test
        return test[choose_stratified_subset(test.labels, samples, self.record.recipe.seed)]

    def evaluate(
        self, images: LabeledSamples | None = None, observer: EventCallback = emit_warnings
    ) -> Scores:
        """Score the model.

        Args:
            images: Raw samples and their class indices. By default, the test split.
            observer: Receives a `Progress` event after each batch.

        Returns:
            The scores, including the per-class ones.

        Raises:
            InputError: The samples have an invalid shape, or the test split cannot be loaded.
        """
        images = self.test_images() if images is None else images
        logits = apply_in_batches(self.model, images.pixels, observer)
        return compute_class_scores(logits, images.labels)

    def read(self, *paths: str | os.PathLike[str]) -> InputSamples:
        """Read image files, directories of images and tables in the format of the training data.

        Returns:
            Samples (n, *sample shape) that `model` accepts, with the source of each.

        Raises:
            InputError: An argument is not a path, or a file is unreadable or incompatible.
        """
        for path in paths:
            if not isinstance(path, str | os.PathLike):
                raise InputError(
                    f"Expected each argument to be a path, got {type(path).__name__}. Unpack a "
                    "list of paths with *, or pass one array of samples."
                )
        inputs = read_inputs(paths, self.record.data.pixels.shape, self.record.data.origin)
        return replace(inputs, samples=self._cast_samples(inputs.samples))

    def predict(
        self,
        *paths: str | os.PathLike[str] | InputSamples | Tensor | np.ndarray,
        observer: EventCallback = emit_warnings,
    ) -> list[Prediction]:
        """Classify new samples.

        Args:
            *paths: Paths that `read` accepts, one result of `read`, or one tensor or array of raw
                samples (n, *sample shape).
            observer: Receives progress, and warnings about samples that are out of distribution.

        Returns:
            One prediction for each image and each table row, in order.

        Raises:
            InputError: A file is unreadable, or the samples have an invalid shape.
        """
        if len(paths) == 1 and isinstance(paths[0], InputSamples):
            inputs = paths[0]
        else:
            if len(paths) == 1 and isinstance(paths[0], Tensor | np.ndarray):
                inputs = self._wrap_array(paths[0])
            else:
                inputs = self.read(*paths)  # type: ignore[arg-type]
            for warning in self.record.data.find_mismatches(inputs):
                observer(WarningMessage(warning))
        probabilities = apply_in_batches(self.model, inputs.samples, observer).double().softmax(1)
        return [
            Prediction(
                source, self.classes[index], row[index], dict(zip(self.classes, row, strict=True))
            )
            for source, index, row in zip(
                inputs.sources,
                probabilities.argmax(1).tolist(),
                probabilities.tolist(),
                strict=True,
            )
        ]

    def _wrap_array(self, array: Tensor | np.ndarray) -> InputSamples:
        samples = torch.from_numpy(convert_samples(array, "The array"))
        shape = self.record.data.pixels.shape
        if len(shape) == 3 and samples.shape[1:] != shape:
            # Grayscale images without a channel axis, or color images with that axis last.
            samples = samples[:, None] if samples.ndim == 3 else samples.movedim(-1, 1)
        if samples.shape[1:] != shape:
            expected_shape = ", ".join(map(str, shape))
            raise InputError(
                f"Expected samples of shape (n, {expected_shape}), got {tuple(array.shape)}."
            )
        sources = list(map(str, range(len(samples))))
        return InputSamples(self._cast_samples(samples), sources, [""] * len(samples))

    def _cast_samples(self, samples: Tensor) -> Tensor:
        """Cast to the model's dtype, except features that the model standardizes in float64."""
        if samples.dtype == torch.float64:
            if self.record.data.version == 1:
                # Format 1 rounded samples to float32, and their hash identifies its submissions.
                samples = samples.float()
            elif has_standardization(self.model):
                return samples
        return samples.to(get_input_dtype(self.model))


def restore_run_splits(
    directory: RunDirectory, record: RunRecord, data_dir: Path | None, observer: EventCallback
) -> Splits:
    """Load the splits of `record` from `directory`, or from its dataset.

    Raises:
        InputError: The dataset is missing, or its hash differs from the recorded one.
    """
    recipe, data = record.recipe, record.data
    indices = directory.read_split_indices()
    if recipe.dataset == ARRAYS:
        return Splits(data.classes, *directory.read_samples(), data.origin, indices, data.version)
    config = locate_dataset(recipe.data_config, data_dir)
    return restore_splits(config, data.version, data.sha256, indices, observer)
