"""A submission's directory, `RUN/jobs/NAME`, which holds all state to send and decode its jobs.

No file is a pickle, and each is replaced atomically. `ledger.json` is written last, so a directory
without it is not a submission.
"""

import io
import zipfile
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from qiskit import QuantumCircuit, qpy

from qhybrid.circuits.serialization import parse_qpy
from qhybrid.errors import InputError
from qhybrid.jobs import schema
from qhybrid.jobs.mitigation import (
    LAYER_PUB,
    JobBits,
    JobLayout,
    Pub,
    build_mitigation_pubs,
    list_pub_names,
)
from qhybrid.jobs.records import JobState, Submission
from qhybrid.utils.durable_writes import create_directory, write_atomically
from qhybrid.utils.events import EventCallback, StatusMessage
from qhybrid.utils.locking import lock_directory
from qhybrid.utils.saved_files import read_versioned_json, translate_read_errors

_JOBS_DIRECTORY = "jobs"
_LEDGER_FILE = "ledger.json"
_ARRAYS_FILE = "arrays.npz"
_CIRCUIT_FILE = "circuit.qpy"


@dataclass(eq=False)
class Ledger:
    """A submission and its files.

    Methods that read a file raise `InputError` if it is missing or corrupt.

    Attributes:
        path: The submission's directory.
        record: The content of `ledger.json`.
        refresh_errors: The errors of this process's last status refresh. They are not saved.
    """

    path: Path
    record: Submission
    refresh_errors: list[str] = field(default_factory=list)

    @classmethod
    def create(
        cls,
        run_directory: Path,
        record: Submission,
        circuit: QuantumCircuit,
        arrays: Mapping[str, np.ndarray],
    ) -> Ledger:
        """Write the files of a new submission in `run_directory`, and return its ledger."""
        ledger = cls(run_directory / _JOBS_DIRECTORY / record.name, record)
        create_directory(ledger.path)
        qpy.dump(circuit, content := io.BytesIO())
        write_atomically(ledger.path / _CIRCUIT_FILE, content.getvalue())
        _write_arrays(ledger.path / _ARRAYS_FILE, arrays)
        ledger.save()
        return ledger

    @classmethod
    def read(cls, path: Path) -> Ledger:
        """Return the ledger in the submission directory `path`."""
        record = read_versioned_json(
            path / _LEDGER_FILE, "ledger", schema.FORMAT, schema.parse_submission
        )
        return cls(path, record)

    @property
    def run_directory(self) -> Path:
        """The directory that contains `jobs/`."""
        return self.path.parent.parent

    def save(self) -> None:
        """Write `record` to `ledger.json`."""
        write_atomically(self.path / _LEDGER_FILE, schema.serialize_submission(self.record))

    def read_template(self) -> QuantumCircuit:
        """Return the transpiled template, of which each region runs a copy."""
        with _translate_archive_errors(self.path / _CIRCUIT_FILE) as path:
            return parse_qpy(path.read_bytes())[0]

    def read_array(self, name: str) -> np.ndarray | None:
        """Return the array `name` of `arrays.npz`, or None if it has none."""
        with (
            _translate_archive_errors(self.path / _ARRAYS_FILE),
            np.load(self.path / _ARRAYS_FILE) as arrays,
        ):
            return arrays.get(name)

    def read_angles(self, index: int) -> np.ndarray:
        """Return the layer's angles (packed parameter sets, parameters) in job `index`."""
        record = self.record
        with (
            _translate_archive_errors(self.path / _ARRAYS_FILE),
            np.load(self.path / _ARRAYS_FILE) as arrays,
        ):
            setting_count = len(record.measurement.settings)
            set_indices = record.get_row_indices(index)[:, None] * setting_count + np.arange(
                setting_count
            )
            return record.get_packing(index).pack_angles(
                arrays[schema.ANGLES_KEY][set_indices.ravel()]
            )

    def build_pubs(self, index: int, template: QuantumCircuit) -> dict[str, Pub]:
        """Return the PUBs of job `index` by name, in execution order, for the saved `template`."""
        packing, job = self.record.get_packing(index), self.record.jobs[index]
        layout = JobLayout(template, packing, job.calibration_set_count)
        layer_pub = Pub(packing.build_circuit(template), self.read_angles(index))
        return {LAYER_PUB: layer_pub} | build_mitigation_pubs(self.record.extra_mitigators, layout)

    def get_response_path(self, index: int) -> Path:
        """Return the path of IBM's unmodified response for job `index`."""
        return self.path / f"raw-{index + 1}.json"

    def _get_bits_path(self, index: int) -> Path:
        return self.path / f"bits-{index + 1}.npz"

    def has_bits(self, index: int) -> bool:
        """Return whether job `index` has a bits file. A truncated file counts as missing."""
        return zipfile.is_zipfile(self._get_bits_path(index))

    def write_bits(self, index: int, bits_by_pub: Mapping[str, np.ndarray]) -> None:
        """Save job `index`'s booleans (packed sets, shots, bits), in the order of its PUBs."""
        _write_arrays(self._get_bits_path(index), schema.encode_bits(bits_by_pub))

    def read_bits(self, index: int) -> JobBits:
        """Return the saved bits of job `index`."""
        record, pub_names = self.record, list_pub_names(self.record.extra_mitigators)
        bit_count = len(record.get_measured_qubits(index))
        with _translate_archive_errors(self._get_bits_path(index)) as path, np.load(path) as arrays:
            arrays_by_pub = schema.decode_bits(arrays, pub_names, record.shots, bit_count)
        return JobBits(
            arrays_by_pub,
            record.get_packing(index),
            record.measurement,
            record.count_parameter_sets(index),
        )

    def get_state(self, index: int) -> JobState:
        """Return the state of job `index`."""
        return JobState.COLLECTED if self.has_bits(index) else self.record.jobs[index].state

    @property
    def states(self) -> list[JobState]:
        """The state of each job."""
        return [self.get_state(index) for index in range(len(self.record.jobs))]

    @property
    def is_pending(self) -> bool:
        """Whether polling is expected to produce more results."""
        return any(state.is_pending for state in self.states)

    @property
    def retry_instruction(self) -> str:
        """The clause of an error message that tells the user how to retry."""
        suffix = " instead of --again" if self.record.is_explicit_repeat else ""
        return f"repeat the submit command with --retry{suffix}"

    def describe_problem(self, index: int) -> str | None:
        """Return the error message for job `index`, or None if it needs no user action."""
        attempt = self.record.jobs[index].current_attempt
        name = f"Job {index + 1} of {len(self.record.jobs)}"
        if attempt is None:
            return f"{name} has not been sent. Repeat the submit command to send it."
        reason = f" ({attempt.reason})" if attempt.reason else ""
        budget_hint = ", and a higher --max-qpu-seconds" if attempt.timed_out else ""
        hint = f"To send it again, {self.retry_instruction}{budget_hint}."
        return {
            JobState.FAILED: f"{name}, {attempt.job_id}, failed{reason}. {hint}",
            JobState.CANCELED: f"{name}, {attempt.job_id}, was cancelled{reason}. {hint}",
            JobState.LOST: f"{name} received no conclusive response{reason}, and IBM lists no job "
            f"with its tag, {self.record.get_tag(index)}. {hint}",
        }.get(self.get_state(index))

    def build_summary(self) -> dict[str, Any]:
        """Return the JSON object that `qhybrid jobs list` prints."""
        states = [state.value for state in self.states]
        return schema.summarize_submission(self.record) | {
            "folder": str(self.path),
            "states": states,
        }


