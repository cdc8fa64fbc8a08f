import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.circuit.library import real_amplitudes
from qiskit.quantum_info import SparsePauliOp
from reference import build_paper_circuit, generate_observables

from qhybrid import InputError, QuantumLayer

CIRCUIT_ARGUMENTS = build_paper_circuit(3, 2)
WEIGHTS = np.linspace(-2, 2, 18)
INPUTS = torch.tensor([0.3, 1.1, -0.8], dtype=torch.float64)


def build_layer(**options):
    return QuantumLayer(*CIRCUIT_ARGUMENTS, initial_weights=WEIGHTS, **options)


@pytest.mark.parametrize("backend, repeat_count", [("numba", 20_000), ("aer", 2_000)])
def test_variance_matches_shot_count(backend, repeat_count):
    exact = build_layer()(INPUTS).detach()
    sampled = build_layer(shots=100, seed=0, backend=backend)(
        INPUTS.expand(repeat_count, 3)
    ).detach()
    np.testing.assert_allclose(sampled * 50, (sampled * 50).round(), atol=1e-9)
    np.testing.assert_allclose(sampled.mean(0), exact, atol=0.4 / repeat_count**0.5)
    np.testing.assert_allclose(sampled.var(0), (1 - exact**2) / 100, rtol=6 / repeat_count**0.5)


def test_outputs_in_one_basis_share_their_shots():
    bell = QuantumCircuit(2)
    bell.h(0)
    bell.cx(0, 1)
    outputs = QuantumLayer(bell, shots=5, seed=0)(torch.empty(50, 0))
    assert torch.equal(outputs[:, 0], outputs[:, 1])
    assert outputs.std() > 0.2


def test_pauli_sums_and_probabilities_converge():
    observables = [*generate_observables(np.random.default_rng(0), 3), SparsePauliOp("III", 2.5)]
    for options in ({"observables": observables}, {"probabilities": True}):
        sampled = build_layer(shots=10**8, seed=0, **options)(INPUTS)
        torch.testing.assert_close(sampled, build_layer(**options)(INPUTS), atol=2e-3, rtol=0)


def test_sampled_outputs_of_wide_circuit_converge():
    circuit = real_amplitudes(60, reps=1, entanglement="pairwise")
    exact = QuantumLayer(circuit, [], circuit.parameters, initial_weights=np.arange(120))
    sampled = QuantumLayer(exact.function, initial_weights=exact.weight, shots=10**6, seed=0)
    torch.testing.assert_close(sampled(), exact(), atol=5e-3, rtol=0)


def test_sampled_70_qubit_term_has_expected_mean_and_variance():
    circuit = QuantumCircuit(70)
    circuit.ry(0.5, 0)
    circuit.cx(range(69), range(1, 70))
    sampled = QuantumLayer(circuit, observables="X" * 70, shots=100, seed=0)(torch.empty(4000, 0))
    assert sampled.mean().item() == pytest.approx(np.sin(0.5), abs=0.01)
    assert sampled.var().item() == pytest.approx(np.cos(0.5) ** 2 / 100, rel=0.1)


def test_seed_determines_shots():
    def sample_two_outputs(**options):
        layer = build_layer(shots=50, **options)
        return torch.stack([layer(INPUTS), layer(INPUTS)])

    outputs = sample_two_outputs(seed=1)
    assert torch.equal(outputs, sample_two_outputs(seed=1))
    assert not torch.equal(outputs[0], outputs[1])
    assert not torch.equal(outputs, sample_two_outputs(seed=2))
    torch.manual_seed(3)
    outputs = sample_two_outputs()
    torch.manual_seed(3)
    assert torch.equal(outputs, sample_two_outputs())


def compute_gradient(**options):
    layer = build_layer(seed=0, **options)
    return torch.autograd.grad(layer(INPUTS).sum(), layer.weight)[0]


def test_adjoint_gradients_are_exact_and_parameter_shift_gradients_are_sampled():
    exact = compute_gradient()
    assert torch.equal(compute_gradient(shots=10), exact)
    torch.testing.assert_close(compute_gradient(gradient="parameter-shift", backend="aer"), exact)
    error = (compute_gradient(shots=10_000, gradient="parameter-shift") - exact).abs().max()
    assert 1e-3 < error < 0.06


@pytest.mark.parametrize("gradient_method", ["adjoint", "parameter-shift"])
def test_training_with_shots_converges(gradient_method):
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("w"), 0)
    layer = QuantumLayer(
        circuit, [], circuit.parameters, None, [0.3], shots=64, gradient=gradient_method, seed=0
    )
    optimizer = torch.optim.SGD(layer.parameters(), 0.2)
    for _ in range(60):
        optimizer.zero_grad()
        (layer() + 0.5).square().sum().backward()
        optimizer.step()
    assert layer.weight.cos().item() == pytest.approx(-0.5, abs=0.15)


@pytest.mark.parametrize("shots", [0, -1, 2.5, True, "100"])
def test_invalid_shot_count_raises(shots):
    with pytest.raises(InputError, match="positive integer"):
        build_layer(shots=shots)
