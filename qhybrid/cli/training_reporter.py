"""The progress messages of `qhybrid train`."""

from pathlib import Path

from qhybrid.cli.output import ConsoleReporter, print_status
from qhybrid.recipe import NAMED_DATASETS, Recipe
from qhybrid.training import (
    DataRecord,
    Epoch,
    EpochSaved,
    RunRecord,
    RunStarted,
    format_resume_command,
)
from qhybrid.utils.events import Event


class TrainingReporter(ConsoleReporter):
    """An observer that prints the description of a run, and a line for each epoch."""

    def __init__(self) -> None:
        super().__init__()
        self._run_path: Path | None = None
        self._epoch_count = 0

    def __call__(self, event: Event) -> None:
        match event:
            case RunStarted(path, record, completed_epochs):
                self._report_start(path, record, completed_epochs)
            case EpochSaved(epoch):
                self._report_epoch(epoch)
            case _:
                super().__call__(event)

    def _report_start(self, path: Path, record: RunRecord, completed_epochs: int) -> None:
        recipe, data, circuit = record.recipe, record.data, record.circuit
        self._run_path, self._epoch_count = path, recipe.epochs
        assert circuit is not None
        print_status(describe_data(recipe, data))
        if recipe.circuit:
            print_status(
                f"{recipe.circuit.name}: {circuit.qubits} qubits, "
                f"{_format_parameter_names('input', circuit.inputs)}, "
                f"{_format_parameter_names('weight', circuit.weights)}"
            )
        control_label = f", {recipe.control} control" if recipe.control else ""
        simulator_label = "" if recipe.backend_spec.is_default else f" of {recipe.backend}"
        backend_label = (
            f", on {circuit.qubits} qubits{simulator_label}" if recipe.has_circuit else ""
        )
        print_status(
            f"{recipe.model}{control_label}: {record.parameters:,} trained parameters, "
            f"{record.quantum_parameters:,} of them quantum{backend_label}"
        )
        print_status(
            f"Resuming {path} after epoch {completed_epochs}"
            if completed_epochs
            else f"Saving to {path}"
        )

    def _report_epoch(self, epoch: Epoch) -> None:
        print_status(
            f"Epoch {epoch.epoch:>{len(str(self._epoch_count))}}/{self._epoch_count}  "
            f"loss {epoch.train_loss:.4f}  validation loss {epoch.validation_loss:.4f}  "
            f"accuracy {epoch.validation_accuracy:.2%}  {epoch.seconds:.1f} s"
        )

    def format_interruption_message(self) -> str:
        """Return the message for Ctrl-C, with the resume command if the run has started."""
        if self._run_path is None:
            return "Interrupted."
        return f"Interrupted. To resume, run: {format_resume_command(self._run_path)}"


def describe_data(recipe: Recipe, data: DataRecord) -> str:
    """Return the dataset's classes and split sizes, followed by the notes of its reader."""
    sample_noun = "images" if data.pixels.is_image else "rows"
    class_summary = f"{len(data.classes)} classes"
    if recipe.dataset not in NAMED_DATASETS:
        class_summary += f" ({_abbreviate_names(data.classes, 12)})"
        sample_noun += f" of {'×'.join(map(str, data.pixels.shape))}"
    split_summary = (
        f"{recipe.dataset}: {class_summary}; {data.train_samples:,} training, "
        f"{data.validation_samples:,} validation and {data.test_samples:,} test {sample_noun}"
    )
    return "\n".join([split_summary, *data.origin.notes])


def _format_parameter_names(noun: str, names: tuple[str, ...]) -> str:
    count_text = f"{len(names)} {noun}{'' if len(names) == 1 else 's'}"
    return f"{count_text} ({_abbreviate_names(names, 4)})" if names else count_text


def _abbreviate_names(names: tuple[str, ...], max_count: int) -> str:
    return ", ".join(names if len(names) <= max_count else (*names[:2], "...", names[-1]))
