"""Lookup of a table's columns by name or index, and recognition of pixel columns."""

import math
import re
from collections.abc import Sequence
from itertools import islice

import numpy as np

from qhybrid.data.tables.sheet import Sheet, normalize_name
from qhybrid.errors import InputError
from qhybrid.utils.sorting import compute_natural_sort_key

_MIN_IMAGE_SIDE = 8
_MAX_LISTED_NAMES = 12


def split_words(name: str) -> list[str]:
    """Return the lower-case words of a snake-case, camel-case or spaced name, without digits."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def compute_compact_name(name: str) -> str:
    """Return a key without whitespace, underscores or the # of a commented header."""
    return re.sub(r"^#(?=.)|[\s_]", "", normalize_name(name))


def find_columns(sheet: Sheet, names: Sequence[str]) -> list[int]:
    """Return the index of each of `names`, or raise `InputError` unless it has exactly one."""
    columns_by_name: dict[str, list[int]] = {}
    columns_by_compact_name: dict[str, list[int]] = {}
    for column in range(sheet.width):
        columns_by_name.setdefault(normalize_name(sheet.get_name(column)), []).append(column)
        columns_by_compact_name.setdefault(compute_compact_name(sheet.get_name(column)), []).append(
            column
        )
    columns = []
    for name in names:
        matches = columns_by_name.get(normalize_name(name)) or columns_by_compact_name.get(
            compute_compact_name(name), []
        )
        if len(matches) > 1:
            raise InputError(
                f"{sheet.path} has {len(matches)} columns named {name!r}. Rename them."
            )
        if not matches:
            raise InputError(
                f"{sheet.path} has no column {name!r}. It has "
                f"{format_column_names(sheet, range(sheet.width))}."
                if sheet.names
                else f"{sheet.path} has no header, so the column {name!r} cannot be found."
            )
        columns += matches
    return columns


def resolve_columns(sheet: Sheet, selectors: Sequence[str]) -> list[int]:
    """Return the index of each selector, which is a name or else a 1-based column index."""
    header = set(sheet.names or ())
    numeric_selectors = {
        selector
        for selector in selectors
        if selector.isdecimal() and 0 < int(selector) <= sheet.width
    } - header
    named_columns = iter(
        find_columns(
            sheet, [selector for selector in selectors if selector not in numeric_selectors]
        )
    )
    return [
        int(selector) - 1 if selector in numeric_selectors else next(named_columns)
        for selector in selectors
    ]


def format_column_names(sheet: Sheet, columns: Sequence[int]) -> str:
    """Join the names of the leading `columns`, for a message."""
    joined_names = ", ".join(map(sheet.get_name, columns[:_MAX_LISTED_NAMES]))
    return joined_names + ", …" * (len(columns) > _MAX_LISTED_NAMES)


def find_empty_columns(sheet: Sheet) -> set[int]:
    """Return the columns that have neither a name nor a value in the leading rows."""
    rows = [cells for _, cells in islice(sheet.iter_rows(), 20) if len(cells) >= sheet.width]
    table = [*rows, *filter(None, [sheet.names])]
    return {
        column for column in range(sheet.width) if not any(cells[column].strip() for cells in table)
    }


def sort_pixel_columns(sheet: Sheet, columns: list[int]) -> list[int]:
    """Apply `sort_numbered_columns` if there are enough columns for an image."""
    return columns if len(columns) < _MIN_IMAGE_SIDE**2 else sort_numbered_columns(sheet, columns)


def sort_numbered_columns(sheet: Sheet, columns: list[int]) -> list[int]:
    """Sort `columns` by numeric suffix if their names have one stem, as in pixel2, pixel10."""
    keys = {column: normalize_name(sheet.get_name(column)) for column in columns}
    if len(_find_stems(list(keys.values()))) > 1:
        return columns
    return sorted(columns, key=lambda column: compute_natural_sort_key(keys[column]))


def infer_image_side(names: Sequence[str], values: np.ndarray | None = None) -> int | None:
    """Return the side of the square image that the columns form, or None if they are features.

    `names` must have one stem. Either it must mean "pixel", or `values` must be integers 0 to 255.
    """
    side, stems = math.isqrt(len(names)), _find_stems(names)
    if side < _MIN_IMAGE_SIDE or side**2 != len(names) or len(stems) > 1:
        return None
    if stems <= {"pixel", "pix", "px"}:
        return side
    if values is None:
        return None
    is_bytes = values.dtype == np.uint8 or np.array_equal(values, values.clip(0, 255).round())
    return side if is_bytes else None


def _find_stems(names: Sequence[str]) -> set[str]:
    return {re.sub(r"[\d\W_]", "", name).lower() for name in names}


def get_header_name(sheet: Sheet, column: int) -> str:
    """Return the column's name, or "" for the unnamed first column that contains a row index."""
    return sheet.names[0] if sheet.names and column == 0 else sheet.get_name(column)
