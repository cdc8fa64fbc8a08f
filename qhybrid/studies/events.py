"""The events of a study. Its observer also receives those of its searches."""

from dataclasses import dataclass

from qhybrid.studies.directory import Study
from qhybrid.studies.record import StudyCell, StudyRow
from qhybrid.utils.events import Event


@dataclass(frozen=True)
class StudyPlanned(Event):
    """The plan has been saved, and `pending_count` cells remain to be trained."""

    study: Study
    pending_count: int


@dataclass(frozen=True)
class CellFinished(Event):
    """A cell has been saved, or has failed with `cell.error`. `control` is None for the model."""

    study: Study
    row: StudyRow
    control: str | None
    cell: StudyCell
