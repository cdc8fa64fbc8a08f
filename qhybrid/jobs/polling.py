"""Updating a ledger: reconciling unconfirmed requests, polling, downloading and canceling."""

import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from qhybrid.errors import InputError, QhybridError
from qhybrid.jobs.ledger import Ledger, lock_ledgers, submissions
from qhybrid.jobs.providers.base import Provider
from qhybrid.jobs.providers.pool import ProviderPool
from qhybrid.jobs.records import Attempt, JobState, get_utc_time
from qhybrid.jobs.usage import record_usage
from qhybrid.utils.events import EventCallback, StatusMessage, emit_warnings

# IBM's job list can lag behind a new job, so one empty lookup is inconclusive.
LOOKUP_TIMEOUT_SECONDS = 30.0
# No request is in flight for longer than this, so an older one needs a single lookup.
_STALE_SECONDS = 3600
POLL_SECONDS, _MAX_POLL_SECONDS = 1.0, 30.0


def record_tagged_jobs(ledger: Ledger, index: int, provider: Provider, prototype: Attempt) -> bool:
    """Record the jobs with job `index`'s tag that the ledger lacks. Return whether any exist.

    `prototype` is copied for a job that has no matching attempt.
    """
    job = ledger.record.jobs[index]
    known_ids = {attempt.job_id for attempt in job.attempts}
    new_ids = [
        job_id
        for job_id in provider.find_jobs(ledger.record.get_tag(index))
        if job_id not in known_ids
    ]
    for job_id in new_ids:
        unconfirmed_attempts = [
            attempt
            for attempt in job.attempts
            if attempt.job_id is None and attempt.instance == provider.instance
        ]
        if not unconfirmed_attempts:
            job.attempts.append(
                replace(prototype, usage_seconds=None, unrounded_usage_seconds=None)
            )
        attempt = (unconfirmed_attempts or job.attempts)[-1]
        attempt.job_id, attempt.state, attempt.reason = job_id, JobState.QUEUED, None
        record_usage(ledger.record, index, attempt)
    if new_ids:
        ledger.save()
    return bool(new_ids)


def reconcile_attempt(
    ledger: Ledger, index: int, provider: Provider, observer: EventCallback
) -> None:
    """Search for the job of an unconfirmed request until it is listed or the lookup times out."""
    job = ledger.record.jobs[index]
    attempt = next(other for other in job.attempts if other.state is JobState.UNKNOWN)
    is_recent = (get_utc_time() - attempt.requested_at).total_seconds() < _STALE_SECONDS
    deadline = time.monotonic() + (LOOKUP_TIMEOUT_SECONDS if is_recent else 0)
    observer(
        StatusMessage(
            f"The request for job {index + 1} received no conclusive response. "
            f"Searching for its tag for up to {LOOKUP_TIMEOUT_SECONDS:g} s."
        )
    )
    while True:
        is_last_lookup = time.monotonic() >= deadline
        if record_tagged_jobs(ledger, index, provider, attempt):
            observer(StatusMessage(f"Found job {attempt.job_id}"))
            return
        if is_last_lookup:
            break
        time.sleep(POLL_SECONDS)
    if attempt.throttled:  # IBM rejected the request with HTTP 429, and lists no job for it.
        job.attempts = [other for other in job.attempts if other is not attempt]
    attempt.state = JobState.LOST
    ledger.save()


def refresh_ledger(ledger: Ledger, providers: ProviderPool, is_canceling: bool = False) -> None:
    """Update each unfinished job. Errors go to `ledger.refresh_errors` and stop no other job."""
    ledger.refresh_errors = []
    for index in range(len(ledger.record.jobs)):
        try:
            _refresh_job(ledger, index, providers, is_canceling)
        except QhybridError as error:
            if str(error) not in ledger.refresh_errors:
                ledger.refresh_errors.append(str(error))
    if is_canceling or all(state.is_final for state in ledger.states):
        ledger.record.closed_at = ledger.record.closed_at or get_utc_time()
    ledger.save()


