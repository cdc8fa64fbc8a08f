"""Listing, collecting and canceling all submissions of a run. Only scoring imports torch."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from qhybrid.errors import InputError
from qhybrid.jobs import JobState, Ledger, SubmissionResult, cancel, collect_results, submissions
from qhybrid.utils.events import EventCallback, StatusMessage, emit_warnings


@dataclass(frozen=True)
class SubmissionListing:
    """The submissions of a run.

    Attributes:
        summaries: The JSON object of each submission, with the most recently requested last.
        errors: Messages about failed requests to IBM, and about missing results of the last one.
    """

    summaries: list[dict[str, Any]]
    errors: list[str] = field(default_factory=list)


def list_submissions(run_directory: Path) -> SubmissionListing:
    """Return the submissions in `run_directory` as last saved, without connecting to IBM.

    Raises:
        InputError: `run_directory` does not exist, or a ledger is corrupt.
    """
    ledgers = submissions(_require_directory(run_directory))
    return SubmissionListing([ledger.build_summary() for ledger in ledgers])


def collect_submissions(
    run_directory: Path,
    name: str | None = None,
    *,
    wait: bool = False,
    observer: EventCallback = emit_warnings,
    import_context: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> SubmissionListing:
    """Download and score the finished jobs in `run_directory`. No job is sent.

    Args:
        run_directory: The directory that contains `jobs/`.
        name: The only submission to collect, or None for all.
        wait: Whether to poll until no job is pending.
        observer: Receives progress, and the problems of all submissions except the last.
        import_context: Entered around the import of torch, which happens only to score results.

    Returns:
        The submissions with their scores.

    Raises:
        InputError: `run_directory` has no submission, or none called `name`.
    """
    ledgers = collect_results(_require_directory(run_directory), name, wait=wait, observer=observer)
    if any(JobState.COLLECTED in ledger.states for ledger in ledgers):
        with import_context():
            from qhybrid.hardware.collection import SubmissionOutcome

        summaries = [SubmissionOutcome.from_ledger(ledger).build_summary() for ledger in ledgers]
    else:
        summaries = [SubmissionResult.from_ledger(ledger).build_summary() for ledger in ledgers]
    # A failed job in an earlier submission must not make every later collection fail.
    for summary in summaries[:-1]:
        for problem in summary["problems"]:
            observer(StatusMessage(f"{summary['submission']}: {problem}"))
    return SubmissionListing(summaries, _list_refresh_errors(ledgers) + summaries[-1]["problems"])


def cancel_submissions(
    run_directory: Path, name: str | None = None, *, observer: EventCallback = emit_warnings
) -> SubmissionListing:
    """Cancel the unfinished jobs in `run_directory`, or only those of the submission `name`.

    Returns:
        The submissions. The results of finished jobs are downloaded.

    Raises:
        InputError: `run_directory` has no submission, or none called `name`.
    """
    ledgers = cancel(_require_directory(run_directory), name, observer=observer)
    return SubmissionListing(
        [ledger.build_summary() for ledger in ledgers], _list_refresh_errors(ledgers)
    )


def _require_directory(path: Path) -> Path:
    if not path.is_dir():
        raise InputError(f"Run directory {path} does not exist. Check the path.")
    return path


def _list_refresh_errors(ledgers: list[Ledger]) -> list[str]:
    return [error for ledger in ledgers for error in ledger.refresh_errors]
