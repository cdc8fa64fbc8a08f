"""Resets, mid-circuit measurements and conditions, against a sum over measurement branches."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.classical import expr
from qiskit.quantum_info import DensityMatrix, Operator, SparsePauliOp
from qiskit_aer import AerSimulator, noise
from reference import assert_matches_reference, generate_observables

from qhybrid import InputError, QuantumLayer


def evolve_branches(circuit, branches):
    """Evolve pairs of a classical register's value and an unnormalized density matrix."""
    for instruction in circuit.data:
        qubits, results = [circuit.find_bit(qubit).index for qubit in instruction.qubits], []
        for value, state in branches:
            if instruction.name == "measure":
                mask = 1 << circuit.find_bit(instruction.clbits[0]).index
                results.append((value & ~mask, state.evolve(Operator(np.diag([1, 0])), qubits)))
                results.append((value | mask, state.evolve(Operator(np.diag([0, 1])), qubits)))
            elif instruction.name == "if_else":
                target, expected = instruction.operation.condition
                is_register = target in circuit.cregs
                actual = value if is_register else value >> circuit.find_bit(target).index & 1
                body = instruction.operation.params[0 if actual == expected else 1]
                branch_circuit = circuit.copy_empty_like().compose(
                    body, instruction.qubits, instruction.clbits
                )
                results += evolve_branches(branch_circuit, [(value, state)])
            else:
                results.append((value, state.evolve(instruction.operation, qubits)))
        branches = results
    return branches


def generate_dynamic_circuit(rng):
    x, w, circuit = ParameterVector("x", 3), ParameterVector("w", 2), QuantumCircuit(3, 2)
    for qubit in range(3):
        circuit.ry(x[qubit], qubit)
    for _ in range(3):
        measured_qubit, target_qubit, third_qubit = rng.permutation(3).tolist()
        circuit.cx(measured_qubit, target_qubit)
        circuit.rx(w[0], measured_qubit)
        circuit.measure(measured_qubit, bit := int(rng.integers(2)))
        target = circuit.cregs[0] if rng.random() < 0.3 else circuit.clbits[bit]
        with circuit.if_test((target, int(rng.integers(2)))) as else_block:
            circuit.u(w[0], w[1], 0.3, target_qubit)
            circuit.rzz(w[1], target_qubit, third_qubit)
        with else_block:
            circuit.reset(third_qubit) if rng.random() < 0.3 else circuit.ry(w[1], third_qubit)
        if rng.random() < 0.4:
            circuit.reset(int(rng.integers(3)))
    circuit.rx(0.4, range(3))
    return circuit, x, w


@settings(max_examples=6, deadline=None)
@given(st.integers(0, 2**32))
def test_random_dynamic_circuits_match_the_sum_over_branches(seed):
    circuit, x, w = generate_dynamic_circuit(rng := np.random.default_rng(seed))
    observables = generate_observables(rng, 3)

    def compute_outputs(values):
        bound = circuit.assign_parameters(dict(zip([*x, *w], values, strict=True)))
        branches = evolve_branches(bound, [(0, DensityMatrix.from_int(0, 8))])
        state = DensityMatrix(sum(state.data for _, state in branches))
        return np.array([state.expectation_value(observable).real for observable in observables])

    layer = QuantumLayer(circuit, x, w, observables)
    assert_matches_reference(layer, compute_outputs, sample_count=1, seed=seed)


def build_pooling_circuit():
    x, circuit = ParameterVector("x", 1), QuantumCircuit(2, 1)
    circuit.ry(x[0], 0)
    circuit.measure(0, 0)
    with circuit.if_test(expr.logic_not(circuit.clbits[0])):
        circuit.x(1)
    return circuit, x


@pytest.mark.parametrize("backend", ["numba", "aer", "fake_manila"])
def test_pooling_needs_no_ancilla_and_runs_on_every_backend(backend):
    observables = [SparsePauliOp(label) for label in ("ZI", "IZ", "XX")]
    layer = QuantumLayer(*build_pooling_circuit(), None, observables, backend=backend, seed=0)
    expected = torch.tensor([-1, 1, 0]) * np.cos(1.0)
    tolerance = 0.1 if layer.shots else 1e-6
    torch.testing.assert_close(layer(torch.ones(1)), expected.float(), atol=tolerance, rtol=0)
    assert layer.function.circuit.num_qubits == 2


def test_noise_on_measurements_and_conditional_gates_matches_aer():
    circuit, x = build_pooling_circuit()
    circuit.ry(0.7, 0)
    circuit.measure_all()
    noise_model = noise.NoiseModel()
    noise_model.add_all_qubit_readout_error([[0.9, 0.1], [0.3, 0.7]])
    noise_model.add_all_qubit_quantum_error(noise.amplitude_damping_error(0.3), ["x", "measure"])
    noise_model.add_all_qubit_quantum_error(noise.depolarizing_error(0.9, 2), "cx")
    simulator = AerSimulator(method="density_matrix", noise_model=noise_model, seed_simulator=0)
    counts = simulator.run(circuit.assign_parameters([1.0]), shots=10_000).result().get_counts()
    expected = np.zeros(4)
    for key, count in counts.items():
        expected[int(key.split()[0], 2)] += count / 10_000
    layer = QuantumLayer(circuit, x, None, probabilities=True, noise_model=noise_model)
    np.testing.assert_allclose(layer(torch.ones(1)).detach(), expected, atol=0.02)


def test_initial_resets_add_no_qubit_and_repeated_resets_fit_in_memory():
    x, circuit = ParameterVector("x", 1), QuantumCircuit(2)
    circuit.initialize([0, 1, 0, 0])
    assert QuantumLayer(circuit.decompose()).function.circuit.num_qubits == 2
    for _ in range(50):
        circuit.ry(x[0], 1)
        circuit.cx(1, 0)
        circuit.reset(1)
    outputs = QuantumLayer(circuit, x, None)(torch.tensor([0.1], dtype=torch.float64))
    np.testing.assert_allclose(outputs.detach(), [-(np.cos(0.1) ** 50), 1])


def test_conditional_measurement_is_rejected():
    circuit, x = build_pooling_circuit()
    with circuit.if_test((circuit.clbits[0], 1)):
        circuit.measure(1, 0)
    with pytest.raises(InputError, match="`measure` is not supported under a condition"):
        QuantumLayer(circuit, x, None)
