"""Checking that a run's model in memory equals the one saved in its directory."""

import copy

import numpy as np
import torch

from qhybrid.errors import CorruptFileError, InputError
from qhybrid.hardware.partition import ModelPartition
from qhybrid.jobs.keys import is_same_function
from qhybrid.models import get_input_dtype
from qhybrid.training import Run, RunDirectory, load_run


def require_saved_model(run: Run) -> None:
    """Raise `InputError` if `run.model` was modified, since results are attributed to the run."""
    if not _matches_saved_model(run):
        raise InputError(
            f"Nothing was sent: run.model differs from the model saved in {run.path}, so its "
            "results could not be scored later. Reload it with load_run, or train the modified "
            "model as a new run."
        )


def _matches_saved_model(run: Run) -> bool:
    partition = ModelPartition(run.model)
    if run.model.training:  # Dropout would be active, and batch statistics would change.
        return False
    if run.record.recipe.is_user_module:  # Its code is not saved, so only weights can differ.
        saved_model = copy.deepcopy(run.model)
        try:
            RunDirectory(run.path).read_weights(saved_model)
        except CorruptFileError:
            return False
        return partition.hash_weights() == ModelPartition(saved_model).hash_weights()
    dtype = get_input_dtype(run.model)
    saved_partition = ModelPartition(load_run(run.path).model.to(dtype))
    if partition.hash_weights() != saved_partition.hash_weights() or not is_same_function(
        partition.function, saved_partition.function
    ):
        return False
    # A replaced activation or input scaling changes no weight, so compare both classical parts.
    generator = torch.Generator().manual_seed(0)
    samples = torch.rand(2, *run.record.data.pixels.shape, generator=generator, dtype=dtype)
    features = saved_partition.encode(samples)
    inputs = saved_partition.extract_inputs(features)
    outputs = np.random.default_rng(0).uniform(
        -1, 1, (len(inputs), partition.function.readout.size)
    )
    pairs = (
        (partition.extract_inputs(partition.encode(samples)), inputs),
        (
            partition.compute_logits(features, outputs).numpy(),
            saved_partition.compute_logits(features, outputs).numpy(),
        ),
    )
    return all(
        actual.shape == expected.shape and np.allclose(actual, expected, rtol=1e-4, atol=1e-5)
        for actual, expected in pairs
    )
