import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import zz_feature_map
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer.primitives import EstimatorV2
from reference import (
    assert_matches_reference,
    assert_matches_statevector,
    build_paper_circuit,
    build_z_observables,
    generate_circuit,
)

from qhybrid import InputError, QuantumLayer


def build_brickwork(qubit_count, layer_count):
    x, w = ParameterVector("x", qubit_count), ParameterVector("w", qubit_count * layer_count)
    circuit = QuantumCircuit(qubit_count)
    for qubit in range(qubit_count):
        circuit.ry(x[qubit], qubit)
    for layer in range(layer_count):
        circuit.cz(range(qubit_count - 1), range(1, qubit_count))
        for qubit in range(qubit_count):
            circuit.ry(w[layer * qubit_count + qubit], qubit)
    return circuit, list(x), list(w)


def assert_matches_matrix_product_state(layer, circuit, observables):
    estimator = EstimatorV2(options={"backend_options": {"method": "matrix_product_state"}})
    parameters = layer.function.inputs + layer.function.weights

    def compute_outputs(values):
        bound = circuit.assign_parameters(dict(zip(parameters, values, strict=True)))
        return estimator.run([(bound, observables)]).result()[0].data.evs

    assert_matches_reference(layer, compute_outputs, sample_count=1)


@pytest.mark.parametrize("backend", ["numba", "aer"])
def test_100_qubit_brickwork_matches_matrix_product_state(backend):
    circuit, x, w = build_brickwork(100, 2)
    layer = QuantumLayer(circuit, x, w, backend=backend)
    assert_matches_matrix_product_state(layer, circuit, build_z_observables(100))


def test_zz_chain_does_not_widen_light_cone():
    circuit = zz_feature_map(60, entanglement="linear")
    observables = [SparsePauliOp.from_sparse_list([("XY", [q, q + 1], 1)], 60) for q in (0, 30)]
    layer = QuantumLayer(circuit, circuit.parameters, [], observables)
    assert_matches_matrix_product_state(layer, circuit, observables)


def test_100_qubit_layer_trains():
    torch.manual_seed(0)
    layer, inputs = QuantumLayer(*build_brickwork(100, 2)), torch.rand(16, 100)
    target = QuantumLayer(*build_brickwork(100, 2))(inputs).detach()
    optimizer, losses = torch.optim.Adam(layer.parameters(), 0.1), []
    for _ in range(60):
        optimizer.zero_grad()
        loss = (layer(inputs) - target).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 20


@settings(max_examples=40)
@given(st.integers(0, 2**32))
def test_sparse_circuits_with_commuting_gates_match_statevector(seed):
    rng = np.random.default_rng(seed)
    names = ("cx", "cz", "rzz", "rxx", "rz", "rx", "crz", "crx", "h", "swap", "x")
    circuit, x, w = generate_circuit(rng, 9, 14, names)
    observables = [
        SparsePauliOp.from_sparse_list([(rng.choice(list("XYZ")), [qubit], 1)], 9)
        for qubit in range(9)
    ]
    layer = QuantumLayer(circuit, x, w, observables)
    assert_matches_statevector(layer, circuit, observables, sample_count=1, seed=seed)


@pytest.mark.parametrize("backend", ["numba", "aer"])
@pytest.mark.parametrize("qubit_count, size", [(40, "16 TiB"), (100, "2.0e.31 bytes")])
def test_oversized_circuit_raises_with_required_memory(backend, qubit_count, size):
    with pytest.raises(InputError, match=f"{qubit_count} entangled qubits .* {size}"):
        QuantumLayer(*build_paper_circuit(qubit_count, 6), backend=backend)


def test_probabilities_that_exceed_memory_are_rejected():
    with pytest.raises(InputError, match="probabilities of 100 qubits"):
        QuantumLayer(*build_brickwork(100, 1), probabilities=True)
