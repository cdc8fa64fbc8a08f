"""Merged diagonals and paired rotations, on circuits with enough qubits for fusion to apply."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import efficient_su2, zz_feature_map
from qiskit.quantum_info import SparsePauliOp, Statevector
from qiskit_machine_learning.circuit.library import raw_feature_vector

from qhybrid import QuantumLayer
from qhybrid.circuits import angle_embedding, strongly_entangling
from qhybrid.compiler import compile_circuit, fuse_subcircuits, partition_circuit
from qhybrid.compiler.fusion import APPLY_DIAGONAL, PAIR_SECOND
from qhybrid.engines.cpu import CpuEngine
from qhybrid.engines.cpu.tiled import TiledDriver

TOLERANCES = {torch.float32: 5e-5, torch.float64: 1e-7}


@contextmanager
def select_driver(use_tiles):
    with pytest.MonkeyPatch.context() as patch:
        if use_tiles:
            patch.setattr(
                CpuEngine, "_get_driver", lambda self, _: TiledDriver(self._partition, self._bins)
            )
        yield


def assert_matches_reference(circuit, x, w, labels, values, dtype, backend="numba"):
    """Compare the outputs, and the derivative in a random direction, at the parameter `values`."""
    rng, values = np.random.default_rng(0), torch.tensor(values, dtype=dtype)
    observables = labels and [SparsePauliOp(label) for label in labels]
    layer = QuantumLayer(
        circuit, x, w, observables, values[len(x) :], backend, probabilities=not labels
    )
    inputs = values[: len(x)].clone().requires_grad_()
    outputs = layer(inputs)
    output_gradients, direction = rng.normal(size=len(outputs)), rng.normal(size=len(values))
    direction /= np.linalg.norm(direction)
    gradients = torch.autograd.grad(outputs, (inputs, layer.weight), outputs.new(output_gradients))

    def evaluate_reference(offset):
        bindings = dict(zip([*x, *w], values.double().numpy() + offset * direction, strict=True))
        state = Statevector(circuit.assign_parameters(bindings, strict=False))
        if not labels:
            return state.probabilities()
        return np.real([state.expectation_value(observable) for observable in observables])

    derivative = (evaluate_reference(1e-5) - evaluate_reference(-1e-5)) @ output_gradients / 2e-5
    np.testing.assert_allclose(
        [*outputs.tolist(), torch.cat(gradients).numpy() @ direction],
        [*evaluate_reference(0), derivative],
        rtol=0,
        atol=TOLERANCES[dtype],
    )


def build_layered_circuit(rng, qubit_count):
    x, w = ParameterVector("x", 4), ParameterVector("w", 20)
    circuit = QuantumCircuit(qubit_count)
    for _ in range(4):
        parameters = [*w, *x] if rng.random() < 0.5 else list(w)
        sequences = rng.choice(["zyz", "zxz", "y", "yy", "x", "yz", "xy"], 2)
        for qubit in range(qubit_count):
            for axis in rng.choice(sequences):
                getattr(circuit, f"r{axis}")(rng.choice(parameters), qubit)
            if rng.random() < 0.2:
                circuit.x(qubit)
        for name in rng.choice(["cx", "cx", "cz", "cp", "crz", "rzz", "cry", "ccx"], qubit_count):
            angles = [] if name in ("cx", "cz", "ccx") else [rng.choice(parameters)]
            qubits = rng.permutation(qubit_count)[: 2 + (name == "ccx")].tolist()
            getattr(circuit, name)(*angles, *qubits)
    return circuit, list(x), list(w)


@settings(max_examples=40)
@given(
    st.integers(0, 2**32),
    st.integers(5, 11),
    st.sampled_from(list(TOLERANCES)),
    st.sampled_from(["", "IZ", "IXYZ"]),
    st.sampled_from(["numba", "numba", "aer"]),
    st.booleans(),
    st.booleans(),
)
def test_layered_circuits_match_statevector(
    seed, qubit_count, dtype, paulis, backend, use_tiles, is_singular
):
    rng = np.random.default_rng(seed)
    circuit, x, w = build_layered_circuit(rng, qubit_count)
    labels = ["".join(rng.choice(list(paulis), qubit_count)) for _ in range(4)] if paulis else None
    values = np.pi / 2 * rng.integers(-4, 5, 24) if is_singular else rng.uniform(-7, 7, 24)
    with select_driver(use_tiles):
        assert_matches_reference(circuit, x, w, labels, values, dtype, backend)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("angle", [0, np.pi, 3.14, -np.pi, 2 * np.pi, 1e4])
@pytest.mark.parametrize("qubit_count", [6, 13])
def test_equal_weights_do_not_overflow_the_scale(qubit_count, angle, dtype):
    embedding, ansatz = angle_embedding(qubit_count), strongly_entangling(qubit_count, 4)
    x, w = list(embedding.parameters), list(ansatz.parameters)
    values = [*np.linspace(0.2, 1, len(x)), *[angle] * len(w)]
    labels = ["Z".ljust(qubit_count, "I"), "ZZ".rjust(qubit_count, "I")]
    assert_matches_reference(embedding.compose(ansatz), x, w, labels, values, dtype)


@pytest.mark.parametrize("use_tiles", [False, True])
def test_amplitude_gradients_include_the_scale(use_tiles):
    embedding, ansatz = raw_feature_vector(1024), strongly_entangling(10, 2)
    layer = QuantumLayer(
        embedding.compose(ansatz), embedding.parameters, ansatz.parameters
    ).double()
    inputs = torch.linspace(-1, 2, 1024, dtype=torch.float64, requires_grad=True)
    with select_driver(use_tiles):
        assert torch.autograd.gradcheck(layer, inputs, fast_mode=True)


def test_sample_outputs_are_independent_of_other_samples_in_the_batch():
    embedding, ansatz = angle_embedding(8), strongly_entangling(8, 2)
    circuit = embedding.compose(ansatz).compose(embedding).compose(ansatz)
    layer = QuantumLayer(circuit, embedding.parameters, ansatz.parameters)
    inputs = torch.rand(4, 8, generator=torch.Generator().manual_seed(0))
    inputs[1:] = torch.tensor([[torch.pi], [torch.nan], [0]])
    assert torch.equal(layer(inputs)[0], layer(inputs[0]))


def test_library_circuit_has_one_diagonal_for_each_layer():
    features, ansatz = zz_feature_map(8), efficient_su2(8, reps=3)
    layer = QuantumLayer(features.compose(ansatz), features.parameters, ansatz.parameters)
    partition = partition_circuit(compile_circuit(layer.function), cone_overhead=2**20)
    fused = fuse_subcircuits(partition.subcircuits, partition.expressions, keep_final_phases=False)
    kinds, bits = fused.program.operations["kind"], fused.program.operations["visit_bits"]
    assert np.sum((kinds == APPLY_DIAGONAL) & (bits == 8)) == 5
    assert np.sum(kinds == PAIR_SECOND) == 20
