import copy
import pickle
from types import SimpleNamespace

import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

from qhybrid import QuantumLayer
from qhybrid.models.controls import apply_control
from qhybrid.nn import QuantumFilter

INPUTS = torch.full((2000, 1), torch.pi / 2)


def build_layer(seed=3):
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("x"), 0)
    return QuantumLayer(circuit, circuit.parameters, shots=1, seed=seed)


def assert_uncorrelated(outputs):
    correlations = torch.stack([output.flatten() for output in outputs]).corrcoef()
    assert (correlations - torch.eye(len(outputs))).abs().max() < 0.1


def test_deep_copies_have_independent_reproducible_streams():
    def sample_copies():
        layer = build_layer()
        copies = [copy.deepcopy(layer) for _ in range(2)]
        return [instance(INPUTS) for instance in (layer, *copies, copy.deepcopy(copies[0]))]

    assert_uncorrelated(outputs := sample_copies())
    torch.testing.assert_close(sample_copies(), outputs)
    assert torch.equal(outputs[0], build_layer()(INPUTS))


def test_pickling_resumes_the_stream():
    layer = build_layer()
    layer(INPUTS)
    assert torch.equal(pickle.loads(pickle.dumps(layer))(INPUTS), layer(INPUTS))


def test_frozen_control_preserves_seed():
    assert torch.equal(apply_control(build_layer(), "frozen")(INPUTS), build_layer()(INPUTS))


def test_filter_kernels_with_one_seed_are_independent():
    quantum_filter = QuantumFilter([build_layer() for _ in range(3)], window=1)
    assert_uncorrelated(quantum_filter(INPUTS[None]))
    assert quantum_filter.kernels[0].seed == 3


def test_data_loader_workers_are_independent(monkeypatch):
    outputs = []
    for worker in (SimpleNamespace(seed=10), SimpleNamespace(seed=11)):
        monkeypatch.setattr(torch.utils.data, "get_worker_info", lambda worker=worker: worker)
        outputs.append(build_layer()(INPUTS))
    assert_uncorrelated(outputs)
