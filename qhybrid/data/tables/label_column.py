"""The default label column of a table, which is chosen only where it is unambiguous."""

from collections.abc import Mapping, Sequence
from typing import NoReturn

import numpy as np

from qhybrid.data.tables.columns import compute_compact_name, format_column_names, split_words
from qhybrid.data.tables.sheet import LABEL_NAMES, Sheet
from qhybrid.errors import InputError

_OUTCOME_WORDS = {
    *LABEL_NAMES,
    *("outcome", "diagnosis", "result", "response", "survived", "died", "death", "churn", "fraud"),
    *("species", "variety", "category", "disease"),
}
# A table with one of these text columns usually has another target.
_ATTRIBUTE_WORDS = {"sex", "gender", "site", "batch", "country", "city", "region", "split", "set"}
_MAX_CLASS_COUNT = 20
_MAX_EDGE_CLASS_COUNT = 50  # For the first and last columns, where labels usually are.


def is_outcome_name(name: str) -> bool:
    """Whether the column `name` suggests a prediction target, such as "diagnosis" or "y"."""
    return name.lower() == "y" or not _OUTCOME_WORDS.isdisjoint(split_words(name))


def find_named_label(sheet: Sheet, columns: Sequence[int]) -> int | None:
    """Return the one column with a name in LABEL_NAMES, or None. Raise if there are several."""
    named_columns = [
        column for column in columns if compute_compact_name(sheet.get_name(column)) in LABEL_NAMES
    ]
    if len(named_columns) > 1:
        raise_ambiguous_label(sheet, named_columns)
    return named_columns[0] if named_columns else None


def check_default_label(
    sheet: Sheet, label_index: int, class_indices: np.ndarray, features: Mapping[int, np.ndarray]
) -> None:
    """Raise `InputError` if another column is an equally plausible label column.

    Args:
        sheet: The table.
        label_index: The column with a name in LABEL_NAMES, or else the only text column.
        class_indices: The class index of each row.
        features: The values of each numeric column other than pixels.
    """
    name = sheet.get_name(label_index)
    # In the Titanic dataset, "class" is a feature.
    if compute_compact_name(name) in set(LABEL_NAMES) - {"class"}:
        return
    first_column, last_column = min([label_index, *features]), max([label_index, *features])
    has_outcome_name = is_outcome_name(name)
    alternatives = [
        column
        for column, values in features.items()
        if (not has_outcome_name or is_outcome_name(sheet.get_name(column)))
        and _is_other_target(
            values,
            class_indices,
            _MAX_EDGE_CLASS_COUNT if column in (first_column, last_column) else _MAX_CLASS_COUNT,
        )
    ]
    is_attribute = first_column < label_index < last_column or not _ATTRIBUTE_WORDS.isdisjoint(
        split_words(name)
    )
    if alternatives or (is_attribute and not has_outcome_name):
        raise_ambiguous_label(sheet, sorted([label_index, *alternatives]))


def _is_other_target(values: np.ndarray, class_indices: np.ndarray, max_class_count: int) -> bool:
    """Whether `values` are a few repeated integers that are not a recoding of `class_indices`."""
    if not np.array_equal(values, values.round()):
        return False
    distinct_values, indices, counts = np.unique(values, return_inverse=True, return_counts=True)
    if np.count_nonzero(counts >= 3) < 2 or len(distinct_values) > min(
        max_class_count, len(values) // 3
    ):
        return False
    pair_count = len(np.unique(class_indices * len(distinct_values) + indices))
    return not pair_count == len(distinct_values) == class_indices.max() + 1


def raise_ambiguous_label(sheet: Sheet, candidates: Sequence[int]) -> NoReturn:
    """Raise the `InputError` that requests `--label-column`, listing the `candidates`."""
    candidate_list = (
        f" Candidates include {format_column_names(sheet, candidates)}." if candidates else ""
    )
    raise InputError(
        f"{sheet.path}: cannot infer the label column.{candidate_list} Set --label-column to its "
        f"{'name' if sheet.names else '1-based index'}."
    )
