"""Tests that require a GPU: layers accept CUDA tensors, and every model trains on CUDA."""

import numpy as np
import pytest
import torch
from observers import InterruptingObserver
from reference import build_paper_circuit
from sklearn.datasets import load_digits
from torch.testing import assert_close
from user_module import Net

from qhybrid import HybridClassifier, QhybridError, QuantumLayer, load_run, submit, train
from qhybrid.search import search
from qhybrid.training import loop

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

SMALL_SETTINGS = {"epochs": 2, "train_size": 300, "batch_size": 32}
TRITON_SETTINGS = {"device": "cuda", "backend": "triton"}
NOISY_SETTINGS = {"encoder": "cnn", "ansatz": "brickwork", "layers": 1, "qubits": 4, "dropout": 0.1}
NOISY_SETTINGS |= {
    "target": "fake_manila",
    "shots": 32,
    "shift": 1,
    "rotate": 5,
    "weight_decay": 0.01,
}
REGULARIZED_SETTINGS = {"schedule": "cosine", "label_smoothing": 0.1, "weight_decay": 0.1}
AUGMENTED_SETTINGS = {"encoder": "cnn", "dropout": 0.1, "shots": 8, "rotate": 5, "flip": True}


@pytest.fixture
def replayed_graphs(monkeypatch):
    graphs, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(
        torch.cuda.CUDAGraph, "replay", lambda graph: graphs.append(id(graph)) or replay(graph)
    )
    return graphs


@pytest.mark.parametrize("backend", ["auto", "triton", "aer"])
def test_cuda_layer_matches_cpu_outputs_and_gradients(backend):
    torch.manual_seed(0)
    circuit, inputs, weights = build_paper_circuit(3, 2), torch.rand(5, 3), torch.rand(18)

    def compute_outputs_and_gradients(device):
        name = backend if device == "cuda" else "numba"
        layer = QuantumLayer(*circuit, initial_weights=weights, backend=name)
        rows = inputs.to(device).requires_grad_()
        outputs = layer.to(device)(rows)
        return outputs, *torch.autograd.grad(outputs.sum(), (rows, layer.weight))

    assert_close(
        [tensor.cuda() for tensor in compute_outputs_and_gradients("cpu")],
        compute_outputs_and_gradients("cuda"),
    )


@pytest.mark.parametrize(
    "settings",
    [
        *({"model": model} for model in ("sim-hvqc", "hqcc", "vcnn", "quanvnn", "cnn")),
        *({"control": control} for control in ("classical", "frozen", "no-entanglement")),
        {"encoder": "pca", "reupload": True, "qubits": 10, "layers": 2, "head": "scale"},
        REGULARIZED_SETTINGS,
        {"backend": "triton"},
        {"backend": "triton", "model": "hqcc"},
        {"noise": "depolarizing=0.01", "qubits": 3, "layers": 1},
    ],
    ids=str,
)
def test_cuda_training_loss_matches_cpu(settings, replayed_graphs, tmp_path):
    cpu_run = train(out=tmp_path / "cpu", **SMALL_SETTINGS, **settings | {"backend": "auto"})
    cuda_run = train(out=tmp_path / "cuda", device="cuda", **SMALL_SETTINGS, **settings)
    assert bool(replayed_graphs) == ("backend" in settings)
    assert cuda_run.history[0].train_loss == pytest.approx(cpu_run.history[0].train_loss, rel=0.01)
    assert load_run(cuda_run.path).evaluate().loss == pytest.approx(
        cuda_run.result.test.loss, rel=0.01
    )


