"""A table reader that reproduces run format 1, whose samples are verified by a hash.

This module contains only the behavior that has since changed: the default label column, the
excluded columns, the class names, the precision and the pixel range. No row below the header is
skipped.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from qhybrid.data.format1.images import infer_format1_white_level
from qhybrid.data.labels import normalize_class_name
from qhybrid.data.samples import Dataset
from qhybrid.data.tables.cells import read_cells
from qhybrid.data.tables.columns import find_empty_columns, resolve_columns, sort_pixel_columns
from qhybrid.data.tables.dataset import build_dataset, find_table_classes
from qhybrid.data.tables.label_column import raise_ambiguous_label
from qhybrid.data.tables.sheet import LABEL_NAMES, Sheet, is_numeric, normalize_name
from qhybrid.errors import InputError

_ROW_INDEX_NAMES = ("", "id", "index", "unnamed: 0", "imageid")


def read_format1_table(
    path: Path, label_column: str | None, ignore_columns: Sequence[str]
) -> Dataset:
    """Return the columns, uint8 or float32 values, classes and origin that format 1 read.

    Raises:
        InputError: The file cannot be read as a labeled table.
    """
    expected_names = [
        name for name in (label_column, *ignore_columns) if name and not name.isdecimal()
    ]
    sheet = Sheet.open(path, expected_names)
    excluded_columns = set(resolve_columns(sheet, ignore_columns)) | find_empty_columns(sheet)
    keys = map(normalize_name, sheet.names or ())
    index_columns = {
        column
        for column, key in enumerate(keys)
        if key in _ROW_INDEX_NAMES and (key or column == 0)
    }
    if label_column is None:
        label_index = _infer_label(sheet, excluded_columns | index_columns)
    else:
        [label_index] = resolve_columns(sheet, [label_column])
    index_columns = index_columns - excluded_columns - {label_index}
    excluded_columns |= {label_index, *index_columns}
    if not (columns := [column for column in range(sheet.width) if column not in excluded_columns]):
        raise InputError(f"{path} has no column other than the label column.")
    columns = sort_pixel_columns(sheet, columns)
    cells = read_cells(sheet, columns, [label_index], dtype=np.float32)
    cells = replace(cells, labels=list(map(normalize_class_name, cells.texts[label_index])))
    classes = find_table_classes(sheet, label_index, cells.labels, cells.lines)
    notes = [
        f"Excluded {sheet.get_name(column)}, which is a row index." for column in index_columns
    ]
    return build_dataset(
        sheet, columns, label_index, cells, classes, notes, infer_format1_white_level
    )


def _infer_label(sheet: Sheet, excluded_columns: set[int]) -> int:
    """Return the one column with a name in LABEL_NAMES, or else the one that contains text."""
    columns = [column for column in range(sheet.width) if column not in excluded_columns]
    rows = [cells for _, cells in islice(sheet.iter_rows(), 20) if len(cells) >= sheet.width]
    label_candidates = [
        column for column in columns if normalize_name(sheet.get_name(column)) in LABEL_NAMES
    ]
    text_columns = [
        column
        for column in columns
        if 2 * sum(is_numeric(cells[column]) for cells in rows) < len(rows)
    ]
    if len(candidates := label_candidates or text_columns) != 1:
        raise_ambiguous_label(sheet, candidates)
    return candidates[0]
