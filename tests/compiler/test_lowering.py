"""Lowering of library circuits, custom gates, parameter expressions and amplitude encoding."""

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import (
    AnnotatedOperation,
    ControlModifier,
    Gate,
    Parameter,
    ParameterVector,
    library,
)
from qiskit.quantum_info import SparsePauliOp, random_clifford, random_hermitian, random_unitary
from qiskit_machine_learning.circuit.library import raw_feature_vector
from reference import assert_matches_statevector, generate_observables

from qhybrid import InputError, QuantumLayer

parametrize_backends = pytest.mark.parametrize("backend", ["numba", "aer"])
t, s = Parameter("t"), Parameter("s")


def build_custom_gate(name="custom"):
    circuit = QuantumCircuit(2, name=name, global_phase=t / 3)
    circuit.rx(t, 0)
    circuit.cz(0, 1)
    circuit.ry(2 * s, 1)
    return circuit.to_gate()


class MatrixOnlyGate(Gate):
    def __init__(self):
        super().__init__("matrix_only", 2, [])

    def __array__(self, dtype=None, copy=None):
        return random_unitary(4, seed=3).data


def assert_circuit_matches(circuit, backend, inputs=()):
    weights = [parameter for parameter in circuit.parameters if parameter not in inputs]
    observables = generate_observables(np.random.default_rng(1), circuit.num_qubits)
    layer = QuantumLayer(circuit, inputs, weights, observables, backend=backend)
    assert_matches_statevector(layer, circuit, observables)


def surround_with_rotations(operation):
    circuit = library.efficient_su2(operation.num_qubits, reps=0, parameter_prefix="a")
    circuit.append(operation, circuit.qubits[::-1])
    return circuit.compose(library.efficient_su2(operation.num_qubits, reps=0))


OPERATIONS = {
    "custom": build_custom_gate,
    "named like a standard gate": lambda: build_custom_gate("cx"),
    "named like a delay": lambda: build_custom_gate("delay"),
    "small Hamiltonian": lambda: library.HamiltonianGate(1e-6 * np.eye(2)[::-1], 1e6),
    "inverse": lambda: build_custom_gate().inverse(),
    "controlled": lambda: build_custom_gate().control(1, annotated=False),
    "open controls": lambda: build_custom_gate().control(2, ctrl_state=1, annotated=False),
    "annotated": lambda: library.RYGate(t).control(2, ctrl_state=2, annotated=True),
    "annotated power": lambda: library.RXXGate(0.4).power(3, annotated=True),
    "open CU": lambda: library.CUGate(t, s, 0.2, t * s, ctrl_state=0),
    "controlled CU": lambda: library.CUGate(0.4, 0.3, 0.2, 0.9).control(1, annotated=False),
    "MCX": lambda: library.MCXGate(4, ctrl_state=5),
    "MCPhase": lambda: library.MCPhaseGate(t, 3),
    "MCMT": lambda: library.MCMTGate(library.RYGate(0.7), 2, 2),
    "unitary": lambda: library.UnitaryGate(random_unitary(8, seed=1)),
    "controlled unitary": lambda: library.UnitaryGate(random_unitary(2, seed=1)).control(2),
    "matrix only": MatrixOnlyGate,
    "Clifford": lambda: random_clifford(3, seed=2),
    "permutation": lambda: library.PermutationGate([2, 0, 1]),
    "Fourier": lambda: library.QFTGate(4),
    "diagonal": lambda: library.DiagonalGate(np.exp(1j * np.arange(4))),
    "Pauli string": lambda: library.PauliGate("XYZ"),
    "RV": lambda: library.RVGate(0.1, 0.5, 0.9),
    "commuting evolution": lambda: library.PauliEvolutionGate(
        SparsePauliOp(["XXI", "YYI", "ZZZ"], [0.3, 0.5, -1]), t
    ),
    "noncommuting evolution": lambda: library.PauliEvolutionGate(
        SparsePauliOp(["XIII", "ZIZI", "YIXY"], [0.3, 0.5, -1]), t
    ),
    "controlled evolution": lambda: library.PauliEvolutionGate(
        SparsePauliOp(["XI", "ZZ", "II"], [0.3, 0.5, 2]), t
    ).control(1),
    "annotated evolution": lambda: AnnotatedOperation(
        library.PauliEvolutionGate(SparsePauliOp(["X", "Z"]), 0.9), ControlModifier(1)
    ),
    "Hamiltonian": lambda: library.HamiltonianGate(random_hermitian(4, seed=1), t),
}


@parametrize_backends
@pytest.mark.parametrize("name", OPERATIONS)
def test_lowered_operation_matches_statevector(backend, name):
    assert_circuit_matches(surround_with_rotations(OPERATIONS[name]()), backend)


