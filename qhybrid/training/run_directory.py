"""The files of a run directory. None is a pickle, and each is replaced atomically."""

import csv
import io
import shlex
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from pydantic import TypeAdapter
from qiskit import QuantumCircuit, qasm3, qpy
from torch import Tensor, nn

from qhybrid.circuits.serialization import parse_qpy
from qhybrid.data import LabeledSamples, SplitIndices, Splits
from qhybrid.errors import CorruptFileError, InputError
from qhybrid.training.loop import Trainer
from qhybrid.training.metrics import Epoch
from qhybrid.training.record import RunRecord
from qhybrid.training.schema import FORMAT, EpochSchema, RunSchema, parse_run_record
from qhybrid.utils.csv_export import format_csv
from qhybrid.utils.durable_writes import write_atomically
from qhybrid.utils.locking import lock_directory, require_empty_directory
from qhybrid.utils.run_directories import RUN_FILE
from qhybrid.utils.saved_files import read_versioned_json, translate_read_errors

_WEIGHTS_FILE = "weights.safetensors"
_CHECKPOINT_FILE = "checkpoint.safetensors"
_HISTORY_FILE = "history.csv"
_CIRCUIT_FILE = "circuit.qpy"
_QASM_FILE = "circuit.qasm"
_LOCK_FILE = ".train.lock"
_LOGITS_FILE = "test-logits.safetensors"
_SAMPLES_FILE = "samples.safetensors"
_INDICES_FILE = "split.safetensors"
_REQUIRED_FILES = (RUN_FILE, _WEIGHTS_FILE, _HISTORY_FILE, _CIRCUIT_FILE, _LOGITS_FILE)
_TRAINING_FILES = (*_REQUIRED_FILES, _CHECKPOINT_FILE, _QASM_FILE, _SAMPLES_FILE, _INDICES_FILE)
_SPLIT_KEYS = ("train", "validation", "test")
_HISTORY_ADAPTER = TypeAdapter(list[EpochSchema])


def format_resume_command(path: Path) -> str:
    """Return the shell command that resumes the run in `path`."""
    return f"qhybrid train --resume --out {shlex.quote(str(path))}"