def submissions(run: Path, name: str | None = None) -> list[Ledger]:
    """Read the ledgers in the directory `run`, without connecting to IBM.

    Returns:
        All ledgers, or only that of the submission `name`, with the most recently requested last.

    Raises:
        InputError: `name` does not exist, or a ledger is corrupt or has a newer format.
    """
    directories = [path.parent for path in (run / _JOBS_DIRECTORY).glob(f"*/{_LEDGER_FILE}")]
    ledgers = [
        Ledger.read(directory) for directory in directories if name in (None, directory.name)
    ]
    if name is not None and not ledgers:
        raise InputError(f"{run} has no submission {name!r}. See `qhybrid jobs list`.")
    return sorted(ledgers, key=lambda ledger: ledger.record.requested_at)


def lock_ledgers(run: Path, observer: EventCallback) -> AbstractContextManager[None]:
    """Return an exclusive lock on the ledgers of `run`. Acquisition blocks while it is held."""
    message = StatusMessage(
        f"Waiting for another qhybrid command that is using {run / _JOBS_DIRECTORY}."
    )
    return lock_directory(
        run / _JOBS_DIRECTORY, ".lock", "submitting", on_wait=lambda: observer(message)
    )


def _write_arrays(path: Path, arrays: Mapping) -> None:
    np.savez(content := io.BytesIO(), allow_pickle=False, **arrays)
    write_atomically(path, content.getvalue())


def _translate_archive_errors(path: Path) -> AbstractContextManager[Path]:
    return translate_read_errors(path, EOFError, zipfile.BadZipFile)
