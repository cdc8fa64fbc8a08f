"""Construction of a dataset from a table's parsed cells."""

from collections.abc import Callable, Sequence

import numpy as np

from qhybrid.data.labels import encode_labels, find_classes, find_missing_label
from qhybrid.data.samples import Dataset, LabeledSamples, SourceFormat, infer_white_level
from qhybrid.data.tables.cells import TableCells
from qhybrid.data.tables.columns import (
    find_columns,
    infer_image_side,
)
from qhybrid.data.tables.sheet import Sheet
from qhybrid.errors import InputError


def find_table_classes(
    sheet: Sheet, label_index: int, labels: Sequence[str], lines: Sequence[int]
) -> tuple[str, ...]:
    """Return the sorted classes, or raise `InputError` at a missing label or a rare class."""

    def locate_row(row_index: int) -> str:
        return f"{sheet.path}, row {lines[row_index]}"

    if (row_index := find_missing_label(labels)) is not None:
        raise InputError(
            f"{locate_row(row_index)}: the label, {sheet.get_name(label_index)}, is "
            f"{labels[row_index] or 'empty'}. Enter a label, or remove the row."
        )
    return find_classes(labels, sheet.path, locate_row, 3)


def build_dataset(
    sheet: Sheet,
    columns: Sequence[int],
    label_index: int,
    cells: TableCells,
    classes: tuple[str, ...],
    notes: Sequence[str],
    white_level_estimator: Callable[[np.ndarray], float | None] = infer_white_level,
) -> Dataset:
    """Shape `cells`, the values of `columns`, as images or features, and record their origin.

    Raises:
        InputError: Two of `columns` have the same name, or a label is not in `classes`.
    """
    names, label_name = tuple(map(sheet.get_name, columns)), sheet.get_name(label_index)
    find_columns(sheet, names)  # Raises for a duplicate name.
    values, white_level = cells.values, None
    if side := infer_image_side(names, values):
        values, white_level = values.reshape(-1, 1, side, side), white_level_estimator(values)
    input_description = f"{side}×{side} pixels" if side else f"{len(names)} features"
    notes = [
        f"Labels from {label_name}, and {input_description} from {names[0]} to {names[-1]}.",
        *notes,
    ]
    notes += ["The file is not UTF-8, and was read as Windows-1252."] * (sheet.encoding == "cp1252")
    origin = SourceFormat(
        white_level, sheet.names and names, label_name, tuple(notes), cells.decimal_mark
    )
    samples = LabeledSamples.from_numpy(values, encode_labels(cells.labels, classes, sheet.path))
    return Dataset(classes, samples, origin=origin)
