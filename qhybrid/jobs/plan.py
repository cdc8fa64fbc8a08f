"""Planning a new submission, and repricing the unsent jobs of a stored one."""

import copy
import secrets
from dataclasses import dataclass
from typing import Any

import numpy as np
from qiskit import QuantumCircuit

from qhybrid.devices import Device
from qhybrid.devices.cost import iterate_instructions
from qhybrid.errors import InputError, QhybridError
from qhybrid.jobs import schema
from qhybrid.jobs.budget import Budget, allocate_time_limits
from qhybrid.jobs.cost_model import CostModel
from qhybrid.jobs.keys import SubmissionKeys
from qhybrid.jobs.ledger import Ledger
from qhybrid.jobs.records import Instance, JobState, Submission, get_utc_time
from qhybrid.jobs.recovery import plan_follow_up_jobs
from qhybrid.jobs.usage import read_charge_ratio
from qhybrid.jobs.workload import SubmissionRequest, Workload


@dataclass(frozen=True, eq=False)
class SubmissionPlan:
    """The jobs that a command is about to send.

    Attributes:
        record: The submission that they belong to.
        time_limits: The time limit in seconds for the index of each job to send.
        instance: The instance to bill, or None for a simulated device or without an account.
        remaining_seconds: The instance's remaining quota, or None if it is unlimited or unknown.
        is_live: Whether the calibration came from IBM instead of a bundled snapshot.
        reserved_seconds: The part of `remaining_seconds` that earlier jobs have used or may use.
    """

    record: Submission
    time_limits: dict[int, int]
    instance: Instance | None
    remaining_seconds: float | None
    is_live: bool
    reserved_seconds: float = 0

    @property
    def estimated_seconds(self) -> float:
        """The expected charge for the jobs to send."""
        return sum(self.record.jobs[index].estimated_seconds for index in self.time_limits)

    def build_summary(self) -> dict[str, Any]:
        """Return the JSON object that `qhybrid submit --dry-run --json` prints."""
        return schema.summarize_submission(self.record) | {
            "dry_run": True,
            "jobs_to_send": len(self.time_limits),
            "time_limits": list(self.time_limits.values()),
            "instance": self.instance and schema.encode_record(self.instance),
            "qpu_seconds_left": self.remaining_seconds,
            "reserved_qpu_seconds": self.reserved_seconds,
            "live_calibration": self.is_live,
        }


def plan_submission(
    workload: Workload,
    request: SubmissionRequest,
    keys: SubmissionKeys,
    repeat_index: int,
    device: Device,
    budget: Budget,
) -> tuple[Submission, QuantumCircuit, dict[str, np.ndarray]]:
    """Transpile `workload` and size it to `budget`. Return the record, template and arrays."""
    sample_count, shots = workload.resolve_sample_count(request), request.shots or workload.shots
    estimate = workload.estimate_cost(device, sample_count, request.pack, request.extra_mitigators)
    transpiled, packing, cost_model = estimate.transpiled, estimate.packing, estimate.cost_model
    if shots:  # Reject an oversized request before running the slow forecast.
        cost_model.choose_size(sample_count, shots, workload.available_count, budget)
    accuracies = workload.simulate_accuracies(
        transpiled, packing, shots, request.noise_scale, request.idle_decay
    )
    recommended_shots = (
        estimate.recommend_shots(accuracies, sample_count or workload.available_count)
        if accuracies
        else None
    )
    sample_count, shots = map(
        int,
        cost_model.choose_size(
            sample_count, shots, workload.available_count, budget, recommended_shots
        ),
    )
    batch = workload.build_batch(sample_count)
    angles = transpiled.compute_angles(batch.inputs)
    arrays = {**batch.attachments, schema.INPUTS_KEY: batch.inputs, schema.ANGLES_KEY: angles}
    if batch.exact is not None:
        arrays[schema.EXACT_OUTPUTS_KEY] = batch.exact
    # IBM's client would run such a circuit once, and the result would not match the plan.
    if not transpiled.template.num_parameters and len(angles) > 1:
        raise InputError(
            "The circuit's measurement does not depend on its inputs, so every sample would have "
            "the same outputs. Check its embedding, or send one sample."
        )
    record = Submission(
        key=keys.full,
        key_without_budget=keys.without_budget,
        repeat_index=repeat_index,
        is_explicit_repeat=request.again,
        nonce=secrets.token_hex(8),
        created_at=get_utc_time(),
        requested_at=get_utc_time(),
        backend=request.backend,
        sample_count=sample_count,
        rows_per_sample=workload.rows_per_sample,
        shots=shots,
        seed=request.seed,
        charge_ratio=cost_model.model.charge_ratio,
        forecast=estimate.build_forecast(accuracies, sample_count, shots) if accuracies else None,
        details=workload.details,
        jobs=cost_model.plan_jobs(sample_count, shots),
        packing=packing,
        measured_qubits=packing.get_measured_qubits(transpiled.template),
        calibration=device.restrict_to(packing.qubits),
        measurement=transpiled.measurement,
        extra_mitigators=request.extra_mitigators,
        noise_scale=float(request.noise_scale),
        idle_decay=bool(request.idle_decay),
    )
    return record, transpiled.template, arrays


