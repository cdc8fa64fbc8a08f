"""The `Engine` protocol: per-sample weights, the registry, and a third-party engine."""

import numpy as np
import pytest
import torch
from qiskit_machine_learning.circuit.library import raw_feature_vector
from reference import (
    assert_matches_statevector,
    build_paper_circuit,
    build_z_observables,
    compute_statevector_outputs,
    generate_circuit,
    generate_observables,
)
from torch.testing import assert_close

from qhybrid import InputError, QuantumLayer
from qhybrid.circuits import Probabilities, build_expectation_function
from qhybrid.compiler import evaluate_expressions
from qhybrid.compiler.circuit import NOT
from qhybrid.engines import Capabilities, register_engine, unregister_engine
from qhybrid.engines.runner import CircuitRunner
from qhybrid.recipe import Recipe

PAULIS = {"X": [[0, 1], [1, 0]], "Y": [[0, -1j], [1j, 0]], "Z": [[1, 0], [0, -1]]}


class DenseStatevectorEngine:
    """A dense statevector of three qubits, with finite-difference gradients."""

    capabilities = Capabilities()

    def __init__(self, circuit):
        self.circuit = circuit

    def apply_matrix(self, state, matrix, target, controls=()):
        indices = np.arange(8)
        bits, matrix = indices >> target & 1, np.array(matrix)
        updated = matrix[bits, bits] * state + matrix[bits, 1 - bits] * state[indices ^ 1 << target]
        is_active = np.all([indices >> qubit & 1 == value for qubit, value in controls], axis=0)
        return np.where(is_active, updated, state)

    def compute_outputs(self, parameters):
        table, readout = self.circuit.expressions, self.circuit.readout
        angles = evaluate_expressions(table, range(len(table.is_angle)), parameters[None])[0]
        state, outputs = np.eye(8, dtype=complex)[0], np.zeros(readout.size)
        for kind, target, controls, slot in self.circuit.instructions:
            angle = angles[slot]
            rotations = [
                np.cos(angle / 2) * np.eye(2) - 1j * np.sin(angle / 2) * np.array(pauli)
                for pauli in PAULIS.values()
            ]
            phase = np.diag([1, np.exp(1j * angle)])
            matrix = PAULIS["X"] if kind == NOT else [*rotations, phase][kind]
            state = self.apply_matrix(state, matrix, target, controls)
        if isinstance(readout, Probabilities):
            outcomes = sum((np.arange(8) >> q & 1) << bit for bit, q in enumerate(readout.qubits))
            return np.bincount(readout.bins[outcomes], abs(state) ** 2, readout.size)
        for paulis, output, coefficient in readout.terms:
            transformed_state = state
            for qubit, pauli in paulis.items():
                transformed_state = self.apply_matrix(transformed_state, PAULIS[pauli], qubit)
            outputs[output] += coefficient * np.vdot(state, transformed_state).real
        return outputs

    def concatenate_parameters(self, inputs, weights):
        return torch.cat([inputs, weights.expand(len(inputs), -1)], 1).double().numpy(force=True)

    def forward(self, inputs, weights, save_state=False, rng=None):
        rows = self.concatenate_parameters(inputs, weights)
        return inputs.new_tensor(np.array([self.compute_outputs(row) for row in rows])), None

    def vjp(self, inputs, weights, output_gradients, state=None, rng=None):
        rows = self.concatenate_parameters(inputs, weights)
        steps = 1e-5 * np.eye(rows.shape[1])
        jacobian = np.array(
            [
                [
                    self.compute_outputs(row + step) - self.compute_outputs(row - step)
                    for step in steps
                ]
                for row in rows
            ]
        )
        gradients = torch.einsum("bpo,bo->bp", inputs.new_tensor(jacobian / 2e-5), output_gradients)
        input_gradients, weight_gradients = gradients.tensor_split([inputs.shape[1]], dim=1)
        return input_gradients, weight_gradients.sum_to_size(weights.shape)


@pytest.fixture
def dense_backend():
    register_engine("dense", DenseStatevectorEngine)
    yield
    unregister_engine("dense")


@pytest.mark.parametrize("gradient", ["adjoint", "parameter-shift"])
def test_layer_with_registered_engine_matches_statevector(dense_backend, gradient):
    circuit, x, w = build_paper_circuit(3, 1)
    layer = QuantumLayer(circuit, x, w, backend="dense", gradient=gradient)
    assert_matches_statevector(layer, circuit, build_z_observables(3))


