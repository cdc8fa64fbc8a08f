"""Separation of a table's samples from its other rows: units, comments, headers and totals."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from qhybrid.data.tables.cells import TableCells, is_missing_value, is_quantity
from qhybrid.data.tables.sheet import (
    PREVIEW_ROW_COUNT,
    Sheet,
    SheetRow,
    count_numbers,
    find_mode,
    is_numeric,
    measure_width,
    normalize_name,
)
from qhybrid.errors import InputError

_SUMMARY_WORDS = (
    r"(?:grand |sub-? ?)?totals?|summe|sum|gesamt|mean|mittelwert|moyenne|average|avg|median|"
    r"min(?:imum)?|max(?:imum)?|sd|sem|std?\.? ?dev|std|standard deviation|variance|count"
)
_SUMMARY = re.compile(rf"\s*({_SUMMARY_WORDS})[.:]?\s*", re.IGNORECASE)
_COMMENT_PREFIXES = ("#", "```")
_PREFIX_CELL_COUNT = 8
_FOOTER_ROW_COUNT = 5


@dataclass(frozen=True)
class SampleSheet(Sheet):
    """A `Sheet` that yields samples only. `skipped_rows` maps the other lines to descriptions."""

    skipped_rows: dict[int, str] = field(default_factory=dict)

    @cached_property
    def preview(self) -> list[list[str]]:
        """The leading rows that have all `width` cells."""
        rows = islice(Sheet.iter_rows(self), PREVIEW_ROW_COUNT)
        return [cells for _, cells in rows if len(cells) >= self.width]

    def is_text_column(self, column: int) -> bool:
        """Whether most of the column's leading cells that have a value are not numbers."""
        cells = [row[column] for row in self.preview[:20]]
        if cells and all(map(is_numeric, cells)):
            return False
        cells = [cell for cell in cells if cell.strip() and not is_missing_value(cell)]
        return 2 * sum(map(is_quantity, cells)) < len(cells) or not cells

    def iter_lines(self) -> Iterator[tuple[int, str]]:
        for line, text in super().iter_lines():
            if self._prefix_pattern.match(text):
                cells = next(csv.reader([text], delimiter=self.delimiter, skipinitialspace=True))
                if self._skip_row(line, cells):
                    continue
            yield line, text

    def has_quotation_marks(self) -> bool:
        # The inherited check is faster, but also counts the lines that are not samples.
        return super().has_quotation_marks() and any('"' in line for _, line in self.iter_lines())

    def iter_rows(self) -> Iterator[SheetRow]:
        for line, cells in super().iter_rows():
            prefix = self.delimiter.join(cells[:_PREFIX_CELL_COUNT])
            if not (self._prefix_pattern.match(prefix) and self._skip_row(line, cells)):
                yield line, cells

    def describe_skipped_rows(self) -> list[str]:
        """Return one note for each kind of row that has been skipped."""
        lines_by_kind: dict[str, list[int]] = {}
        for line, kind in sorted(self.skipped_rows.items()):
            lines_by_kind.setdefault(kind, []).append(line)
        return [
            f"Skipped row {lines[0]}{f' and {len(lines) - 1} more' * (len(lines) > 1)}: {kind}."
            for kind, lines in lines_by_kind.items()
        ]

    @cached_property
    def _prefix_pattern(self) -> re.Pattern[str]:
        """Matches the start of every row that `_skip_row` may skip, as a fast prefilter."""
        separator = rf'[\s"\ufeff{self.delimiter}]*+'
        names = [re.escape(name) for name in (self.names or ())[:_PREFIX_CELL_COUNT] if name]
        prefixes = [*_COMMENT_PREFIXES, _SUMMARY_WORDS, *filter(None, [separator.join(names)])]
        return re.compile(f"{separator}(?:{'|'.join(prefixes)})", re.IGNORECASE)

    def _skip_row(self, line: int, cells: list[str]) -> bool:
        """Record the row and return True if it is not a sample."""
        column, first_cell = next(
            ((index, cell.strip()) for index, cell in enumerate(cells) if cell.strip()), (0, "")
        )
        keys = [normalize_name(cell.lstrip('\ufeff"').rstrip('"')) for cell in cells]
        if self.names and list(filter(None, keys)) == [
            normalize_name(name) for name in self.names if name
        ]:
            if count_numbers(cells) == sum(map(bool, keys)):
                raise InputError(
                    f"{self.path}, row {line} equals the numeric header. Remove the row, or if it "
                    "is a sample, rename the columns with non-numeric names."
                )
            self.skipped_rows[line] = "a repeated header"
        elif _is_comment(cells, self.width):
            self.skipped_rows[line] = "a comment"
        elif (
            _SUMMARY.fullmatch(first_cell)
            and column < self.width
            and self._is_numeric_column(column)
        ):
            self.skipped_rows[line] = "a summary of other rows"
        return line in self.skipped_rows

    def _is_numeric_column(self, column: int) -> bool:
        cells = [row[column] for row in self.preview if not _SUMMARY.fullmatch(row[column])]
        return 10 * sum(map(is_quantity, cells)) > 9 * len(cells)


