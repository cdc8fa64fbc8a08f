"""The `qhybrid forecast` command."""

from pathlib import Path

import click

from qhybrid.cli.options import (
    COUNT,
    PATH,
    data_dir_option,
    device_option,
    idle_decay_option,
    json_option,
    noise_scale_option,
    pack_option,
    run_argument,
)
from qhybrid.cli.startup import pause_gc_for_imports

_EXAMPLES = """\b
Examples:
  qhybrid forecast runs/mnist --backend ibm_fez
  qhybrid forecast runs/mnist --backend fake_fez --samples 500 --no-pack
"""


@click.command("forecast", epilog=_EXAMPLES)
@run_argument
@device_option
@click.option(
    "--samples",
    type=COUNT,
    metavar="N",
    help="Estimate the cost of N images. Default: the test set.",
)
@pack_option
@noise_scale_option
@idle_decay_option
@click.option("--out", type=PATH, help="The output directory. Default: RUN/forecast/BACKEND.")
@data_dir_option
@json_option
def run_command(
    run: Path | None,
    backend: str,
    samples: int | None,
    pack: bool,
    noise_scale: float,
    idle_decay: bool,
    out: Path | None,
    data_dir: Path | None,
    as_json: bool,
) -> None:
    """Show the expected accuracy and QPU seconds for each number of shots.

    It simulates the device's noise on validation images of RUN (by default, the latest under
    ./runs), and writes a table and a plot. No QPU time is used.
    """
    with pause_gc_for_imports():
        from qhybrid.cli.output import (
            ConsoleReporter,
            print_result,
            print_snapshot_notice,
            resolve_run_directory,
        )
        from qhybrid.hardware import forecast
        from qhybrid.jobs import fetch_calibration
        from qhybrid.jobs.schema import encode_record
        from qhybrid.reports.device import build_forecast_table, write_forecast_report
        from qhybrid.training import load_run

    loaded_run, (device, is_live) = load_run(resolve_run_directory(run)), fetch_calibration(backend)
    if not is_live:
        print_snapshot_notice(backend, device.calibrated_at)
    with ConsoleReporter() as reporter:
        result = forecast(
            loaded_run,
            device,
            samples=samples,
            pack=pack,
            noise_scale=noise_scale,
            idle_decay=idle_decay,
            data_dir=data_dir,
            observer=reporter,
        )
    table = build_forecast_table(result, backend, samples or loaded_run.record.data.test_samples)
    output_directory = out or loaded_run.path / "forecast" / backend
    path = write_forecast_report(
        result, table, loaded_run.path.resolve().name, backend, output_directory
    )
    text = f"{table.to_markdown(escape=False)}\n{table.note}\nThe plot is in {path}."
    print_result(as_json, encode_record(result) | {"report": path}, text)
