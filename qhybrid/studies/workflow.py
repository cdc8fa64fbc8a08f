"""Running a study: planning its cells, and training those that have no saved result."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from qhybrid.data import DATA_VERSION
from qhybrid.errors import CorruptFileError, QhybridError
from qhybrid.recipe.grid import read_grid
from qhybrid.studies.cells import CellPlanner, RunStore
from qhybrid.studies.directory import CELLS_DIRECTORY, EVALUATIONS_DIRECTORY, Study, load_study
from qhybrid.studies.evaluations import Evaluation
from qhybrid.studies.events import CellFinished, StudyPlanned
from qhybrid.studies.planning import plan_rows
from qhybrid.studies.record import StudyCell, StudyRecord, StudyRow
from qhybrid.tasks import ResultStore, Task, TaskPool, create_executor
from qhybrid.training import RunDirectory
from qhybrid.utils.events import EventCallback, WarningMessage, emit_warnings
from qhybrid.utils.locking import lock_directory, require_empty_directory
from qhybrid.utils.run_directories import RUN_FILE, RUNS_DIRECTORY, STUDY_FILE


def study(
    recipe: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    workers: int = 1,
    scheduler: str | None = None,
    observer: EventCallback | None = None,
    **settings: Any,
) -> Study:
    """Train a grid of runs over several seeds, with their controls.

    Each run is a cell, as is each evaluation of a noise study. Cells whose results are already in
    `out` are reused.

    Args:
        recipe: The path of a TOML file of settings, in which a list is an axis of the grid.
        out: The study directory. Defaults to `runs/study-NAME`, for the recipe `NAME.toml`.
        workers: The number of worker processes to spawn. With 1, cells train in this process.
        scheduler: The address of a Dask scheduler, to use instead of local workers.
        observer: Receives `StudyPlanned`, `CellFinished`, and the events of any searches.
        **settings: A value or a list of values for each axis to override.

    Returns:
        The study. A cell that failed has its `error` set, and does not stop the other cells.

    Raises:
        InputError: The recipe or a setting is invalid, or `out` contains other files, has a newer
            format, or is locked by another process.
        QhybridError: The workers failed.
    """
    recipe_path, observer = Path(recipe), observer or emit_warnings
    directory = RUNS_DIRECTORY / f"study-{recipe_path.stem}" if out is None else Path(out)
    data_version = _read_data_version(directory)
    grid = read_grid(recipe_path, settings, share_test_split=data_version > 1)
    if not (directory / STUDY_FILE).exists():
        require_empty_directory(directory)
    store = RunStore(directory / CELLS_DIRECTORY)
    evaluation_store = ResultStore(directory / EVALUATIONS_DIRECTORY)

    with (
        create_executor(workers, scheduler) as executor,
        lock_directory(directory, ".study.lock", "running a study"),
        TaskPool(store, executor) as pool,
        TaskPool(evaluation_store, executor) as evaluation_pool,
    ):
        record = StudyRecord(data_version=data_version, title=recipe_path.stem, rows=[])
        current_study = Study(directory, record)
        if not (directory / STUDY_FILE).exists():
            current_study.write_record()
        planner = CellPlanner(store, observer, data_version)
        record.rows, tasks = plan_rows(grid, directory, planner, executor, observer)
        current_study.write_record()
        pending_tasks = {key: task for key, task in tasks.training.items() if task not in store}
        pending_evaluations = {
            key: evaluation
            for key, evaluation in tasks.evaluations.items()
            if evaluation.create_task({}) not in evaluation_store
        }
        pending_count = len(pending_tasks) + len(pending_evaluations)
        current_study.cells_reused = len(tasks.training) + len(tasks.evaluations) - pending_count
        if pending_tasks and data_version == 1:
            observer(WarningMessage(_format_legacy_data_warning(directory)))
        observer(StudyPlanned(current_study, pending_count))
        try:
            _run_cells(current_study, StudyRow.iterate_cells, pending_tasks, pool, observer)
            evaluation_tasks = _create_evaluation_tasks(pending_evaluations, store)
            _run_cells(
                current_study,
                StudyRow.iterate_evaluations,
                evaluation_tasks,
                evaluation_pool,
                observer,
            )
        finally:
            current_study.write_record()
    return current_study


def _read_data_version(directory: Path) -> int:
    """Return the data version of the study in `directory`, or the current one for a new study.

    If `study.json` is corrupt, the version is read from a cell. A newer format raises `InputError`.
    """
    if (directory / STUDY_FILE).exists():
        with suppress(CorruptFileError):
            return load_study(directory).record.data_version
        for record_path in (directory / CELLS_DIRECTORY).glob(f"*/{RUN_FILE}"):
            with suppress(CorruptFileError):
                return RunDirectory(record_path.parent).read_record().data.version
    return DATA_VERSION


def _format_legacy_data_warning(directory: Path) -> str:
    return (
        f"{directory} was created in format 1, so its new cells use that format's rules for "
        "reading and splitting data, and can be paired with its earlier cells. For the corrected "
        "rules, use a new --out (see docs/splits.md)."
    )


def _create_evaluation_tasks(
    evaluations: Mapping[str, Evaluation], store: RunStore
) -> dict[str, Task]:
    """Return the task of each evaluation whose run has finished, by cache key."""
    training_tasks = {
        evaluation.training_task.key: evaluation.training_task
        for evaluation in evaluations.values()
    }
    files_by_run_key = {
        key: store.load(task).read_files() for key, task in training_tasks.items() if task in store
    }
    return {
        key: evaluation.create_task(files_by_run_key[evaluation.training_task.key])
        for key, evaluation in evaluations.items()
        if evaluation.training_task.key in files_by_run_key
    }


def _run_cells(
    study: Study,
    iterate_cells: Callable[[StudyRow], Iterator[tuple[str | None, StudyCell]]],
    pending_tasks: Mapping[str, Task],
    pool: TaskPool,
    observer: EventCallback,
) -> None:
    """Run each pending cell that `iterate_cells` yields, and record its outcome in `study`."""
    for task in pending_tasks.values():
        pool.start(task)
    remaining_tasks = dict(pending_tasks)
    errors_by_key: dict[str, str] = {}
    for row in study.record.rows:
        for control, cell in iterate_cells(row):
            if cell.key is not None and cell.key not in remaining_tasks:
                # The cell was reused, or an earlier cell has the same key.
                cell.error = errors_by_key.get(cell.key)
                continue
            if cell.key is not None and (
                error := pool.wait_for_error(remaining_tasks.pop(cell.key))
            ):
                message = str(error) if isinstance(error, QhybridError) else repr(error)
                cell.error = errors_by_key[cell.key] = message
            study.cells_failed += cell.error is not None
            study.cells_run += cell.error is None
            observer(CellFinished(study, row, control, cell))
