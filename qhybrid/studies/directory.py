"""A study directory: its plan in `study.json`, and the results of its cells."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from qhybrid.errors import InputError
from qhybrid.studies.record import StudyCell, StudyRecord, StudyRow
from qhybrid.studies.schema import FORMAT, StudySchema
from qhybrid.studies.statistics import PairedDifference
from qhybrid.tasks.store import FORMAT_VERSION
from qhybrid.training import RunDirectory, RunRecord, Scores
from qhybrid.training.schema import ScoresSchema
from qhybrid.utils.durable_writes import write_atomically
from qhybrid.utils.run_directories import STUDY_FILE
from qhybrid.utils.saved_files import read_versioned_json

CELLS_DIRECTORY, EVALUATIONS_DIRECTORY, SEARCHES_DIRECTORY = "cells", "evaluations", "searches"


@dataclass
class Study:
    """A finished or unfinished study.

    The counts refer to the call to `study` that returned this object, and are 0 after `load_study`.
    Methods that read a cell's record raise `InputError` if it is corrupt.

    Attributes:
        path: The study directory.
        record: The rows and their cells.
        cells_run: The number of distinct cells that were trained or evaluated.
        cells_reused: The number of distinct cells whose results already existed.
        cells_failed: The number of distinct cells that failed.
    """

    path: Path
    record: StudyRecord
    cells_run: int = 0
    cells_reused: int = 0
    cells_failed: int = 0
    _record_cache: dict[str, RunRecord] = field(default_factory=dict, repr=False)

    def get_run_directory(self, cell: StudyCell) -> RunDirectory:
        """Return the run directory of `cell`, which exists only if the cell has finished.

        For an evaluation, it is the directory of the run that it scores.
        """
        return RunDirectory(self.path / CELLS_DIRECTORY / str(cell.run_key or cell.key))

    def get_search_directory(self, row: StudyRow) -> Path:
        """Return the directory of the search of `row`, which must have a `search_key`."""
        return self.path / SEARCHES_DIRECTORY / str(row.search_key)

    def read_finished_records(self, cells: Sequence[StudyCell]) -> dict[int, RunRecord]:
        """Return the run record of each finished cell in `cells`, keyed by seed."""
        cache = self._record_cache
        for cell in cells:
            if cell.key and cell.key not in cache and self.get_run_directory(cell).has_record():
                cache[cell.key] = self.get_run_directory(cell).read_finished_record()
        return {cell.seed: cache[cell.key] for cell in cells if cell.key in cache}

    def read_test_scores(self, cells: Sequence[StudyCell]) -> dict[int, Scores]:
        """Return the test scores of each finished cell in `cells`, keyed by seed."""
        records = self.read_finished_records(cells)
        scores = {
            cell.seed: self._read_evaluation(cell) if cell.run_key else result.test
            for cell in cells
            if cell.seed in records and (result := records[cell.seed].result)
        }
        return {seed: cell_scores for seed, cell_scores in scores.items() if cell_scores}

    def _read_evaluation(self, cell: StudyCell) -> Scores | None:
        if not (path := self.path / EVALUATIONS_DIRECTORY / f"{cell.key}.json").exists():
            return None
        return read_versioned_json(
            path,
            "result",
            FORMAT_VERSION,
            lambda content: ScoresSchema.model_validate(content["result"]),
        ).to_record()

    def read_data_warnings(self) -> list[str]:
        """Return the distinct warnings about the finished cells' splits, prefixed by dataset."""
        return list(
            dict.fromkeys(
                f"{row.settings.get('dataset', record.recipe.dataset)}: {message}"
                for row in self.record.rows
                for _, cell in row.iterate_cells()
                for record in self.read_finished_records([cell]).values()
                for message in record.data.warnings
            )
        )

    def compute_difference(
        self,
        first_cells: Sequence[StudyCell],
        second_cells: Sequence[StudyCell],
        get_metric: Callable[[Scores], float | None] = lambda scores: scores.accuracy,
    ) -> PairedDifference | None:
        """Compare a test metric between two groups of cells, paired by seed.

        Args:
            first_cells: The cells of the minuend, such as a model's.
            second_cells: The cells of the subtrahend, such as a control's.
            get_metric: Selects the metric from a cell's test scores. Defaults to the accuracy.

        Returns:
            The difference over the seeds that have the metric in both groups, or None without any.
        """
        first_scores, second_scores = map(self.read_test_scores, (first_cells, second_cells))
        pairs = [
            (first_value, second_value)
            for seed, scores in first_scores.items()
            if seed in second_scores
            and (first_value := get_metric(scores)) is not None
            and (second_value := get_metric(second_scores[seed])) is not None
        ]
        return PairedDifference.from_pairs(*zip(*pairs, strict=True)) if pairs else None

    def write_record(self) -> None:
        """Write `study.json` atomically."""
        content = StudySchema.from_record(self.record).model_dump_json(indent=1)
        write_atomically(self.path / STUDY_FILE, content + "\n")


def load_study(path: str | os.PathLike[str]) -> Study:
    """Read a finished or unfinished study.

    Args:
        path: The study directory.

    Returns:
        The study, which reads the results of its cells on demand.

    Raises:
        InputError: `study.json` is missing, is corrupt, or has a newer format.
    """
    directory = Path(path)
    if not (record_path := directory / STUDY_FILE).exists():
        raise InputError(f"{directory} is not a study directory: it has no {STUDY_FILE}.")
    schema = read_versioned_json(record_path, "study", FORMAT, StudySchema.model_validate)
    return Study(directory, schema.to_record())
