import numpy as np
import pytest
import torch
from sklearn.model_selection import KFold

from qhybrid import InputError, load_run
from qhybrid.data import LabeledSamples, SplitIndices, load_dataset, select_splits
from qhybrid.recipe import Recipe
from qhybrid.training import RunDirectory, TrainingData, prepare_training, start_run
from qhybrid.utils.events import ignore_event

RECIPE = Recipe(qubits=2, layers=1, epochs=1)
SAMPLES = LabeledSamples(torch.arange(36.0).view(12, 3), torch.arange(12) % 2)


def test_fold_indices_determine_statistics_and_validation_samples():
    train_indices, validation_indices = next(KFold(3).split(SAMPLES.labels))
    data = TrainingData.from_indices(SAMPLES, train_indices, validation_indices, class_count=2)
    assert data.statistics.mean == pytest.approx(SAMPLES.pixels[4:].mean(0).tolist())
    model, trainer, _ = prepare_training(RECIPE.architecture_config, RECIPE.training_config, data)
    epoch = trainer.run_epoch()
    expected = torch.nn.functional.cross_entropy(model(SAMPLES.pixels[:4]), SAMPLES.labels[:4])
    assert epoch.validation_loss == pytest.approx(expected.item())


@pytest.mark.parametrize("validation_indices", [np.arange(7, 12), np.arange(0)])
def test_overlapping_or_empty_indices_are_rejected(validation_indices):
    with pytest.raises(InputError, match="non-empty and disjoint"):
        TrainingData.from_indices(SAMPLES, np.arange(8), validation_indices, class_count=2)


def test_run_on_explicit_indices_restores_the_same_splits(tmp_path):
    dataset = load_dataset(RECIPE.data_config.source)
    indices = SplitIndices(np.arange(100), np.arange(100, 130), np.arange(500, 540))
    splits = select_splits(dataset, RECIPE.data_config, indices)
    start_run(RunDirectory(tmp_path), RECIPE, splits, ignore_event)
    assert torch.equal(load_run(tmp_path).test_images().pixels, dataset.train.pixels[500:540])