@dataclass(frozen=True)
class RunDirectory:
    """Reads and writes the files of the run in `path`. Training writes the record first.

    Each `read_*` method raises `InputError` if its file is missing or corrupt, and each `write_*`
    method raises `QhybridError` if the write fails.
    """

    path: Path

    def has_record(self) -> bool:
        """Return whether `run.json` exists."""
        return (self.path / RUN_FILE).exists()

    def has_circuit(self) -> bool:
        """Return whether `circuit.qpy` exists."""
        return (self.path / _CIRCUIT_FILE).exists()

    def has_checkpoint(self) -> bool:
        """Return whether `checkpoint.safetensors` exists."""
        return (self.path / _CHECKPOINT_FILE).exists()

    def is_complete(self) -> bool:
        """Return whether the run is finished, and the files needed to load it are readable."""
        if not all((self.path / name).exists() for name in _REQUIRED_FILES):
            return False
        try:
            record = self.read_record()
            self.read_circuit()
            self.read_split_indices()
            for name in (_WEIGHTS_FILE, _LOGITS_FILE):
                with self._translate_errors(name) as path, safetensors.safe_open(path, "pt"):
                    pass  # Opening validates the file's length.
            return record.result is not None and len(self.read_history()) >= record.recipe.epochs
        except CorruptFileError:
            return False

    def list_other_entries(self) -> list[str]:
        """Return the names of the non-hidden files and directories that training does not write."""
        names = (entry.name for entry in self.path.glob("[!.]*"))
        return sorted(name for name in names if name not in _TRAINING_FILES)

    def require_empty(self) -> None:
        """Raise `InputError` if the directory contains a run or any other non-hidden entry."""
        if self.has_record():
            raise InputError(
                f"{self.path} already contains a run. Add --resume, or choose another --out."
            )
        require_empty_directory(self.path)

    def lock(self) -> AbstractContextManager[None]:
        """Return a context that creates the directory and holds its exclusive training lock.

        Raises:
            InputError: On entry, another process holds the lock, or `path` is not writable.
        """
        return lock_directory(self.path, _LOCK_FILE, "training")

    def read_files(self) -> dict[str, bytes]:
        """Return the content of each file by name, except the checkpoint, which is the largest."""
        paths = (self.path / name for name in _TRAINING_FILES if name != _CHECKPOINT_FILE)
        return {path.name: path.read_bytes() for path in paths if path.exists()}

    def write_files(self, files: Mapping[str, bytes]) -> None:
        """Write a result of `read_files`. The record is last, so that it marks completion."""
        self.path.mkdir(parents=True, exist_ok=True)
        for name in reversed(_TRAINING_FILES):
            if name in files:
                write_atomically(self.path / name, files[name])

    def write_record(self, record: RunRecord) -> None:
        """Write `run.json`."""
        content = RunSchema.from_record(record).model_dump_json(indent=2)
        write_atomically(self.path / RUN_FILE, content + "\n")

    def read_record(self) -> RunRecord:
        """Return the content of `run.json`, for a finished or an unfinished run."""
        if not self.has_record():
            raise InputError(f"{self.path} is not a run directory: it has no {RUN_FILE}.")
        return read_versioned_json(self.path / RUN_FILE, "run", FORMAT, parse_run_record)

    def read_finished_record(self) -> RunRecord:
        """Return the content of `run.json`, or raise `InputError` if the run is unfinished."""
        if (record := self.read_record()).result is None:
            raise InputError(
                f"{self.path} has not finished training. Run: {format_resume_command(self.path)}"
            )
        return record

    def write_circuit(self, circuit: QuantumCircuit) -> None:
        """Write `circuit` as QPY, and also as OpenQASM 3 if that format can express it."""
        with suppress(qasm3.QASM3ExporterError, TypeError):
            write_atomically(self.path / _QASM_FILE, qasm3.dumps(circuit))
        qpy.dump(circuit, content := io.BytesIO())
        write_atomically(self.path / _CIRCUIT_FILE, content.getvalue())

    def read_circuit(self) -> QuantumCircuit:
        """Return the circuit in `circuit.qpy`."""
        with self._translate_errors(_CIRCUIT_FILE) as path:
            return parse_qpy(path.read_bytes())[0]

    def write_weights(self, model: nn.Module) -> None:
        """Write the state dict of `model`."""
        self._write_tensors(_WEIGHTS_FILE, model.state_dict())

    def read_weights(self, model: nn.Module) -> None:
        """Load the saved state dict into `model`."""
        with self._translate_errors(_WEIGHTS_FILE) as path:
            model.load_state_dict(safetensors.torch.load(path.read_bytes()))

    def write_test_logits(self, logits: Tensor, labels: Tensor) -> None:
        """Write the test split's `logits` (n, classes), as float32, and `labels` (n,)."""
        self._write_tensors(_LOGITS_FILE, {"logits": logits.float(), "labels": labels})

    def read_test_logits(self) -> tuple[Tensor, Tensor]:
        """Return the test split's logits (n, classes) and labels (n,)."""
        with self._translate_errors(_LOGITS_FILE) as path:
            tensors = safetensors.torch.load(path.read_bytes())
            return tensors["logits"], tensors["labels"]

    def write_split_indices(self, indices: SplitIndices) -> None:
        """Write the dataset indices of each split."""
        tensors = dict(zip(_SPLIT_KEYS, map(torch.from_numpy, indices), strict=True))
        self._write_tensors(_INDICES_FILE, tensors)

    def read_split_indices(self) -> SplitIndices | None:
        """Return the indices, or None for format 1 or a run interrupted before it wrote them."""
        if not (self.path / _INDICES_FILE).exists():
            return None
        with self._translate_errors(_INDICES_FILE) as path:
            tensors = safetensors.torch.load(path.read_bytes())
            return SplitIndices(*(tensors[key].long().numpy() for key in _SPLIT_KEYS))

    def write_samples(self, splits: Splits) -> None:
        """Write the samples and labels of every split, for a run that was trained on arrays."""
        tensors: dict[str, Tensor] = {}
        for key, split in zip(
            _SPLIT_KEYS, (splits.train, splits.validation, splits.test), strict=True
        ):
            tensors |= {f"{key}.pixels": split.pixels, f"{key}.labels": split.labels}
        self._write_tensors(_SAMPLES_FILE, tensors)

    def read_samples(self) -> tuple[LabeledSamples, LabeledSamples, LabeledSamples]:
        """Return the training, validation and test splits that `write_samples` saved."""
        with self._translate_errors(_SAMPLES_FILE) as path:
            tensors = safetensors.torch.load(path.read_bytes())
            train, validation, test = (
                LabeledSamples(tensors[f"{key}.pixels"], tensors[f"{key}.labels"])
                for key in _SPLIT_KEYS
            )
        return train, validation, test

    def write_checkpoint(self, trainer: Trainer) -> None:
        """Write the state and the history of `trainer` in one file, so that they always match."""
        history = _HISTORY_ADAPTER.dump_json(list(map(EpochSchema.from_record, trainer.history)))
        self._write_tensors(_CHECKPOINT_FILE, trainer.state_dict(), {"history": history.decode()})

    def read_checkpoint(self, trainer: Trainer) -> None:
        """Restore `trainer` to the last saved epoch, if there is a checkpoint."""
        if not self.has_checkpoint():
            return
        with (
            self._translate_errors(_CHECKPOINT_FILE) as path,
            safetensors.safe_open(path, "pt") as file,
        ):
            trainer.load_state_dict({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
            rows = _HISTORY_ADAPTER.validate_json(file.metadata()["history"])
            trainer.history = [row.to_record() for row in rows]

    def write_history(self, history: list[Epoch]) -> None:
        """Write `history.csv`, with one row per epoch."""
        rows = (EpochSchema.from_record(epoch).model_dump().values() for epoch in history)
        write_atomically(self.path / _HISTORY_FILE, format_csv(EpochSchema.model_fields, rows))

    def read_history(self) -> list[Epoch]:
        """Return the epochs in `history.csv`."""
        with self._translate_errors(_HISTORY_FILE) as path, path.open(encoding="utf-8-sig") as file:
            rows = _HISTORY_ADAPTER.validate_python(list(csv.DictReader(file)))
        return [row.to_record() for row in rows]

    def _write_tensors(
        self, name: str, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None
    ) -> None:
        # safetensors rejects tied and non-contiguous tensors, which a user's module may contain.
        copies = {
            key: tensor.clone(memory_format=torch.contiguous_format)
            for key, tensor in tensors.items()
        }
        write_atomically(self.path / name, safetensors.torch.save(copies, metadata))

    def _translate_errors(self, name: str) -> AbstractContextManager[Path]:
        return translate_read_errors(self.path / name, safetensors.SafetensorError)
