"""Sending jobs idempotently: repeating a command after any crash creates no duplicate job."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from qiskit import QuantumCircuit

from qhybrid.devices import Device
from qhybrid.devices.snapshots import load_live_snapshot
from qhybrid.errors import InputError, QhybridError
from qhybrid.jobs.budget import Budget
from qhybrid.jobs.keys import SubmissionKeys, compute_submission_keys
from qhybrid.jobs.ledger import Ledger, lock_ledgers, submissions
from qhybrid.jobs.plan import (
    SubmissionPlan,
    assign_time_limits,
    compute_committed_seconds,
    has_due_jobs,
    plan_submission,
    reprice_submission,
)
from qhybrid.jobs.polling import (
    reconcile_attempt,
    record_tagged_jobs,
    refresh_ledger,
    wait_for_jobs,
)
from qhybrid.jobs.providers.base import JobRequest, NoAccountError, Provider, SendError
from qhybrid.jobs.providers.pool import ProviderPool
from qhybrid.jobs.records import Attempt, JobState, get_utc_time
from qhybrid.jobs.usage import compute_reserved_seconds, record_usage
from qhybrid.jobs.workload import SubmissionRequest, Workload
from qhybrid.utils.events import EventCallback, StatusMessage, emit_warnings

# IBM accepts 5 new jobs per minute.
JOBS_PER_MINUTE, PAUSE_SECONDS = 5, 61.0


def submit_workload(
    workload: Workload,
    request: SubmissionRequest,
    run_directory: Path,
    *,
    confirm: Callable[[SubmissionPlan], bool] = lambda plan: True,
    wait: bool = False,
    observer: EventCallback = emit_warnings,
) -> Ledger | SubmissionPlan:
    """Send the jobs of `request` that have not been sent yet.

    Args:
        workload: The circuit and the samples.
        request: The options.
        run_directory: The directory in which `jobs/` is stored.
        confirm: Called with the plan before any job is saved or sent. False aborts.
        wait: Whether to poll until no job is pending.
        observer: Receives status messages and progress.

    Returns:
        The ledger, or the plan for a dry run.

    Raises:
        InputError: The request does not fit the budget, the device or the account.
        QhybridError: `confirm` returned False, or IBM did not accept a job.
    """
    providers = ProviderPool(observer)
    keys = compute_submission_keys(workload, request)
    with nullcontext() if request.dry_run else lock_ledgers(run_directory, providers.observer):
        ledger, repeat_index = _find_existing_ledger(run_directory, keys, request)
        if ledger and not request.dry_run:
            providers.observer(StatusMessage(f"Resuming the existing submission {ledger.path}."))
            ledger.record.requested_at = get_utc_time()
            ledger.record.key_without_budget = keys.without_budget
            if keys.full not in (ledger.record.key, *ledger.record.retry_keys):
                ledger.record.retry_keys.append(keys.full)
            ledger.save()
            refresh_ledger(ledger, providers)
        if ledger is None or has_due_jobs(ledger, request):
            outcome = _send_due_jobs(
                workload, request, run_directory, keys, repeat_index, ledger, providers, confirm
            )
            if isinstance(outcome, SubmissionPlan):
                return outcome
            ledger = outcome
        elif request.dry_run:
            return SubmissionPlan(ledger.record, {}, None, None, not ledger.record.is_simulated)
        if ledger.record.is_simulated:
            refresh_ledger(ledger, providers)
        if not wait and all(
            state.is_pending or state is JobState.COLLECTED for state in ledger.states
        ):
            ledger.record.closed_at = ledger.record.closed_at or get_utc_time()
            ledger.save()
    return wait_for_jobs(ledger, providers) if wait else ledger


def _find_existing_ledger(
    run_directory: Path, keys: SubmissionKeys, request: SubmissionRequest
) -> tuple[Ledger | None, int]:
    """Return the ledger to resume, if any, and the `repeat_index` of a new submission."""
    ledgers = submissions(run_directory)
    matching_ledgers = [ledger for ledger in ledgers if ledger.record.key == keys.full]
    if not matching_ledgers:
        retried_ledgers = [ledger for ledger in ledgers if keys.full in ledger.record.retry_keys]
        if retried_ledgers and not request.again:
            return retried_ledgers[-1], 0
        return _find_ledger_to_retry(ledgers, keys, request) if request.retry else None, 0
    latest_ledger = max(matching_ledgers, key=lambda ledger: ledger.record.repeat_index)
    repeat_index, closed_at = latest_ledger.record.repeat_index, latest_ledger.record.closed_at
    # An interrupted or concurrent `--again` is the same request, and must not be repeated.
    is_same_request = latest_ledger.record.is_explicit_repeat and (
        closed_at is None or closed_at > request.started_at
    )
    return (None if request.again and not is_same_request else latest_ledger), repeat_index + 1


def _find_ledger_to_retry(
    ledgers: list[Ledger], keys: SubmissionKeys, request: SubmissionRequest
) -> Ledger | None:
    """Match a retry regardless of its budget, so that it never becomes a new submission."""
    if matching_ledgers := [
        ledger for ledger in ledgers if ledger.record.key_without_budget == keys.without_budget
    ]:
        return max(reversed(matching_ledgers), key=lambda ledger: has_due_jobs(ledger, request))
    if hardware_ledgers := [ledger for ledger in ledgers if not ledger.record.is_simulated]:
        raise InputError(
            "Nothing was sent: the options differ from those of "
            f"{hardware_ledgers[-1].record.name}. Repeat its command with --retry, or omit --retry "
            "to create a new submission."
        )
    return None


def _send_due_jobs(
    workload: Workload,
    request: SubmissionRequest,
    run_directory: Path,
    keys: SubmissionKeys,
    repeat_index: int,
    ledger: Ledger | None,
    providers: ProviderPool,
    confirm: Callable[[SubmissionPlan], bool],
) -> Ledger | SubmissionPlan:
    provider, device, remaining_seconds = _connect_to_backend(request, providers)
    records = [stored_ledger.record for stored_ledger in submissions(run_directory)]
    reserved_seconds = (
        compute_reserved_seconds(provider, remaining_seconds, records) if provider else 0
    )
    if ledger is None:
        _report_chargeable_submissions(run_directory, providers.observer)
        budget = Budget.from_limits(
            request.max_qpu_seconds, remaining_seconds, reserved_seconds=reserved_seconds
        )
        record, template, arrays = plan_submission(
            workload, request, keys, repeat_index, device, budget
        )
        due_indices = list(range(len(record.jobs)))
    else:
        template = ledger.read_template()
        record, due_indices = reprice_submission(ledger, request, template, device)
        committed_seconds = compute_committed_seconds(record, due_indices)
        budget = Budget.from_limits(
            request.max_qpu_seconds, remaining_seconds, committed_seconds, reserved_seconds
        )
        # Without --retry, a different budget may create a new submission.
        if budget.hint == Budget.hint:
            hint = f"Raise --max-qpu-seconds, and {ledger.retry_instruction}."
            budget = replace(budget, hint=hint)
    instance = provider.instance if provider else None
    plan = SubmissionPlan(
        record,
        assign_time_limits(record, due_indices, budget),
        instance,
        remaining_seconds,
        bool(instance),
        reserved_seconds,
    )
    if request.dry_run or provider is None:
        return plan
    if not confirm(plan):
        raise QhybridError("Nothing was sent.")
    ledger = ledger or Ledger.create(run_directory, record, template, arrays)
    ledger.record = record
    calibration = device.restrict_to(record.calibration.qubits)
    for sent_count, (index, limit) in enumerate(plan.time_limits.items()):
        if instance and sent_count and sent_count % JOBS_PER_MINUTE == 0:
            providers.observer(
                StatusMessage(
                    f"Pausing for a minute: IBM accepts {JOBS_PER_MINUTE} jobs per minute."
                )
            )
            time.sleep(PAUSE_SECONDS)
        attempt = Attempt(
            state=JobState.UNKNOWN,
            requested_at=get_utc_time(),
            instance=instance,
            time_limit=limit,
            calibration=calibration,
            remaining_seconds=remaining_seconds,
        )
        _send_job(ledger, index, template, attempt, provider, providers.observer)
    return ledger


def _report_chargeable_submissions(run_directory: Path, observer: EventCallback) -> None:
    """Report chargeable jobs, since changing an option after a crash creates a new submission."""
    for ledger in submissions(run_directory):
        if any(state.is_chargeable for state in ledger.states) and not ledger.record.is_simulated:
            observer(
                StatusMessage(
                    f"This is a new submission, and {ledger.record.name} may still be using QPU "
                    "time. See `qhybrid jobs collect` or `qhybrid jobs cancel`."
                )
            )


def _connect_to_backend(
    request: SubmissionRequest, providers: ProviderPool
) -> tuple[Provider | None, Device, float | None]:
    """Return the provider (None for a dry run without an account), calibration and quota."""
    try:
        provider = providers.connect_to_backend(request.backend, request.instance)
    except NoAccountError:
        if not request.dry_run:
            raise
        return None, load_live_snapshot(request.backend), None
    remaining_seconds = provider.get_remaining_seconds(request.backend)
    return provider, provider.get_calibration(request.backend), remaining_seconds


def _send_job(
    ledger: Ledger,
    index: int,
    template: QuantumCircuit,
    attempt: Attempt,
    provider: Provider,
    observer: EventCallback,
) -> None:
    record, job = ledger.record, ledger.record.jobs[index]
    # A copy of this directory, or a request that was marked lost, may have created the job.
    if record_tagged_jobs(ledger, index, provider, attempt):
        return

    def save_attempt() -> None:
        if not any(other is attempt for other in job.attempts):
            job.attempts.append(attempt)
        ledger.save()

    pubs = ledger.build_pubs(index, template)
    job_request = JobRequest(
        record.backend, pubs, record.shots, attempt.time_limit, record.get_tag(index)
    )
    try:
        attempt.job_id = provider.send_job(job_request, save_attempt)
    except SendError as error:
        if error.rejected:
            job.attempts = [other for other in job.attempts if other is not attempt]
        attempt.reason, attempt.throttled = str(error), error.throttled
        ledger.save()
        if not error.rejected:
            reconcile_attempt(ledger, index, provider, observer)
        if job.state is JobState.LOST and job.current_attempt is attempt:
            raise QhybridError(ledger.describe_problem(index)) from None
        if not job.state.is_pending:
            raise QhybridError(
                f"Job {index + 1} of {len(record.jobs)} was not accepted ({error}). "
                "The same command will send it."
            ) from None
    else:
        attempt.state = JobState.QUEUED
        save_attempt()
        record_usage(record, index, attempt)
        if attempt.instance:
            observer(StatusMessage(f"Sent job {index + 1} of {len(record.jobs)}: {attempt.job_id}"))
