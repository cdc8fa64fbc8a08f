"""A search directory: reading and writing its record, its table of trials and its circuits."""

import os
from dataclasses import dataclass
from pathlib import Path

from qiskit import qasm3

from qhybrid.circuits import Design
from qhybrid.errors import InputError
from qhybrid.search.record import SearchRecord, Trial
from qhybrid.search.schema import FORMAT, SearchSchema, TrialSchema
from qhybrid.utils.csv_export import format_csv
from qhybrid.utils.durable_writes import write_atomically
from qhybrid.utils.run_directories import SEARCH_FILE
from qhybrid.utils.saved_files import read_versioned_json

_BEST_CIRCUIT_FILE, _TRIALS_FILE, _FRONT_DIRECTORY = "best.qasm", "trials.csv", "front"


@dataclass(frozen=True)
class Search:
    """A finished or unfinished search.

    Attributes:
        path: The search directory.
        record: The settings, the data and the finished trials.
    """

    path: Path
    record: SearchRecord

    @property
    def best(self) -> Trial:
        """The trial with the highest reward. Raises `ValueError` if no trial has finished."""
        return max(self.record.trials, key=lambda trial: trial.reward)

    @property
    def front(self) -> list[Trial]:
        """The Pareto front of validation accuracy and two-qubit gates, by ascending gate count."""

        def get_sort_key(trial: Trial) -> tuple[float, ...]:
            return trial.two_qubit_gates, -trial.validation_accuracy, trial.validation_loss

        front: list[Trial] = []
        for trial in sorted(self.record.trials, key=get_sort_key):
            if not front or trial.validation_accuracy > front[-1].validation_accuracy:
                front.append(trial)
        return front

    @property
    def best_circuit(self) -> Path:
        """The path of the OpenQASM 3 file of `best`, which exists once the search has finished."""
        return self.path / _BEST_CIRCUIT_FILE

    def get_front_circuit_path(self, trial: Trial) -> Path:
        """Return the path of the OpenQASM 3 file of `trial`, which must be in `front`."""
        return self.path / _FRONT_DIRECTORY / f"trial-{trial.number}.qasm"

    def write_record(self) -> None:
        """Write `search.json` atomically."""
        content = SearchSchema.from_record(self.record).model_dump_json(indent=2)
        write_atomically(self.path / SEARCH_FILE, content + "\n")

    def write_results(self) -> None:
        """Write `trials.csv`, and the circuits of `best` and `front`."""
        rows = (
            TrialSchema.from_record(trial).model_dump().values() for trial in self.record.trials
        )
        write_atomically(self.path / _TRIALS_FILE, format_csv(TrialSchema.model_fields, rows))

        # Circuits of a previous front are not deleted, since a recipe may refer to them.
        (self.path / _FRONT_DIRECTORY).mkdir(exist_ok=True)
        trials_by_path = {self.get_front_circuit_path(trial): trial for trial in self.front}
        for path, trial in (trials_by_path | {self.best_circuit: self.best}).items():
            write_atomically(path, qasm3.dumps(Design.parse(trial.design).circuit()))


def load_search(path: str | os.PathLike[str]) -> Search:
    """Read a finished or unfinished search.

    Args:
        path: The search directory.

    Returns:
        The search, with its finished trials.

    Raises:
        InputError: `search.json` is missing, is corrupt, or has a newer format.
    """
    directory = Path(path)
    if not (record_path := directory / SEARCH_FILE).exists():
        raise InputError(f"{directory} is not a search directory: it has no {SEARCH_FILE}.")
    schema = read_versioned_json(record_path, "search", FORMAT, SearchSchema.model_validate)
    return Search(directory, schema.to_record())
