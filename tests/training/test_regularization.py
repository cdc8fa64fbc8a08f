import math

import pytest
import torch
from observers import InterruptingObserver

from qhybrid import InputError, train
from qhybrid.recipe import Recipe
from qhybrid.training import ClippedAdam, Examples, Trainer

SMALL_SETTINGS = {"train_size": 60, "epochs": 3, "batch_size": 16}
REGULARIZATION_SETTINGS = {
    "schedule": "cosine",
    "keep": "last",
    "shift": 1,
    "rotate": 10,
    "label_smoothing": 0.1,
}
MODELS = [{"qubits": 2, "layers": 1}, {"model": "hqcc", "channels": "2,2", "dropout": 0.2}]


def test_cosine_schedule_matches_torch_after_warmup(monkeypatch):
    learning_rates, examples = [], Examples(torch.eye(10), torch.arange(10))
    monkeypatch.setattr(ClippedAdam, "step", lambda self, loss: learning_rates.append(self.lr))
    training_config = Recipe(schedule="cosine", epochs=10, batch_size=1, lr=0.5).training_config
    trainer = Trainer(torch.nn.Linear(10, 10), examples, examples, training_config)
    for _ in range(10):
        trainer.run_epoch()

    optimizer = torch.optim.SGD([torch.zeros(1)], 0.5)
    scheduler, expected = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 100), []
    for _ in range(100):
        expected += scheduler.get_last_lr()
        optimizer.step()
        scheduler.step()
    assert learning_rates == pytest.approx([0.1, 0.2, 0.3, 0.4, *expected[4:]])


def test_label_smoothing_bounds_confidence():
    torch.manual_seed(0)
    examples, network = Examples(torch.eye(2), torch.arange(2)), torch.nn.Linear(2, 2)
    trainer = Trainer(
        network, examples, examples, Recipe(label_smoothing=0.2, lr=0.05).training_config
    )
    for _ in range(150):
        epoch = trainer.run_epoch()
    assert epoch.validation_loss == pytest.approx(-math.log(0.9), abs=0.003)


@pytest.mark.parametrize("model", MODELS)
def test_resumed_run_with_schedule_and_augmentation_equals_uninterrupted_run(model, tmp_path):
    settings = SMALL_SETTINGS | REGULARIZATION_SETTINGS | model
    uninterrupted = train(out=tmp_path / "uninterrupted", **settings)
    assert uninterrupted.result.best_epoch == 3
    with pytest.raises(KeyboardInterrupt):
        train(out=tmp_path / "run", observer=InterruptingObserver(), **settings)
    with pytest.raises(InputError, match="started with epochs = 3"):
        train(out=tmp_path / "run", resume=True, epochs=5)
    resumed = train(out=tmp_path / "run", resume=True)
    torch.testing.assert_close(
        resumed.model.state_dict(), uninterrupted.model.state_dict(), atol=0, rtol=0
    )

    unaugmented = train(out=tmp_path / "unaugmented", **settings | {"shift": 0, "rotate": 0})
    assert unaugmented.history[0].train_loss != uninterrupted.history[0].train_loss
