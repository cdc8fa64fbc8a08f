import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit, qasm3
from qiskit.circuit import Parameter
from qiskit.quantum_info import Statevector

from qhybrid import InputError
from qhybrid.models import InputStatistics, build_model, choose_circuit
from qhybrid.recipe import Recipe

IMAGES = torch.from_numpy(np.random.default_rng(0).integers(256, size=(3, 1, 28, 28), dtype="u1"))


def build_sim_hvqc(**settings):
    config = Recipe(**settings).architecture_config
    return build_model(config, choose_circuit(config), InputStatistics.from_samples(IMAGES), 10)


def count_trainable_weights(module):
    return sum(weight.numel() for weight in module.parameters() if weight.requires_grad)


@pytest.mark.parametrize(
    ("control", "total_count", "quantum_count"),
    [
        (None, 236_258, 144),
        ("classical", 236_114, 0),
        ("frozen", 236_114, 0),
        ("no-entanglement", 236_258, 144),
    ],
)
def test_controls_have_expected_weight_counts_and_same_initial_weights(
    control, total_count, quantum_count
):
    model, expected_state = build_sim_hvqc(control=control), build_sim_hvqc().state_dict()
    assert (count_trainable_weights(model), count_trainable_weights(model.quantum)) == (
        total_count,
        quantum_count,
    )
    for name, weight in model.state_dict().items():
        assert torch.equal(weight, expected_state[name])


def test_logits_match_numpy_reference_of_paper():
    model = build_sim_hvqc().double()
    weights = [weight.detach().numpy() for weight in model.parameters()]
    pixels, function = IMAGES.numpy(), model.quantum.function
    for image, actual in zip(pixels, model(IMAGES).detach(), strict=True):
        x = (image.ravel() - pixels.mean()) / pixels.std()
        x = x / (1 + np.exp(-((x - x.mean()) ** 2) / (4 * (x.var() + 1e-4)) - 0.5))
        features = (
            weights[4] @ (weights[2] @ (weights[0] @ x + weights[1]).clip(0) + weights[3]).clip(0)
            + weights[5]
        )
        values = [*np.pi * np.tanh(features), *weights[6]]
        bindings = dict(zip(function.inputs + function.weights, values, strict=True))
        state = Statevector(function.circuit.assign_parameters(bindings))
        z_expectations = np.array([state.probabilities([qubit]) @ [1, -1] for qubit in range(8)])
        np.testing.assert_allclose(
            actual,
            weights[9] @ (weights[7] @ z_expectations + weights[8]).clip(0) + weights[10],
            atol=1e-6,
        )


@pytest.mark.parametrize("simam", [True, False])
def test_precomputed_frozen_stages_preserve_logits(simam):
    model, images = build_sim_hvqc(simam=simam), IMAGES.repeat(200, 1, 1, 1)
    torch.testing.assert_close(
        model.get_trainable_stages()(model.apply_frozen_stages(images)), model(images)
    )
    standardized = (IMAGES.flatten(1) - IMAGES.float().mean()) / IMAGES.float().std(correction=0)
    assert torch.allclose(model.apply_frozen_stages(IMAGES), standardized, atol=1e-5) != simam


@pytest.mark.parametrize("control", ["classical", "no-entanglement"])
def test_without_entanglement_each_output_depends_on_one_angle(control):
    jacobian = torch.autograd.functional.jacobian(
        build_sim_hvqc(control=control).quantum, torch.ones(8)
    )
    torch.testing.assert_close(jacobian, jacobian.diagonal().diag())
    assert jacobian.diagonal().abs().min() > 1e-3


def test_channel_axis_is_optional_and_other_shapes_are_rejected():
    model = build_sim_hvqc()
    assert torch.equal(model(IMAGES[:, 0].float()), model(IMAGES))
    with pytest.raises(InputError, match=r"\(n, 1, 28, 28\); got \(3, 784\)"):
        model(IMAGES.flatten(1))


@pytest.mark.parametrize(
    ("control", "weight_count"), [(None, 2), ("no-entanglement", 1), ("classical", 8)]
)
def test_layer_widths_match_circuit_file(tmp_path, control, weight_count):
    circuit = QuantumCircuit(2)
    for index in range(3):
        circuit.ry(Parameter(f"x{index}"), index % 2)
    circuit.crx(Parameter("a"), 0, 1)
    circuit.rx(Parameter("b"), 0)
    (path := tmp_path / "c.qasm").write_text(qasm3.dumps(circuit))
    model = build_sim_hvqc(circuit=path, control=control)
    angles = model.encoder(IMAGES)
    assert (angles.shape, model.quantum(angles).shape) == ((3, 3), (3, 2))
    assert count_trainable_weights(model.quantum) == weight_count
    assert model(IMAGES).shape == (3, 10)


def test_circuit_without_inputs_is_rejected(tmp_path):
    circuit = QuantumCircuit(1)
    circuit.rx(Parameter("a"), 0)
    (path := tmp_path / "c.qasm").write_text(qasm3.dumps(circuit))
    with pytest.raises(InputError, match="no inputs"):
        build_sim_hvqc(circuit=path)