def test_registered_engine_supports_shots(dense_backend):
    arguments = *build_paper_circuit(3, 1), ["XYZ", "ZIZ"], np.arange(9)
    sampled = QuantumLayer(*arguments, backend="dense", shots=10**6, seed=0)(torch.ones(3))
    assert 0 < (sampled - QuantumLayer(*arguments)(torch.ones(3))).abs().max() < 5e-3


def test_undeclared_capability_raises(dense_backend):
    circuit = raw_feature_vector(8)
    with pytest.raises(InputError, match="dense engine does not support amplitude encoding"):
        QuantumLayer(circuit, circuit.parameters, backend="dense")


def test_recipe_accepts_registered_engine(dense_backend):
    assert Recipe(backend="dense").backend == "dense"
    with pytest.raises(ValueError, match="triton, auto, dense or a simulated device"):
        Recipe(backend="unregistered")


@pytest.mark.parametrize("name", ["numba", "fake_dense", "ibm_dense", "Dense", ""])
def test_invalid_engine_name_raises(name):
    with pytest.raises(InputError, match=repr(name)):
        register_engine(name, DenseStatevectorEngine)


@pytest.mark.parametrize("is_broadcast", [False, True])
@pytest.mark.parametrize(
    "options, tolerance",
    [
        ({}, 1e-10),
        ({"backend": "aer"}, 1e-10),
        ({"gradient": "parameter-shift"}, 1e-10),
        ({"shots": 10**14}, 1e-5),
        ({"shots": 10**14, "gradient": "parameter-shift"}, 1e-5),
    ],
    ids=str,
)
def test_per_sample_weights_match_statevector(options, tolerance, is_broadcast):
    rng = np.random.default_rng(1)
    (circuit, x, w), observables = generate_circuit(rng, 3, 10), generate_observables(rng, 3)
    runner = CircuitRunner(build_expectation_function(circuit, x, w, observables), **options)
    inputs, weights, output_gradients = (torch.tensor(rng.normal(size=(9, n))) for n in (3, 4, 3))
    if is_broadcast:
        weights = weights[0].expand(9, 4)
    outputs, state = runner.forward(inputs, weights, True, rng)
    gradients = torch.cat(runner.vjp(inputs, weights, output_gradients, state, rng), dim=1)

    def compute_expected_outputs(rows):
        return np.array(
            [compute_statevector_outputs(circuit, x + w, row, observables) for row in rows]
        )

    rows, direction = np.hstack([inputs, weights]), rng.normal(size=(9, 7))
    np.testing.assert_allclose(outputs, compute_expected_outputs(rows), atol=tolerance)
    difference = compute_expected_outputs(rows + 1e-6 * direction) - compute_expected_outputs(
        rows - 1e-6 * direction
    )
    expected = (difference * output_gradients.numpy()).sum(axis=1) / 2e-6
    np.testing.assert_allclose((gradients.numpy() * direction).sum(axis=1), expected, atol=1e-4)


def test_per_sample_weights_on_tiled_states_match_shared_weights():
    runner = CircuitRunner(build_expectation_function(*build_paper_circuit(14, 2)))
    inputs, weights = torch.rand(2, 98, generator=torch.Generator().manual_seed(0)).split(
        [14, 84], 1
    )
    actual = runner.forward(inputs, weights)[0], *runner.vjp(inputs, weights, inputs)
    for index, (row, vector) in enumerate(zip(inputs[:, None], weights, strict=True)):
        expected = runner.forward(row, vector)[0], *runner.vjp(row, vector, row)
        assert_close(
            [tensor[index] for tensor in actual], [tensor.flatten() for tensor in expected]
        )


@pytest.mark.parametrize(
    "inputs, weights, output_gradients, message",
    [
        (torch.ones(2), torch.ones(6), torch.ones(4, 2), r"shape \(batch, 2\)"),
        (torch.ones(4, 2), torch.ones(3, 6), torch.ones(4, 2), r"got 2 and \(3, 6\)"),
        (torch.ones(4, 2), torch.ones(6).double(), torch.ones(4, 2), "both float32"),
        (torch.ones(4, 2), torch.ones(6), torch.ones(3, 2), r"gradients of shape \(4, 2\)"),
    ],
)
def test_invalid_tensors_raise_before_the_kernel_runs(inputs, weights, output_gradients, message):
    runner = CircuitRunner(build_expectation_function(*build_paper_circuit(2, 1)))
    with pytest.raises(InputError, match=message):
        runner.vjp(inputs, weights, output_gradients)
