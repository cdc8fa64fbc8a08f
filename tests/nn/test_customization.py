"""Changes to an upstream QNN or connector are either applied or rejected."""

import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.primitives import StatevectorSampler
from qiskit_machine_learning.neural_networks import EstimatorQNN, NeuralNetwork, SamplerQNN
from torch import nn

from qhybrid import InputError, QuantumLayer
from qhybrid.models.controls import apply_control, rebuild_layer, replace_quantum_layers
from qhybrid.nn.qiskit_ml_adapter import _EVALUATION_METHODS, _UNUSED_ATTRIBUTES


def build_qnn(qnn_class=EstimatorQNN):
    circuit, angle, weight = QuantumCircuit(1), Parameter("x"), Parameter("w")
    circuit.ry(angle + weight, 0)
    return qnn_class(circuit=circuit, input_params=[angle], weight_params=[weight])


@pytest.mark.parametrize(
    "qnn_class, name",
    [
        (SamplerQNN, "sampler"),
        (SamplerQNN, "_interpret"),
        (EstimatorQNN, "estimator"),
        (EstimatorQNN, "gradient"),
        (EstimatorQNN, "_forward"),
    ],
)
def test_unused_network_attributes_cannot_be_set(qnn_class, name):
    network = QuantumLayer.from_qnn(build_qnn(qnn_class)).neural_network
    with pytest.raises(InputError, match=f"Cannot set `{name}`"):
        setattr(network, name, StatevectorSampler())


def test_network_cannot_be_replaced():
    with pytest.raises(InputError, match="Cannot replace the _neural_network"):
        QuantumLayer.from_qnn(build_qnn())._neural_network = build_qnn()


@pytest.mark.parametrize("qnn_class", [EstimatorQNN, SamplerQNN])
@pytest.mark.parametrize("name", ["forward", "_forward", "backward", "_backward"])
def test_overridden_methods_are_rejected(qnn_class, name):
    subclass = type("Custom", (qnn_class,), {name: lambda *arguments: None})
    patched_qnn = build_qnn(qnn_class)
    setattr(patched_qnn, name, lambda *arguments: None)
    for qnn in (build_qnn(subclass), patched_qnn):
        with pytest.raises(InputError, match=f"overrides `{name}`"):
            QuantumLayer.from_qnn(qnn)


def test_subclass_without_overrides_is_converted():
    layer = QuantumLayer.from_qnn(build_qnn(type("Named", (EstimatorQNN,), {})), [0.5])
    torch.testing.assert_close(layer(torch.tensor([0.25])), torch.tensor([0.75]).cos())


def test_weights_are_shared_through_the_private_name():
    first_layer, second_layer = (
        QuantumLayer.from_qnn(build_qnn(), [value]) for value in (0.5, 0.0)
    )
    second_layer._weights = first_layer._weights
    second_layer(torch.tensor([0.25])).backward()
    torch.testing.assert_close(first_layer.weight.grad, -torch.tensor([0.75]).sin())
    assert list(second_layer.state_dict()) == ["weight"]


@pytest.mark.parametrize(
    "rebuild",
    [
        lambda layer: rebuild_layer(layer, layer.function, layer.weight, shots=8),
        lambda layer: apply_control(layer, "no-entanglement"),
    ],
)
def test_rebuilt_layers_preserve_weight_sharing(rebuild):
    model = nn.Sequential(*(QuantumLayer.from_qnn(build_qnn(), [0.5]) for _ in range(3)))
    model[1].weight = model[0].weight
    first_layer, second_layer, third_layer = replace_quantum_layers(model, rebuild)
    assert first_layer.weight is second_layer.weight
    assert (
        first_layer.weight is not third_layer.weight and first_layer.weight is not model[0].weight
    )


def test_rebuilding_rejects_overridden_forward():
    class HalvedLayer(QuantumLayer):
        def forward(self, inputs):
            return super().forward(inputs) / 2

    layer = HalvedLayer.from_qnn(build_qnn())
    with pytest.raises(InputError, match="HalvedLayer overrides `forward`"):
        rebuild_layer(layer, layer.function, layer.weight, shots=8)


def test_private_names_used_by_adapter_exist_in_qiskit_machine_learning():
    qnns = build_qnn(EstimatorQNN), build_qnn(SamplerQNN)
    for name in (*_EVALUATION_METHODS, *_UNUSED_ATTRIBUTES):
        assert any(hasattr(qnn, name) for qnn in qnns), name
    assert NeuralNetwork.__abstractmethods__ == {"_forward", "_backward"}
