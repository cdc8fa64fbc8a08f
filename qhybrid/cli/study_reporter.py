"""The progress messages and the result of `qhybrid study`."""

import shlex
from typing import Any

from qhybrid.cli.output import print_status
from qhybrid.cli.search_reporter import SearchReporter
from qhybrid.reports.study_rows import RowLabels
from qhybrid.reports.study_tables import build_study_tables
from qhybrid.studies import CellFinished, Study, StudyCell, StudyPlanned, StudyRow
from qhybrid.utils.events import Event


class StudyReporter(SearchReporter):
    """An observer that prints the plan of a study, its searches, and a line for each cell."""

    _labels: RowLabels  # set by `_report_plan`

    def __init__(self) -> None:
        super().__init__()
        self._completed_count = self._total_count = 0
        self._reported_errors: set[str] = set()

    def __call__(self, event: Event) -> None:
        match event:
            case StudyPlanned(study, pending_count):
                self._report_plan(study, pending_count)
            case CellFinished(study, row, control, cell):
                self._report_cell(study, row, control, cell)
            case _:
                super().__call__(event)

    def _report_plan(self, study: Study, pending_count: int) -> None:
        self._total_count, self._labels = pending_count, RowLabels(study)
        print_status(
            f"{study.path}: {pending_count:,} cells to train, {study.cells_reused:,} reused"
        )
        self.show_bar("Training", 0, pending_count)

    def _report_cell(
        self, study: Study, row: StudyRow, control: str | None, cell: StudyCell
    ) -> None:
        self._completed_count += cell.key is not None
        self.show_bar("Training", self._completed_count, self._total_count)
        cell_label = ", ".join(
            filter(None, (self._labels.format_label(row), control, f"seed {cell.seed}"))
        )
        if cell.error is None:
            accuracy = study.read_test_scores([cell])[cell.seed].accuracy
            counter = f"{self._completed_count:>{len(str(self._total_count))}}/{self._total_count}"
            print_status(f"{counter}  {accuracy:7.2%}  {cell_label}")
        elif cell.error not in self._reported_errors:
            # Print each error once, since a missing dataset causes the same error in many cells.
            self._reported_errors.add(cell.error)
            print_status(f"Failed: {cell_label}: {cell.error}")


def build_study_json(study: Study) -> dict[str, Any]:
    """Return the object that `qhybrid study --json` prints."""
    return {
        "study": study.path,
        "cells_run": study.cells_run,
        "cells_reused": study.cells_reused,
        "cells_failed": study.cells_failed,
        "rows": [_build_row_json(study, row) for row in study.record.rows],
        "warnings": study.read_data_warnings(),
    }


def format_study_summary(study: Study) -> str:
    """Return the study's tables, data warnings and cell counts, and its report command."""
    tables = build_study_tables(study)
    return "\n".join(
        [
            *(f"{table.title}\n\n{table.to_markdown(escape=False)}" for table in tables),
            *(f"Warning: {message}" for message in study.read_data_warnings()),
            f"{study.cells_run:,} cells run, {study.cells_reused:,} reused and "
            f"{study.cells_failed:,} failed.",
            f"For figures: qhybrid report {shlex.quote(str(study.path))}",
        ]
    )


def _build_row_json(study: Study, row: StudyRow) -> dict[str, Any]:
    return {
        "table": row.table_name,
        "settings": row.settings,
        "accuracies": {
            seed: scores.accuracy for seed, scores in study.read_test_scores(row.cells).items()
        },
        "runs": {
            cell.seed: study.get_run_directory(cell).path
            for cell in row.cells
            if cell.error is None
        },
        "noise_accuracies": {
            training_mode: {
                seed: scores.accuracy for seed, scores in study.read_test_scores(cells).items()
            }
            for training_mode, cells in row.evaluations.items()
        },
        "controls": {
            control: {
                "mean": difference.mean,
                "interval": difference.interval,
                "p_value": difference.p_value,
                "pairs": difference.pair_count,
                "verdict": difference.verdict,
            }
            for control, control_cells in row.controls.items()
            if (difference := study.compute_difference(row.cells, control_cells))
        },
    }