def _refresh_job(ledger: Ledger, index: int, providers: ProviderPool, is_canceling: bool) -> None:
    job = ledger.record.jobs[index]
    for attempt in list(job.attempts):
        if attempt.state is JobState.UNKNOWN:
            reconcile_attempt(
                ledger, index, providers.connect_to_instance(attempt.instance), providers.observer
            )
        elif attempt.state is JobState.LOST and (is_canceling or not ledger.has_bits(index)):
            record_tagged_jobs(
                ledger, index, providers.connect_to_instance(attempt.instance), attempt
            )
    for attempt in job.attempts:
        if attempt.job_id is None:
            continue
        if attempt.state.is_active:
            provider = providers.connect_to_instance(attempt.instance)
            if is_canceling:
                provider.cancel_job(attempt.job_id)
            attempt.state, attempt.reason = provider.get_status(attempt.job_id)
            ledger.save()
        if attempt.state is JobState.DONE and not ledger.has_bits(index):
            providers.connect_to_instance(attempt.instance).download_result(
                attempt.job_id, ledger, index
            )
        if not attempt.state.is_active and attempt.usage_seconds is None:
            with suppress(QhybridError):  # Saved results must remain readable offline.
                usage = providers.connect_to_instance(attempt.instance).get_usage(attempt.job_id)
                attempt.usage_seconds, attempt.unrounded_usage_seconds = usage
                record_usage(ledger.record, index, attempt)


def _reload_and_refresh(
    ledger: Ledger, providers: ProviderPool, is_canceling: bool = False
) -> Ledger:
    with lock_ledgers(ledger.run_directory, providers.observer):
        ledger = Ledger.read(ledger.path)
        refresh_ledger(ledger, providers, is_canceling)
    return ledger


def wait_for_jobs(ledger: Ledger, providers: ProviderPool) -> Ledger:
    """Poll until no job is pending. The lock is released between polls."""
    interval, reported_states = POLL_SECONDS, None
    while ledger.is_pending and not ledger.refresh_errors:
        if reported_states is not None:
            time.sleep(interval)
            interval = min(interval * 1.5, _MAX_POLL_SECONDS)
        ledger = _reload_and_refresh(ledger, providers)
        if ledger.is_pending and not ledger.refresh_errors and ledger.states != reported_states:
            providers.observer(
                StatusMessage(f"Waiting for {ledger.record.backend}: {', '.join(ledger.states)}")
            )
        reported_states = ledger.states
    return ledger


def _select_ledgers(run: Path, name: str | None) -> list[Ledger]:
    if not (ledgers := submissions(run, name)):
        raise InputError(f"Nothing has been submitted from {run}. Run `qhybrid submit` first.")
    return ledgers


def collect_results(
    run: Path,
    name: str | None = None,
    *,
    wait: bool = False,
    observer: EventCallback = emit_warnings,
) -> list[Ledger]:
    """Download the finished jobs in the directory `run`. No job is sent.

    Args:
        run: The directory that contains `jobs/`.
        name: The only submission to collect, or None for all.
        wait: Whether to poll until no job is pending.
        observer: Receives status messages and progress.

    Returns:
        The updated ledgers. Failed requests to IBM are in their `refresh_errors`.

    Raises:
        InputError: `run` has no submission, or none called `name`.
    """
    providers = ProviderPool(observer)
    ledgers = [_reload_and_refresh(ledger, providers) for ledger in _select_ledgers(run, name)]
    return [wait_for_jobs(ledger, providers) for ledger in ledgers] if wait else ledgers


def cancel(
    run: Path, name: str | None = None, *, observer: EventCallback = emit_warnings
) -> list[Ledger]:
    """Cancel the unfinished jobs in the directory `run`, and download the finished ones.

    Args:
        run: The directory that contains `jobs/`.
        name: The only submission to cancel, or None for all.
        observer: Receives status messages and progress.

    Returns:
        The updated ledgers. Failed requests to IBM are in their `refresh_errors`.

    Raises:
        InputError: `run` has no submission, or none called `name`.
    """
    providers = ProviderPool(observer)
    return [
        _reload_and_refresh(ledger, providers, is_canceling=True)
        for ledger in _select_ledgers(run, name)
    ]
