import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import SparsePauliOp, Statevector, random_statevector

from qhybrid import DeviceNoise, QuantumLayer

ROW_COUNT, SHOTS = 20_000, 16
PROJECTOR = {"II": 0.5, "IZ": -0.5}


def build_circuit():
    circuit = QuantumCircuit(2)
    for qubit, angle in enumerate(ParameterVector("x", 2)):
        circuit.ry(angle, qubit)
    return circuit


def build_layer(observables, **options):
    circuit = build_circuit()
    return QuantumLayer(circuit, circuit.parameters, observables=observables, **options)


@pytest.mark.parametrize(
    "observable",
    [
        PROJECTOR,
        {"IZ": 0.01},
        {"II": 7.0, "ZZ": -3.0},
        {"IZ": 0.5, "ZI": 0.5},
        SparsePauliOp(["IZ", "IZ", "II", "II"], [2, -1, 1, 1]),
    ],
)
def test_variance_matches_sampled_shots(observable):
    torch.manual_seed(0)
    inputs, layer = torch.full((ROW_COUNT, 2), 0.9), build_layer(observable)
    modeled = DeviceNoise(layer, shots=SHOTS)(layer(inputs))
    sampled = build_layer(observable, shots=SHOTS)(inputs)
    assert modeled.var().item() == pytest.approx(sampled.var().item(), rel=0.05)
    assert abs(modeled.mean() - sampled.mean()) < 0.05 * sampled.std()


def test_variance_of_pauli_sum_is_correct_on_average_over_states():
    torch.manual_seed(0)
    observable = SparsePauliOp(["II", "ZI", "IZ", "ZZ"], [4, 1, -0.5, 2])
    states = [random_statevector(4, seed=seed) for seed in range(500)]
    means, second_moments = (
        np.array([state.expectation_value(operator).real for state in states])
        for operator in (observable, observable @ observable)
    )
    outputs = torch.tensor(means).repeat(40)[:, None]
    errors = DeviceNoise(build_layer(observable), shots=1)(outputs) - outputs
    assert errors.var().item() == pytest.approx((second_moments - means**2).mean(), rel=0.2)


def test_sampled_probabilities_have_binomial_variance():
    torch.manual_seed(0)
    circuit, inputs = build_circuit(), torch.full((ROW_COUNT, 2), 0.9)
    probabilities = Statevector(circuit.assign_parameters([0.9, 0.9])).probabilities()
    sampled = QuantumLayer(circuit, circuit.parameters, probabilities=True, shots=SHOTS)(inputs)
    np.testing.assert_allclose(
        sampled.detach().var(0), probabilities * (1 - probabilities) / SHOTS, rtol=0.05
    )


@pytest.mark.parametrize("shots", [None, SHOTS])
def test_identity_term_is_neither_damped_nor_noisy(shots):
    z_expectations = torch.linspace(-1, 1, 50)[:, None]
    noisy_outputs = []
    for observable, outputs in (
        ({"IZ": -1.0}, -z_expectations),
        (PROJECTOR, 0.5 - 0.5 * z_expectations),
    ):
        noise = DeviceNoise(build_layer(observable), "fake_fez", shots)
        torch.manual_seed(0)
        noisy_outputs.append(noise(outputs))
    torch.testing.assert_close(noisy_outputs[1], 0.5 + 0.5 * noisy_outputs[0])
    assert not torch.equal(noisy_outputs[0], -z_expectations)


def test_constant_observable_is_unchanged_and_has_finite_gradient():
    outputs = torch.full((5, 1), 2.0, requires_grad=True)
    noisy = DeviceNoise(build_layer({"II": 2.0}), shots=1)(outputs)
    noisy.sum().backward()
    assert torch.equal(noisy, outputs) and outputs.grad.isfinite().all()
