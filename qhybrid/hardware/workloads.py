"""Building a `Workload` from a layer's inputs or from a run's samples."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qhybrid.data import Splits, choose_stratified_subset
from qhybrid.data.labels import match_classes
from qhybrid.devices import Packing, TranspiledCircuit
from qhybrid.errors import InputError
from qhybrid.hardware.partition import ModelPartition, to_numpy
from qhybrid.hardware.simulation import compute_exact_outputs, simulate_noisy_accuracies
from qhybrid.jobs import (
    AccuracyCurve,
    Batch,
    Workload,
    schema,
)
from qhybrid.models import get_input_dtype
from qhybrid.nn import QuantumLayer
from qhybrid.training import Run
from qhybrid.utils.events import EventCallback, WarningMessage, emit_warnings


def build_layer_workload(layer: QuantumLayer, inputs: object) -> Workload:
    """Return a workload in which each row of `inputs` (..., inputs) is one sample."""
    if not isinstance(layer, QuantumLayer):
        raise InputError(f"Expected a QuantumLayer or a Run to submit; got {type(layer).__name__}.")
    function, weights = layer.function, to_numpy(layer.weight)
    values: Any = layer.weight.new_empty(0) if inputs is None else inputs
    try:
        values = list(values) if isinstance(values, Iterator) else values
        tensor = values if isinstance(values, Tensor) else torch.tensor(np.asarray(values))
    except TypeError, ValueError:
        raise InputError(
            f"Expected a numeric array as a layer's `inputs`; got {type(inputs).__name__}."
        ) from None
    batch_shape, input_count = tensor.shape[:-1], len(function.inputs)
    if tensor.shape[-1:] != (input_count,) or 0 in batch_shape or tensor.is_complex():
        raise InputError(
            f"Expected nonempty real inputs of shape (..., {input_count}), "
            f"got {tuple(tensor.shape)}."
        )
    rows = to_numpy(tensor).reshape(batch_shape.numel(), input_count)
    dtype = tensor.dtype if tensor.is_floating_point() else layer.weight.dtype
    details = {
        "inputs": hashlib.sha256(rows.tobytes()).hexdigest(),
        "shape": list(batch_shape),
        "dtype": str(dtype).removeprefix("torch."),
    }
    return Workload(
        function,
        weights,
        details,
        available_count=len(rows),
        build_batch=lambda sample_count: Batch(
            rows, compute_exact_outputs(function, weights, rows)
        ),
    )


def build_run_workload(
    run: Run,
    paths: Sequence[Path] = (),
    *,
    seed: int,
    data_dir: Path | None = None,
    observer: EventCallback = emit_warnings,
) -> Workload:
    """Return a workload of the run's test set, or of the images and tables in `paths`.

    `seed` selects any subset. The dataset is read only for a new plan. `observer` receives warnings
    about files that differ from the training data.
    """
    partition, data = ModelPartition(run.model), run.record.data
    load_splits: Callable[[], Splits] = cache(lambda: run.splits(data_dir, observer))
    user_samples = run.read(*paths) if paths else None
    details = {
        "model": partition.hash_weights(),
        "images": user_samples.compute_sha256() if user_samples else data.sha256,
    }
    for warning in (
        (*user_samples.notes, *data.find_mismatches(user_samples)) if user_samples else ()
    ):
        observer(WarningMessage(warning))

    def build_batch(sample_count: int) -> Batch:
        if user_samples:
            class_indices = {name: index for index, name in enumerate(run.classes)}
            names = match_classes(user_samples.labels, run.classes)
            pixels, labels = (
                user_samples.samples,
                torch.tensor([class_indices.get(name, -1) for name in names]),
            )
        else:
            pixels, labels = load_splits().test.pixels, load_splits().test.labels
        indices = choose_stratified_subset(labels, sample_count, seed)
        features = partition.encode(pixels[indices])
        inputs = partition.extract_inputs(features)
        attachments = {
            schema.FEATURES_KEY: features.numpy(),
            schema.LABELS_KEY: labels[indices].numpy(),
            schema.SOURCES_KEY: np.array(
                [
                    user_samples.sources[index] if user_samples else f"test/{index}"
                    for index in indices.tolist()
                ]
            ),
        }
        return Batch(
            inputs,
            compute_exact_outputs(partition.function, partition.weights, inputs),
            attachments,
        )

    def simulate_accuracies(
        transpiled: TranspiledCircuit,
        packing: Packing,
        shots: int | None,
        noise_scale: float,
        idle_decay: bool,
    ) -> AccuracyCurve | None:
        try:
            validation = load_splits().validation
        except InputError as error:
            if not user_samples:
                raise
            observer(
                WarningMessage(f"There is no forecast without the run's validation data. {error}")
            )
            return None
        return simulate_noisy_accuracies(
            partition, validation, transpiled, packing, shots, noise_scale, idle_decay
        )

    zero_sample = torch.zeros(1, *data.pixels.shape, dtype=get_input_dtype(run.model))
    return Workload(
        partition.function,
        partition.weights,
        details,
        available_count=len(user_samples.sources) if user_samples else data.test_samples,
        build_batch=build_batch,
        rows_per_sample=len(partition.extract_inputs(partition.encode(zero_sample))),
        allows_subset=not paths,
        shots=run.record.recipe.shots,
        simulate_accuracies=simulate_accuracies,
    )
