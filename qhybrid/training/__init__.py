"""The training loop, its metrics, and the run directory that stores its results."""

from qhybrid.training.adam import ClippedAdam
from qhybrid.training.events import EpochSaved, Observer, RunStarted
from qhybrid.training.loading import load_run
from qhybrid.training.loop import Examples, Trainer
from qhybrid.training.metrics import (
    Epoch,
    Scores,
    apply_in_batches,
    compute_class_scores,
    compute_scores,
)
from qhybrid.training.preparation import (
    TrainingData,
    TrainingSetup,
    prepare_training,
    single_threaded_context,
)
from qhybrid.training.record import CircuitRecord, DataRecord, RunRecord, TrainingResult
from qhybrid.training.run import Prediction, Run
from qhybrid.training.run_directory import RunDirectory, format_resume_command
from qhybrid.training.schema import DataSchema
from qhybrid.training.workflow import start_run, train

__all__ = [
    "CircuitRecord",
    "ClippedAdam",
    "DataRecord",
    "DataSchema",
    "Epoch",
    "EpochSaved",
    "Examples",
    "Observer",
    "Prediction",
    "Run",
    "RunDirectory",
    "RunRecord",
    "RunStarted",
    "Scores",
    "Trainer",
    "TrainingData",
    "TrainingResult",
    "TrainingSetup",
    "apply_in_batches",
    "compute_class_scores",
    "compute_scores",
    "format_resume_command",
    "load_run",
    "prepare_training",
    "single_threaded_context",
    "start_run",
    "train",
]
