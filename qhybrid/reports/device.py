"""Report sections for device forecasts and for the results of submissions."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from qhybrid.jobs import Forecast, submissions
from qhybrid.recipe.noise import describe_device_noise
from qhybrid.reports.page import Page, PageSection, Plot
from qhybrid.reports.table import Table, format_percent
from qhybrid.utils.saved_files import translate_read_errors
from qhybrid.utils.statistics import compute_wilson_interval

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _format_interval(lower_bound: float, upper_bound: float) -> str:
    return f"{format_percent(lower_bound)} to {format_percent(upper_bound)}"


def build_forecast_table(forecast: Forecast, backend: str, sample_count: int) -> Table:
    """Return the accuracy and the QPU seconds for `sample_count` samples at each shot count."""
    rows = [
        [
            f"{point.shots:,}",
            "–" if point.qpu_seconds is None else f"{point.qpu_seconds:,.0f}",
            format_percent(point.accuracy),
            _format_interval(*compute_wilson_interval(point.accuracy, forecast.samples)),
        ]
        for point in forecast.curve
    ]
    return Table(
        f"Forecast for {describe_device_noise(backend, forecast.noise_scale, forecast.idle_decay)}",
        ["shots", "estimated QPU seconds", "accuracy, %", "95% interval"],
        [*rows, ["exact", "", format_percent(forecast.exact_accuracy), ""]],
        f"Accuracy under simulated noise on {forecast.samples:,} validation samples, and the "
        f"seconds for {sample_count:,} samples. {forecast.shots:,} shots are sufficient.",
        label_column_count=0,
    )


def build_forecast_figure(forecast: Forecast, backend: str) -> Plot:
    """Return a plot of the forecast accuracy against the estimated QPU seconds."""
    points = [point for point in forecast.curve if point.qpu_seconds is not None]

    def draw_figure(figure: Figure) -> None:
        axes = figure.subplots()
        seconds, accuracy = (
            [point.qpu_seconds or 0 for point in points],
            [100 * point.accuracy for point in points],
        )
        intervals = [compute_wilson_interval(point.accuracy, forecast.samples) for point in points]
        axes.fill_between(
            seconds,
            *([100 * interval[bound_index] for interval in intervals] for bound_index in (0, 1)),
            alpha=0.2,
        )
        axes.plot(seconds, accuracy, "o-", markersize=4, label=f"simulated {backend}, by shots")
        axes.axhline(100 * forecast.exact_accuracy, color="0.3", linestyle="--", label="exact")
        for point, position in zip(points, zip(seconds, accuracy, strict=True), strict=True):
            axes.annotate(str(point.shots), position, (3, -11), textcoords="offset points", size=7)
        axes.set(xscale="log", xlabel="estimated QPU seconds", ylabel="validation accuracy, %")
        axes.xaxis.set_major_formatter("{x:,g}")
        axes.xaxis.set_minor_formatter("")
        axes.legend(loc="lower right")

    return Plot(
        f"Accuracy against QPU seconds on {backend}",
        draw_figure,
        note="The band is a 95% interval.",
    )


def write_forecast_report(
    forecast: Forecast, table: Table, run_name: str, backend: str, output_directory: Path
) -> Path:
    """Write `table` and a plot of `forecast` to `output_directory`, and return the page's path."""
    label = describe_device_noise(backend, forecast.noise_scale, forecast.idle_decay)
    page = Page(f"{run_name} on {label}", [table, build_forecast_figure(forecast, label)])
    return page.write(output_directory)


def build_device_sections(run_directory: Path) -> list[PageSection]:
    """Return a table of the submissions in `run_directory`, or no section if there are none."""
    rows = []
    for ledger in submissions(run_directory):
        record, scores = ledger.record, {}
        if (ledger.path / "results.json").exists():
            with translate_read_errors(ledger.path / "results.json") as path:
                scores = json.loads(path.read_bytes())
        charged_seconds = None if record.is_simulated else record.usage_seconds
        rows.append(
            [
                describe_device_noise(record.backend, record.noise_scale, record.idle_decay)
                + " (simulated)" * record.is_simulated,
                record.created_at.date().isoformat(),
                f"{scores.get('scored_samples', 0):,} of {record.sample_count:,}",
                f"{record.shots:,}",
                format_percent(scores.get("accuracy")),
                _format_interval(*scores["accuracy_interval"]) if "accuracy" in scores else "–",
                format_percent(scores.get("exact_accuracy")),
                format_percent(record.forecast.accuracy if record.forecast else None),
                f"{record.estimated_seconds:,.0f}",
                "–" if charged_seconds is None else f"{charged_seconds:g}",
            ]
        )
    header = ["backend", "date", "scored", "shots", "accuracy, %", "95% interval", "exact, %"]
    header += ["forecast, %", "estimated s", "charged s"]
    return [Table("Device results", header, rows, label_column_count=2)] if rows else []
