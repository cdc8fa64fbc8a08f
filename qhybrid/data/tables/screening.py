"""Detection of columns that are not features: identifiers, and copies of the label.

In a table that is or was sorted by class, an identifier predicts the label of pure noise.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from qhybrid.data.tables.columns import compute_compact_name, get_header_name, split_words
from qhybrid.data.tables.label_column import is_outcome_name
from qhybrid.data.tables.sheet import Sheet

_GROUP_NOUNS = "patient|subject|subj|participant|person|user|customer|animal|mouse|donor|speaker"
_ROW_NOUNS = (
    "row|record|sample|case|obs|observation|image|img|file|item|entry|instance|specimen|serial|"
    "passenger|student|seq|sl|sr|s|id"
)
_NOUNS = f"{_GROUP_NOUNS}|{_ROW_NOUNS}"
_ROW_INDEX_NAME = re.compile(r"unnamed|index|idx|row(names?|num|number|no|id|index)?")
_IDENTIFIER_NAME = re.compile(
    rf"({_NOUNS})(id|no|nr|num|number|codenumber|code|index|idx|key)|{_GROUP_NOUNS}|filename|mrn"
)
# These also name measurements, such as a number of vertebrae or a concentration of NO.
_AMBIGUOUS_NAME = re.compile(rf"{_ROW_NOUNS.replace('|s|', '|')}|no|nr|num|number|key")
_DATE_OR_AMOUNT = (
    r"(mon|tue|wed|thu|fri|sat|sun|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W+\d|"
    r"(usd|eur|gbp|chf|rs|kr|approx|about)\W*\d|.*[$€£¥₹%]"
)
_IDENTIFIER_TEXT = re.compile(
    rf"(?!{_DATE_OR_AMOUNT})"
    r"([^\W\d].*|.*\.[a-z]\w{2,3}|#\d+|(?=.*[a-f])[\da-f-]{8,})",
    re.IGNORECASE,
)
_SENTINELS = (-99999, -9999, -999.99, -999.9, -999.25, -999, -99.9, -99, 999, 999.9, 9999, 99999)
# Below these counts, feature columns match the identifier patterns too often at random.
_MIN_SEQUENCE_LENGTH = 10
_MIN_COPY_ROW_COUNT = 20
_MIN_ADJACENT_PAIR_COUNT = 20
_GROUP_REASON = (
    "identifies groups of rows. Splits are drawn by row, so even without this column, a group in "
    "both the training and the test split can inflate the score"
)


@dataclass(frozen=True)
class ColumnFinding:
    """The result of screening one column.

    Attributes:
        reason: Why it may not be a feature, as a phrase such as "is a row index".
        is_certain: Whether it is excluded automatically. Otherwise the user must set its role.
    """

    reason: str
    is_certain: bool


def has_identifier_name(name: str) -> bool:
    """Whether a header cell, which may be empty, suggests an identifier."""
    return _classify_name(name) is not None


def _classify_name(name: str) -> str | None:
    words = split_words(name)
    key = "".join(words)
    if compute_compact_name(name) in ("", "#", "№", "level0") or (
        _ROW_INDEX_NAME.fullmatch(key) and (key == "unnamed" or not re.search(r"\d", name))
    ):
        return "index"
    if {*words[:1], *words[-1:]} & {"id", "uid", "uuid", "guid", "identifier"}:
        return "identifier"
    if re.search(r"\d", name):  # Such as sample1 to sample100 of a signal.
        return None
    if _IDENTIFIER_NAME.fullmatch(key):
        return "identifier"
    return "ambiguous" if _AMBIGUOUS_NAME.fullmatch(key) else None


def screen_text(name: str, cells: Sequence[str], is_text: bool) -> ColumnFinding | None:
    """Decide whether unparsed `cells` are identifiers. `is_text` is False if they are numbers."""
    name_category, distinct_values = _classify_name(name), set(map(str.strip, cells))
    if distinct_values == {""}:
        return ColumnFinding("is empty", True) if name_category else None
    is_unique = 10 * len(distinct_values) >= 9 * len(cells)
    if is_text:
        identifier_count = sum(bool(_IDENTIFIER_TEXT.fullmatch(cell)) for cell in distinct_values)
        if is_unique and (name_category or 10 * identifier_count >= 9 * len(distinct_values)):
            return ColumnFinding("identifies the rows", True)
    elif 2 * sum(map(_is_fractional, distinct_values)) > len(distinct_values):
        if name_category in ("index", "identifier"):
            return ColumnFinding("is named like an identifier, but contains fractions", False)
        return None
    elif name_category == "ambiguous" and is_unique and not _is_dense(distinct_values):
        return ColumnFinding("is named like an identifier, and its values do not repeat", False)
    elif name_category == "index" or (name_category and is_unique):
        return ColumnFinding("identifies the rows", True)
    if name_category == "identifier":
        return (
            ColumnFinding(_GROUP_REASON, False)
            if len(distinct_values) > 1
            else ColumnFinding("is constant", True)
        )
    return None


def _is_dense(cells: set[str]) -> bool:
    """Whether the integers in `cells` fill at least half of their range."""
    with suppress(ValueError):
        values = list(map(float, cells))
        return max(values) - min(values) < 2 * len(values)
    return False


def _is_fractional(cell: str) -> bool:
    with suppress(ValueError):
        return not float(cell.replace(",", ".")).is_integer()
    return False


def screen_label_copy(
    name: str, values: np.ndarray, label_name: str, class_indices: np.ndarray, is_text: bool = False
) -> ColumnFinding | None:
    """Decide whether `values`, numbers or indices of text, are derived from `class_indices`."""
    class_values = np.zeros(class_indices.max() + 1, values.dtype)
    class_values[class_indices] = values
    if not np.array_equal(class_values[class_indices], values) or np.ptp(class_values) == 0:
        return None
    is_recoding = len(set(class_values.tolist())) == len(class_values)
    label_words = set(split_words(label_name)) - {"column"}
    is_related = bool(label_words) and label_words <= set(split_words(name))
    is_conclusive = len(values) >= _MIN_COPY_ROW_COUNT
    is_identifier = _classify_name(name) == "identifier"
    has_label_role = is_identifier or (is_conclusive and is_outcome_name(name))
    if is_related or (is_recoding and (is_text or has_label_role)):
        return ColumnFinding(f"is a copy of the labels in {label_name}", True)
    if is_text or not is_conclusive:
        return None
    return ColumnFinding(
        f"has one value for each class, and may be derived from {label_name}", False
    )


def screen_numbers(values: np.ndarray, class_indices: np.ndarray) -> ColumnFinding | None:
    """Decide from a numeric column's `values` whether it is an identifier or has missing values."""
    if len(values) < _MIN_SEQUENCE_LENGTH:
        return None
    values = values.astype(np.float64)
    differences, changes_class = np.diff(values), np.diff(class_indices) != 0
    if np.array_equal(values, values.round()):
        return _screen_integers(values, differences, changes_class) or _screen_sentinels(values)
    is_sorted_by_class = changes_class.sum() == class_indices.max()
    if is_sorted_by_class and differences[0] and np.ptp(differences) <= 1e-6 * abs(differences[0]):
        return ColumnFinding(
            f"increments in steps of {differences[0]:g}, as an identifier does", False
        )
    return _screen_sentinels(values)


