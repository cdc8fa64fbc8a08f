"""Grouping, labeling and pairing of a study's rows, for its tables and figures."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from qhybrid.studies import Study, StudyRow

PROBLEM_SETTINGS = ("dataset", "classes")
"""The settings that define the classification problem. Rows that differ in them are not paired."""


def group_rows_by_table(study: Study) -> dict[str, list[StudyRow]]:
    """Return the distinct rows of each table, keyed by table name."""
    rows_by_table: dict[str, list[StudyRow]] = defaultdict(list)
    # An option that overrides an axis can produce duplicate rows.
    for row in {_make_row_key(row): row for row in study.record.rows}.values():
        rows_by_table[row.table_name].append(row)
    return rows_by_table


def find_varying_settings(rows: Sequence[StudyRow]) -> list[str]:
    """Return the names of the settings that have more than one value among `rows`."""
    names = dict.fromkeys(name for row in rows for name in row.settings)
    return [name for name in names if len({row.settings.get(name) for row in rows}) > 1]


def find_comparison_pairs(rows: Sequence[StudyRow]) -> Iterator[tuple[str, StudyRow, StudyRow]]:
    """Yield the name of a two-valued setting with each pair of rows that differ only in it.

    A row in which the setting is "off" or "none" is the second of its pair.
    """
    rows_by_settings: dict[Hashable, list[StudyRow]] = defaultdict(list)
    for row in rows:
        rows_by_settings[frozenset(row.settings.items())].append(row)
    for name in find_varying_settings(rows):
        values = dict.fromkeys(row.settings.get(name) for row in rows)
        if name in PROBLEM_SETTINGS or len(values) != 2:
            continue
        first_value, second_value = sorted(values, key=lambda value: value in ("off", "none"))
        for first_row in (row for row in rows if row.settings.get(name) == first_value):
            second_settings = frozenset({**first_row.settings, name: second_value}.items())
            for second_row in rows_by_settings.get(second_settings, ()):
                yield name, first_row, second_row


class RowLabels:
    """Labels that name a row's dataset, and distinguish it from the other rows of its table."""

    def __init__(self, study: Study) -> None:
        self._setting_names_by_table = {
            table: dict.fromkeys(["dataset", *find_varying_settings(rows)])
            for table, rows in group_rows_by_table(study).items()
        }

    def format_label(self, row: StudyRow, excluded_settings: Sequence[str] = ()) -> str:
        """Return the label of `row`, without the settings named in `excluded_settings`."""
        terms = (
            row.settings[name] if name in ("dataset", "model") else f"{name} {row.settings[name]}"
            for name in self._setting_names_by_table[row.table_name]
            if name in row.settings and name not in excluded_settings
        )
        return ", ".join(terms) or "the model"


def _make_row_key(row: StudyRow) -> Hashable:
    return frozenset(row.settings.items()), repr(replace(row, settings={}))
