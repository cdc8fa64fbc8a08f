"""Execution of a prepared run: its epochs, its checkpoints and its final scores."""

from dataclasses import replace

from qhybrid.data import Splits
from qhybrid.nn import seeded_context
from qhybrid.recipe import ARRAYS
from qhybrid.training.diagnostics import diagnose_collapse
from qhybrid.training.events import EpochSaved, RunStarted
from qhybrid.training.metrics import Scores, apply_in_batches, compute_class_scores
from qhybrid.training.placement import move_samples, move_to_cpu
from qhybrid.training.preparation import TrainingSetup
from qhybrid.training.provenance import register_trained_module
from qhybrid.training.record import RunRecord, TrainingResult
from qhybrid.training.run import Run
from qhybrid.training.run_directory import RunDirectory
from qhybrid.utils.events import EventCallback, WarningMessage


def complete_run(
    directory: RunDirectory,
    record: RunRecord,
    setup: TrainingSetup,
    splits: Splits,
    observer: EventCallback,
) -> Run:
    """Train the remaining epochs, score the selected weights on the test split, and save them.

    The caller must hold the lock of `directory`.
    """
    recipe, model, trainer = record.recipe, setup.model, setup.trainer
    if splits.indices is not None:
        directory.write_split_indices(splits.indices)
    if recipe.dataset == ARRAYS and not trainer.history:
        directory.write_samples(splits)
    observer(RunStarted(directory.path, record, len(trainer.history)))
    while len(trainer.history) < recipe.epochs:
        epoch = trainer.run_epoch(observer)
        directory.write_checkpoint(trainer)
        directory.write_history(trainer.history)
        observer(EpochSaved(epoch))

    trainer.restore_selected_weights()
    if recipe.is_user_module:
        register_trained_module(model)
    with seeded_context(recipe.seed):  # The backend may sample.
        test_samples = move_samples(splits.test.pixels, recipe.device)
        logits = apply_in_batches(model.eval(), test_samples).cpu()
    selected_epoch, validation = trainer.selected_epoch, splits.validation
    collapse_message = diagnose_collapse(model, validation.pixels, validation.labels, recipe.lr)
    result = TrainingResult(
        best_epoch=selected_epoch.epoch,
        validation=Scores(
            selected_epoch.validation_accuracy, selected_epoch.validation_loss, len(validation)
        ),
        test=compute_class_scores(logits, splits.test.labels),
        train_seconds=sum(epoch.seconds for epoch in trainer.history),
        warnings=(collapse_message,) if collapse_message else (),
    )
    directory.write_record(record)  # Clear any previous result before its files are replaced.
    directory.write_history(trainer.history)  # After a crash, it may lack the last epoch.
    directory.write_weights(model)
    directory.write_test_logits(logits, splits.test.labels)
    directory.write_record(record := replace(record, result=result))
    for message in (*record.data.warnings, *result.warnings):
        observer(WarningMessage(message))
    return Run(directory.path, record, move_to_cpu(model))
