"""`train`: start or resume a run, and write its run directory."""

import os
import platform
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from numpy.typing import ArrayLike
from torch import Tensor, nn

from qhybrid.circuits import CircuitFunction
from qhybrid.data import Splits, load_splits
from qhybrid.errors import InputError
from qhybrid.models import choose_circuit, find_quantum_layers
from qhybrid.models.user_module import has_standardization
from qhybrid.recipe import (
    ARRAYS,
    ModuleRecipe,
    Recipe,
    make_recipe,
    read_settings,
    require_same_settings,
)
from qhybrid.training.execution import complete_run
from qhybrid.training.loading import load_run, validate_module_argument
from qhybrid.training.preparation import TrainingData, prepare_training
from qhybrid.training.provenance import inherit_test_seed, require_untrained
from qhybrid.training.record import CircuitRecord, DataRecord, RunRecord
from qhybrid.training.run import Run, restore_run_splits
from qhybrid.training.run_directory import RunDirectory
from qhybrid.training.schema import FORMAT
from qhybrid.training.user_inputs import check_image_scale, split_arrays
from qhybrid.utils.events import EventCallback, emit_warnings
from qhybrid.utils.run_directories import create_run_directory, find_latest_run

# These settings select a location or a torch device, so a resumed run may change them.
_MUTABLE_ON_RESUME = {"data_dir", "device"}
_RECORDED_PACKAGES = ("qhybrid", "torch", "numpy", "numba", "qiskit", "qiskit-aer")

type LabeledArrays = tuple[ArrayLike | Tensor, ArrayLike | Tensor]


def train(
    model: str | nn.Module | None = None,
    dataset: str | os.PathLike[str] | LabeledArrays | None = None,
    *,
    recipe: str | os.PathLike[str] | None = None,
    validation: LabeledArrays | None = None,
    test: LabeledArrays | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    observer: EventCallback | None = None,
    **settings: object,
) -> Run:
    """Train `model` on `dataset`, and save the run in the directory `out`.

    Args:
        model: A model's name, or a module that maps a batch to logits (n, classes), with classes in
            sorted order. The module is trained in place, unless a control, a backend or noise
            settings make `train` copy it.
        dataset: A name, a path, or arrays `(X, y)` of samples (n, ...) and labels (n,).
        recipe: A TOML file of settings, which the other arguments override.
        validation: Arrays `(X, y)` to validate on, instead of a split held out of `dataset`.
        test: Arrays `(X, y)` to test on, instead of a split held out of `dataset`.
        out: The run directory. By default, a new directory under `./runs`.
        resume: Continue the run in `out`, or else the latest run, with its saved settings. The
            weights equal those of an uninterrupted run. If `out` contains no run, start one.
        observer: Receives progress events. By default, warnings become Python warnings.
        **settings: The keys of a recipe, such as `epochs=10` or `control="classical"`.

    Returns:
        The finished run.

    Raises:
        InputError: A setting, the dataset or the module is invalid, or `out` is not usable.
        QhybridError: The loss is not finite, or a file cannot be written.
    """
    module = model if isinstance(model, nn.Module) else None
    has_arrays = isinstance(dataset, tuple | list)
    if not has_arrays and (validation is not None or test is not None):
        raise InputError(
            "validation and test require dataset to be arrays (X, y), and not a name or a path."
        )
    positional_settings = {
        "model": model if module is None else None,
        "dataset": ARRAYS if has_arrays else dataset,
    }
    settings |= {key: value for key, value in positional_settings.items() if value is not None}
    file_settings = read_settings(Path(recipe)) if recipe else {}
    run_recipe = make_recipe(file_settings | settings, Recipe if module is None else ModuleRecipe)
    arrays = {"train": dataset, "validation": validation, "test": test} if has_arrays else None

    observer = observer or emit_warnings
    if resume and out is None:
        out = find_latest_run()
    directory = None if out is None else RunDirectory(Path(out))
    if resume and directory and directory.has_record():
        if module is not None:
            run_recipe.require_consistent()
        with directory.lock():
            overrides = run_recipe.model_dump(exclude_unset=True)
            return _resume_run(directory, overrides, module, arrays, observer)
    # Validate all arguments before the directory is created.
    if directory:
        directory.require_empty()
    run_recipe.require_consistent()
    if module is not None:
        run_recipe = inherit_test_seed(run_recipe, module)
    if arrays:
        splits = split_arrays(arrays, run_recipe.data_config, module)
    else:
        splits = load_splits(run_recipe.data_config, observer)
    return start_run(directory, run_recipe, splits, observer, module=module)


