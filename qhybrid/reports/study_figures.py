"""A study's figures: differences from controls, accuracy against a setting, and confidence."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import batched
from typing import TYPE_CHECKING

import numpy as np

from qhybrid.reports.fonts import escape_missing_glyphs
from qhybrid.reports.page import Plot
from qhybrid.reports.study_noise import build_noise_figures
from qhybrid.reports.study_rows import (
    RowLabels,
    find_comparison_pairs,
    find_varying_settings,
    group_rows_by_table,
)
from qhybrid.reports.study_tables import compute_metric_statistics
from qhybrid.studies import PairedDifference, Study, StudyRow

if TYPE_CHECKING:
    from matplotlib.figure import Figure


type AccuracyCurve = list[tuple[float, float, float]]
"""Each point is a setting's value, the mean accuracy and its standard deviation, both in %."""

_MAX_ROWS_PER_FIGURE = 45
_MAX_CURVES_PER_FIGURE = 10  # The length of Matplotlib's default color cycle.
_NUMBER_PATTERN = re.compile(r"\d+(\.\d+)?(e[-+]\d+)?")
_VERDICT_COLORS = {"helped": "C2", "hurt": "C3", "cannot tell": "0.35"}


def build_study_figures(study: Study) -> Iterator[Plot]:
    """Yield the figures of each table of `study`, for the rows that have a finished cell."""
    yield from build_noise_figures(study)
    labels = RowLabels(study)
    for title, table_rows in group_rows_by_table(study).items():
        rows = [row for row in table_rows if study.read_finished_records(row.cells)]
        differences = {
            f"{labels.format_label(row)}: {control}": difference
            for row in rows
            for control, control_cells in row.controls.items()
            if (difference := study.compute_difference(row.cells, control_cells))
        }
        for suffix, page_differences in _paginate_items(differences, _MAX_ROWS_PER_FIGURE):
            yield _plot_control_differences(
                f"{title}: model against controls{suffix}", page_differences
            )
        for name in find_varying_settings(rows):
            values = {row.settings.get(name, "") for row in rows}
            if (
                name != "noise_scale"
                and len(values) > 2
                and all(map(_NUMBER_PATTERN.fullmatch, values))
            ):
                curves, x_label = _collect_curves(study, rows, name, labels), name.replace("_", " ")
                for suffix, page_curves in _paginate_items(curves, _MAX_CURVES_PER_FIGURE):
                    figure_title = f"{title}: accuracy by {x_label}{suffix}"
                    yield _plot_accuracy_curves(figure_title, x_label, page_curves)
        for name, first_row, second_row in find_comparison_pairs(rows):
            if first_row.settings.get(name) == "on":
                row_label = labels.format_label(first_row, [name])
                yield _plot_confidence(study, name, first_row, second_row, row_label)


def _paginate_items[V](
    items: Mapping[str, V], page_size: int
) -> Iterator[tuple[str, dict[str, V]]]:
    """Yield a title suffix, such as " (2 of 3)", and the items of each page."""
    pages = list(batched(items.items(), page_size, strict=False))
    for page_number, page in enumerate(pages, 1):
        yield f" ({page_number} of {len(pages)})" if len(pages) > 1 else "", dict(page)


def _plot_control_differences(title: str, differences: Mapping[str, PairedDifference]) -> Plot:
    tick_labels, row_count = list(map(escape_missing_glyphs, differences)), len(differences)

    def draw_figure(figure: Figure) -> None:
        axes = figure.subplots()
        for index, difference in enumerate(differences.values()):
            mean, interval = difference.mean, difference.interval
            half_width = None if interval is None else 100 * (mean - interval[0])
            color = _VERDICT_COLORS[difference.verdict]
            axes.errorbar(100 * mean, index, xerr=half_width, fmt="o", color=color, capsize=3)
        axes.axvline(0, color="0.6", linewidth=1)
        axes.set_yticks(range(row_count), tick_labels)
        verdict_axis = axes.secondary_yaxis("right")
        verdicts = [difference.verdict for difference in differences.values()]
        verdict_axis.set_ticks(range(row_count), verdicts)
        verdict_axis.tick_params(length=0)
        verdict_axis.spines["right"].set_visible(False)
        axes.set(
            xlabel="model minus control accuracy, percentage points", ylim=(row_count - 0.5, -0.5)
        )

    note = (
        '95% confidence intervals. The verdict is "helped" for an interval above zero, "hurt" for '
        'one below zero, and otherwise "cannot tell".'
    )
    width = max(6.5, 4 + 0.07 * max(map(len, tick_labels)))
    return Plot(title, draw_figure, (width, 1 + 0.25 * row_count), note)


def _collect_curves(
    study: Study, rows: Sequence[StudyRow], setting_name: str, labels: RowLabels
) -> dict[str, AccuracyCurve]:
    """Return a curve over `setting_name` for each combination of the other settings."""
    curves = defaultdict(list)
    for row in rows:
        if statistics := compute_metric_statistics(study, row.cells, "accuracy"):
            value = float(row.settings[setting_name])
            point = value, 100 * statistics.mean, 100 * (statistics.standard_deviation or 0)
            curves[labels.format_label(row, [setting_name])].append(point)
    return curves


def _plot_accuracy_curves(title: str, x_label: str, curves: Mapping[str, AccuracyCurve]) -> Plot:
    def draw_figure(figure: Figure) -> None:
        axes = figure.subplots()
        handles = [
            axes.errorbar(*np.transpose(sorted(points)), fmt="o-", markersize=4)
            for points in curves.values()
        ]
        axes.set(xlabel=x_label, ylabel="test accuracy, %")
        entries = list(map(escape_missing_glyphs, curves))
        figure.legend(handles, entries, loc="outside right upper", fontsize=8)

    return Plot(title, draw_figure, (6.5, 3.2), "Error bars are standard deviations over seeds.")


def _plot_confidence(
    study: Study, setting_name: str, enabled_row: StudyRow, disabled_row: StudyRow, row_label: str
) -> Plot:
    def draw_figure(figure: Figure) -> None:
        axes = figure.subplots()
        for value, row in (("on", enabled_row), ("off", disabled_row)):
            confidences = _read_confidences(study, row)
            label = f"{setting_name} {value}: mean {confidences.mean():.4f}"
            axes.ecdf(confidences, compress=True, label=label)
        axes.set(yscale="log", xlabel="probability of the predicted class")
        axes.set(ylabel="cumulative fraction of predictions")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
        axes.legend(loc="lower right")

    note = "Test samples of all seeds. The table of paired differences gives the t-test."
    return Plot(
        f"Confidence with and without {setting_name}, {row_label}", draw_figure, (5, 3), note
    )


def _read_confidences(study: Study, row: StudyRow) -> np.ndarray:
    """Return the predicted class's probability for each test sample of each finished cell."""
    cell_logits = (
        study.get_run_directory(cell).read_test_logits()[0]
        for cell in row.cells
        if study.read_finished_records([cell])
    )
    return np.concatenate([logits.softmax(1).amax(1).numpy() for logits in cell_logits])
