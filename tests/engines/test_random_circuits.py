"""Seeded random circuits, compared with Qiskit's Statevector and finite differences."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from reference import (
    STANDARD_GATES,
    assert_matches_statevector,
    build_paper_circuit,
    build_z_observables,
    generate_circuit,
    generate_observables,
)

from qhybrid import QuantumLayer
from qhybrid.engines.cpu import CpuEngine
from qhybrid.engines.cpu.tiled import TiledDriver

parametrize_backends = pytest.mark.parametrize("backend", ["numba", "aer"])
seeds = st.integers(0, 2**32)


def assert_random_circuit_matches(seed, qubit_count, gate_count, dtype=torch.float64, **options):
    rng = np.random.default_rng(seed)
    circuit, x, w = generate_circuit(rng, qubit_count, gate_count)
    observables = generate_observables(rng, qubit_count) if seed % 3 else None
    layer = QuantumLayer(circuit, x, w, observables, probabilities=observables is None, **options)
    assert_matches_statevector(layer, circuit, observables, seed=seed, dtype=dtype)


@parametrize_backends
@settings(max_examples=40)
@given(
    seeds, st.integers(1, 6), st.integers(0, 20), st.sampled_from([torch.float32, torch.float64])
)
def test_random_circuits_match_statevector(backend, seed, qubit_count, gate_count, dtype):
    assert_random_circuit_matches(seed, qubit_count, gate_count, dtype, backend=backend)


@parametrize_backends
@settings(max_examples=20)
@given(seeds, st.integers(1, 9), st.integers(0, 25))
def test_tiled_random_circuits_match_statevector(backend, seed, qubit_count, gate_count):
    def get_tiled_driver(self, inputs):
        return TiledDriver(self._partition, self._bins)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CpuEngine, "_get_driver", get_tiled_driver)
        assert_random_circuit_matches(seed, qubit_count, gate_count, backend=backend)


@settings(max_examples=20)
@given(seeds, st.integers(1, 4), st.integers(0, 12))
def test_parameter_shift_on_random_circuits_matches_finite_differences(
    seed, qubit_count, gate_count
):
    assert_random_circuit_matches(seed, qubit_count, gate_count, gradient="parameter-shift")


@parametrize_backends
@pytest.mark.parametrize("name", STANDARD_GATES)
def test_each_standard_gate_matches_statevector(backend, name):
    template = STANDARD_GATES[name]
    qubit_count = max(template.num_qubits, 1)
    x, w = ParameterVector("x", len(template.params)), ParameterVector("w", 4 * qubit_count)
    circuit = QuantumCircuit(qubit_count)
    for qubit in range(qubit_count):
        circuit.u(w[4 * qubit], w[4 * qubit + 1], 0.3, qubit)
    circuit.append(template.base_class(*x), range(template.num_qubits))
    for qubit in range(qubit_count):
        circuit.u(w[4 * qubit + 2], 0.1, w[4 * qubit + 3], qubit)
    layer = QuantumLayer(circuit, x, w, backend=backend, probabilities=True)
    assert_matches_statevector(layer, circuit, None, sample_count=1)


@parametrize_backends
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "qubit_count, layer_count, batch_size", [(8, 6, 3), (3, 2, 37), (14, 2, 1)]
)
def test_strongly_entangling_circuit_matches_statevector(
    backend, dtype, qubit_count, layer_count, batch_size
):
    circuit, x, w = build_paper_circuit(qubit_count, layer_count)
    layer = QuantumLayer(circuit, x, w, backend=backend)
    assert_matches_statevector(
        layer, circuit, build_z_observables(qubit_count), sample_count=batch_size, dtype=dtype
    )
