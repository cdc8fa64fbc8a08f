"""The `qhybrid jobs` command."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from qhybrid.cli.options import json_option, run_argument
from qhybrid.cli.startup import pause_gc_for_imports
from qhybrid.errors import QhybridError

if TYPE_CHECKING:
    from qhybrid.hardware import SubmissionListing

_submission_option = click.option(
    "--submission",
    metavar="NAME",
    help="Only this submission, as named by `jobs list`. Default: all.",
)


def _format_example(arguments: str) -> str:
    return f"\b\nExample:\n  qhybrid jobs {arguments}"


@click.group("jobs", epilog=_format_example("collect runs/mnist --wait"))
def run_command() -> None:
    """List, collect or cancel submitted jobs.

    RUN is a run directory, or a copy of one; by default, the latest under ./runs.
    """


@run_command.command("list", epilog=_format_example("list runs/mnist"))
@run_argument
@json_option
def list_jobs(run: Path | None, as_json: bool) -> None:
    """Show the ledger of RUN as last updated, without connecting to IBM."""
    from qhybrid.cli.output import resolve_run_directory
    from qhybrid.hardware import list_submissions

    _print_listing(as_json, list_submissions(resolve_run_directory(run)))


@run_command.command("collect", epilog=_format_example("collect runs/mnist --wait"))
@run_argument
@click.option("--wait", is_flag=True, help="Wait for the jobs that have not ended.")
@_submission_option
@json_option
def collect_jobs(run: Path | None, wait: bool, submission: str | None, as_json: bool) -> None:
    """Download and score the jobs of RUN that have finished. Nothing is sent."""
    from qhybrid.cli.output import ConsoleReporter, resolve_run_directory
    from qhybrid.hardware import collect_submissions

    with ConsoleReporter() as reporter:
        listing = collect_submissions(
            resolve_run_directory(run),
            submission,
            wait=wait,
            observer=reporter,
            import_context=pause_gc_for_imports,
        )
    _print_listing(as_json, listing)


@run_command.command("cancel", epilog=_format_example("cancel runs/mnist"))
@run_argument
@_submission_option
@json_option
def cancel_jobs(run: Path | None, submission: str | None, as_json: bool) -> None:
    """Cancel the jobs of RUN that have not ended, and download the finished ones."""
    from qhybrid.cli.output import ConsoleReporter, resolve_run_directory
    from qhybrid.hardware import cancel_submissions

    with ConsoleReporter() as reporter:
        listing = cancel_submissions(resolve_run_directory(run), submission, observer=reporter)
    _print_listing(as_json, listing)


def _print_listing(as_json: bool, listing: SubmissionListing) -> None:
    """Print `listing`, and raise its errors. The JSON's top level is the latest submission."""
    from qhybrid.cli.output import print_result
    from qhybrid.cli.submission_format import format_submission

    summaries = listing.summaries
    latest = summaries[-1] if summaries else {"jobs": []}
    text = "\n\n".join(map(format_submission, summaries)) or "Nothing has been submitted."
    print_result(as_json, latest | {"submissions": summaries}, text)
    if listing.errors:
        raise QhybridError(" ".join(dict.fromkeys(listing.errors)))