def start_run(
    directory: RunDirectory | None,
    recipe: Recipe,
    splits: Splits,
    observer: EventCallback,
    *,
    function: CircuitFunction | None = None,
    module: nn.Module | None = None,
) -> Run:
    """Train a new run on data that is already split.

    Args:
        directory: An empty run directory, or None for a new one under `./runs`.
        recipe: The settings, which the caller has checked with `require_consistent`.
        splits: The samples. `select_splits` builds them from explicit indices, which are saved,
            so that `Run.splits` and a resumed run use the same samples.
        observer: Receives progress events.
        function: A circuit to use instead of the one that `recipe` selects.
        module: A user-defined module to train, if `recipe` is a `ModuleRecipe`.

    Returns:
        The finished run.

    Raises:
        InputError: The model is incompatible with `splits`, or `directory` is not empty.
        QhybridError: The loss is not finite, or a file cannot be written.
    """
    data, standardize = DataRecord.from_splits(splits), True
    if module is not None:
        if recipe.control:
            require_untrained(module)
        standardize = recipe.dataset != ARRAYS and not has_standardization(module)
    setup = prepare_training(
        recipe.architecture_config,
        recipe.training_config,
        TrainingData.from_splits(splits, data.pixels),
        function=function,
        module=module,
        standardize=standardize,
    )
    if not standardize:
        check_image_scale(setup.model, splits.train.pixels)
    package_versions = {name: version(name) for name in _RECORDED_PACKAGES}
    record = RunRecord(
        format=FORMAT,
        created=datetime.now(UTC),
        versions={"python": platform.python_version()} | package_versions,
        recipe=recipe,
        data=data,
        parameters=_count_trainable_weights(setup.model),
        quantum_parameters=sum(map(_count_trainable_weights, find_quantum_layers(setup.model))),
        result=None,
        circuit=CircuitRecord.from_function(setup.function) if setup.function else None,
        standardized=standardize,
    )

    name_parts = (recipe.model, Path(recipe.dataset).stem.strip("<>"), recipe.control)
    directory = directory or RunDirectory(create_run_directory("-".join(filter(None, name_parts))))
    with directory.lock():
        directory.require_empty()
        directory.write_record(record)
        if setup.function:
            directory.write_circuit(setup.function.circuit)
        return complete_run(directory, record, setup, splits, observer)


def _count_trainable_weights(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters() if weight.requires_grad)


def _resume_run(
    directory: RunDirectory,
    overrides: Mapping[str, object],
    module: nn.Module | None,
    arrays: Mapping[str, object] | None,
    observer: EventCallback,
) -> Run:
    saved_record = directory.read_record()
    validate_module_argument(directory.path, saved_record, module)
    is_extensible = saved_record.recipe.training_config.is_extensible
    mutable_settings = _MUTABLE_ON_RESUME | ({"epochs"} if is_extensible else set())
    require_same_settings(directory.path, dict(saved_record.recipe), overrides, mutable_settings)
    settings = saved_record.recipe.model_dump() | {
        "epochs": saved_record.extending_to or saved_record.recipe.epochs
    }
    recipe = make_recipe(settings | dict(overrides), type(saved_record.recipe))
    splits = None
    if arrays:
        splits = split_arrays(arrays, recipe.data_config, module, saved_record.data.version)
        saved_record.data.require_same_hash(splits.compute_sha256(), recipe.data_config.source)
    if saved_record.result is not None:
        if recipe.epochs == saved_record.recipe.epochs:
            return load_run(directory.path, model=module)
        if not directory.has_checkpoint():
            raise InputError(f"{directory.path} has no checkpoint to resume training from.")
        if other_entries := directory.list_other_entries():
            raise InputError(
                f"{directory.path} contains {', '.join(other_entries)}, which may depend on its "
                "current weights. To train it further, resume a copy of the directory without them."
            )
    record = replace(saved_record, format=FORMAT, recipe=recipe, result=None, extending_to=None)

    splits = splits or restore_run_splits(directory, record, None, observer)
    setup = prepare_training(
        recipe.architecture_config,
        recipe.training_config,
        TrainingData.from_splits(splits, record.data.pixels),
        function=_restore_function(directory, record) if module is None else None,
        module=module,
        standardize=record.standardizes_module_inputs,
    )
    directory.read_checkpoint(setup.trainer)
    if (completed_epochs := len(setup.trainer.history)) > recipe.epochs:
        raise InputError(
            f"Invalid epochs: expected at least the {completed_epochs} that {directory.path} has "
            f"already completed; got {recipe.epochs}."
        )
    directory.write_record(
        replace(saved_record, format=FORMAT, extending_to=recipe.epochs)
        if saved_record.result
        else record
    )
    return complete_run(directory, record, setup, splits, observer)


def _restore_function(directory: RunDirectory, record: RunRecord) -> CircuitFunction:
    assert record.circuit is not None
    if not directory.has_circuit():  # The run was interrupted after it wrote its record.
        function = choose_circuit(record.recipe.architecture_config)
        if CircuitRecord.from_function(function) != record.circuit:
            raise InputError(
                f"{record.recipe.circuit} has changed since the run began. Start a new run."
            )
        directory.write_circuit(function.circuit)
    return record.circuit.build_function(directory.read_circuit())
