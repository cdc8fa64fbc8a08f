"""The `qhybrid train` command."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from qhybrid.cli.options import PATH, json_option
from qhybrid.cli.settings import add_recipe_options, merge_settings
from qhybrid.cli.startup import pause_gc_for_imports
from qhybrid.errors import QhybridError

_EXAMPLES = """\b
Examples:
  qhybrid train --dataset mnist --out runs/mnist
  qhybrid train jobs/sim-hvqc.toml --control classical
  qhybrid train --model hqcc --dataset mnist --classes 0,5 --train-size 1000
  qhybrid train --dataset my-photos/ --encoder cnn
  qhybrid train --resume
"""


@click.command("train", epilog=_EXAMPLES)
@click.option("--out", type=PATH, help="The run directory. Default: a new one under ./runs.")
@click.option("--resume", is_flag=True, help="Resume the run in --out, or else the latest run.")
@json_option
@add_recipe_options()
def run_command(
    recipe: Path | None, out: Path | None, resume: bool, as_json: bool, **options: Any
) -> None:
    """Train a model, and score it on the test split.

    RECIPE is a TOML file with the same settings as the options, which override it.
    """
    settings = merge_settings(recipe, options)

    with pause_gc_for_imports():
        from qhybrid.cli.output import format_class_scores, print_result, resolve_run_directory
        from qhybrid.cli.training_reporter import TrainingReporter
        from qhybrid.training import train

    if resume:
        out = resolve_run_directory(out)
    with TrainingReporter() as reporter:
        try:
            run = train(out=out, resume=resume, observer=reporter, **settings)
        except KeyboardInterrupt:
            raise QhybridError(reporter.format_interruption_message()) from None

    record, result = run.record, run.result
    noise_note = f" under simulated noise ({run.noise})" if run.noise else ""
    print_result(
        as_json,
        {
            "run": run.path,
            **{f"test_{name}": value for name, value in asdict(result.test).items()},
            "test_balanced_accuracy": result.test.recall,
            "validation_accuracy": result.validation.accuracy,
            "noise": run.noise,
            "best_epoch": result.best_epoch,
            "parameters": record.parameters,
            "quantum_parameters": record.quantum_parameters,
            "train_seconds": result.train_seconds,
            "warnings": [*record.data.warnings, *result.warnings],
        },
        f"Test accuracy {result.test.accuracy:.2%} on {result.test.samples:,} samples{noise_note}, "
        f"from epoch {result.best_epoch} of {record.recipe.epochs}.\n"
        f"{format_class_scores(result.test)}\n"
        f"Trained in {result.train_seconds:.1f} s; saved in {run.path}.",
    )
