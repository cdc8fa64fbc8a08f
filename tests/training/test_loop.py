import copy

import numpy as np
import pytest
import torch
from sklearn.metrics import accuracy_score, log_loss
from sklearn.utils.class_weight import compute_class_weight
from torch import nn

from qhybrid import QhybridError
from qhybrid.recipe import Recipe
from qhybrid.training import ClippedAdam, Examples, Trainer, compute_scores


@pytest.fixture
def network_and_examples():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(5, 9), nn.Tanh(), nn.Linear(9, 3))
    examples = Examples(torch.randn(40, 5), torch.tensor([0] * 25 + [1] * 10 + [2] * 5))
    return network, examples, Examples(torch.randn(30, 5), torch.arange(30) % 3)


@pytest.mark.parametrize("clip_norm", [0.01, 0.3, 100])
def test_steps_equal_torch_adam_on_clipped_class_weighted_loss(network_and_examples, clip_norm):
    network, (inputs, labels), _ = network_and_examples
    reference = copy.deepcopy(network)
    optimizer = torch.optim.Adam(reference.parameters(), lr=0.05)
    weights = compute_class_weight("balanced", classes=np.arange(3), y=labels.numpy())
    criterion = nn.CrossEntropyLoss(torch.tensor(weights, dtype=torch.float32))
    trainer = Trainer(
        *network_and_examples, Recipe(lr=0.05, clip_norm=clip_norm, batch_size=40).training_config
    )
    for _ in range(20):
        optimizer.zero_grad()
        (loss := criterion(reference(inputs), labels)).backward()
        nn.utils.clip_grad_norm_(reference.parameters(), clip_norm)
        optimizer.step()
        assert trainer.run_epoch().train_loss == pytest.approx(loss.item(), rel=1e-4)
    torch.testing.assert_close(network.state_dict(), reference.state_dict(), atol=1e-4, rtol=0)


def test_each_epoch_uses_every_example_once_in_a_new_order(network_and_examples):
    network, examples, _ = network_and_examples
    batches = []
    network.register_forward_pre_hook(
        lambda module, args: batches.append(args[0]) if module.training else None
    )
    trainer = Trainer(*network_and_examples, Recipe(batch_size=16).training_config)
    trainer.run_epoch()
    trainer.run_epoch()
    assert [len(batch) for batch in batches] == [16, 16, 8] * 2
    first_epoch_order, second_epoch_order = torch.cat(batches)[:, 0].split(40)
    assert sorted(first_epoch_order) == sorted(second_epoch_order) == sorted(examples.inputs[:, 0])
    assert not torch.equal(first_epoch_order, second_epoch_order)


def test_restore_selected_weights_loads_best_epoch(network_and_examples):
    network, _, validation = network_and_examples
    trainer = Trainer(*network_and_examples, Recipe(lr=0.1, batch_size=8).training_config)
    history = [trainer.run_epoch() for _ in range(12)]
    best_epoch = min(history, key=lambda epoch: (-epoch.validation_accuracy, epoch.validation_loss))
    assert best_epoch is not history[-1]
    trainer.restore_selected_weights()
    assert (
        compute_scores(network(validation.inputs), validation.labels).loss
        == best_epoch.validation_loss
    )


def test_resumed_dropout_network_is_identical_and_global_generator_is_unchanged(
    network_and_examples,
):
    network, *examples = network_and_examples
    network.insert(1, nn.Dropout())
    uninterrupted, resumed = (
        Trainer(copy.deepcopy(network), *examples, Recipe().training_config) for _ in range(2)
    )
    initial_rng_state = torch.get_rng_state()
    resumed.history = [uninterrupted.run_epoch()]
    assert torch.equal(torch.get_rng_state(), initial_rng_state)
    resumed.load_state_dict(uninterrupted.state_dict())
    uninterrupted.run_epoch()
    torch.manual_seed(123)
    resumed.run_epoch()
    torch.testing.assert_close(resumed.state_dict(), uninterrupted.state_dict(), atol=0, rtol=0)


def test_nan_loss_raises_before_weights_change(network_and_examples):
    network, examples, _ = network_and_examples
    examples.inputs[7, 0] = torch.nan
    with pytest.raises(QhybridError, match="NaN or infinite in epoch 1"):
        Trainer(*network_and_examples, Recipe(batch_size=4).training_config).run_epoch()
    assert all(weight.isfinite().all() for weight in network.parameters())


def test_scores_agree_with_scikit_learn():
    torch.manual_seed(0)
    logits, labels = torch.randn(50, 4, dtype=torch.float64), torch.arange(50) % 4
    scores = compute_scores(logits, labels)
    assert scores.accuracy == accuracy_score(labels, logits.argmax(1))
    assert scores.loss == pytest.approx(log_loss(labels, logits.softmax(1).numpy()))


def test_weights_with_aliased_gradients_are_clipped_once():
    actual, expected = (nn.ParameterList(torch.ones(3) for _ in range(3)) for _ in range(2))
    adam, reference = ClippedAdam(actual, 0.1, 1), torch.optim.Adam(expected.parameters(), 0.1)
    for scale in (100, -1, 50, -0.1, 20):
        adam.step(((actual[0] + actual[1]) * scale + actual[2] * scale).sum())
        reference.zero_grad()
        ((expected[0] + expected[1]) * scale + expected[2] * scale).sum().backward()
        nn.utils.clip_grad_norm_(expected.parameters(), 1)
        reference.step()
    torch.testing.assert_close(actual.state_dict(), expected.state_dict())
