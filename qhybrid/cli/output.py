"""Terminal output: results on stdout, and status messages and progress bars on stderr."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import click
import rich.progress
from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeRemainingColumn

from qhybrid.utils.events import DownloadProgress, Event, Progress, StatusMessage, WarningMessage
from qhybrid.utils.run_directories import find_latest_run

if TYPE_CHECKING:
    from qhybrid.training import Scores

# Markup and emoji codes are disabled, since paths and class names are user input.
_console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def print_status(message: str) -> None:
    """Print `message` to stderr, above any progress bar."""
    _console.print(message)


def print_snapshot_notice(backend: str, calibrated_at: str) -> None:
    """Print that `backend` uses a bundled calibration, with the ISO timestamp `calibrated_at`."""
    from qhybrid.recipe.backend import BackendSpec  # imports pydantic

    is_hardware = BackendSpec.from_device_name(backend).is_hardware
    prefix = "No IBM account was found: using" if is_hardware else "Using"
    date = calibrated_at[:10]
    print_status(f"{prefix} the bundled calibration snapshot of {backend}, dated {date}.")


def print_result(as_json: bool, result: Mapping[str, Any], text: str) -> None:
    """Print `result` as JSON if `as_json` is set, and otherwise `text`, to stdout."""
    click.echo(json.dumps(result, default=str) if as_json else text)


def format_class_scores(scores: Scores) -> str:
    """Format the class-averaged metrics of `scores`, and the majority-class baseline."""
    auc = "" if scores.auc is None else f"AUC {scores.auc:.4f}, "
    return (
        f"Balanced accuracy (mean recall) {scores.recall:.2%}, {auc}F1 {scores.f1:.4f}. "
        f"The majority-class baseline is {scores.majority:.2%}."
    )


def resolve_run_directory(run: Path | None) -> Path:
    """Return the argument `run`, or if it is None print and return the latest run directory."""
    if run is None:
        run = find_latest_run()
        print_status(f"Using the latest run, {run}.")
    return run


class ConsoleReporter:
    """An observer that prints messages and shows progress, as a context manager.

    The progress bar is shown only in a terminal, from the first progress event until exit.
    """

    def __init__(self) -> None:
        self._bar: rich.progress.Progress | None = None
        self._label = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.hide_bar()

    def __call__(self, event: Event) -> None:
        match event:
            case Progress(label, completed, total):
                self.show_bar(label, completed, total)
            case DownloadProgress(file_name, received_bytes, total_bytes):
                label = f"Downloading {file_name}"
                if label != self._label and not _console.is_terminal:
                    print_status(label)
                self.show_bar(label, received_bytes, total_bytes)
            case StatusMessage(message):
                print_status(message)
            case WarningMessage(message):
                print_status(f"Warning: {message}")

    def show_bar(self, label: str, completed: int, total: int | None) -> None:
        """Update the bar, or start a new one if `label` has changed."""
        if self._bar is None or label != self._label:
            self.hide_bar()
            self._bar, self._label = _create_bar(), label
            self._bar.add_task(label, total=total, completed=completed)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=completed)

    def hide_bar(self) -> None:
        """Remove the bar, so that it does not overwrite a prompt."""
        if self._bar is not None and not self._bar.disable:
            self._bar.stop()
        self._bar = None


def _create_bar() -> rich.progress.Progress:
    return rich.progress.Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=_console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=5,
        disable=not _console.is_terminal,
    )
