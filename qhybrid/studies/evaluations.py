"""The cells of a noise study that score a trained cell under noise, without training."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qhybrid.data import Dataset, split_dataset
from qhybrid.recipe import Recipe, make_recipe
from qhybrid.recipe.backend import DEFAULT_BACKEND, BackendSpec
from qhybrid.recipe.noise import NOISE_DEFAULTS
from qhybrid.tasks import Task, compute_content_key
from qhybrid.training import RunDirectory, load_run, single_threaded_context
from qhybrid.training.schema import ScoresSchema

NOISELESS_TRAINING, NOISY_TRAINING = "trained without noise", "trained under noise"
"""The keys of `StudyRow.evaluations`."""


@dataclass(frozen=True)
class Evaluation:
    """The test scores of the run of `training_task`, with the `load_run` arguments `options`."""

    training_task: Task
    options: Mapping[str, Any]

    @property
    def _key_content(self) -> list[Any]:
        return [self.training_task.key, dict(self.options)]

    @property
    def key(self) -> str:
        """The hash of the training task's key and `options`, used as the cache key."""
        return compute_content_key(self._key_content)

    def create_task(self, files: Mapping[str, bytes]) -> Task:
        """Return the task for the `files` of the trained run. They do not affect its key."""
        _, dataset, _, data_version = self.training_task.arguments
        return Task(self._key_content, evaluate_cell, (files, dataset, data_version, self.options))


def get_evaluation_options(recipe: Recipe) -> dict[str, Any] | None:
    """Return the `load_run` arguments for the noise of `recipe`, or None if it has none."""
    noise = recipe.noise_config
    if not recipe.has_circuit:
        return None
    if noise.strengths:
        return {"noise": noise.channels, "noise_scale": noise.scale}
    device = recipe.backend if recipe.backend_spec.is_simulated_device else recipe.target
    if device is None:
        return None
    return {
        "backend": f"fake_{BackendSpec.from_device_name(device).device_name}",
        "shots": recipe.shots,
        "noise_scale": recipe.noise_scale,
        "idle_decay": noise.idle_decay,
    }


def remove_noise(recipe: Recipe) -> Recipe:
    """Return `recipe` without noise channels or a device's noise. Shot noise remains."""
    settings = recipe.model_dump() | NOISE_DEFAULTS | {"target": None}
    if recipe.backend_spec.is_simulated_device:
        settings["backend"] = DEFAULT_BACKEND
    return make_recipe(settings)


def evaluate_cell(
    files: Mapping[str, bytes], dataset: Dataset, data_version: int, options: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the test scores, as JSON data, of the run with `files`, loaded with `options`."""
    with single_threaded_context(), tempfile.TemporaryDirectory() as temporary_directory:
        directory = RunDirectory(Path(temporary_directory))
        directory.write_files(files)
        recipe = directory.read_record().recipe
        run = load_run(directory.path, seed=recipe.seed, **options)
        scores = run.evaluate(split_dataset(dataset, recipe.data_config, data_version).test)
    return ScoresSchema.from_record(scores).model_dump(mode="json")
