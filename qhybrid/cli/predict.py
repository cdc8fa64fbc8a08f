"""The `qhybrid predict` command."""

from pathlib import Path

import click

from qhybrid.cli.options import PATH, json_option
from qhybrid.cli.startup import pause_gc_for_imports
from qhybrid.errors import InputError
from qhybrid.utils.csv_export import format_csv
from qhybrid.utils.durable_writes import write_atomically
from qhybrid.utils.events import WarningMessage

_CSV_HEADER_PREFIX = b"source,label,probability,"
_EXAMPLES = """\b
Examples:
  qhybrid predict runs/pets photo.jpg more-photos/
  qhybrid predict runs/wine new-bottles.csv --csv predictions.csv
"""


@click.command("predict", epilog=_EXAMPLES)
@click.argument("run", type=PATH)
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=PATH)
@click.option(
    "--csv", "csv_path", type=PATH, help="Also write every class's probability to this file."
)
@json_option
def run_command(run: Path, paths: tuple[Path, ...], csv_path: Path | None, as_json: bool) -> None:
    """Classify image files, directories of images, or the rows of a table.

    RUN is a run directory. A table's columns are matched by name, and other columns are ignored.
    """
    with pause_gc_for_imports():
        from qhybrid.cli.output import ConsoleReporter, print_result, print_status
        from qhybrid.training import load_run

    if csv_path and csv_path.exists() and not csv_path.read_bytes().startswith(_CSV_HEADER_PREFIX):
        raise InputError(
            f"{csv_path} exists, and is not a file of predictions. Choose another --csv."
        )
    loaded_run = load_run(run)
    inputs = loaded_run.read(*paths)
    for note in inputs.notes:
        print_status(note)
    with ConsoleReporter() as reporter:
        for message in loaded_run.record.data.find_mismatches(inputs):
            reporter(WarningMessage(message))
        predictions = loaded_run.predict(inputs, observer=reporter)

    if csv_path:
        header = ["source", "label", "probability"]
        header += [f"p({name})" for name in loaded_run.classes]
        rows = (
            [
                prediction.source,
                prediction.label,
                prediction.probability,
                *prediction.probabilities.values(),
            ]
            for prediction in predictions
        )
        write_atomically(csv_path, format_csv(header, rows))
        print_status(f"Saved in {csv_path}.")
    print_result(
        as_json,
        {"run": loaded_run.path, "predictions": [vars(prediction) for prediction in predictions]},
        "\n".join(
            f"{prediction.source}\t{prediction.label}\t{prediction.probability:.1%}"
            for prediction in predictions
        ),
    )
