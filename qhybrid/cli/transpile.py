"""The `qhybrid transpile` command."""

from pathlib import Path
from typing import Any

import click

from qhybrid.cli.options import COUNT, PATH, device_option, json_option
from qhybrid.cli.startup import pause_gc_for_imports

_EXAMPLES = """\b
Examples:
  qhybrid transpile runs/mnist --backend ibm_fez
  qhybrid transpile design.qasm --backend fake_miami --out report
"""


@click.command("transpile", epilog=_EXAMPLES)
@click.argument("source", metavar="[RUN|FILE]", required=False, type=PATH)
@device_option
@click.option(
    "--seeds",
    type=COUNT,
    default=16,
    metavar="N",
    help="Select the best of N layouts. Default: 16, as in submit.",
)
@click.option(
    "--out",
    type=PATH,
    help="The output directory. Default: RUN/transpile/BACKEND, or ./FILE-BACKEND.",
)
@json_option
def run_command(
    source: Path | None, backend: str, seeds: int, out: Path | None, as_json: bool
) -> None:
    """Transpile a circuit for a device, and report its size and errors.

    The circuit is that of RUN (by default, the latest under ./runs), or is in a .qasm or .qpy
    FILE. No QPU time is used. With no IBM account, a bundled calibration snapshot is used.
    """
    with pause_gc_for_imports():
        from qhybrid.cli.output import print_result, print_snapshot_notice, resolve_run_directory
        from qhybrid.hardware import transpile

    report = transpile(source or resolve_run_directory(None), backend, out, seeds=seeds)
    if not report["live_calibration"]:
        print_snapshot_notice(backend, report["calibrated"])
    print_result(as_json, report, _format_report(report))


def _format_report(report: dict[str, Any]) -> str:
    signal_factors = [signal["left"] for signal in report["signal"]]
    logical = report["logical"]
    return "\n".join(
        [
            f"{report['source']} on {report['backend']}, calibrated {report['calibrated'][:10]}",
            f"  Qubits           {', '.join(map(str, report['physical_qubits']))}",
            f"  Depth            {report['depth']} (logical {logical['depth']})",
            f"  Two-qubit gates  {report['two_qubit_gates']} "
            f"(logical {logical['two_qubit_gates']}; "
            f"{report['routing_two_qubit_gates']} added by routing)",
            f"  Duration         {report['duration_seconds'] * 1e6:.1f} µs",
            f"  Expected error   {report['expected_error']:.1%} of shots have an error",
            f"  Remaining signal {min(signal_factors):.0%} to {max(signal_factors):.0%}, estimated",
            f"  Report           {report['report']}",
        ]
    )
