"""Grids of runs and searches, and their statistics."""

from qhybrid.studies.directory import Study, load_study
from qhybrid.studies.events import CellFinished, StudyPlanned
from qhybrid.studies.record import StudyCell, StudyRow
from qhybrid.studies.statistics import PairedDifference, SampleStatistics
from qhybrid.studies.workflow import study

__all__ = [
    "CellFinished",
    "PairedDifference",
    "SampleStatistics",
    "Study",
    "StudyCell",
    "StudyPlanned",
    "StudyRow",
    "load_study",
    "study",
]
