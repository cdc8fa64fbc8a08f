"""Reading a training table as labels and either pixels or features."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from qhybrid.data.labels import normalize_labels
from qhybrid.data.samples import Dataset, SourceFormat
from qhybrid.data.tables.cells import TableCells, read_cells
from qhybrid.data.tables.columns import (
    find_empty_columns,
    get_header_name,
    infer_image_side,
    resolve_columns,
    sort_pixel_columns,
)
from qhybrid.data.tables.dataset import build_dataset, find_table_classes
from qhybrid.data.tables.label_column import (
    check_default_label,
    find_named_label,
    raise_ambiguous_label,
)
from qhybrid.data.tables.sample_rows import SampleSheet, check_summary_rows, open_sheet
from qhybrid.data.tables.screening import (
    ColumnFinding,
    find_named_identifiers,
    screen_label_copy,
    screen_numbers,
    screen_text,
)
from qhybrid.data.tables.sheet import Sheet
from qhybrid.errors import InputError
from qhybrid.utils.memory import require_memory

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".data")
_MAX_REPORTED_COLUMNS = 5

type _Findings = dict[int, ColumnFinding | None]


@dataclass(frozen=True)
class _ColumnRoles:
    """Column indices by role, as determined from the options, the header and the leading rows.

    Attributes:
        label_index: The label column, or None if it must be inferred from the cells.
        forced_columns: The columns in `feature_columns`, which are not screened.
        text_columns: The columns whose cells are mostly not numbers.
        unparsed_columns: The label column, `text_columns` and possible identifiers, read as text.
        numeric_columns: The columns to parse as numbers.
    """

    label_index: int | None
    forced_columns: set[int]
    text_columns: set[int]
    unparsed_columns: set[int]
    numeric_columns: set[int]


def read_table(
    path: Path,
    label_column: str | None,
    ignore_columns: Sequence[str],
    feature_columns: Sequence[str] = (),
) -> Dataset:
    """Read a CSV or TSV file with one sample in each row.

    Args:
        path: The file.
        label_column: A column name or a 1-based index, or None to infer it.
        ignore_columns: The columns to exclude.
        feature_columns: The columns to include even if they resemble identifiers or labels.

    Returns:
        Float64 features (rows, columns), or uint8 or float32 pixels (rows, 1, side, side).

    Raises:
        InputError: A cell cannot be parsed, or the role of a column is ambiguous.
    """
    label_selectors = [] if label_column is None else [label_column]
    sheet = _open_table(path, [*label_selectors, *ignore_columns, *feature_columns])
    roles = _assign_roles(sheet, label_selectors, ignore_columns, feature_columns)
    parsed_columns = sort_pixel_columns(sheet, sorted(roles.numeric_columns))
    # Totals are often marked in the first column, even if that is ignored.
    cells = _read_columns(
        sheet, parsed_columns, roles.unparsed_columns | ({0} - roles.numeric_columns)
    )
    check_summary_rows(sheet, cells)

    findings = _screen_unparsed_columns(sheet, cells, roles)
    label_index = roles.label_index
    if label_index is None:
        label_index = _infer_text_label(sheet, roles.text_columns, findings)
        del findings[label_index]
    labels, label_notes = normalize_labels(cells.texts[label_index])
    class_indices = _encode_text(labels)
    findings |= _find_unparsed_label_copies(sheet, cells, roles, label_index, class_indices)
    if unresolved_columns := [column for column, finding in findings.items() if finding is None]:
        # These columns are features. For text, parsing raises an error that names the cell.
        parsed_columns = sort_pixel_columns(sheet, sorted([*parsed_columns, *unresolved_columns]))
        cells = _read_columns(sheet, parsed_columns, ())

    features = _select_screened_features(sheet, cells.values, parsed_columns, roles.forced_columns)
    if label_column is None:
        check_default_label(sheet, label_index, class_indices, features)
    classes = find_table_classes(sheet, label_index, labels, cells.lines)
    findings |= _screen_features(sheet, features, label_index, class_indices)
    exclusions = {column: finding for column, finding in sorted(findings.items()) if finding}
    _check_findings(sheet, exclusions, roles.text_columns)

    columns = sort_pixel_columns(
        sheet, [column for column in parsed_columns if column not in exclusions]
    )
    notes = _describe_exclusions(sheet, exclusions, roles.text_columns)
    notes += label_notes + sheet.describe_skipped_rows()
    values = _select_values(sheet, cells.values, parsed_columns, columns)
    cells = replace(cells, values=values, labels=labels)
    dataset = build_dataset(sheet, columns, label_index, cells, classes, notes)
    return replace(dataset, origin=_complete_origin(sheet, columns, dataset.origin))


def _open_table(path: Path, selectors: Sequence[str]) -> SampleSheet:
    """Open a table whose header contains the `selectors` that are names."""
    sheet = open_sheet(path, [name for name in selectors if name and not name.isdecimal()])
    if sheet.width < 2:
        raise InputError(
            f"{path} has one column. Expected labels and values, separated by commas, semicolons, "
            "tabs or vertical bars."
        )
    return sheet


def _assign_roles(
    sheet: SampleSheet,
    label_selectors: Sequence[str],
    ignore_columns: Sequence[str],
    feature_columns: Sequence[str],
) -> _ColumnRoles:
    excluded_columns = set(resolve_columns(sheet, ignore_columns)) | find_empty_columns(sheet)
    forced_columns = set(resolve_columns(sheet, feature_columns))
    label_index = next(iter(resolve_columns(sheet, label_selectors)), None)
    if conflicts := forced_columns & {*excluded_columns, label_index}:
        raise InputError(
            f"Invalid feature_columns: {sheet.get_name(min(conflicts))} is empty, the label_column "
            "or one of ignore_columns. Assign each column one role."
        )
    candidates = [
        column
        for column in range(sheet.width)
        if column not in excluded_columns and column not in forced_columns
    ]
    if label_index is None:
        label_index = find_named_label(sheet, candidates)
    text_columns = {column for column in candidates if sheet.is_text_column(column)}
    unparsed_columns = text_columns | find_named_identifiers(sheet, candidates)
    unparsed_columns |= set() if label_index is None else {label_index}
    return _ColumnRoles(
        label_index,
        forced_columns,
        text_columns,
        unparsed_columns,
        {*candidates, *forced_columns} - unparsed_columns,
    )


def _screen_unparsed_columns(sheet: Sheet, cells: TableCells, roles: _ColumnRoles) -> _Findings:
    """Check whether each unparsed column other than the label is an identifier."""
    return {
        column: screen_text(
            get_header_name(sheet, column), cells.texts[column], column in roles.text_columns
        )
        for column in sorted(roles.unparsed_columns - {roles.label_index})
    }


def _infer_text_label(sheet: Sheet, text_columns: set[int], findings: _Findings) -> int:
    """Return the only text column that is not an identifier, or raise `InputError`."""
    candidates = [column for column in sorted(text_columns) if findings[column] is None]
    if len(candidates) != 1:
        raise_ambiguous_label(sheet, candidates)
    return candidates[0]


def _find_unparsed_label_copies(
    sheet: Sheet,
    cells: TableCells,
    roles: _ColumnRoles,
    label_index: int,
    class_indices: np.ndarray,
) -> _Findings:
    """Return a finding for each unparsed column that certainly duplicates the label column."""
    copies: _Findings = {}
    for column in roles.unparsed_columns - {label_index}:
        name, values = sheet.get_name(column), _encode_text(cells.texts[column])
        is_text = column in roles.text_columns
        finding = screen_label_copy(
            name, values, sheet.get_name(label_index), class_indices, is_text
        )
        if finding is not None and finding.is_certain:
            copies[column] = finding
    return copies


def _select_screened_features(
    sheet: Sheet, values: np.ndarray, columns: list[int], forced_columns: set[int]
) -> dict[int, np.ndarray]:
    """Return the values (rows,) of each of `columns` that is neither a pixel nor forced."""
    if infer_image_side(list(map(sheet.get_name, columns)), values):
        return {}
    return {
        column: values[:, index]
        for index, column in enumerate(columns)
        if column not in forced_columns
    }


def _screen_features(
    sheet: Sheet, features: dict[int, np.ndarray], label_index: int, class_indices: np.ndarray
) -> _Findings:
    """Check whether each of `features` is a label copy or an identifier, or has missing values."""
    label_name = sheet.get_name(label_index)
    return {
        column: screen_label_copy(sheet.get_name(column), values, label_name, class_indices)
        or screen_numbers(values, class_indices)
        for column, values in features.items()
    }


def _describe_exclusions(
    sheet: Sheet, exclusions: dict[int, ColumnFinding], text_columns: set[int]
) -> list[str]:
    notes = []
    for column, finding in exclusions.items():
        note = f"Excluded {sheet.get_name(column)}, which {finding.reason}."
        if column not in text_columns:
            note += f" To include it, add --feature-columns {_format_selector(sheet, column)}."
        notes.append(note)
    return notes


def _complete_origin(sheet: Sheet, columns: list[int], origin: SourceFormat) -> SourceFormat:
    """Add the fields of `origin` that format 1 did not have."""
    if origin.white_level is not None:
        origin = replace(origin, pixel_type="uint8")
    if sheet.names is None and len(columns) + 1 < sheet.width:
        # Prediction needs the column positions, since some columns were excluded.
        names = tuple(map(sheet.get_name, columns))
        origin = replace(origin, columns=names, table_width=sheet.width)
    return origin


def _encode_text(cells: Sequence[str]) -> np.ndarray:
    indices: dict[str, int] = {}
    return np.array([indices.setdefault(cell.strip(), len(indices)) for cell in cells])


def _read_columns(
    sheet: SampleSheet, columns: list[int], text_columns: Collection[int]
) -> TableCells:
    is_image = infer_image_side(list(map(sheet.get_name, columns)))
    return read_cells(sheet, columns, text_columns, dtype=np.float32 if is_image else np.float64)


def _select_values(
    sheet: Sheet, values: np.ndarray, parsed_columns: list[int], columns: list[int]
) -> np.ndarray:
    """Return `columns` of the `parsed_columns` values, as float64 unless they are pixels."""
    if not columns:
        raise InputError(
            f"{sheet.path} has no feature column. If a column that resembles an identifier is a "
            "feature, name it in --feature-columns."
        )
    if columns != parsed_columns:
        indices = {column: index for index, column in enumerate(parsed_columns)}
        values = values.take([indices[column] for column in columns], axis=1)
    if infer_image_side(list(map(sheet.get_name, columns)), values):
        return values if values.dtype == np.uint8 else values.astype(np.float32, copy=False)
    require_memory(8 * values.size, f"The features of {sheet.path}", "Use fewer rows or columns.")
    return values.astype(np.float64, copy=False)


def _format_selector(sheet: Sheet, column: int) -> str:
    """Return the column's name if a shell and a list option accept it, else its 1-based index."""
    name = sheet.get_name(column)
    return name if re.fullmatch(r"[^\W\d][\w.]*", name) else str(column + 1)


def _check_findings(
    sheet: Sheet, findings: dict[int, ColumnFinding], text_columns: set[int]
) -> None:
    """Raise one `InputError` for all the columns whose role is uncertain."""
    if not (columns := [column for column, finding in findings.items() if not finding.is_certain]):
        return
    reasons = " ".join(
        f"{sheet.get_name(column)} {findings[column].reason}."
        for column in columns[:_MAX_REPORTED_COLUMNS]
    )
    selectors = ",".join(_format_selector(sheet, column) for column in columns)
    numeric_selectors = ",".join(
        _format_selector(sheet, column) for column in columns if column not in text_columns
    )
    raise InputError(
        f"{sheet.path}: {reasons} Add --ignore-columns {selectors} to exclude"
        + (f", or --feature-columns {numeric_selectors} to train on" if numeric_selectors else "")
        + (" it." if len(columns) == 1 else " them.")
    )