def open_sheet(path: Path, expected_names: Iterable[str] = ()) -> SampleSheet:
    """Open a table as `Sheet.open` does, and correct its header.

    Raises:
        InputError: The file is not a table, or has no samples.
    """
    sheet = SampleSheet(**vars(Sheet.open(path, expected_names)))
    if sheet.names and (rows := list(islice(sheet.iter_rows(), PREVIEW_ROW_COUNT))):
        sheet = _correct_header(sheet, list(sheet.names), rows)
    if next(sheet.iter_rows(), None) is None:
        raise InputError(f"{path} has a header and no rows.")
    return sheet


def _correct_header(sheet: SampleSheet, names: list[str], rows: list[SheetRow]) -> SampleSheet:
    table = [cells for _, cells in rows]
    width = find_mode(map(measure_width, table[:20]))
    if len(names) < width and names[0].startswith("#"):
        return replace(sheet, names=None, width=width)
    if len(names) == width - 1 and _has_row_names(sheet, table):
        return replace(sheet, names=("", *names), width=width)
    if _is_sample(names, table):
        return replace(sheet, names=None, start=sheet.start - 1)
    if not _is_subheader(table[0], table[1:]):
        return sheet
    joined_names, group_name = [], ""
    for upper_cell, lower_cell in zip(names, [*table[0], *[""] * len(names)], strict=False):
        group_name = upper_cell or group_name  # A merged cell is saved in its first column only.
        joined_names.append(
            f"{group_name} {lower_cell}".strip() if lower_cell.strip() else upper_cell
        )
    if len({*joined_names[1:]} - {""}) > len({*names[1:]} - {""}) or names[0] in {*names[1:]} - {
        ""
    }:
        names = joined_names
    else:
        sheet.skipped_rows[rows[0][0]] = "units or a second header"
    return replace(sheet, names=tuple(names), start=rows[0][0] + 1)


def _is_comment(cells: list[str], width: int) -> bool:
    first_cell = cells[0].strip()
    return (
        first_cell.startswith(_COMMENT_PREFIXES)
        and not re.match(
            r"#[A-Z/0]+[!?]?$|#\d", first_cell
        )  # A spreadsheet error, or an identifier.
        and (len(cells) != width or not any(map(is_quantity, cells)))
    )


def _has_row_names(sheet: Sheet, table: list[list[str]]) -> bool:
    """Whether the first column contains the row names for which R's write.table writes no name."""
    first_column = [cells[0] for cells in table]
    return len(set(first_column)) == len(first_column) and (
        next(sheet.iter_lines())[1].startswith('"')
        or not count_numbers(first_column)
        or first_column == [str(index + 1) for index in range(len(first_column))]
    )


def _has_recurring_text(cells: list[str], table: list[list[str]]) -> bool:
    """Whether a text cell recurs in the same column of `table`, as a label does."""
    return any(
        cell.strip() == other_cell.strip()
        for row in table
        for cell, other_cell in zip(cells, row, strict=False)
        if any(map(str.isalpha, cell)) and not is_quantity(cell)
    )


def _is_sample(names: list[str], table: list[list[str]]) -> bool:
    """Whether the detected header `names` is a sample with formatted or missing values."""
    value_count = sum(is_quantity(name) or is_missing_value(name) for name in names)
    return (
        count_numbers(names) < value_count
        and value_count >= find_mode(sum(map(is_quantity, cells)) for cells in table)
        and (value_count == len(names) or _has_recurring_text(names, table))
    )


def _is_subheader(cells: list[str], table: list[list[str]]) -> bool:
    """Whether `cells`, the row below the header, contains units or the second half of names."""
    return (
        not any(is_quantity(cell) or is_missing_value(cell) for cell in cells)
        and bool(table)
        and any(map(is_quantity, table[-1]))
        and not _has_recurring_text(cells, [row for row in table if row != cells])
    )


def check_summary_rows(sheet: Sheet, cells: TableCells) -> None:
    """Raise `InputError` at a total or mean that is marked in a text column.

    Such a word can also be a name or a class, so the row is not skipped.
    """
    for column, column_cells in cells.texts.items():
        distinct_cells = set(column_cells)
        if not (summary_words := set(filter(_SUMMARY.fullmatch, distinct_cells))):
            continue
        rows = [row for row, cell in enumerate(column_cells) if cell in summary_words]
        if 2 * len(distinct_cells) > len(column_cells) > _FOOTER_ROW_COUNT:
            footer_start = len(column_cells) - _FOOTER_ROW_COUNT
            rows = [
                row
                for row in rows
                if row >= footer_start or column_cells[row] not in ("Max", "Min")
            ]
        elif not _are_subtotals(cells.values, rows):
            continue
        if rows:
            raise InputError(
                f"{sheet.path}, row {cells.lines[rows[0]]}, {sheet.get_name(column)}: "
                f"{column_cells[rows[0]]!r} marks a summary of other rows. Remove the row, "
                "or if it is a sample, rename it."
            )


def _are_subtotals(values: np.ndarray, rows: list[int]) -> bool:
    """Whether each of `rows` is the sum or mean of the block of rows above it."""
    blocks = [(values[start + 1 : end], values[end]) for start, end in pairwise([-1, *rows])]
    blocks = [(block, row) for block, row in blocks if len(block) > 1]
    return 2 * len(blocks) >= len(rows) and all(
        np.allclose(row, block.sum(0), 1e-3, 0.005) or np.allclose(row, block.mean(0), 1e-3, 0.005)
        for block, row in blocks
    )
