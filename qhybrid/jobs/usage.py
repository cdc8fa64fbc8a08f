"""The charges and outstanding time limits of this user's recent IBM jobs, across all runs.

Each job is one file in the user's state directory, replaced atomically, so concurrent writers need
no lock. The files only make later plans more conservative, so a corrupt or unwritable one is
skipped.
"""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import platformdirs
from pydantic import AwareDatetime, BaseModel, Field

from qhybrid.errors import QhybridError
from qhybrid.jobs.providers.base import Provider
from qhybrid.jobs.records import Attempt, JobState, Submission, get_utc_time
from qhybrid.utils.durable_writes import write_atomically

_RETENTION = timedelta(days=28)
# The maximum delay from a job's charge to the instance's usage, and from a job's end to its charge.
_INSTANCE_USAGE_LAG, _JOB_USAGE_LAG = timedelta(hours=1), timedelta(days=1)
_RATIO_JOB_COUNT = 10

_Seconds = Annotated[float, Field(ge=0, lt=1e9)]


class JobUsage(BaseModel):
    """One job's file. `accounted_at` is when its charge was first read; see also `Attempt`."""

    tag: str
    job_id: str
    backend: str
    instance_crn: str
    requested_at: AwareDatetime = Field(alias="requested")
    time_limit: _Seconds
    remaining_seconds: float | None = Field(alias="instance_seconds_left")
    formula_seconds: Annotated[float, Field(ge=1)] | None
    usage_seconds: _Seconds | None = None
    unrounded_usage_seconds: _Seconds | None = None
    accounted_at: AwareDatetime | None = Field(default=None, alias="accounted")

    @property
    def min_unrounded_seconds(self) -> float:
        """The unrounded charge, or its lower bound if IBM reported only `usage_seconds`."""
        return self.unrounded_usage_seconds or max((self.usage_seconds or 0) - 1, 0)

    def save(self) -> None:
        name = hashlib.sha256(f"{self.tag} {self.job_id}".encode()).hexdigest()[:32]
        with suppress(OSError, QhybridError):
            get_usage_directory().mkdir(parents=True, exist_ok=True)
            write_atomically(
                get_usage_directory() / f"{name}.json", self.model_dump_json(by_alias=True)
            )


def get_usage_directory() -> Path:
    """Return the directory of the usage files, in the user's state directory."""
    return platformdirs.user_state_path("qhybrid") / "usage"


def _build_usage(record: Submission, index: int, attempt: Attempt) -> JobUsage:
    assert attempt.instance is not None and attempt.job_id is not None
    return JobUsage(
        tag=record.get_tag(index),
        job_id=attempt.job_id,
        backend=record.backend,
        instance_crn=attempt.instance.crn,
        requested=attempt.requested_at,
        time_limit=attempt.time_limit,
        instance_seconds_left=attempt.remaining_seconds,
        formula_seconds=record.jobs[index].formula_seconds,
        usage_seconds=attempt.usage_seconds,
        unrounded_usage_seconds=attempt.unrounded_usage_seconds,
        accounted=None if attempt.usage_seconds is None else get_utc_time(),
    )


def record_usage(record: Submission, index: int, attempt: Attempt) -> None:
    """Store an attempt at job `index` that IBM has accepted. Simulated jobs are ignored."""
    if attempt.instance:
        _build_usage(record, index, attempt).save()


def _read_usages() -> list[JobUsage]:
    """Return the readable entries, oldest first, and delete expired ones."""
    usages = []
    for path in get_usage_directory().glob("*.json"):
        with suppress(OSError, ValueError):
            usage = JobUsage.model_validate_json(path.read_bytes())
            if get_utc_time() - usage.requested_at > _RETENTION:
                path.unlink()
            else:
                usages.append(usage)
    return sorted(usages, key=lambda usage: usage.requested_at)


def read_charge_ratio(backend: str) -> float:
    """Return the highest ratio of charge to formula in recent jobs on `backend`, at least 1."""
    ratios = [
        usage.min_unrounded_seconds / usage.formula_seconds
        for usage in _read_usages()
        if usage.backend == backend and usage.min_unrounded_seconds and usage.formula_seconds
    ]
    return round(max([1.0, *ratios[-_RATIO_JOB_COUNT:]]), 2)


def compute_reserved_seconds(
    provider: Provider, remaining_seconds: float | None, records: Iterable[Submission]
) -> float:
    """Return the QPU seconds that earlier jobs have used or may use, and IBM has not deducted.

    `records` adds the jobs that the store lacks: those sent from another computer or by an earlier
    release, and unanswered requests. Charges that IBM has published meanwhile are stored.
    """
    if provider.instance is None:
        return 0
    crn, reserved_seconds = provider.instance.crn, 0.0
    usages = {
        (entry.tag, entry.job_id): entry for entry in _read_usages() if entry.instance_crn == crn
    }
    for record in records:
        for index, job in enumerate(record.jobs):
            for attempt in job.attempts:
                if not attempt.instance or attempt.instance.crn != crn:
                    continue
                if attempt.job_id and attempt.usage_seconds is None:
                    usage = _build_usage(record, index, attempt)
                    usages.setdefault((usage.tag, usage.job_id), usage)
                elif (
                    attempt.state is JobState.UNKNOWN
                    and get_utc_time() - attempt.requested_at < _JOB_USAGE_LAG
                ):
                    reserved_seconds += attempt.time_limit
    for usage in usages.values():
        if usage.accounted_at is None and _refresh_usage(usage, provider):
            reserved_seconds += usage.time_limit
    return reserved_seconds + _compute_undeducted_seconds(usages.values(), remaining_seconds)


def _refresh_usage(usage: JobUsage, provider: Provider) -> bool:
    """Request a job's charge, and return whether it is still outstanding."""
    is_recent = get_utc_time() - usage.requested_at < _JOB_USAGE_LAG
    try:
        usage.usage_seconds, usage.unrounded_usage_seconds = provider.get_usage(usage.job_id)
        if usage.usage_seconds is None:
            return is_recent or provider.get_status(usage.job_id)[0].is_active
    except QhybridError:
        return is_recent
    usage.accounted_at = get_utc_time()
    usage.save()
    return False


def _compute_undeducted_seconds(
    usages: Iterable[JobUsage], remaining_seconds: float | None
) -> float:
    """Return the recent charges that `remaining_seconds` does not reflect yet."""
    recent_charges = [
        (usage.remaining_seconds, usage.usage_seconds or 0)
        for usage in usages
        if usage.remaining_seconds is not None
        and usage.accounted_at
        and get_utc_time() - usage.accounted_at < _INSTANCE_USAGE_LAG
    ]
    if not recent_charges or remaining_seconds is None:
        return 0
    deducted_seconds = max(
        max(previous_seconds for previous_seconds, _ in recent_charges) - remaining_seconds, 0
    )
    return max(sum(charge for _, charge in recent_charges) - deducted_seconds, 0)
