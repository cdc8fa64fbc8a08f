"""Parsing of a table's cells, with a point or a comma as the decimal mark."""

import re
from array import array
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

import numpy as np

from qhybrid.data.tables.pixel_rows import read_pixel_rows
from qhybrid.data.tables.sheet import Sheet, SheetRow, is_numeric
from qhybrid.errors import InputError


def _compile_number_pattern(mark: str, separator: str) -> re.Pattern[str]:
    integer = rf"[1-9]\d{{0,2}}([{separator}'’\s]\d{{3}})+|\d*"  # noqa: RUF001
    return re.compile(rf"[-+−]?({integer})(\{mark}\d*)?(?<=[\d{mark}])([eE][-+]?\d+)?")


_NUMBER_PATTERNS = {".": _compile_number_pattern(".", ","), ",": _compile_number_pattern(",", ".")}
_UNIT = re.compile(r"^([-+−(]?)\s*([$€£¥₹])\s*|\s*([%$€£¥₹])(?=\)?$)")
_ACCOUNTING_NEGATIVE = re.compile(r"\(([\d.,].*)\)|([\d.,].*)-")
_FULL_WIDTH_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_MISSING_VALUES = ("na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", ".")
_BATCH_CELL_COUNT = 2**13
_MAX_MAGNITUDE = float(np.finfo(np.float32).max)


@dataclass(frozen=True, eq=False)
class TableCells:
    """The parsed rows of a table.

    Attributes:
        values: (rows, columns); uint8 if every cell is a byte, and otherwise floating point.
        texts: The unparsed cells of other columns, by column index.
        lines: The 1-based line number of each row.
        decimal_mark: The decimal mark, if the file determines one.
        labels: The label of each row, once a label column is chosen.
    """

    values: np.ndarray
    texts: dict[int, list[str]]
    lines: Sequence[int]
    decimal_mark: str | None = None
    labels: list[str] = field(default_factory=list)


def split_unit(cell: str) -> tuple[str, str]:
    """Return `cell` with a leading sign and no unit, and its percent or currency symbol or ""."""
    text, unit = cell.strip(), ""
    if not text.isascii():
        text = text.translate(_FULL_WIDTH_TO_ASCII)
    if match := _UNIT.search(text):
        text = text[: match.start()] + (match[1] or "") + text[match.end() :]
        unit = match[2] or match[3]
    if match := _ACCOUNTING_NEGATIVE.fullmatch(text):
        text = f"-{match[1] or match[2]}"
    return text, unit


def is_quantity(cell: str) -> bool:
    """Whether `cell` is a number, with or without a percent or currency symbol."""
    return is_numeric(cell) or is_numeric(split_unit(cell)[0])


def is_missing_value(cell: str) -> bool:
    """Whether `cell` is a placeholder for a missing value, such as NA."""
    return cell.strip().lower() in _MISSING_VALUES


