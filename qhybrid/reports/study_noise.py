"""A noise study's figures: accuracy by noise strength, with and without noise in training."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from qhybrid.recipe.noise import parse_channels
from qhybrid.reports.page import Plot
from qhybrid.reports.study_rows import RowLabels, find_varying_settings, group_rows_by_table
from qhybrid.reports.study_tables import compute_metric_statistics
from qhybrid.studies import Study, StudyRow
from qhybrid.studies.evaluations import NOISELESS_TRAINING, NOISY_TRAINING

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type _Series = list[tuple[float, StudyRow]]
"""Rows that differ only in their noise, each with its value on the horizontal axis."""

_LINE_FORMATS = {NOISELESS_TRAINING: "s--", NOISY_TRAINING: "o-"}


def build_noise_figures(study: Study) -> Iterator[Plot]:
    """Yield a figure for each series of rows that differ only in the strength of their noise."""
    labels = RowLabels(study)
    for title, table_rows in group_rows_by_table(study).items():
        rows = [row for row in table_rows if row.evaluations]
        setting_name = "noise_scale" if "noise_scale" in find_varying_settings(rows) else "noise"
        groups = defaultdict(list)
        for row in rows:
            groups[labels.format_label(row, [setting_name])].append(row)
        for label, group in groups.items():
            if setting_name == "noise":
                series_by_label = _split_by_channels(group)
            else:
                scales = [float(row.settings.get(setting_name, 1)) for row in group]
                series_by_label = {"noise scale": list(zip(scales, group, strict=True))}
            for x_label, series in series_by_label.items():
                has_noise = any(row.evaluations[NOISELESS_TRAINING][0].run_key for _, row in series)
                if len(series) > 1 and has_noise:
                    figure_title = f"{title}: accuracy by {x_label}, {label}"
                    yield _plot_series(study, figure_title, x_label, series)


def _split_by_channels(rows: Sequence[StudyRow]) -> dict[str, _Series]:
    """Return a series for each set of channels, keyed by its axis label.

    The strength is the sum over the channels that vary. A row without noise is the zero of each
    series in which no channel has a constant, nonzero strength.
    """
    rows_by_channels = defaultdict(list)
    for row in rows:
        strengths = parse_channels(row.settings.get("noise", "none"))
        rows_by_channels[tuple(strengths)].append((strengths, row))
    noiseless_rows, series_by_label = rows_by_channels.pop((), []), {}
    for channels, channel_rows in rows_by_channels.items():
        varying_channels = [
            name for name in channels if len({strengths[name] for strengths, _ in channel_rows}) > 1
        ]
        varying_channels = varying_channels or list(channels)
        constant_strengths = {
            name: channel_rows[0][0][name] for name in channels if name not in varying_channels
        }
        x_label = f"{' + '.join(varying_channels)} strength"
        x_label += "".join(f", {name}={value:g}" for name, value in constant_strengths.items())
        series_by_label[x_label] = [
            (
                float(row.settings.get("noise_scale", 1))
                * sum(strengths.get(name, 0) for name in varying_channels),
                row,
            )
            for strengths, row in channel_rows
            + ([] if any(constant_strengths.values()) else noiseless_rows)
        ]
    return series_by_label


def _plot_series(study: Study, title: str, x_label: str, series: _Series) -> Plot:
    def draw_figure(figure: Figure) -> None:
        axes = figure.subplots()
        for training_mode, line_format in _LINE_FORMATS.items():
            points = sorted(
                (strength, 100 * statistics.mean, 100 * (statistics.standard_deviation or 0))
                for strength, row in series
                if (
                    statistics := compute_metric_statistics(
                        study, row.evaluations[training_mode], "accuracy"
                    )
                )
            )
            columns = np.reshape(points, (-1, 3)).T
            axes.errorbar(*columns, fmt=line_format, markersize=4, capsize=3, label=training_mode)
        axes.set(xlabel=x_label, ylabel="test accuracy under simulated noise, %")
        axes.legend()

    return Plot(title, draw_figure, note="Error bars are standard deviations over seeds.")
