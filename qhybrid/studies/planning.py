"""Conversion of a study's grid into rows, and into the tasks that train their cells."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from qhybrid.errors import QhybridError
from qhybrid.recipe import Recipe, SearchRecipe, make_recipe
from qhybrid.recipe.grid import GridRow
from qhybrid.recipe.noise import NOISE_DEFAULTS
from qhybrid.search import run_search
from qhybrid.studies.cells import CellPlanner
from qhybrid.studies.directory import SEARCHES_DIRECTORY
from qhybrid.studies.evaluations import (
    NOISELESS_TRAINING,
    NOISY_TRAINING,
    Evaluation,
    get_evaluation_options,
    remove_noise,
)
from qhybrid.studies.record import StudyCell, StudyRow
from qhybrid.tasks import Task
from qhybrid.utils.events import EventCallback


@dataclass
class StudyTasks:
    """The tasks of a study, by cache key. Each evaluation depends on one training task."""

    training: dict[str, Task] = field(default_factory=dict)
    evaluations: dict[str, Evaluation] = field(default_factory=dict)


def plan_rows(
    grid: Sequence[GridRow],
    directory: Path,
    planner: CellPlanner,
    executor: Executor | None,
    observer: EventCallback,
) -> tuple[list[StudyRow], StudyTasks]:
    """Return a row for each point of `grid`, and the tasks of their cells by cache key.

    A row's search runs here, on `executor`, since the keys of its cells hash the best circuit.
    """
    tasks = StudyTasks()
    noise_table_names = {
        row.table
        for row in grid
        if {"noise", "noise_scale"} & set(row.axis_names) and get_evaluation_options(row.recipe)
    }
    rows = [
        _plan_row(
            row, row.table in noise_table_names, directory, planner, tasks, executor, observer
        )
        for row in grid
    ]
    _shorten_paths(rows)
    return rows, tasks


def _plan_row(
    grid_row: GridRow,
    is_noise_study: bool,
    directory: Path,
    planner: CellPlanner,
    tasks: StudyTasks,
    executor: Executor | None,
    observer: EventCallback,
) -> StudyRow:
    """Return the row for `grid_row`, and add the tasks of its cells to `tasks`."""
    settings, search_key, search_error = grid_row.recipe.model_dump(), None, None
    displayed_settings = (grid_row.search.model_dump() if grid_row.search else {}) | settings
    if grid_row.search:
        try:
            planner.require_unseen_test_split(grid_row.recipe, grid_row.search)
            search_recipe = planner.drop_unused_test_seed(grid_row.search)
            search_key = planner.compute_key(search_recipe)
            search = run_search(
                directory / SEARCHES_DIRECTORY / search_key,
                # Mark every field as set, so that none is inherited from a saved search.
                make_recipe(search_recipe.model_dump(), SearchRecipe),
                executor,
                observer,
                planner.data_version,
            )
            settings["circuit"] = search.best_circuit
        except QhybridError as error:
            search_error = error

    def plan_cell(seed: int, control: str | None, is_noiseless: bool = False) -> StudyCell:
        if search_error:
            return StudyCell(seed=seed, key=None, error=str(search_error))
        try:
            recipe = make_recipe(settings | {"seed": seed, "control": control})
            recipe = remove_noise(recipe) if is_noiseless else _drop_unused_noise(recipe, grid_row)
            task = planner.create_task(planner.drop_unused_test_seed(recipe))
        except QhybridError as error:
            return StudyCell(seed=seed, key=None, error=str(error))
        tasks.training.setdefault(task.key, task)
        return StudyCell(seed=seed, key=task.key)

    row = StudyRow(
        table_name=grid_row.table,
        settings={
            name: _format_setting(displayed_settings.get(name)) for name in grid_row.axis_names
        },
        cells=[plan_cell(seed, grid_row.recipe.control) for seed in grid_row.seeds],
        controls={
            control: [plan_cell(seed, control) for seed in grid_row.seeds]
            for control in grid_row.controls
        },
        search_key=search_key,
    )
    if is_noise_study and grid_row.recipe.has_circuit and all(cell.key for cell in row.cells):
        control = grid_row.recipe.control
        row.noiseless_cells = [
            plan_cell(seed, control, is_noiseless=True) for seed in grid_row.seeds
        ]
        row.evaluations = _plan_evaluations(row, grid_row.recipe, tasks)
    return row


def _drop_unused_noise(recipe: Recipe, grid_row: GridRow) -> Recipe:
    """Reset the noise settings that cannot affect this cell, so that equal cells train once.

    A setting that affects no cell of the row remains, and `require_consistent` rejects it.
    """
    is_classical = not recipe.has_circuit and (
        grid_row.recipe.has_circuit or {"model", "control"} & set(grid_row.axis_names)
    )
    has_zero_noise = "noise" in grid_row.axis_names and not recipe.noise_config.strengths
    defaults = dict(NOISE_DEFAULTS) if is_classical else {}
    if has_zero_noise:
        defaults["noise"] = None
        if not recipe.backend_spec.is_simulated_device:
            defaults["noise_scale"] = NOISE_DEFAULTS["noise_scale"]
    if recipe.target:
        defaults.pop("noise_scale", None)
    return recipe.model_copy(update=defaults)


def _plan_evaluations(
    row: StudyRow, recipe: Recipe, tasks: StudyTasks
) -> dict[str, list[StudyCell]]:
    """Return the cells whose scores are under the noise of `recipe`, and add them to `tasks`."""
    options = get_evaluation_options(recipe)

    def plan_evaluation(cell: StudyCell) -> StudyCell:
        if options is None or cell.key is None:
            return cell
        evaluation = Evaluation(tasks.training[cell.key], options)
        tasks.evaluations.setdefault(evaluation.key, evaluation)
        return StudyCell(seed=cell.seed, key=evaluation.key, run_key=cell.key)

    # The recorded test scores of a run are under its noise, except for the noise of `target`.
    has_noiseless_test_scores = recipe.target and not recipe.noise_config.strengths
    return {
        NOISELESS_TRAINING: list(map(plan_evaluation, row.noiseless_cells)),
        NOISY_TRAINING: list(map(plan_evaluation, row.cells))
        if has_noiseless_test_scores
        else row.cells,
    }


def _shorten_paths(rows: Sequence[StudyRow]) -> None:
    """Reduce the paths in the rows' settings to the fewest trailing components that differ."""
    for name in ("dataset", "circuit"):
        paths = {Path(row.settings[name]) for row in rows if name in row.settings}
        component_count = next(
            length
            for length in count(1)
            if len({path.parts[-length:] for path in paths}) == len(paths)
        )
        for row in rows:
            if name in row.settings:
                row.settings[name] = str(Path(*Path(row.settings[name]).parts[-component_count:]))


def _format_setting(value: object) -> str:
    match value:
        case None:
            return "none"
        case bool():
            return "on" if value else "off"
        case float():
            return f"{value:g}"
        case tuple():
            return ",".join(map(str, value))
        case _:
            return str(value)
