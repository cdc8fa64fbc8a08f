"""Selection of the sections in the report of a run, a search or a study."""

import os
from pathlib import Path

from torch import nn

from qhybrid.errors import InputError
from qhybrid.recipe.backend import DEFAULT_BACKEND
from qhybrid.reports.class_labels import build_label_table
from qhybrid.reports.device import build_device_sections
from qhybrid.reports.inspection import inspect_run
from qhybrid.reports.inspection_figures import build_inspection_sections
from qhybrid.reports.page import Page, PageSection
from qhybrid.reports.score_figures import (
    plot_confusion_matrix,
    plot_learning_curves,
    plot_roc_curves,
)
from qhybrid.reports.score_tables import build_class_table, build_summary_table
from qhybrid.reports.search_sections import build_search_sections
from qhybrid.reports.study_figures import build_study_figures
from qhybrid.reports.study_rows import RowLabels
from qhybrid.reports.study_tables import (
    build_failure_table,
    build_pivot_tables,
    build_study_tables,
)
from qhybrid.search import load_search
from qhybrid.studies import Study, load_study
from qhybrid.training import Run, RunDirectory, load_run
from qhybrid.utils.run_directories import SEARCH_FILE, STUDY_FILE

# Limits for a study's report, since the figures of each run take several seconds to render.
_MAX_PLOTTED_RUNS, _MAX_INSPECTED_RUNS = 14, 1


def report(
    source: str | os.PathLike[str] | Run,
    out: str | os.PathLike[str] | None = None,
    *,
    model: nn.Module | None = None,
    data_dir: Path | None = None,
) -> Path:
    """Write a self-contained HTML report of a run, a search or a study.

    Args:
        source: A `Run`, or the directory of a run, a search or a study.
        out: The output directory. Defaults to `report` in the directory of `source`. Each table
            and figure is also written to its subdirectory `tables` or `figures`.
        model: A new instance of the torch module, for a run that was trained with one.
        data_dir: The location of the dataset, if it has moved. If the dataset or the module is
            unavailable, the report omits the analyses of the model and states the reason.

    Returns:
        The path of `report.html`.

    Raises:
        InputError: `source` is not a finished run, a search or a study, or one of its files is
            corrupt.
    """
    directory = source.path if isinstance(source, Run) else Path(source)
    if (directory / STUDY_FILE).exists():
        sections = _build_study_sections(load_study(directory), data_dir)
    elif (directory / SEARCH_FILE).exists():
        sections = build_search_sections(load_search(directory))
    elif (run_directory := RunDirectory(directory)).has_record():
        sections = _build_run_sections(run_directory)
        if model is not None and not isinstance(source, Run):
            source = load_run(directory, model=model)
        sections += _build_analysis_sections(
            source if isinstance(source, Run) else directory, data_dir
        )
    else:
        raise InputError(f"{directory} contains no run, search or study.")
    output_directory = Path(out) if out else directory / "report"
    return Page(directory.resolve().name, sections).write(output_directory)


def _build_run_sections(run_directory: RunDirectory) -> list[PageSection]:
    """Return the sections that need only the files of the run, and not its dataset."""
    record = run_directory.read_finished_record()
    assert record.result is not None
    return [
        *(f"Warning: {message}" for message in (*record.result.warnings, *record.data.warnings)),
        build_summary_table(record),
        *build_device_sections(run_directory.path),
        *_build_score_figures(run_directory),
        build_class_table(record.result.test, record.data.classes),
    ]


def _build_score_figures(run_directory: RunDirectory, title_suffix: str = "") -> list[PageSection]:
    record = run_directory.read_finished_record()
    assert record.result is not None
    history, classes = run_directory.read_history()[: record.recipe.epochs], record.data.classes
    return [
        *build_label_table(classes, title_suffix),
        plot_learning_curves(history, record.result.best_epoch, title_suffix),
        plot_confusion_matrix(record.result.test, classes, title_suffix),
        plot_roc_curves(*run_directory.read_test_logits(), classes, title_suffix),
    ]


def _build_analysis_sections(
    run: Run | Path, data_dir: Path | None, title_suffix: str = ""
) -> list[PageSection]:
    """Return the analyses of the model, or a paragraph that explains why they are omitted."""
    try:
        if not isinstance(run, Run):
            recipe = RunDirectory(run).read_record().recipe
            run = load_run(
                run, backend=DEFAULT_BACKEND if recipe.has_circuit else None, noise="none"
            )
        inspection = inspect_run(run, run.test_images(data_dir=data_dir))
    except InputError as error:
        return [f"The analyses of the model{title_suffix} are omitted. {error}"]
    return build_inspection_sections(inspection, run.record, title_suffix)


def _build_study_sections(study: Study, data_dir: Path | None) -> list[PageSection]:
    sections: list[PageSection] = [
        *(f"Warning: {message}" for message in study.read_data_warnings()),
        *build_failure_table(study),
        *build_study_tables(study),
        *build_pivot_tables(study),
        *build_study_figures(study),
    ]
    rows, labels = study.record.rows, RowLabels(study)

    example_runs = {}
    for row in [row for row in rows if row.controls] or rows:
        if cell := next((cell for cell in row.cells if study.read_finished_records([cell])), None):
            title_suffix = f": {labels.format_label(row)}, seed {cell.seed}"
            example_runs[title_suffix] = study.get_run_directory(cell)
    for index, title_suffix in enumerate(list(example_runs)[:_MAX_PLOTTED_RUNS]):
        run_directory = example_runs[title_suffix]
        sections += _build_score_figures(run_directory, title_suffix)
        if index < _MAX_INSPECTED_RUNS:
            sections += _build_analysis_sections(run_directory.path, data_dir, title_suffix)

    for row in {row.search_key: row for row in rows if row.search_key}.values():
        if ((search_directory := study.get_search_directory(row)) / SEARCH_FILE).exists():
            title_suffix = f": {labels.format_label(row)}"
            sections += build_search_sections(load_search(search_directory), title_suffix)
    return sections or ["No cell has been planned yet."]
