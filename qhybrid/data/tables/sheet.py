"""The dialect, header and rows of a CSV or TSV file.

Format 1 depends on this behavior, so corrections to it belong in `sample_rows.py`.
"""

import csv
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import dropwhile, islice
from operator import sub
from pathlib import Path
from statistics import multimode

from qhybrid.errors import InputError
from qhybrid.utils.encoding import detect_encoding

MAX_FILE_BYTES = 4 * 2**30
LABEL_NAMES = ("label", "labels", "class", "target")
_DELIMITERS = "\t;|,"  # By preference, since a comma may be a decimal mark.
PREVIEW_ROW_COUNT = 120
_NUMERIC_CELL = re.compile(r"[-+−]?[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?")  # noqa: RUF001

SheetRow = tuple[int, list[str]]
"""A row's 1-based line number, and its cells."""


@lru_cache(4096)
def normalize_name(name: str) -> str:
    """Return `name` with its letter case, whitespace and Unicode composition normalized."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


@lru_cache(4096)
def is_numeric(cell: str) -> bool:
    """Whether `cell` is a number, with any decimal mark and thousands separators."""
    return bool(_NUMERIC_CELL.fullmatch(cell.strip()))


@dataclass(frozen=True)
class Sheet:
    """A delimited text file.

    Attributes:
        path: The file.
        encoding: Its character encoding.
        delimiter: The character between cells.
        names: The column names, or None if there is no header.
        width: The column count.
        start: The 1-based line number of the first data row.
    """

    path: Path
    encoding: str
    delimiter: str
    names: tuple[str, ...] | None = None
    width: int = 0
    start: int = 1

    @classmethod
    def open(cls, path: Path, expected_names: Iterable[str] = ()) -> Sheet:
        """Detect the dialect and the header, skipping only title rows and empty rows.

        A row that contains all of `expected_names` is the header, even if they are numbers.

        Raises:
            InputError: The file is empty, exceeds `MAX_FILE_BYTES`, or has no data row.
        """
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over {MAX_FILE_BYTES >> 30} GiB, which is the limit.")
        encoding = detect_encoding(path)
        sheet = max(
            (cls(path, encoding, delimiter) for delimiter in _DELIMITERS), key=_score_delimiter
        )
        if not (rows := list(islice(sheet.iter_rows(), PREVIEW_ROW_COUNT))):
            raise InputError(f"{path} is empty. Expected a table.")
        rows = (
            list(dropwhile(lambda row: _is_title(row[1], 2), rows))
            if measure_width(rows[-1][1]) > 1
            else rows
        )
        lines, table = [line for line, _ in rows], [cells for _, cells in rows]
        width = find_mode(measure_width(cells) for cells in table)
        if (
            header_index := _find_header(table, width, set(map(normalize_name, expected_names)))
        ) is None:
            first_index = next(
                index for index, cells in enumerate(table) if not _is_title(cells, width)
            )
            return replace(sheet, width=width, start=lines[first_index])
        if header_index == len(table) - 1:
            raise InputError(f"{path} has a header and no rows.")
        names = tuple(
            map(str.strip, table[header_index][: max(width, measure_width(table[header_index]))])
        )
        return replace(sheet, names=names, width=len(names), start=lines[header_index] + 1)

    def get_name(self, column: int) -> str:
        """Return the name of `column`, or "column N" with its 1-based index if it has none."""
        return (self.names and self.names[column]) or f"column {column + 1}"

    def iter_lines(self) -> Iterator[tuple[int, str]]:
        """Yield the non-empty lines from `start`, with their line numbers."""
        with self.path.open(encoding=self.encoding, errors="replace") as file:
            for line_number, line in enumerate(file, 1):
                if line_number >= self.start and line.strip(f' \n\t"{self.delimiter}'):
                    yield line_number, line

    def has_quotation_marks(self) -> bool:
        """Whether any line from `start` contains a double quotation mark."""
        return any('"' in line for _, line in Sheet.iter_lines(self))

    def iter_rows(self) -> Iterator[SheetRow]:
        """Yield the non-empty rows from `start`."""
        with self.path.open(encoding=self.encoding, newline="") as file:
            reader = csv.reader(file, delimiter=self.delimiter, skipinitialspace=True, strict=True)
            last_line = 0
            try:
                for cells in reader:
                    if reader.line_num > last_line + 1 and self._has_embedded_row(cells):
                        raise csv.Error("a quotation mark is not closed")
                    if (last_line := reader.line_num) >= self.start and any(map(str.strip, cells)):
                        yield last_line, cells
            except csv.Error as error:
                raise InputError(
                    f"{self.path}, row {last_line + 1}: {error}. Check its quotation marks."
                ) from None
            except UnicodeError:
                raise InputError(f"{self.path} mixes encodings. Save it as CSV UTF-8.") from None

    def _has_embedded_row(self, cells: list[str]) -> bool:
        delimiter_counts = (
            cell.count(self.delimiter) for cell in cells if "\n" in cell or "\r" in cell
        )
        return self.width > 2 and max(delimiter_counts, default=0) >= self.width - 1


def _score_delimiter(sheet: Sheet) -> int:
    """Count the leading rows of equal width, below the last row without the delimiter.

    `csv.Sniffer` counts titles and notes too, and so fails on short tables.
    """
    lines = (line for _, line in islice(sheet.iter_lines(), PREVIEW_ROW_COUNT))
    try:
        widths = [len(cells) for cells in csv.reader(lines, delimiter=sheet.delimiter)]
    except csv.Error:
        return 0
    footer_count = len(widths)
    while widths and widths[-1] < 2:
        widths.pop()
    footer_count -= len(widths)
    delimited_widths = widths[
        max((index + 1 for index, width in enumerate(widths) if width < 2), default=0) :
    ]
    return (
        delimited_widths.count(find_mode(delimited_widths))
        if len(delimited_widths) > footer_count
        else 0
    )


def find_mode(counts: Iterable[int]) -> int:
    """Return the mode of the second half of `counts`, which excludes title rows."""
    return max(multimode(_get_second_half(list(counts))))


def _get_second_half[T](rows: list[T]) -> list[T]:
    return rows[len(rows) // 2 :]


def measure_width(cells: list[str]) -> int:
    """Return the count of `cells` without trailing empty ones."""
    return 1 + next(index for index in reversed(range(len(cells))) if cells[index].strip())


def count_numbers(cells: list[str]) -> int:
    """Return the number of numeric `cells`."""
    return sum(map(is_numeric, cells))


def _count_nonempty_cells(cells: list[str]) -> int:
    return sum(map(bool, map(str.strip, cells)))


def _count_text_cells(cells: list[str]) -> int:
    return _count_nonempty_cells(cells) - count_numbers(cells)


def _find_typical_counts(table: list[list[str]]) -> tuple[int, int]:
    """Return the modal counts of numeric and of text cells in the second half of `table`."""
    rows = _get_second_half(table)
    number_counts = list(map(count_numbers, rows))
    text_counts = map(sub, map(_count_nonempty_cells, rows), number_counts, strict=True)
    return max(multimode(number_counts)), max(multimode(text_counts))


def _is_title(cells: list[str], width: int) -> bool:
    return not count_numbers(cells) and measure_width(cells) < width


def _find_header(table: list[list[str]], width: int, expected_names: set[str]) -> int | None:
    """Return the index of the header in `table`, or None if there is no header."""
    for index, cells in enumerate(table if expected_names else ()):
        if set(map(normalize_name, cells)) >= expected_names and (len(cells) > 1 or width == 1):
            return index
    number_count, text_count = _find_typical_counts(table)
    complete_rows = (
        index
        for index, row in enumerate(table)
        if count_numbers(row) >= number_count and measure_width(row) >= width
    )
    data_index = next(complete_rows, len(table) - 1)
    candidates = [
        index
        for index, cells in enumerate(table[: data_index if number_count else 1])
        if (_count_text_cells(cells) > max(text_count, count_numbers(cells)) or not number_count)
        and 2 * (_count_text_cells(cells) + count_numbers(cells)) > number_count + text_count
    ]
    if candidates:
        return max(
            candidates,
            key=lambda index: min(_count_text_cells(table[index]), number_count + text_count),
        )
    return data_index if _is_numeric_header(table[data_index:]) else None


def _is_numeric_header(table: list[list[str]]) -> bool:
    """Whether the first row has one of LABEL_NAMES, or consecutive integers as pandas writes."""
    first_row, *later_rows = (list(map(normalize_name, cells)) for cells in table)
    values = {cell for row in later_rows for cell in row}
    if any(name in LABEL_NAMES and name not in values for name in first_row) and later_rows:
        return True
    numeric_names = [cell for cell in first_row if is_numeric(cell)]
    first_number = int(numeric_names[:1] == ["1"])
    is_conclusive = len(numeric_names) >= (16 if first_number else 4) or (
        not first_number and "." in "".join(values)
    )
    is_consecutive = len(numeric_names) > 1 and numeric_names == [
        str(first_number + index) for index in range(len(numeric_names))
    ]
    repeated_text = (values & set(first_row)) - set(numeric_names) - {""}
    return is_consecutive and is_conclusive and not repeated_text
