"""A study's tables: scores over seeds, comparisons with controls, and effects of settings."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from qhybrid.reports.study_rows import (
    PROBLEM_SETTINGS,
    RowLabels,
    find_comparison_pairs,
    find_varying_settings,
    group_rows_by_table,
)
from qhybrid.reports.table import Table
from qhybrid.studies import PairedDifference, SampleStatistics, Study, StudyCell, StudyRow
from qhybrid.studies.evaluations import NOISELESS_TRAINING, NOISY_TRAINING

_PAIRED_DIFFERENCE_NOTE = (
    "Differences are in percentage points, paired by seed, with Student's 95% confidence interval. "
    "The intervals cover the variation between seeds on this test split. On average, one interval "
    "in twenty excludes the true difference."
)
_METRIC_COLUMNS = {
    "accuracy": "accuracy, %",
    "loss": "loss",
    "auc": "AUC, %",
    "recall": "recall, %",
    "f1": "F1, %",
}
_PIVOT_METRICS = ("accuracy", "auc", "f1")
_MAX_PIVOT_ENTRIES_PER_ROW = 10


def build_study_tables(study: Study) -> Iterator[Table]:
    """Yield the tables that both the report and `qhybrid study` show."""
    labels = RowLabels(study)
    for title, rows in group_rows_by_table(study).items():
        yield _build_score_table(study, title, rows, labels)
        yield from _build_noise_table(study, title, rows, labels)
        yield from _build_control_table(study, title, rows, labels)
        yield from _build_comparison_table(study, title, rows, labels)
    yield from _build_collapse_table(study, labels)


def build_pivot_tables(study: Study) -> Iterator[Table]:
    """Yield tables of one metric, with a row for each model variant and a column for each problem.

    Only study tables that vary both a problem setting and another setting have them.
    """
    for title, rows in group_rows_by_table(study).items():
        varying_names = find_varying_settings(rows)
        problem_names = [name for name in varying_names if name in PROBLEM_SETTINGS]
        variant_names = [name for name in varying_names if name not in PROBLEM_SETTINGS]
        if not (problem_names and variant_names):
            continue
        pivot: dict[tuple[str, ...], dict[str, list[StudyCell]]] = defaultdict(dict)
        for row in rows:
            problem = " ".join(row.settings.get(name, "") for name in problem_names).strip()
            pivot[tuple(row.settings.get(name, "–") for name in variant_names)][problem] = row.cells
        problems = list(dict.fromkeys(problem for entries in pivot.values() for problem in entries))
        if len(pivot) * len(problems) > _MAX_PIVOT_ENTRIES_PER_ROW * len(rows):
            continue  # The table would be too sparse to read.
        header = [*variant_names, *problems]
        for metric in _PIVOT_METRICS:
            body = [
                [
                    *variant,
                    *(_format_metric(study, entries.get(name, []), metric) for name in problems),
                ]
                for variant, entries in pivot.items()
            ]
            table_title = f"{title}: {_METRIC_COLUMNS[metric]}"
            yield Table(table_title, header, body, label_column_count=len(variant_names))


def build_failure_table(study: Study) -> Iterator[Table]:
    """Yield a table of the number of cells that failed with each error, if any failed."""
    error_counts = Counter(
        cell.error
        for row in study.record.rows
        for _, cell in (*row.iterate_cells(), *row.iterate_evaluations())
        if cell.error
    )
    if error_counts:
        body = [[error, str(count)] for error, count in error_counts.items()]
        yield Table("Failed cells", ["reason", "cells"], body)


def compute_metric_statistics(
    study: Study, cells: list[StudyCell], metric: str
) -> SampleStatistics | None:
    """Return the statistics of the `Scores` field `metric` over the finished `cells`.

    The result is None if no cell has finished, or if the metric is undefined for one of them.
    """
    values = [getattr(scores, metric) for scores in study.read_test_scores(cells).values()]
    return SampleStatistics.from_values(values) if values and None not in values else None


def _build_score_table(
    study: Study, title: str, rows: Sequence[StudyRow], labels: RowLabels
) -> Table:
    setting_names = find_varying_settings(rows)
    body = [
        [
            *(
                [row.settings.get(name, "–") for name in setting_names]
                or [labels.format_label(row)]
            ),
            f"{len(study.read_finished_records(row.cells))} of {len(row.cells)}",
            *(_format_metric(study, row.cells, metric) for metric in _METRIC_COLUMNS),
            _format_parameter_counts(study, row.cells),
            _format_sample_counts(study, row.cells),
        ]
        for row in rows
    ]
    label_columns = setting_names or [""]
    header = [*label_columns, "seeds", *_METRIC_COLUMNS.values()]
    header += ["parameters (quantum)", "training + test"]
    note = "Test scores: the mean over seeds ± the standard deviation."
    records_by_row = (study.read_finished_records(row.cells).values() for row in rows)
    if any(
        record.recipe.describe_noise() for row_records in records_by_row for record in row_records
    ):
        note += " Each row is trained and scored under the simulated noise in its settings."
    return Table(title, header, body, note, label_column_count=len(label_columns))


def _build_noise_table(
    study: Study, title: str, rows: Sequence[StudyRow], labels: RowLabels
) -> Iterator[Table]:
    training_modes = NOISELESS_TRAINING, NOISY_TRAINING
    body = [
        [
            labels.format_label(row),
            *(_format_metric(study, row.evaluations[name], "accuracy") for name in training_modes),
            *_format_comparison(
                study, *(row.evaluations[name] for name in reversed(training_modes))
            ),
        ]
        for row in rows
        if row.evaluations
    ]
    if body:
        header = ["row", *(f"{name}, %" for name in training_modes)]
        header += ["difference", "95% interval", "verdict"]
        note = (
            "Test accuracy under each row's simulated noise: the mean over seeds ± the standard "
            f"deviation. {_PAIRED_DIFFERENCE_NOTE}"
        )
        yield Table(f"{title}: did training under noise help?", header, body, note)


def _build_control_table(
    study: Study, title: str, rows: Sequence[StudyRow], labels: RowLabels
) -> Iterator[Table]:
    body = [
        [
            labels.format_label(row),
            control,
            _format_parameter_counts(study, control_cells),
            _format_metric(study, control_cells, "accuracy"),
            *_format_comparison(study, row.cells, control_cells),
        ]
        for row in rows
        for control, control_cells in row.controls.items()
    ]
    if body:
        header = ["row", "control", "parameters (quantum)", "control accuracy, %"]
        header += ["model minus control", "95% interval", "verdict"]
        table_title = f"{title}: did the circuit help?"
        yield Table(table_title, header, body, _PAIRED_DIFFERENCE_NOTE, label_column_count=2)


def _build_comparison_table(
    study: Study, title: str, rows: Sequence[StudyRow], labels: RowLabels
) -> Iterator[Table]:
    body = []
    for name, first_row, second_row in find_comparison_pairs(rows):
        confidence = study.compute_difference(
            first_row.cells, second_row.cells, lambda scores: scores.confidence
        )
        p_value = confidence.p_value if confidence else None
        body.append(
            [
                labels.format_label(first_row, [name]),
                f"{name} {first_row.settings.get(name, '–')} minus {second_row.settings[name]}",
                *_format_comparison(study, first_row.cells, second_row.cells),
                *_format_difference(confidence),
                "–" if p_value is None else f"{p_value:.3f}",
            ]
        )
    if body:
        header = ["row", "difference", "accuracy", "95% interval", "verdict"]
        header += ["confidence", "95% interval", "p"]
        note = (
            f"{_PAIRED_DIFFERENCE_NOTE} The verdict refers to the first value of the setting. "
            "Confidence is the mean probability of the predicted class."
        )
        yield Table(f"{title}: paired differences", header, body, note, label_column_count=2)


def _build_collapse_table(study: Study, labels: RowLabels) -> Iterator[Table]:
    body = [
        [title, labels.format_label(row), control, str(seed), message]
        for title, rows in group_rows_by_table(study).items()
        for row in rows
        for control, cells in (
            ("–", row.cells),
            *row.controls.items(),
            ("without noise", row.noiseless_cells),
        )
        for seed, message in _find_collapse_warnings(study, cells).items()
    ]
    if body:
        header = ["table", "row", "control", "seed", "warning"]
        note = "A value marked † includes these runs, so it is not representative of the model."
        yield Table("Collapsed cells (†)", header, body, note, label_column_count=len(header))


def _find_collapse_warnings(study: Study, cells: list[StudyCell]) -> dict[int, str]:
    """Map the seed of each cell whose model has collapsed to its warning."""
    return {
        seed: " ".join(record.result.warnings)
        for seed, record in study.read_finished_records(cells).items()
        if record.result and record.result.warnings
    }


def _format_collapse_mark(study: Study, cells: list[StudyCell]) -> str:
    return " †" if _find_collapse_warnings(study, cells) else ""


def _format_metric(study: Study, cells: list[StudyCell], metric: str) -> str:
    if (statistics := compute_metric_statistics(study, cells, metric)) is None:
        return "–"
    scale, precision = (1, 4) if metric == "loss" else (100, 2)
    text = f"{scale * statistics.mean:.{precision}f}"
    if statistics.standard_deviation is not None:
        text += f" ± {scale * statistics.standard_deviation:.{precision}f}"
    return text + _format_collapse_mark(study, cells)


def _format_parameter_counts(study: Study, cells: list[StudyCell]) -> str:
    record = next(iter(study.read_finished_records(cells).values()), None)
    return f"{record.parameters:,} ({record.quantum_parameters:,})" if record else "–"


def _format_sample_counts(study: Study, cells: list[StudyCell]) -> str:
    record = next(iter(study.read_finished_records(cells).values()), None)
    return f"{record.data.train_samples:,} + {record.data.test_samples:,}" if record else "–"


def _format_comparison(
    study: Study, first_cells: list[StudyCell], second_cells: list[StudyCell]
) -> list[str]:
    """Return the table cells for the difference in accuracy: mean, interval and verdict."""
    difference = study.compute_difference(first_cells, second_cells)
    mark = _format_collapse_mark(study, first_cells) or _format_collapse_mark(study, second_cells)
    return [*_format_difference(difference), (difference.verdict if difference else "–") + mark]


def _format_difference(difference: PairedDifference | None) -> list[str]:
    """Return the table cells for the mean and the interval, in percentage points."""
    if difference is None:
        return ["–", "–"]
    interval = " to ".join(map(_format_percentage_points, difference.interval or ()))
    return [_format_percentage_points(difference.mean), interval or "–"]


def _format_percentage_points(fraction: float) -> str:
    return f"{100 * fraction:+.2f}".replace("-", "−")
