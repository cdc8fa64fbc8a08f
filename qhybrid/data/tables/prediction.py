"""Reading a table of prediction inputs, with the columns of a run's training table."""

import re
from dataclasses import replace
from pathlib import Path

from qhybrid.data.samples import SourceFormat
from qhybrid.data.tables.cells import TableCells, read_cells
from qhybrid.data.tables.columns import (
    compute_compact_name,
    find_columns,
    find_empty_columns,
    get_header_name,
    sort_numbered_columns,
)
from qhybrid.data.tables.sample_rows import check_summary_rows, open_sheet
from qhybrid.data.tables.screening import (
    find_named_identifiers,
)
from qhybrid.data.tables.sheet import LABEL_NAMES, Sheet
from qhybrid.errors import InputError


def read_prediction_rows(path: Path, origin: SourceFormat, feature_count: int) -> TableCells:
    """Read `feature_count` values from each row, from `origin.columns` if that is set.

    Returns:
        Float64 or uint8 values (rows, feature_count), and labels, or "" without a label column.

    Raises:
        InputError: A column is missing, or a cell cannot be parsed.
    """
    sheet = open_sheet(path, origin.columns or ())
    keys = [compute_compact_name(sheet.get_name(column)) for column in range(sheet.width)]
    label_keys = [compute_compact_name(origin.label_column or ""), *LABEL_NAMES]
    label_index = next((keys.index(key) for key in label_keys if key in keys), None)
    is_positional = all(re.fullmatch(r"column \d+", name) for name in origin.columns or ())
    if origin.columns and not is_positional:
        columns = find_columns(sheet, origin.columns)
    elif sheet.names is None and sheet.width == feature_count:
        columns, label_index = list(range(feature_count)), None
    elif origin.columns and sheet.names is None:
        lacks_last_label = origin.label_column == f"column {sheet.width + 1}"
        if origin.table_width not in (None, sheet.width + lacks_last_label, sheet.width):
            raise InputError(
                f"{path} has {sheet.width} columns and no header. Expected only the "
                f"{feature_count} feature columns, or all {origin.table_width} columns of the "
                "training table."
            )
        columns = find_columns(sheet, origin.columns)
    else:
        columns = _find_unnamed_features(sheet, label_index, feature_count)
    text_columns = ({0} - set(columns)) | (set() if label_index is None else {label_index})
    cells = read_cells(sheet, columns, text_columns, origin.decimal_mark)
    check_summary_rows(sheet, cells)
    return replace(
        cells, labels=[""] * len(cells.lines) if label_index is None else cells.texts[label_index]
    )


def _find_unnamed_features(sheet: Sheet, label_index: int | None, feature_count: int) -> list[int]:
    """Return the `feature_count` feature columns for a run trained without column names."""
    excluded_columns = {label_index} | find_empty_columns(sheet)
    columns = [column for column in range(sheet.width) if column not in excluded_columns]
    identifiers = find_named_identifiers(sheet, columns)
    if len(columns) != feature_count or any(
        get_header_name(sheet, column).lower() in ("", "id", "index") for column in identifiers
    ):
        columns = [column for column in columns if column not in identifiers]
    if len(columns) != feature_count:
        raise InputError(
            f"{sheet.path}: expected {feature_count} columns of values, excluding any named label; "
            f"got {len(columns)}."
        )
    return sort_numbered_columns(sheet, columns)
