"""Decoding a ledger's bits into outputs, and exporting them as JSON and CSV."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from qhybrid.devices.measurement import MIN_CONTRAST, find_unusable_bits, measure_error_rates
from qhybrid.jobs import schema
from qhybrid.jobs.ledger import Ledger
from qhybrid.jobs.mitigation import CALIBRATION_PUB, JobBits, get_mitigators
from qhybrid.utils.csv_export import format_csv
from qhybrid.utils.durable_writes import write_atomically


@dataclass(frozen=True, eq=False)
class SubmissionResult:
    """The outputs of a submission, each of shape (samples, rows per sample × outputs).

    Attributes:
        ledger: The submission.
        raw: The outputs before mitigation. NaN for a job that has not been collected.
        corrected: The outputs after mitigation. NaN where `has_result` is False.
        exact: The noiseless outputs, or None if the circuit is too wide to simulate.
        has_result: Booleans (samples,).
        readout_error_rates: For each collected job's index, P(1 | 0) and P(0 | 1) as (bits, 2).
        problems: Messages about results that will remain missing without user action.
        job_indices: The last job that ran a row of each sample, (samples,).
    """

    ledger: Ledger
    raw: np.ndarray
    corrected: np.ndarray
    exact: np.ndarray | None
    has_result: np.ndarray
    readout_error_rates: dict[int, np.ndarray]
    problems: list[str]
    job_indices: np.ndarray

    @classmethod
    def from_ledger(cls, ledger: Ledger) -> SubmissionResult:
        """Decode and mitigate the jobs that `ledger` has collected.

        Raises:
            InputError: A file is corrupt, or a mitigator of the submission is not registered.
        """
        record, problems = ledger.record, list(ledger.refresh_errors)
        shape = record.sample_count, record.rows_per_sample * record.measurement.size
        row_shape = record.sample_count * record.rows_per_sample, record.measurement.size
        raw, corrected = np.full(row_shape, np.nan), np.full(row_shape, np.nan)
        job_indices, readout_error_rates = np.zeros(record.sample_count, int), {}
        # A follow-up job comes after its parent, and overwrites the rows that failed there.
        for index in range(len(record.jobs)):
            rows = record.get_row_indices(index)
            job_indices[rows // record.rows_per_sample] = index
            if not ledger.has_bits(index):
                problems += filter(None, [ledger.describe_problem(index)])
                continue
            bits = ledger.read_bits(index)
            raw[rows] = outputs = bits.compute_outputs()
            for mitigator in get_mitigators(record.extra_mitigators):
                outputs = mitigator.correct_outputs(outputs, bits)
            corrected[rows] = outputs
            readout_error_rates[index] = measure_error_rates(bits.arrays_by_pub[CALIBRATION_PUB])
            if bits.find_failed_rows().any() and not record.has_follow_up(index):
                problems.append(_describe_readout_failure(ledger, index, bits))
        raw, corrected = raw.reshape(shape), corrected.reshape(shape)
        has_result = ~np.isnan(corrected).any(axis=1)
        corrected[~has_result] = np.nan
        exact = ledger.read_array(schema.EXACT_OUTPUTS_KEY)
        exact = None if exact is None else exact.reshape(shape)
        return cls(
            ledger, raw, corrected, exact, has_result, readout_error_rates, problems, job_indices
        )

    def build_summary(self) -> dict[str, Any]:
        """Return the ledger's summary, with the number of collected samples and the problems."""
        return self.ledger.build_summary() | {
            "collected_samples": int(self.has_result.sum()),
            "problems": self.problems,
        }

    def save(self, scores: Mapping[str, Any], columns: Mapping[str, Sequence]) -> None:
        """Write `results.json` and `results.csv`, with a value in `columns` for each sample."""
        record = self.ledger.record
        job_ids = [job.current_attempt and job.current_attempt.job_id for job in record.jobs]
        sample_job_ids = [job_ids[index] for index in self.job_indices]
        metadata = {"sample": range(record.sample_count), **columns, "job": sample_job_ids}
        arrays = {"raw": self.raw, "corrected": self.corrected, "exact": self.exact}
        outputs = {
            name: _convert_to_lists(array) for name, array in arrays.items() if array is not None
        }
        content = schema.encode_results(
            record, {**self.build_summary(), **scores}, self.readout_error_rates, metadata | outputs
        )
        write_atomically(self.ledger.path / "results.json", json.dumps(content) + "\n")

        output_count = self.raw.shape[1]
        header = [
            *metadata,
            *(f"{name}_{column}" for name in outputs for column in range(output_count)),
        ]
        rows = [list(row) for row in zip(*metadata.values(), strict=True)]
        for values in outputs.values():
            for row, row_values in zip(rows, values, strict=True):
                row += row_values or [None] * output_count
        write_atomically(self.ledger.path / "results.csv", format_csv(header, rows))


def _describe_readout_failure(ledger: Ledger, index: int, bits: JobBits) -> str:
    unusable_bits = find_unusable_bits(bits.arrays_by_pub[CALIBRATION_PUB])
    failed_rows = ledger.record.get_row_indices(index)[bits.find_failed_rows()]
    qubits = np.array(ledger.record.get_measured_qubits(index))[unusable_bits].tolist()
    sample_count = len(np.unique(failed_rows // ledger.record.rows_per_sample))
    hint = f"To send only those samples, on the other regions, {ledger.retry_instruction}."
    if bits.find_failed_regions().all():
        hint = "All regions of the job failed. Submit with --again later, or to another backend."
    return (
        f"Job {index + 1}: the readout contrast of qubits {qubits} was below {MIN_CONTRAST}, so "
        f"{sample_count:,} samples have no result. {hint}"
    )


def _convert_to_lists(array: np.ndarray) -> list[list[float] | None]:
    """Return the rows of `array` as lists, with None for each row that contains NaN."""
    missing_mask = np.isnan(array).any(axis=1)
    return [
        None if is_missing else row
        for is_missing, row in zip(missing_mask, array.round(9).tolist(), strict=True)
    ]
