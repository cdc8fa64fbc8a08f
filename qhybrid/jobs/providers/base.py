"""The interface between a submission and the service that runs its jobs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from qhybrid.devices import Device
from qhybrid.errors import InputError, QhybridError
from qhybrid.jobs.ledger import Ledger
from qhybrid.jobs.mitigation import Pub
from qhybrid.jobs.records import Instance, JobState


@dataclass(frozen=True, eq=False)
class JobRequest:
    """A job to create: named PUBs in execution order, and a `time_limit` in seconds."""

    backend: str
    pubs: dict[str, Pub]
    shots: int
    time_limit: int
    tag: str


class NoAccountError(InputError):
    """No IBM account is saved or set in the environment."""


class SendError(QhybridError):
    """A request to create a job failed. The job may exist unless `rejected` is True."""

    def __init__(self, message: str, *, rejected: bool, throttled: bool) -> None:
        super().__init__(message)
        self.rejected, self.throttled = rejected, throttled


class Provider(Protocol):
    """Job operations on one instance. Each method raises `QhybridError` on failure."""

    instance: Instance | None

    def get_calibration(self, backend: str) -> Device:
        """Return the current calibration of `backend`."""

    def get_remaining_seconds(self, backend: str) -> float | None:
        """Return the remaining quota, or None if unlimited. Raise if no job can be accepted."""

    def send_job(self, request: JobRequest, before_send: Callable[[], None]) -> str:
        """Call `before_send`, request the job exactly once, and return its ID."""

    def find_jobs(self, tag: str) -> list[str]:
        """Return the IDs of the jobs with `tag`, oldest first."""

    def get_status(self, job_id: str) -> tuple[JobState, str | None]:
        """Return the job's state, and its error message if it has one."""

    def download_result(self, job_id: str, ledger: Ledger, index: int) -> None:
        """Save a finished job's bits in `ledger`, as job `index`."""

    def get_usage(self, job_id: str) -> tuple[float | None, float | None]:
        """Return the charged QPU seconds and their unrounded value. None means not yet known."""

    def cancel_job(self, job_id: str) -> None:
        """Cancel the job unless it has ended."""
