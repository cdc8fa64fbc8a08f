"""Dividing a workload into jobs within IBM's limits, and sizing it to fit a budget."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise

from qiskit import QuantumCircuit

from qhybrid.devices import Device, Packing
from qhybrid.devices.cost import compute_shot_duration, count_control_instructions
from qhybrid.devices.measurement import (
    CALIBRATION_EXECUTIONS,
    count_calibration_sets,
)
from qhybrid.errors import InputError
from qhybrid.jobs.budget import (
    HEADROOM_DESCRIPTION,
    MARGIN,
    MAX_JOB_SECONDS,
    SLACK_SECONDS,
    Budget,
    compute_min_time_limit,
)
from qhybrid.jobs.mitigation import CALIBRATION_PUB, JobLayout, build_mitigation_pubs
from qhybrid.jobs.pricing import PARAMETER_SET_SECONDS, ChargeModel
from qhybrid.jobs.records import Job

# IBM's limits on one job.
MAX_EXECUTIONS = 10_000_000
MAX_CONTROL_INSTRUCTIONS = 26_800_000
MAX_ANGLES = 20_000_000  # At 11 bytes each, they stay within the 300 MB of a request.

DEFAULT_SHOTS, _MIN_SHOTS, _MIN_SAMPLE_COUNT = 1024, 16, 30


class CostModel:
    """The QPU seconds to run `template` on `packing`, with `sets_per_sample` sets per sample."""

    def __init__(
        self,
        template: QuantumCircuit,
        device: Device,
        packing: Packing,
        sets_per_sample: int,
        charge_ratio: float = 1.0,
        extra_mitigators: Sequence[str] = (),
    ) -> None:
        circuit = packing.build_circuit(template)
        extra_pubs = build_mitigation_pubs(extra_mitigators, JobLayout(template, packing, 2))
        calibration = extra_pubs.pop(CALIBRATION_PUB).circuit
        self._device, self._packing, self._sets_per_sample = device, packing, sets_per_sample
        pubs = extra_pubs.values()
        self.model = ChargeModel(
            compute_shot_duration(circuit, device),
            compute_shot_duration(calibration, device),
            charge_ratio,
            extra_set_count=sum(len(pub.angles) for pub in pubs),
            extra_shot_seconds=sum(
                len(pub.angles) * compute_shot_duration(pub.circuit, device) for pub in pubs
            ),
        )
        self._extra_angle_count = sum(pub.angles.size for pub in pubs)
        self._extra_instruction_count = sum(
            len(pub.angles) * count_control_instructions(pub.circuit) for pub in pubs
        )
        self._choose_calibration_count = cache(self.model.choose_calibration_count)
        self._angle_count = max(circuit.num_parameters, 1)
        self._layer_instruction_count = count_control_instructions(circuit)
        self._calibration_instruction_count = count_control_instructions(calibration)

    def price_job(self, job: Job, set_count: int, shots: int) -> Job:
        """Return `job` with estimates for `set_count` unpacked sets, and a calibration size."""
        round_count = self._packing.count_rounds(set_count)
        calibration_set_count = job.calibration_set_count or self._choose_calibration_count(
            round_count, shots
        )
        return replace(
            job,
            calibration_set_count=calibration_set_count,
            estimated_seconds=float(
                self.model.estimate_charge(round_count, calibration_set_count, shots)
            ),
            formula_seconds=self.model.evaluate_formula(round_count, calibration_set_count, shots),
        )

    def _count_max_rounds(self, shots: int) -> int:
        """Return the maximum packed parameter sets of a job, which is nonincreasing in `shots`."""
        model, max_calibration_count = self.model, count_calibration_sets(1)
        max_calibration_shots = 2 * (CALIBRATION_EXECUTIONS + shots)
        available_seconds = (
            ((MAX_JOB_SECONDS - SLACK_SECONDS) / (1 + MARGIN) - 1) / model.charge_ratio
            - model.evaluate_formula(0, max_calibration_count, 0)
            - max_calibration_shots * model.calibration_shot_seconds
            - shots * model.extra_shot_seconds
        )
        available_instructions = (
            MAX_CONTROL_INSTRUCTIONS
            - max_calibration_count * self._calibration_instruction_count
            - self._extra_instruction_count
        )
        return min(
            MAX_EXECUTIONS // shots - count_calibration_sets(shots) - model.extra_set_count,
            (MAX_ANGLES - self._extra_angle_count) // self._angle_count,
            available_instructions // self._layer_instruction_count,
            int(available_seconds / (PARAMETER_SET_SECONDS + shots * model.layer_shot_seconds)),
        )

    def plan_jobs(self, sample_count: int, shots: int) -> list[Job]:
        """Return the minimum number of equal-sized jobs; none if one sample exceeds a job."""
        max_set_count = len(self._packing) * self._count_max_rounds(shots)
        if max_set_count < self._sets_per_sample:
            return []
        job_count = math.ceil(sample_count / (max_set_count // self._sets_per_sample))
        return [
            self.price_job(
                Job(start=start, stop=stop, estimated_seconds=0, calibration_set_count=0),
                (stop - start) * self._sets_per_sample,
                shots,
            )
            for start, stop in pairwise(
                sample_count * index // job_count for index in range(job_count + 1)
            )
        ]

    def estimate_seconds(self, sample_count: int, shots: int) -> float | None:
        """Return the estimate for all jobs, or None if one sample exceeds a job."""
        return sum(job.estimated_seconds for job in self.plan_jobs(sample_count, shots)) or None

    def _fits_budget(self, sample_count: int, shots: int, budget: Budget) -> bool:
        limits = [
            compute_min_time_limit(job.estimated_seconds)
            for job in self.plan_jobs(sample_count, shots)
        ]
        return bool(limits) and sum(limits) <= budget.seconds

    def choose_size(
        self,
        sample_count: int | None,
        shots: int | None,
        available_count: int,
        budget: Budget,
        recommended_shots: int | None = None,
    ) -> tuple[int, int]:
        """Return (`sample_count`, `shots`), choosing each value that is None to fit `budget`.

        Unspecified shots start from `recommended_shots` and are halved until the jobs fit.

        Raises:
            InputError: The values do not fit. The message lists values that do.
        """
        if shots is not None and shots > (self._device.max_shots or shots):
            raise InputError(
                f"Expected shots of at most {self._device.max_shots} on {self._device.name}, "
                f"got {shots}."
            )
        if shots is None:
            required_count = sample_count or min(available_count, _MIN_SAMPLE_COUNT)
            shots = recommended_shots or DEFAULT_SHOTS
            while shots > _MIN_SHOTS and not self._fits_budget(required_count, shots, budget):
                shots //= 2
        max_sample_count = _find_maximum(
            lambda count: self._fits_budget(count, shots, budget), sample_count or available_count
        )
        if max_sample_count == sample_count or (sample_count is None and max_sample_count):
            return max_sample_count, shots
        raise InputError(
            self._describe_budget_error(sample_count or 1, shots, max_sample_count, budget)
        )

    def _describe_budget_error(
        self, sample_count: int, shots: int, max_sample_count: int, budget: Budget
    ) -> str:
        max_shots = _find_maximum(
            lambda count: self._fits_budget(sample_count, count, budget), shots
        )
        alternatives = [f"--samples {max_sample_count} --shots {shots}"] if max_sample_count else []
        alternatives += [f"--samples {sample_count} --shots {max_shots}"] if max_shots else []
        hint = f"Options that fit: {', or '.join(alternatives)}." if alternatives else budget.hint
        size = f"{sample_count:,} × {shots:,} (samples × shots)"
        if not (jobs := self.plan_jobs(sample_count, shots)):
            return f"With {size}, one sample exceeds IBM's limits for a job. {hint}"
        total_limit = sum(compute_min_time_limit(job.estimated_seconds) for job in jobs)
        ratio = self.model.charge_ratio
        ratio_note = f" (at the measured charge ratio of {ratio:g})" if ratio > 1 else ""
        return (
            f"{size} is an estimated {sum(job.estimated_seconds for job in jobs):,.0f} QPU seconds"
            f"{ratio_note}, or {total_limit:,} with "
            f"{HEADROOM_DESCRIPTION}, which exceeds {budget.description}. {hint}"
        )


def _find_maximum(predicate: Callable[[int], bool], upper_bound: int) -> int:
    """Return the largest integer up to `upper_bound` that satisfies `predicate`, or 0."""
    if predicate(upper_bound):
        return upper_bound
    return bisect_left(range(1, upper_bound), True, key=lambda value: not predicate(value))
