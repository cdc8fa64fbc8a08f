"""The `qhybrid study` command."""

from pathlib import Path
from typing import Any

import click

from qhybrid.cli.options import (
    COUNT,
    PATH,
    json_option,
    resolve_worker_count,
    scheduler_option,
    workers_option,
)
from qhybrid.cli.settings import add_recipe_options, merge_settings
from qhybrid.cli.startup import pause_gc_for_imports
from qhybrid.errors import InputError, QhybridError

_EXAMPLES = """\b
Examples:
  qhybrid study jobs/sim-hvqc-paper.toml
  qhybrid study jobs/sim-hvqc-paper.toml --dataset digits --out runs/quick
  qhybrid study jobs/hqcc-paper.toml --scheduler tcp://head-node:8786
"""


@click.command("study", epilog=_EXAMPLES)
@click.option("--out", type=PATH, help="The study directory. Default: runs/study-RECIPE.")
@workers_option
@scheduler_option
@click.option(
    "--controls/--no-controls",
    default=None,
    help="Also train each row's controls. Default: the recipe's setting, or else on.",
)
@click.option("--trials", type=COUNT, metavar="N", help="The number of trials of each search.")
@json_option
@add_recipe_options()
def run_command(
    recipe: Path | None,
    out: Path | None,
    workers: int | None,
    scheduler: str | None,
    controls: bool | None,
    trials: int | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Train a grid of runs over several seeds, with their controls.

    RECIPE is a TOML file of settings, in which a list is an axis of the grid. An option overrides
    the axis of the same name. Repeating the command trains only the missing cells.
    """
    if recipe is None:
        raise InputError("Missing argument RECIPE: a TOML file such as jobs/sim-hvqc-paper.toml.")
    study_options = {"controls": controls, "trials": trials}
    settings = merge_settings(None, options)
    settings |= {name: value for name, value in study_options.items() if value is not None}
    workers = resolve_worker_count(workers, scheduler)

    with pause_gc_for_imports():
        from qhybrid.cli.output import print_result
        from qhybrid.cli.study_reporter import StudyReporter, build_study_json, format_study_summary
        from qhybrid.studies import study

    with StudyReporter() as reporter:
        try:
            result = study(
                recipe,
                out,
                workers=workers,
                scheduler=scheduler,
                observer=reporter,
                **settings,
            )
        except KeyboardInterrupt:
            raise QhybridError(
                "Interrupted. Finished cells are saved: run the same command to resume."
            ) from None
    print_result(as_json, build_study_json(result), format_study_summary(result))
    if result.cells_failed:
        raise QhybridError(
            f"{result.cells_failed} of the cells failed; see above. Repeat the command to retry."
        )
