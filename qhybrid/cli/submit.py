"""The `qhybrid submit` command."""

import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from qhybrid.cli.options import (
    COUNT,
    SEED,
    data_dir_option,
    device_option,
    idle_decay_option,
    json_option,
    noise_scale_option,
    pack_option,
    run_argument,
)
from qhybrid.cli.startup import pause_gc_for_imports
from qhybrid.errors import InputError, QhybridError

_EXAMPLES = """\b
Examples:
  qhybrid submit runs/mnist --backend ibm_fez --dry-run
  qhybrid submit runs/mnist --backend ibm_fez --samples 50 --shots 1024 --wait
  qhybrid submit runs/mnist my-digits/ --backend fake_fez --yes
"""


@click.command("submit", epilog=_EXAMPLES)
@run_argument
@click.argument("images", nargs=-1, type=click.Path())
@device_option
@click.option(
    "--samples",
    type=COUNT,
    metavar="N",
    help="At most N images, stratified. Default: the maximum within the budget.",
)
@click.option(
    "--shots",
    type=COUNT,
    metavar="N",
    help="Default: the run's, or the minimum for near-exact accuracy.",
)
@click.option(
    "--max-qpu-seconds",
    type=float,
    default=60,
    metavar="S",
    help="The QPU time budget. Default: 60.",
)
@click.option("--instance", metavar="NAME", help="The instance to bill. Default: a free one.")
@click.option("--seed", type=SEED, metavar="N", help="Seed for the subset of images.")
@click.option("--dry-run", is_flag=True, help="Show the plan, and send nothing.")
@click.option("--yes", is_flag=True, help="Skip the confirmation prompt.")
@click.option("--wait", is_flag=True, help="Wait for the results.")
@click.option("--again", is_flag=True, help="Repeat a submission, at its full QPU cost.")
@click.option("--retry", is_flag=True, help="Resend only failed or lost jobs.")
@pack_option
@noise_scale_option
@idle_decay_option
@data_dir_option
@json_option
def run_command(
    run: Path | None,
    images: tuple[str, ...],
    yes: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Classify images on a quantum device, within a budget.

    RUN is a run directory; by default, the latest under ./runs. IMAGES are files or directories;
    by default, the run's test set. The command prints the plan and asks for confirmation. After
    an interruption, the same command resumes the submission and sends no duplicate job.
    """
    started_at = datetime.now(UTC)
    if "" in images:  # Path("") is the working directory, whose images would all be sent.
        raise InputError(
            "Nothing was sent: IMAGES has an empty path. Check the shell variable that produced "
            "it, or omit IMAGES to send the run's test set."
        )

    with pause_gc_for_imports():
        from qhybrid.cli.output import (
            ConsoleReporter,
            print_result,
            print_status,
            resolve_run_directory,
        )
        from qhybrid.cli.submission_format import format_plan, format_submission
        from qhybrid.hardware import IncompleteSubmissionError, submit
        from qhybrid.jobs import SubmissionPlan
        from qhybrid.training import load_run

    loaded_run = load_run(resolve_run_directory(run))

    def confirm_plan(plan: SubmissionPlan) -> bool:
        reporter.hide_bar()
        print_status(format_plan(plan))
        if not yes and not (sys.stdin and sys.stdin.isatty()):
            raise InputError("Nothing was sent: stdin is not a terminal. Add --yes to send.")
        return yes or click.confirm("Send?", default=False, err=True)

    with ConsoleReporter() as reporter:
        try:
            outcome = submit(
                loaded_run,
                images or None,
                **options,
                confirm=confirm_plan,
                observer=reporter,
                started_at=started_at,
            )
        except IncompleteSubmissionError as error:
            summary = error.outcome.build_summary()
            reporter.hide_bar()
            print_result(as_json, summary, format_submission(summary))
            raise
        except KeyboardInterrupt:
            raise QhybridError(
                "Interrupted. Jobs already sent keep running: repeat the command to finish, or run "
                "`qhybrid jobs cancel`."
            ) from None
    if isinstance(outcome, SubmissionPlan):
        print_result(as_json, outcome.build_summary(), format_plan(outcome))
        print_status("Dry run: nothing was sent.")
        return
    summary = outcome.build_summary()
    print_result(as_json, summary, format_submission(summary))
