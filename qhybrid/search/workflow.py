"""Starting, resuming and extending a search."""

import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from typing import Any

from qhybrid.circuits import Design
from qhybrid.data import DATA_VERSION, Splits, load_splits, locate_dataset, restore_splits
from qhybrid.devices import load_snapshot
from qhybrid.errors import InputError
from qhybrid.models import build_model, require_compatible_inputs
from qhybrid.recipe import SearchRecipe, make_recipe, require_same_settings
from qhybrid.search.controllers import Controller
from qhybrid.search.directory import Search, load_search
from qhybrid.search.events import SearchStarted, TrialSaved
from qhybrid.search.exploration import CONCURRENT_TRIAL_COUNT, explore_designs
from qhybrid.search.record import SearchRecord, Trial
from qhybrid.search.trial import create_trial_task
from qhybrid.tasks import ResultStore, TaskPool, compute_content_key, create_executor
from qhybrid.training import DataRecord, single_threaded_context
from qhybrid.utils.events import EventCallback, WarningMessage, emit_warnings
from qhybrid.utils.locking import lock_directory, require_empty_directory
from qhybrid.utils.run_directories import RUNS_DIRECTORY, SEARCH_FILE

# These may change on resuming, since they affect neither the proposals nor their rewards.
_MUTABLE_SETTINGS = {"data_dir", "device", "trials"}


def search(
    out: str | os.PathLike[str] | None = None,
    *,
    workers: int = 1,
    scheduler: str | None = None,
    observer: EventCallback | None = None,
    **settings: Any,
) -> Search:
    """Search for the design of HQCC's quantum filter.

    The result depends neither on `workers` and `scheduler` nor on interruptions.

    Args:
        out: The search directory. If it contains a search, that search is resumed with its saved
            settings. The default is under `./runs` and is derived from the settings, so repeating
            a call also resumes it.
        workers: The number of worker processes to spawn. With 1, trials run in this process.
        scheduler: The address of a Dask scheduler, to use instead of local workers.
        observer: Receives `SearchStarted`, `TrialSaved` and the generic events.
        **settings: Fields of `SearchRecipe`.

    Returns:
        The finished search.

    Raises:
        InputError: A setting or the dataset is invalid or differs from that of the saved search,
            or `out` contains other files or is locked by another process.
        QhybridError: A trial diverged, or the workers failed.
    """
    recipe = make_recipe(settings, SearchRecipe)
    directory = _derive_default_directory(recipe) if out is None else Path(out)
    with create_executor(min(workers, CONCURRENT_TRIAL_COUNT), scheduler) as executor:
        return run_search(directory, recipe, executor, observer or emit_warnings)


def run_search(
    directory: Path,
    recipe: SearchRecipe,
    executor: Executor | None,
    observer: EventCallback,
    data_version: int = DATA_VERSION,
) -> Search:
    """Run `search` on an executor that the caller manages.

    Args:
        directory: The search directory.
        recipe: The settings. On resuming, its unset fields take their saved values.
        executor: Runs the trials. With None, they run in this process.
        observer: Receives the events of the search.
        data_version: The version of the readers and the splitter. Ignored on resuming.

    Returns:
        The finished search.

    Raises:
        QhybridError: As for `search`.
    """
    saved_data = None
    if (directory / SEARCH_FILE).exists():
        saved_search = load_search(directory)
        recipe = _merge_saved_settings(saved_search, recipe.model_dump(exclude_unset=True))
        source, saved_data = locate_dataset(recipe.data_config).source, saved_search.record.data
        recipe = recipe.model_copy(update={"dataset": source.dataset})
    else:
        require_empty_directory(directory)

    # Validate the settings, the data and the model before creating the directory.
    recipe.require_consistent()
    if recipe.target:
        load_snapshot(recipe.target)
    if saved_data is None:
        splits = load_splits(recipe.data_config, observer, data_version)
    else:
        splits = restore_splits(
            recipe.data_config, saved_data.version, saved_data.sha256, None, observer
        )
    record = SearchRecord(recipe=recipe, data=DataRecord.from_splits(splits))
    config, statistics = recipe.architecture_config, record.data.pixels
    require_compatible_inputs(config, statistics)
    function = _create_controller(recipe).propose_design().design.function()
    build_model(config, function, statistics, len(splits.classes))
    pool = TaskPool(ResultStore(directory / "results"), executor)

    with lock_directory(directory, ".search.lock", "searching"), single_threaded_context(), pool:
        current_search = Search(directory, _restore_saved_trials(record, directory))
        current_search.write_record()
        observer(SearchStarted(current_search))
        for message in record.data.warnings:
            observer(WarningMessage(message))
        trials: list[Trial] = []
        # The controller's state is restored by replaying the finished trials from the result cache.
        for trial in _run_trials(record, splits, pool):
            trials.append(trial)
            if trial.number > len(current_search.record.trials):
                current_search = Search(directory, replace(record, trials=tuple(trials)))
                current_search.write_record()
                observer(TrialSaved(current_search))
        current_search.write_results()
    return current_search