@parametrize_backends
@pytest.mark.parametrize(
    "features, ansatz",
    [
        (library.zz_feature_map(4), library.efficient_su2(4)),
        (library.z_feature_map(3), library.real_amplitudes(3, entanglement="full")),
        (
            library.pauli_feature_map(3, paulis=["Y", "XZ"]),
            library.excitation_preserving(3, reps=1),
        ),
        (library.z_feature_map(3), library.qaoa_ansatz(SparsePauliOp(["ZZI", "IZZ"]), reps=2)),
        (raw_feature_vector(8), library.real_amplitudes(3)),
    ],
)
def test_library_circuits_match_statevector(backend, features, ansatz):
    assert_circuit_matches(features.compose(ansatz), backend, list(features.parameters))


def test_simulated_device_applies_exact_evolution():
    inner, circuit = QuantumCircuit(1), QuantumCircuit(1)
    inner.append(library.PauliEvolutionGate(SparsePauliOp(["X", "Z"]), t), [0])
    circuit.append(inner.to_gate(), [0])
    layer = QuantumLayer(circuit, [t], backend="fake_fez", shots=10_000, seed=0)
    assert layer(torch.tensor([1.3])).item() == pytest.approx(np.cos(1.3 * 2**0.5) ** 2, abs=0.05)


@parametrize_backends
def test_every_expression_function_matches_statevector(backend):
    circuit = QuantumCircuit(2)
    bounded, positive = t.sin() / 2, s * s + 1
    angles = [
        bounded.arcsin(),
        bounded.arccos(),
        s.arctan(),
        bounded.tan(),
        t.cos().exp(),
        positive.log(),
    ]
    angles += [
        abs(t) - s,
        s.sign() * t,
        2**t,
        positive**t,
        s**3,
        1 / positive,
        1 - t,
        t.conjugate(),
    ]
    for index, angle in enumerate([*angles, t / positive, (t * s).bind({s: 0.3}), t - t + s]):
        circuit.ry(angle, index % 2)
        circuit.cx(index % 2, 1 - index % 2)
    assert_circuit_matches(circuit, backend, [t])


@parametrize_backends
def test_controlled_rotations_differ_within_a_batch(backend):
    circuit = QuantumCircuit(2)
    circuit.h(0)
    circuit.ry(0.3, 1)
    circuit.cry(t, 0, 1)
    layer = QuantumLayer(circuit, [t], [], SparsePauliOp("ZI"), backend=backend)
    outputs = layer(torch.tensor([[0.4], [2.2]]))
    np.testing.assert_allclose(outputs.detach()[:, 0], [0.860, 0.077], atol=1e-3)


@parametrize_backends
def test_amplitude_encoding_combines_with_other_state_preparations(backend):
    first_encoding = raw_feature_vector(4)
    second_encoding = raw_feature_vector(2).assign_parameters(ParameterVector("y", 2))
    circuit = QuantumCircuit(5)
    circuit.h(1)
    circuit.append(first_encoding.to_instruction(), [3, 0])
    circuit.compose(second_encoding, [2], inplace=True)
    circuit.initialize([0.6, 0.8j], [4])
    circuit.compose(library.efficient_su2(5, reps=1), inplace=True)
    assert_circuit_matches(
        circuit, backend, [*first_encoding.parameters, *second_encoding.parameters]
    )


def test_amplitude_encoding_in_wide_circuit_matches_statevector():
    features = raw_feature_vector(8)
    circuit = library.real_amplitudes(13, reps=1).compose(features, [5, 1, 9], front=True)
    weights = [p for p in circuit.parameters if p not in features.parameters]
    observables = [SparsePauliOp("Z" * 13), SparsePauliOp("X" * 13)]
    layer = QuantumLayer(circuit, features.parameters, weights, observables)
    assert_matches_statevector(layer, circuit, observables, sample_count=1)


@pytest.mark.parametrize("value", [0, 1e20])
def test_amplitudes_without_finite_nonzero_norm_raise(value):
    circuit = raw_feature_vector(4)
    layer = QuantumLayer(circuit, circuit.parameters)
    with pytest.raises(InputError, match="sample 1"):
        layer(torch.tensor([[1.0, 0, 0, 0], [0, value, 0, 0]]))


def add_while_loop(circuit):
    with circuit.while_loop((0, 1)):
        circuit.x(1)


@pytest.mark.parametrize(
    "add_instruction, message",
    [
        (add_while_loop, "`while_loop` is not supported"),
        (
            lambda circuit: circuit.append(raw_feature_vector(2).assign_parameters([t, 1]), [0]),
            "before any other gate",
        ),
        (lambda circuit: circuit.append(Gate("opaque", 1, []), [0]), "opaque"),
        (lambda circuit: circuit.rx(s, 1), "neither input_params nor weight_params: s"),
        (lambda circuit: circuit.rx(t * 1j, 1), "real"),
    ],
)
def test_unsupported_instruction_raises(add_instruction, message):
    circuit = QuantumCircuit(2, 1)
    circuit.rx(t, 0)
    add_instruction(circuit)
    with pytest.raises(InputError, match=message):
        QuantumLayer(circuit, [t])
