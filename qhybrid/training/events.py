"""The events of a training run, and an observer with a method for each."""

from dataclasses import dataclass
from pathlib import Path

from qhybrid.training.metrics import Epoch
from qhybrid.training.record import RunRecord
from qhybrid.utils.events import DownloadProgress, Event, Progress, emit_warnings


@dataclass(frozen=True)
class RunStarted(Event):
    """The run directory `path` exists, and the run can be resumed."""

    path: Path
    record: RunRecord
    completed_epochs: int


@dataclass(frozen=True)
class EpochSaved(Event):
    """An epoch has finished, and its checkpoint is on disk."""

    epoch: Epoch


class Observer:
    """An observer that calls one method for each training event. Override any of them."""

    def __call__(self, event: Event) -> None:
        """Dispatch `event` to its method. A warning becomes a Python warning."""
        match event:
            case DownloadProgress(file_name, received_bytes, total_bytes):
                self.downloading(file_name, received_bytes, total_bytes)
            case RunStarted(path, record, completed_epochs):
                self.started(path, record, completed_epochs)
            case Progress(_, completed, total):
                self.advanced(completed, total)
            case EpochSaved(epoch):
                self.epoch_saved(epoch)
            case _:
                emit_warnings(event)

    def downloading(self, file_name: str, received_bytes: int, total_bytes: int | None) -> None:
        """Called after each downloaded chunk of `file_name`. `total_bytes` is None if unknown."""

    def started(self, path: Path, record: RunRecord, completed_epochs: int) -> None:
        """Called when the run directory `path` exists, and the run can be resumed."""

    def advanced(self, completed: int, total: int) -> None:
        """Called when `completed` of the epoch's `total` training samples have been processed."""

    def epoch_saved(self, epoch: Epoch) -> None:
        """Called when an epoch has finished, and its checkpoint is on disk."""
