"""The in-memory state of a submission. `schema` converts it to and from `ledger.json`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum, auto
from typing import Any

import numpy as np

from qhybrid.devices import Device, Measurement, Packing
from qhybrid.recipe.backend import BackendSpec
from qhybrid.utils.statistics import compute_wilson_interval


class JobState(StrEnum):
    """The state of a job, or of one attempt to create it. The values appear in saved files.

    Attributes:
        UNSENT: The job has no attempt.
        UNKNOWN: The request was sent, and no conclusive response arrived.
        LOST: No job with the request's tag was listed before the lookup timed out.
        DONE: The provider has a result that has not been downloaded.
        COLLECTED: The ledger holds the result.
    """

    UNSENT = auto()
    UNKNOWN = auto()
    LOST = auto()
    QUEUED = auto()
    RUNNING = auto()
    DONE = auto()
    FAILED = auto()
    CANCELED = "cancelled"
    COLLECTED = auto()

    @property
    def is_active(self) -> bool:
        """Whether the job is queued or running."""
        return self in (JobState.QUEUED, JobState.RUNNING)

    @property
    def is_pending(self) -> bool:
        """Whether polling is expected to produce a result."""
        return self in _PENDING_STATES

    @property
    def is_chargeable(self) -> bool:
        """Whether the job may still consume QPU time."""
        return self.is_active or self is JobState.UNKNOWN

    @property
    def is_aborted(self) -> bool:
        """Whether the job ended without a result."""
        return self in (JobState.FAILED, JobState.CANCELED)

    @property
    def is_final(self) -> bool:
        """Whether the state can change only through a retry."""
        return self.is_aborted or self is JobState.COLLECTED

    @property
    def is_retriable(self) -> bool:
        """Whether `retry` sends the job again."""
        return self.is_aborted or self is JobState.LOST


# In descending order of progress.
_PENDING_STATES = (JobState.DONE, JobState.RUNNING, JobState.QUEUED)


def get_utc_time() -> datetime:
    """Return the current time, as a timezone-aware datetime in UTC."""
    return datetime.now(UTC)


@dataclass(kw_only=True)
class Instance:
    """An IBM Quantum instance, to which jobs are billed. `crn` is its cloud resource name."""

    crn: str
    name: str
    plan: str
    is_free: bool


@dataclass(kw_only=True)
class ForecastPoint:
    """Accuracy and cost at one shot count. `qpu_seconds` is None if a sample exceeds a job."""

    shots: int
    accuracy: float
    qpu_seconds: float | None


@dataclass(kw_only=True)
class Forecast:
    """The validation accuracy that is expected on a device. Accuracies are fractions.

    Attributes:
        shots: The selected shot count.
        accuracy: The accuracy under simulated noise at `shots`.
        exact_accuracy: The noiseless accuracy on the same samples.
        samples: The number of validation samples.
        curve: The accuracy and the estimated QPU seconds for each simulated shot count.
        noise_scale: The factor on the calibrated gate error rates in the simulation.
        idle_decay: Whether idle qubits relaxed in the simulation.
    """

    shots: int
    accuracy: float
    exact_accuracy: float
    samples: int
    curve: list[ForecastPoint]
    noise_scale: float = 1.0
    idle_decay: bool = False

    @property
    def accuracy_interval(self) -> tuple[float, float]:
        """The 95% Wilson interval of `accuracy`."""
        return compute_wilson_interval(self.accuracy, self.samples)


@dataclass(kw_only=True)
class Attempt:
    """One request to create a job, which is saved before the request is sent.

    Attributes:
        instance: The billed instance, or None for a simulated device.
        time_limit: The job's maximum execution time in seconds.
        throttled: Whether the response was HTTP 429.
        remaining_seconds: The remaining quota that IBM reported before the request.
        usage_seconds: IBM's charge, once it is known.
        unrounded_usage_seconds: The charge before rounding up.
    """

    state: JobState
    requested_at: datetime
    instance: Instance | None
    time_limit: int
    calibration: Device
    job_id: str | None = None
    throttled: bool = False
    reason: str | None = None
    remaining_seconds: float | None = None
    usage_seconds: float | None = None
    unrounded_usage_seconds: float | None = None

    @property
    def timed_out(self) -> bool:
        """Whether the error code or the error message reports an exceeded time limit."""
        match = re.search("code 130[45]|ran too long|time limit", self.reason or "", re.IGNORECASE)
        return self.state.is_aborted and match is not None


@dataclass(kw_only=True)
class Job:
    """One job: the samples with indices in `range(start, stop)`, and their mitigation PUBs.

    Attributes:
        estimated_seconds: The expected charge.
        formula_seconds: The estimate before the charge ratio and rounding. None in format 1.
        parent_index: For a follow-up job, the job whose failed rows it repeats.
        row_indices: For a follow-up job, those rows.
        region_indices: For a follow-up job, the regions of the submission that it uses.
    """

    start: int
    stop: int
    estimated_seconds: float
    formula_seconds: float | None = None
    calibration_set_count: int
    parent_index: int | None = None
    row_indices: list[int] | None = None
    region_indices: list[int] | None = None
    attempts: list[Attempt] = field(default_factory=list)

    @property
    def current_attempt(self) -> Attempt | None:
        """The pending attempt with the most progress, or else the last attempt."""
        if pending_attempts := [attempt for attempt in self.attempts if attempt.state.is_pending]:
            return min(pending_attempts, key=lambda attempt: _PENDING_STATES.index(attempt.state))
        return self.attempts[-1] if self.attempts else None

    @property
    def state(self) -> JobState:
        return self.current_attempt.state if self.current_attempt else JobState.UNSENT


@dataclass(kw_only=True)
class Submission:
    """An immutable choice of samples, shots and circuit, with the current state of its jobs.

    Attributes:
        key: The hash of the request.
        key_without_budget: The same hash with the budget excluded.
        retry_keys: The keys of retries that had a different budget.
        repeat_index: The number of earlier submissions with the same `key`.
        is_explicit_repeat: Whether it was requested with `again`.
        nonce: The random part of the job tags.
        requested_at: The time of the most recent request for it.
        closed_at: The time at which a command first completed all of its work for it.
        rows_per_sample: The number of layer inputs for each sample.
        charge_ratio: The measured ratio of IBM's charge to the formula when jobs were last priced.
        details: The caller's JSON metadata.
        extra_mitigators: The names of the mitigators that follow readout correction.
        noise_scale: The factor on the gate error rates of a simulated device.
        idle_decay: Whether the idle qubits of a simulated device relax.
    """

    key: str
    key_without_budget: str | None
    retry_keys: list[str] = field(default_factory=list)
    repeat_index: int
    is_explicit_repeat: bool
    nonce: str
    created_at: datetime
    requested_at: datetime
    closed_at: datetime | None = None
    backend: str
    sample_count: int
    rows_per_sample: int
    shots: int
    seed: int
    charge_ratio: float = 1.0
    forecast: Forecast | None
    details: dict[str, Any]
    jobs: list[Job]
    packing: Packing
    measured_qubits: list[int]
    calibration: Device
    measurement: Measurement
    extra_mitigators: tuple[str, ...] = ()
    noise_scale: float = 1.0
    idle_decay: bool = False

    @property
    def name(self) -> str:
        return f"{self.key[:10]}-{self.repeat_index + 1}"

    @property
    def is_simulated(self) -> bool:
        return BackendSpec.from_device_name(self.backend).is_simulated_device

    @property
    def sets_per_sample(self) -> int:
        return self.rows_per_sample * len(self.measurement.settings)

    def count_parameter_sets(self, index: int) -> int:
        """Return the number of parameter sets in job `index`, before packing."""
        return len(self.get_row_indices(index)) * len(self.measurement.settings)

    def get_row_indices(self, index: int) -> np.ndarray:
        """Return the rows of the layer's inputs that job `index` runs."""
        job = self.jobs[index]
        if job.row_indices is not None:
            return np.array(job.row_indices)
        return np.arange(job.start * self.rows_per_sample, job.stop * self.rows_per_sample)

    def count_samples(self, indices: Iterable[int]) -> int:
        """Return the number of samples that have a row in the jobs `indices`."""
        rows = np.concatenate([self.get_row_indices(index) for index in indices])
        return len(np.unique(rows // self.rows_per_sample))

    def get_packing(self, index: int) -> Packing:
        """Return the regions on which job `index` runs."""
        regions = self.jobs[index].region_indices or range(len(self.packing))
        return Packing(tuple(self.packing.regions[region] for region in regions))

    def get_measured_qubits(self, index: int) -> list[int]:
        """Return the physical qubit of each classical bit of job `index`."""
        qubits_by_region = np.reshape(self.measured_qubits, (len(self.packing), -1))
        return qubits_by_region[self.jobs[index].region_indices or slice(None)].ravel().tolist()

    def has_follow_up(self, index: int) -> bool:
        """Return whether job `index` is the parent of a follow-up job."""
        return any(job.parent_index == index for job in self.jobs)

    @property
    def estimated_seconds(self) -> float:
        return sum(job.estimated_seconds for job in self.jobs)

    @property
    def usage_seconds(self) -> float | None:
        """IBM's total charge, failed jobs included. None until every charge is known."""
        return _sum_if_known([attempt.usage_seconds for attempt in self._accepted_attempts])

    @property
    def _accepted_attempts(self) -> list[Attempt]:
        return [attempt for job in self.jobs for attempt in job.attempts if attempt.job_id]

    @property
    def job_ids(self) -> list[str]:
        return [
            job.current_attempt.job_id
            for job in self.jobs
            if job.current_attempt and job.current_attempt.job_id
        ]

    @property
    def unrounded_usage_seconds(self) -> float | None:
        """`usage_seconds` before each charge was rounded up, or None if IBM did not report it."""
        attempts = self._accepted_attempts
        return _sum_if_known([attempt.unrounded_usage_seconds for attempt in attempts])

    @property
    def formula_seconds(self) -> float | None:
        """The sum of the jobs' `formula_seconds`, or None if a job has none."""
        return _sum_if_known([job.formula_seconds for job in self.jobs])

    def get_tag(self, index: int) -> str:
        """Return the tag of every attempt at job `index`, which identifies it without a job ID."""
        if (parent_index := self.jobs[index].parent_index) is not None:
            return f"{self.get_tag(parent_index)}r"
        return f"qhybrid-{self.nonce}-{index + 1}"


def _sum_if_known(values: list[float | None]) -> float | None:
    return sum(filter(None, values)) if values and None not in values else None
