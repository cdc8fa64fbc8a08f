"""A vectorized parser for rows of integers from 0 to 255.

Pixel tables have tens of millions of cells, on which `numpy.loadtxt` is slower than pandas, and
pandas and pyarrow need more time and memory than this parser.
"""

from array import array
from collections.abc import Collection, Sequence
from itertools import islice

import numpy as np

from qhybrid.data.tables.sheet import Sheet

_NEWLINE = ord("\n")
_BATCH_CELL_COUNT = 2**16  # Small enough for a batch to fit in the CPU cache.


def read_pixel_rows(
    sheet: Sheet, columns: Sequence[int], text_columns: Collection[int]
) -> tuple[np.ndarray, dict[int, list[str]], Sequence[int]]:
    """Return uint8 values (rows, columns), the cells of `text_columns`, and the line numbers.

    Raises:
        ValueError: A cell within the range of `columns` is not a byte, or is in `text_columns`.
    """
    first_column, last_column, delimiter = min(columns), max(columns), sheet.delimiter
    width, suffix_count = last_column + 1 - first_column, sheet.width - 1 - last_column
    if any(first_column <= column <= last_column for column in text_columns):
        raise ValueError
    values, line_numbers, lines = bytearray(), array("q"), sheet.iter_lines()
    texts: dict[int, list[str]] = {column: [] for column in text_columns}
    while batch := list(islice(lines, _BATCH_CELL_COUNT // width + 1)):
        rows = []
        for line_number, line in batch:
            *prefix, remainder = line.rstrip("\n").split(delimiter, first_column)
            row, *suffix = remainder.rsplit(delimiter, suffix_count)
            if (
                len(other_cells := list(map(_strip_quotes, prefix + suffix)))
                != first_column + suffix_count
            ):
                raise ValueError
            rows.append(row)
            line_numbers.append(line_number)
            for column, cells in texts.items():
                cells.append(other_cells[column - width * (column > last_column)])
        values += _parse_bytes(rows, delimiter, width).data
    table = np.frombuffer(values, np.uint8).reshape(len(line_numbers), width)
    offsets = np.subtract(columns, first_column)
    if not np.array_equal(offsets, range(width)):
        table = table[:, offsets]
    return table, texts, line_numbers


def _strip_quotes(cell: str) -> str:
    cell = cell.lstrip(" ")
    content = cell[1:-1] if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell
    if '"' in content:
        raise ValueError
    return content


def _parse_bytes(rows: list[str], delimiter: str, width: int) -> np.ndarray:
    """Compute the number that would end at each character, and select those at delimiters."""
    joined_rows = "\n".join(["\n\n", *rows, ""])
    if " " in joined_rows:
        joined_rows = joined_rows.replace(f"{delimiter} ", delimiter).replace("\n ", "\n")
    text = np.frombuffer(joined_rows.encode(), np.uint8)
    digits = text - ord("0")
    is_digit = digits < 10
    digits *= is_digit
    ones, tens, hundreds = (slice(2 - power, -1 - power) for power in range(3))
    numbers = (digits[hundreds] * is_digit[tens]) * np.uint16(100) + (
        digits[tens] * np.uint8(10) + digits[ones]
    )
    is_end = ~is_digit[3:]
    is_invalid = is_end & (
        ~is_digit[ones] | ((text[3:] != ord(delimiter)) & (text[3:] != _NEWLINE))
    )
    is_too_long = is_digit[3:] & is_digit[ones] & is_digit[tens] & is_digit[hundreds]
    end_indices = np.flatnonzero(is_end).reshape(len(rows), width)
    values = numbers.take(end_indices)
    if (
        is_invalid.any()
        or is_too_long.any()
        or values.max() > 255
        or (text[3:][end_indices[:, -1]] != _NEWLINE).any()
    ):
        raise ValueError
    return values.astype(np.uint8)