def _run_trials(record: SearchRecord, splits: Splits, pool: TaskPool) -> Iterator[Trial]:
    recipe, results_by_design = record.recipe, {}

    def start_trial(design: Design) -> Callable[[], float]:
        pool.start(task := create_trial_task(design, recipe, record.data, splits))

        def wait_for_reward() -> float:
            result = results_by_design[design] = pool.wait_for_result(task)
            gate_penalty = recipe.gate_cost * result["two_qubit_gates"] if recipe.target else 0
            return -result["validation_loss"] - gate_penalty

        return wait_for_reward

    evaluated_designs = explore_designs(_create_controller(recipe), recipe.trials, start_trial)
    for trial_number, (design, reward) in enumerate(evaluated_designs, 1):
        result = results_by_design.pop(design)
        yield Trial(
            number=trial_number,
            reward=reward,
            validation_loss=result["validation_loss"],
            validation_accuracy=result["validation_accuracy"],
            two_qubit_gates=result["two_qubit_gates"],
            design=str(design),
        )


def _create_controller(recipe: SearchRecipe) -> Controller:
    return Controller(recipe.controller, recipe.qubits, recipe.layers, recipe.seed)


def _derive_default_directory(recipe: SearchRecipe) -> Path:
    key = compute_content_key(recipe.dump_for_key(exclude=_MUTABLE_SETTINGS))
    return RUNS_DIRECTORY / f"search-{Path(recipe.dataset).stem}-{recipe.controller}-{key[:8]}"


def _merge_saved_settings(saved_search: Search, overrides: Mapping[str, Any]) -> SearchRecipe:
    """Return the saved recipe with `overrides`, which may change only the mutable settings."""
    settings = saved_search.record.recipe.model_dump()
    # The dataset's path may change too, since the hash of its content is checked.
    mutable_settings = _MUTABLE_SETTINGS | {"dataset"}
    require_same_settings(saved_search.path, settings, overrides, mutable=mutable_settings)
    recipe = make_recipe(settings | dict(overrides), SearchRecipe)
    if recipe.trials < (completed_count := len(saved_search.record.trials)):
        raise InputError(
            f"Invalid trials: expected at least {completed_count}, the number of finished trials "
            f"in {saved_search.path}; got {recipe.trials}."
        )
    return recipe


def _restore_saved_trials(record: SearchRecord, directory: Path) -> SearchRecord:
    """Return `record` with the trials saved in `directory`, whose lock the caller must hold."""
    if not (directory / SEARCH_FILE).exists():
        return record
    saved_search = load_search(directory)
    # Validate again, since another process may have written the file before the lock was acquired.
    _merge_saved_settings(saved_search, record.recipe.model_dump())
    saved_search.record.data.require_same_hash(record.data.sha256, record.recipe.data_config.source)
    return replace(record, trials=saved_search.record.trials)