def read_cells(
    sheet: Sheet,
    columns: Sequence[int],
    text_columns: Collection[int],
    default_mark: str | None = None,
    dtype: type[np.floating] = np.float64,
) -> TableCells:
    """Parse `columns` as bytes or else as `dtype`, and collect the cells of `text_columns`.

    `default_mark` is the decimal mark of a file whose cells do not determine one.

    Raises:
        InputError: A row has an incorrect cell count, or a cell of `columns` is not one number.
    """
    with suppress(ValueError):  # Some cell is not an integer from 0 to 255.
        return TableCells(*read_pixel_rows(sheet, columns, text_columns))
    parser, rows = _NumberParser(sheet, columns, default_mark), sheet.iter_rows()
    values, line_numbers = bytearray(), array("q")
    texts: dict[int, list[str]] = {column: [] for column in text_columns}
    while batch := list(islice(rows, _BATCH_CELL_COUNT // sheet.width + 1)):
        for line, cells in batch:
            if len(cells) != sheet.width and (
                len(cells) < sheet.width or any(map(str.strip, cells[sheet.width :]))
            ):
                raise InputError(
                    f"{sheet.path}, row {line}: expected {sheet.width} cells; got {len(cells)}. "
                    "Correct or remove the row."
                )
            line_numbers.append(line)
        for column, column_cells in texts.items():
            column_cells += [cells[column] for _, cells in batch]
        values += parser.parse_rows(batch).astype(dtype).tobytes()
    decimal_mark = min(parser.marks) if len(parser.marks) == 1 else None
    return TableCells(
        np.frombuffer(values, dtype).reshape(len(line_numbers), len(columns)),
        texts,
        line_numbers,
        decimal_mark,
    )


class _NumberParser:
    """Resolves 1.234 and 1,234 by the decimal mark of the file's other cells."""

    def __init__(self, sheet: Sheet, columns: Sequence[int], default_mark: str | None) -> None:
        self._sheet, self._columns, self._default_mark = sheet, columns, default_mark
        self._units: defaultdict[int, set[str]] = defaultdict(set)
        self._has_unitless_batch = False

    def parse_rows(self, rows: list[SheetRow]) -> np.ndarray:
        """Return flat float64 values. NumPy parses the batch unless some cell is formatted."""
        text = ";".join([cells[column] for _, cells in rows for column in self._columns])
        if self.marks <= {"."} or (self.marks == {","} and "." not in text):
            with suppress(ValueError):
                text = text.replace(",", ".") if "," in self.marks else text
                # With the added cell, a single empty cell is an error instead of an empty line.
                values = np.loadtxt([f"{text};0"], comments=None, delimiter=";", ndmin=1)[:-1]
                if (
                    len(values) == len(rows) * len(self._columns)
                    and abs(values).max() <= _MAX_MAGNITUDE
                    and not any("%" in units for units in self._units.values())
                ):
                    self._has_unitless_batch = True
                    return values
        numbers = (
            self._parse_cell(cells[column].strip(), line, column)
            for line, cells in rows
            for column in self._columns
        )
        return np.fromiter(numbers, np.float64)

    @cached_property
    def marks(self) -> set[str]:
        """The decimal marks that some cell requires, or else those that the dialect suggests."""
        sheet, marks = self._sheet, set[str]()
        if sheet.delimiter == "," and not sheet.has_quotation_marks():
            return {"."}
        has_comma, point_columns, no_point_columns = False, set[int](), set[int]()
        for _, cells in sheet.iter_rows():
            if not any(mark in "".join(cells) for mark in _NUMBER_PATTERNS.keys() - marks):
                no_point_columns.update(() if marks else range(len(self._columns)))
                continue
            selected_cells = [cells[column] for column in self._columns if column < len(cells)]
            has_comma = has_comma or "," in "".join(selected_cells)
            for index, cell in enumerate(selected_cells):
                (point_columns if "." in cell else no_point_columns).add(index)
                if ("," in cell and "," not in marks) or ("." in cell and "." not in marks):
                    number = split_unit(cell)[0]
                    valid_marks = [
                        mark
                        for mark, pattern in _NUMBER_PATTERNS.items()
                        if pattern.fullmatch(number)
                    ]
                    marks.update(valid_marks if len(valid_marks) == 1 else ())
        if marks or sheet.delimiter != ";":
            return marks or set(self._default_mark or "")
        # Semicolons imply decimal commas, so 1.250 in a column with 950 may be an integer.
        implied_marks = "," if has_comma else ",." if point_columns & no_point_columns else ""
        return set(self._default_mark or implied_marks)

    def _parse_cell(self, cell: str, line: int, column: int) -> float:
        number, unit = split_unit(cell)
        candidates = {}
        for mark, pattern in _NUMBER_PATTERNS.items():
            if pattern.fullmatch(number):
                digits = re.sub(rf"[^-+\deE{mark}]", "", number.replace("−", "-"))
                with suppress(ValueError):
                    candidates[mark] = float(digits.replace(mark, "."))
        if len(set(candidates.values())) > 1:
            marks = self.marks or ({"."} if "." in number else candidates.keys())
            candidates = {mark: candidates[mark] for mark in marks}
        values = sorted(set(candidates.values()))
        if len(values) == 1 and abs(values[0]) <= _MAX_MAGNITUDE:
            if values[0] == 0 or self._record_unit(column, unit):
                return values[0] / 100 if unit == "%" else values[0]
            error_message = (
                f"{cell} has a different unit from the preceding cells. Use one unit per column."
            )
        elif len(values) > 1:
            error_message = (
                f"{cell} could be {values[0]:g} or {values[1]:g}. Use one decimal mark "
                "throughout, and no thousands separator."
            )
        elif not cell:
            error_message = "the cell is empty. Enter a value, or remove the row."
        else:
            error_message = (
                f"expected a number; got {cell[:40]!r}. Correct it, or if the column is not a "
                "feature, name it in --ignore-columns."
            )
        name = self._sheet.get_name(column)
        raise InputError(f"{self._sheet.path}, row {line}, {name}: {error_message}")

    def _record_unit(self, column: int, unit: str) -> bool:
        """Return whether `column` still has one unit. A currency symbol may be omitted."""
        units = self._units[column]
        units.add(unit)
        if "%" in units:
            return len(units) == 1 and not self._has_unitless_batch
        return len(units - {""}) <= 1
