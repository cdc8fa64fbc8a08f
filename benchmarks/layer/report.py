"""The benchmark's tables and plot."""

import re
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from simulators import EMPTY_COLUMN, SIMULATORS
from workloads import WORKLOADS

Results = dict[str, dict[str, dict[str, Any]]]

_DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
_COLUMNS = list(dict.fromkeys(simulator.column for simulator in SIMULATORS.values()))
_TOLERANCE = 2e-3  # The maximum relative error of a float32 result.
_QHYBRID_COLUMNS = ("numba", "aer")
_PEER_COLUMNS = [column for column in _COLUMNS if column not in (*_QHYBRID_COLUMNS, EMPTY_COLUMN)]
_JAX_COLUMNS = ("PennyLane JAX", "TensorCircuit JAX")
_TORCH_COLUMNS = ("stock Qiskit", "default.qubit", "lightning", "TensorCircuit torch")


def _find_best_times(row: dict[str, dict[str, Any]]) -> dict[str, float | str]:
    """Return each column's minimum time in milliseconds, or its error message."""
    best_times: dict[str, float | str] = {}
    for column in _COLUMNS:
        cells = [cell for name, cell in row.items() if SIMULATORS[name].column == column]
        if times := [1e3 * cell["seconds"] for cell in cells if "seconds" in cell]:
            best_times[column] = min(times)
        elif cells:
            best_times[column] = cells[0]["error"]
    return best_times


def _format_label(name: str) -> str:
    workload = WORKLOADS[name]
    return (
        f"{workload.family} {workload.qubit_count}, {workload.layer_count}, {workload.batch_size}"
    )


def _format_number(value: float | str) -> str:
    if isinstance(value, str):
        return value
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"


def _format_speedup(best_times: dict[str, float | str], column: str, peers: Any) -> str:
    times = [time for peer in peers if isinstance(time := best_times.get(peer), float)]
    qhybrid_time = best_times.get(column)
    return (
        f"{_format_number(min(times) / qhybrid_time)}×"
        if times and isinstance(qhybrid_time, float)
        else ""
    )


def _format_markdown_table(header: list[str], rows: list[list[str]]) -> str:
    """Return a Markdown table without the columns whose cells are all empty."""
    columns = [column for column in zip(header, *rows, strict=True) if any(column[1:])]
    header, *rows = map(list, zip(*columns, strict=True))
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def format_tables(results: Results) -> str:
    rows = {
        _format_label(name): _find_best_times(results[name])
        for name in WORKLOADS
        if name in results
    }
    ratios = {
        "`numba` : fastest peer": ("numba", _PEER_COLUMNS),
        "`numba` : fastest JAX": ("numba", _JAX_COLUMNS),
        "`numba` : fastest from torch": ("numba", _TORCH_COLUMNS),
        "`numba` : default.qubit": ("numba", ["default.qubit"]),
        "`aer` : default.qubit": ("aer", ["default.qubit"]),
        "`aer` : stock Qiskit": ("aer", ["stock Qiskit"]),
        "empty Function : `numba`": (EMPTY_COLUMN, ["numba"]),
    }
    first_heading = "circuit, qubits, layers, batch"
    speedups = [
        [label, *(_format_speedup(best_times, *pair) for pair in ratios.values())]
        for label, best_times in rows.items()
    ]
    times = [
        [label, *(_format_number(best_times.get(column, "")) for column in _COLUMNS)]
        for label, best_times in rows.items()
    ]
    errors = {
        f"{SIMULATORS[name].column} on {_format_label(workload)}": cell.get("relative_error", 0)
        for workload, row in results.items()
        for name, cell in row.items()
    }
    max_error = max(error for error in errors.values() if error < _TOLERANCE)
    outliers = "".join(
        f" {cell} differs by {error:.0e}, unlike the other peers; its time is included."
        for cell, error in errors.items()
        if error >= _TOLERANCE
    )
    return (
        f"Speedup:\n\n{_format_markdown_table([first_heading, *ratios], speedups)}\n\n"
        f"Milliseconds, or the limit that was exceeded:\n\n"
        f"{_format_markdown_table([first_heading, *_COLUMNS], times)}\n\n"
        f"Outputs and both gradients differ from qhybrid in float64 by at most {max_error:.0e} "
        f"of the largest entry.{outliers}"
    )


def find_failures(results: Results) -> list[str]:
    """List crashes and mismatches. One peer's mismatch is ignored if two others match qhybrid."""
    failures = []
    for workload, row in results.items():
        failures += [
            f"{workload}: {name} failed" for name in row if row[name].get("error") == "failed"
        ]
        timed_names = {name for name in row if "seconds" in row[name]} - {"empty"}
        mismatched_names = {
            name for name in timed_names if not row[name]["relative_error"] < _TOLERANCE
        }
        if mismatched_names and (
            len(mismatched_names) > 1
            or mismatched_names & set(_QHYBRID_COLUMNS)
            or len(timed_names - mismatched_names - set(_QHYBRID_COLUMNS)) < 2
        ):
            failures.append(
                f"{workload}: {', '.join(mismatched_names)} and qhybrid give different results"
            )
    return failures


def publish_results(results: Results) -> None:
    page_path = _DOCS_DIRECTORY / "speed.md"
    start_marker, end_marker = "<!-- benchmarks/layer writes this -->", "<!-- end -->"
    block = f"{start_marker}\n{format_tables(results)}\n{end_marker}"
    text = re.sub(
        f"{start_marker}.*?{end_marker}", block, page_path.read_text("utf-8"), flags=re.DOTALL
    )
    page_path.write_text(text, "utf-8")

    rows = [_find_best_times(results.get(name, {})) for name in WORKLOADS]
    figure = Figure(figsize=(9, 5.5), layout="constrained")
    axes = figure.subplots()
    for column, marker in zip(_COLUMNS, "o8+*Xs^Dv<", strict=True):
        points = [
            (row[column], y) for y, row in enumerate(rows) if isinstance(row.get(column), float)
        ]
        if not points:
            continue
        label = f"qhybrid, {column}" if column in _QHYBRID_COLUMNS else column
        marker_size = 70 if column in _QHYBRID_COLUMNS else 30
        axes.scatter(*zip(*points, strict=True), marker_size, marker=marker, label=label, zorder=2)
    axes.set_yticks(range(len(rows)), [_format_label(name) for name in WORKLOADS])
    axes.set(xscale="log", xlabel="forward plus backward, ms (lower is better)")
    axes.set(ylabel="circuit, qubits, layers, batch")
    axes.invert_yaxis()
    axes.grid(color="0.9", zorder=0)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(_DOCS_DIRECTORY / "speed.png", dpi=110)