@pytest.mark.parametrize(
    "settings", [AUGMENTED_SETTINGS | REGULARIZED_SETTINGS, {"model": "hqcc", "shift": 1}], ids=str
)
def test_captured_steps_equal_eager_steps(settings, replayed_graphs, monkeypatch, tmp_path):
    settings = settings | SMALL_SETTINGS | TRITON_SETTINGS
    captured_run = train(out=tmp_path / "captured", **settings)
    assert len(replayed_graphs) == 12  # The first and the last of an epoch's 8 steps are eager.
    monkeypatch.setattr(loop, "is_capturable", lambda *_: False)
    eager_run = train(out=tmp_path / "eager", **settings)
    assert len(replayed_graphs) == 12
    assert_close(captured_run.model.state_dict(), eager_run.model.state_dict(), atol=0, rtol=0)
    assert captured_run.history[-1].train_loss == eager_run.history[-1].train_loss


def test_float64_features_with_shot_noise_are_captured(replayed_graphs, tmp_path):
    features = np.random.default_rng(0).normal(size=(400, 3))
    dataset = 1e9 + features, features[:, 0] > 0
    settings = {"qubits": 2, "layers": 1, "shots": 64, "epochs": 5, "batch_size": 16, "lr": 0.003}
    run = train(dataset=dataset, out=tmp_path, **TRITON_SETTINGS, **settings)
    assert replayed_graphs
    assert run.result.test.accuracy > 0.9


def test_non_finite_loss_stops_captured_steps_and_saves_no_weights(replayed_graphs, tmp_path):
    with pytest.raises(QhybridError, match="NaN or infinite in epoch 1"):
        train(out=tmp_path, lr=1e30, **TRITON_SETTINGS, **SMALL_SETTINGS)
    assert replayed_graphs
    assert not list(tmp_path.glob("[cw]*.safetensors"))


def test_search_trials_are_captured_and_repeatable(replayed_graphs, tmp_path):
    first_search, second_search = (
        search(out=tmp_path / name, trials=2, **TRITON_SETTINGS, **SMALL_SETTINGS) for name in "ab"
    )
    assert replayed_graphs
    assert first_search.record.trials == second_search.record.trials


@pytest.mark.parametrize(
    "settings",
    [NOISY_SETTINGS, AUGMENTED_SETTINGS | REGULARIZED_SETTINGS, {"model": "hqcc"}, TRITON_SETTINGS],
    ids=["noisy", "augmented", "hqcc", "triton"],
)
def test_resumed_run_equals_uninterrupted_run(settings, tmp_path):
    settings = settings | SMALL_SETTINGS | {"device": "cuda"}
    uninterrupted = train(out=tmp_path / "uninterrupted", **settings)
    with pytest.raises(KeyboardInterrupt):
        train(out=tmp_path / "interrupted", observer=InterruptingObserver(), **settings)
    resumed = train(out=tmp_path / "interrupted", resume=True)
    assert_close(resumed.model.state_dict(), uninterrupted.model.state_dict(), atol=0, rtol=0)


def test_cuda_run_can_be_submitted(tmp_path):
    run = train(out=tmp_path, device="cuda", **SMALL_SETTINGS, **NOISY_SETTINGS)
    assert submit(run, backend="fake_fez", samples=3, shots=16).scores["scored_samples"] == 3


def test_training_does_not_change_cuda_generator_state(tmp_path):
    torch.manual_seed(3)
    initial_state = torch.cuda.get_rng_state()
    train(out=tmp_path, device="cuda", **SMALL_SETTINGS, **AUGMENTED_SETTINGS)
    assert torch.equal(torch.cuda.get_rng_state(), initial_state)


def test_user_module_and_estimator_train_on_cuda(replayed_graphs, tmp_path):
    X, y = load_digits(n_class=2, return_X_y=True)
    torch.manual_seed(0)
    images, labels = torch.tensor(X / 16).view(-1, 1, 8, 8).cuda(), torch.tensor(y).cuda()
    run = train(Net().cuda(), (images, labels), out=tmp_path, epochs=5, lr=0.02, device="cuda")
    assert run.result.test.accuracy > 0.9
    assert not replayed_graphs
    classifier = HybridClassifier(epochs=3, settings={"device": "cuda"}, random_state=0)
    assert classifier.fit(X, y).score(X, y) > 0.9
