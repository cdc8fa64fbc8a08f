"""The parts of a CUDA training step that also run on the CPU."""

import copy

import pytest
import torch
from reference import build_paper_circuit
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from user_module import Net

from qhybrid import QuantumLayer
from qhybrid.models.noise import build_noise_model
from qhybrid.nn import DeviceNoise, RandomAugmentation, override_executors
from qhybrid.training import ClippedAdam, cuda_graph
from qhybrid.training.adam import AsynchronousAdam


@pytest.fixture
def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(5, 9), nn.Tanh(), nn.Linear(9, 3))


@pytest.mark.parametrize(("clip_norm", "decay"), [(0.01, 0), (0.3, 0.2), (100, 0.2)])
def test_asynchronous_adam_equals_clipped_adam(network, clip_norm, decay):
    networks, inputs = (network, copy.deepcopy(network)), torch.randn(20, 8, 5)
    for module, optimizer_type in zip(networks, (AsynchronousAdam, ClippedAdam), strict=True):
        optimizer = optimizer_type(module, 1, clip_norm, decay, {module[0].weight: 0.5})
        for step, batch in enumerate(inputs):
            optimizer.set_lr(0.05 / (1 + step))
            optimizer.step(module(batch).square().mean() * (step % 5))  # Some gradients are zero.
    assert_close(networks[0].state_dict(), networks[1].state_dict())


@pytest.mark.parametrize(
    "compute_loss",
    [
        lambda outputs: outputs.sum() + torch.inf,
        lambda outputs: outputs.sum() * torch.nan,
        lambda outputs: (0 * outputs).sum().sqrt(),
    ],
    ids=["infinite loss", "NaN loss", "NaN gradient"],
)
def test_no_step_changes_weights_after_non_finite_value(network, compute_loss):
    optimizer, inputs = AsynchronousAdam(network, 0.1, 1, decay=0.5), torch.randn(8, 5)
    optimizer.step(network(inputs).sum())
    optimizer.require_finite()
    expected = copy.deepcopy(network.state_dict())
    optimizer.step(compute_loss(network(inputs)))
    optimizer.step(network(inputs).sum())
    assert_close(network.state_dict(), expected, atol=0, rtol=0)
    with pytest.raises(FloatingPointError):
        optimizer.require_finite()


class OperatorRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.names.add(operator.overloadpacket.__name__)
        return operator(*args, **(kwargs or {}))


def test_step_transfers_no_value_between_host_and_tensors(network):
    noise = DeviceNoise(QuantumLayer(*build_paper_circuit(3, 1)), shots=8)
    network = nn.Sequential(RandomAugmentation(1, 5, 0.1, flip=True), network, noise)
    optimizer, images = AsynchronousAdam(network, 0.1, 1, decay=0.1), torch.rand(2, 1, 4, 5)
    with OperatorRecorder() as recorder:
        optimizer.step(network(images).sum())
    assert "_fused_adam_" in recorder.names
    assert not recorder.names & {"_local_scalar_dense", "lift_fresh", "nonzero", "index_put_"}


def test_only_known_modules_with_gpu_circuits_are_capturable(monkeypatch):
    def is_capturable(module):
        return cuda_graph.is_capturable(nn.Sequential(nn.Tanh(), module), torch.device("cpu"))

    circuit = build_paper_circuit(2, 1)
    layer = QuantumLayer(*circuit, backend="triton")
    assert not is_capturable(layer)
    monkeypatch.setattr(cuda_graph, "supports_triton", lambda device: True)
    assert is_capturable(layer)
    for options in ({"backend": "auto"}, {"shots": 8}, {"gradient": "parameter-shift"}):
        assert not is_capturable(QuantumLayer(*circuit, **{"backend": "triton"} | options))
    noise_model = build_noise_model({"depolarizing": 0.01})
    assert not is_capturable(QuantumLayer(*circuit, backend="triton", noise_model=noise_model))
    with override_executors({layer: lambda inputs, weights: inputs}):
        assert not is_capturable(layer)
    assert not is_capturable(Net())
    assert not is_capturable(nn.BatchNorm1d(2, momentum=None))