def find_due_jobs(ledger: Ledger, request: SubmissionRequest) -> list[int]:
    """Return the indices of the stored jobs that `request` must send."""
    # After a failed lookup, a job that appears to be lost may exist.
    can_retry = request.retry and not ledger.refresh_errors
    return [
        index
        for index, state in enumerate(ledger.states)
        if state is JobState.UNSENT or (can_retry and state.is_retriable)
    ]


def has_due_jobs(ledger: Ledger, request: SubmissionRequest) -> bool:
    """Return whether `request` must send a stored job or a new follow-up job."""
    return bool(find_due_jobs(ledger, request) or (request.retry and plan_follow_up_jobs(ledger)))


def reprice_submission(
    ledger: Ledger, request: SubmissionRequest, template: QuantumCircuit, device: Device
) -> tuple[Submission, list[int]]:
    """Return a copy of the stored record, and the indices of its due jobs, follow-ups included.

    Those jobs are priced for `device`, because the stored estimates may come from an older
    formula, calibration or charge ratio.
    """
    record, due_indices = copy.deepcopy(ledger.record), find_due_jobs(ledger, request)
    for job in plan_follow_up_jobs(ledger) if request.retry else ():
        due_indices.append(len(record.jobs))
        record.jobs.append(job)
    record.charge_ratio = read_charge_ratio(record.backend)
    for index in due_indices:
        packing = record.get_packing(index)
        _require_operational(packing.build_circuit(template), device)
        cost_model = CostModel(
            template,
            device,
            packing,
            record.sets_per_sample,
            record.charge_ratio,
            record.extra_mitigators,
        )
        record.jobs[index] = cost_model.price_job(
            record.jobs[index], record.count_parameter_sets(index), record.shots
        )
    return record, due_indices


def _require_operational(circuit: QuantumCircuit, device: Device) -> None:
    try:
        for name, qubits in set(iterate_instructions(circuit)):
            if name != "delay":
                device.require_operation(name, qubits)
    except QhybridError as error:
        raise QhybridError(
            f"{error} The stored plan needs it: try later, or run `qhybrid jobs cancel` and submit "
            "with --again."
        ) from None


def compute_committed_seconds(record: Submission, due_indices: list[int]) -> float:
    """Return the charges of the jobs that are not due, or their time limits until charged."""
    attempts = [
        job.current_attempt for index, job in enumerate(record.jobs) if index not in due_indices
    ]
    return sum(
        attempt.time_limit if attempt.usage_seconds is None else attempt.usage_seconds
        for attempt in attempts
        if attempt
    )


def assign_time_limits(
    record: Submission, due_indices: list[int], budget: Budget
) -> dict[int, int]:
    """Return a time limit for each of `due_indices`. Their sum is within `budget`.

    Raises:
        InputError: `budget` is too low, or would not raise the limit of a job that timed out.
    """
    estimates = [record.jobs[index].estimated_seconds for index in due_indices]
    limits = dict(zip(due_indices, allocate_time_limits(estimates, budget), strict=True))
    for index, limit in limits.items():
        previous_attempt = record.jobs[index].current_attempt
        if previous_attempt and previous_attempt.timed_out and limit <= previous_attempt.time_limit:
            raise InputError(
                f"Job {index + 1} exceeded its limit of {previous_attempt.time_limit} s, and "
                f"{budget.description} would allow it {limit} s. {budget.hint}"
            )
    return limits