def _screen_integers(
    values: np.ndarray, differences: np.ndarray, changes_class: np.ndarray
) -> ColumnFinding | None:
    distinct_values = np.unique(values)
    if len(distinct_values) < _MIN_SEQUENCE_LENGTH:
        return None
    gaps, is_unique = np.diff(distinct_values), len(distinct_values) == len(values)
    if is_unique and np.ptp(gaps) == 0:
        if gaps[0] == 1 and distinct_values[0] in (0, 1):
            return ColumnFinding("is a row index", True)
        return ColumnFinding(f"increments in steps of {gaps[0]:g}, as an identifier does", False)
    if 10 * len(distinct_values) >= 9 * len(values) and (
        differences.min() >= 0 or differences.max() <= 0
    ):
        return ColumnFinding(
            "contains distinct integers in sorted order, as an identifier does", False
        )
    if max(np.mean(differences == 1), np.mean(differences == -1)) >= 0.8:
        return ColumnFinding("mostly changes by 1 per row, as an identifier does", False)
    # Independent measurements that are this dense would have about half as many ties as neighbors.
    adjacent_count = np.count_nonzero(gaps == 1)
    if adjacent_count >= _MIN_ADJACENT_PAIR_COUNT * (1 + len(values) - len(distinct_values)):
        return ColumnFinding(
            "contains dense integers that do not repeat, as an identifier does", False
        )
    is_grouped = np.count_nonzero(differences) == len(gaps) and 2 * len(distinct_values) <= len(
        values
    )
    if is_grouped and not changes_class[differences == 0].any():
        return ColumnFinding(f"probably {_GROUP_REASON}", False)
    return None


def _screen_sentinels(values: np.ndarray) -> ColumnFinding | None:
    for extreme in (values.min(), values.max()):
        if extreme in _SENTINELS and len(other_values := values[values != extreme]):
            other_values = other_values[~np.isin(other_values, _SENTINELS)]
            if len(other_values) and np.abs(other_values - extreme).min() > 2 * np.ptp(
                other_values
            ):
                return ColumnFinding(
                    f"contains {extreme:g}, far from its other values. If that marks a missing "
                    "value, replace it or remove its rows",
                    False,
                )
    return None


def find_named_identifiers(sheet: Sheet, columns: Sequence[int]) -> set[int]:
    """Return the `columns` whose names suggest an identifier."""
    return {column for column in columns if has_identifier_name(get_header_name(sheet, column))}
