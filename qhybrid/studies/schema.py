"""The keys of `study.json`, and their conversion to and from the classes in `record`.

The field names in this module are the file format. Later releases must read every file that this
one writes: give a new field a default, and increment `FORMAT` if an older release could misread
the new file.
"""

from operator import not_
from typing import Self

from pydantic import BaseModel, Field

from qhybrid.studies.record import StudyCell, StudyRecord, StudyRow

FORMAT = 2
# A key is used as a directory name, so it must not contain path separators.
_KEY_PATTERN = r"^[0-9a-f]+$"


class _CellSchema(BaseModel):
    seed: int
    key: str | None = Field(pattern=_KEY_PATTERN)
    error: str | None = None
    run: str | None = Field(default=None, pattern=_KEY_PATTERN, exclude_if=not_)

    @classmethod
    def from_record(cls, cell: StudyCell) -> Self:
        return cls(seed=cell.seed, key=cell.key, error=cell.error, run=cell.run_key)

    def to_record(self) -> StudyCell:
        return StudyCell(seed=self.seed, key=self.key, error=self.error, run_key=self.run)


class _RowSchema(BaseModel):
    table: str
    settings: dict[str, str]
    cells: list[_CellSchema]
    controls: dict[str, list[_CellSchema]] = {}
    search: str | None = Field(default=None, pattern=_KEY_PATTERN)
    noiseless_cells: list[_CellSchema] = Field(default=[], exclude_if=not_)
    evaluations: dict[str, list[_CellSchema]] = Field(default={}, exclude_if=not_)

    @classmethod
    def from_record(cls, row: StudyRow) -> Self:
        return cls(
            table=row.table_name,
            settings=row.settings,
            cells=[_CellSchema.from_record(cell) for cell in row.cells],
            controls={
                control: [_CellSchema.from_record(cell) for cell in cells]
                for control, cells in row.controls.items()
            },
            search=row.search_key,
            noiseless_cells=[_CellSchema.from_record(cell) for cell in row.noiseless_cells],
            evaluations={
                training_condition: [_CellSchema.from_record(cell) for cell in cells]
                for training_condition, cells in row.evaluations.items()
            },
        )

    def to_record(self) -> StudyRow:
        return StudyRow(
            table_name=self.table,
            settings=self.settings,
            cells=[cell.to_record() for cell in self.cells],
            controls={
                control: [cell.to_record() for cell in cells]
                for control, cells in self.controls.items()
            },
            search_key=self.search,
            noiseless_cells=[cell.to_record() for cell in self.noiseless_cells],
            evaluations={
                training_condition: [cell.to_record() for cell in cells]
                for training_condition, cells in self.evaluations.items()
            },
        )


class StudySchema(BaseModel):
    """The content of `study.json`, in format 1 or 2. Format 1 has no `data_version`."""

    format: int = FORMAT
    data_version: int = 1
    title: str
    lines: list[_RowSchema]

    @classmethod
    def from_record(cls, record: StudyRecord) -> Self:
        """Return the saved form of `record`, in the current format."""
        rows = [_RowSchema.from_record(row) for row in record.rows]
        return cls(data_version=record.data_version, title=record.title, lines=rows)

    def to_record(self) -> StudyRecord:
        """Return the in-memory form of this file."""
        rows = [row.to_record() for row in self.lines]
        return StudyRecord(data_version=self.data_version, title=self.title, rows=rows)
