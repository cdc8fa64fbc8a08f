import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn

from qhybrid import QuantumLayer, train
from qhybrid.circuits import angle_embedding
from qhybrid.models import Encoder
from qhybrid.models.layers import TanhAngleScaling
from qhybrid.training.diagnostics import diagnose_collapse

LABELS = torch.arange(60) % 3
ONE_HOT = nn.functional.one_hot(LABELS).float()


def test_high_learning_rate_is_reported_as_saturation_and_default_is_not(tmp_path):
    messages = {}
    for lr in (0.001, 0.3):
        options = {"qubits": 3, "layers": 1, "epochs": 4, "lr": lr, "out": tmp_path / str(lr)}
        run = train(dataset=load_digits(n_class=4, return_X_y=True), **options)
        validation = run.splits().validation
        messages[lr] = diagnose_collapse(run.model, validation.pixels, validation.labels, lr)
    assert messages[0.001] is None
    assert "of the encoder's angles are saturated" in messages[0.3]
    assert "lr below 0.3" in messages[0.3]


def test_saturated_model_is_reported_only_if_some_classes_have_low_recall():
    model = Encoder(nn.Sequential(), TanhAngleScaling())
    assert diagnose_collapse(model, 20 * ONE_HOT - 10, LABELS, 0.01) is None
    merged_class_logits = nn.functional.one_hot(LABELS.clamp(max=1), 3).float()
    message = diagnose_collapse(model, 20 * merged_class_logits - 10, LABELS, 0.01)
    assert "is 67%, because 100% of the encoder's angles" in message


@pytest.mark.parametrize(
    ("logits", "expected"),
    [
        (torch.zeros(60, 3), "do not depend on the input. Train again with lr below 0.01"),
        (ONE_HOT + torch.tensor([5, 0, 0]), "one class for 100% of 60 samples. Train for more"),
    ],
)
def test_single_predicted_class_is_reported_for_any_module(logits, expected):
    assert expected in diagnose_collapse(nn.Identity(), logits, LABELS, 0.01)


def test_imbalanced_or_uninformative_data_is_not_reported():
    labels = (torch.arange(400) < 4).long()
    logits = nn.functional.one_hot(labels).float()
    assert diagnose_collapse(nn.Identity(), logits, labels, 0.01) is None
    assert diagnose_collapse(nn.Identity(), ONE_HOT.roll(1, 0), LABELS, 0.01) is None


@pytest.mark.parametrize("shot_seed", [None, 1])
def test_diagnosis_changes_no_state_mode_or_random_stream(shot_seed):
    def run_model(diagnose):
        torch.manual_seed(0)
        circuit = angle_embedding(3)
        layer = QuantumLayer(circuit, circuit.parameters, [], shots=8, seed=shot_seed)
        model = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout().eval(), nn.Dropout(), layer)
        if diagnose:
            diagnose_collapse(model, ONE_HOT, LABELS, 0.01)
        return model(ONE_HOT), model.state_dict(), [module.training for module in model.modules()]

    torch.testing.assert_close(run_model(True), run_model(False), rtol=0, atol=0)


def test_sample_count_is_bounded():
    batch_sizes, model = [], nn.Identity()
    model.register_forward_hook(lambda _, __, logits: batch_sizes.append(len(logits)))
    diagnose_collapse(model, ONE_HOT.repeat(100, 1), LABELS.repeat(100), 0.01)
    assert 500 <= sum(batch_sizes) <= 512
