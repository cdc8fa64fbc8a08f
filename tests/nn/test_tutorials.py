"""The network architectures of Qiskit Machine Learning's tutorials."""

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import efficient_su2, real_amplitudes, z_feature_map
from qiskit.quantum_info import SparsePauliOp, Statevector
from qiskit_machine_learning.circuit.library import qnn_circuit, raw_feature_vector
from qiskit_machine_learning.neural_networks import EstimatorQNN, SamplerQNN
from reference import assert_matches_reference, assert_matches_statevector

from qhybrid import QuantumLayer

pytestmark = pytest.mark.parametrize("backend", ["numba", "aer"])


def test_preceding_linear_layer_trains_through_circuit(backend):
    torch.manual_seed(0)
    circuit, input_parameters, weight_parameters = qnn_circuit(2, z_feature_map(2, reps=1))
    network = EstimatorQNN(
        circuit=circuit, input_params=input_parameters, weight_params=weight_parameters
    )
    layer = QuantumLayer.from_qnn(network, backend=backend).requires_grad_(False)
    model, inputs = torch.nn.Sequential(torch.nn.Linear(4, 2), layer), torch.rand(8, 4)
    target = layer(inputs[:, :2] / 2)
    optimizer, losses = torch.optim.Adam(model[0].parameters(), 0.05), []
    for _ in range(40):
        optimizer.zero_grad()
        losses.append((model(inputs) - target).square().mean())
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] / 5


def test_convolutional_network_of_nested_instructions_matches_statevector(backend):
    feature_map = z_feature_map(4)
    circuit = feature_map.copy()
    for level, pairs in enumerate([[(0, 1), (2, 3), (1, 2)], [(0, 2), (1, 3)], [(2, 3)]]):
        stage, angles = QuantumCircuit(4), iter(ParameterVector(f"c{level}", 2 * len(pairs)))
        for first_qubit, second_qubit in pairs:
            stage.cx(second_qubit, first_qubit)
            stage.rz(next(angles), first_qubit)
            stage.ry(next(angles), second_qubit)
            stage.cx(first_qubit, second_qubit)
            stage.barrier()
        circuit.append(stage.to_instruction(), range(4))
    observable = SparsePauliOp("ZIII")
    weights = [
        parameter for parameter in circuit.parameters if parameter not in feature_map.parameters
    ]
    network = EstimatorQNN(
        circuit=circuit,
        observables=observable,
        input_params=feature_map.parameters,
        weight_params=weights,
    )
    assert_matches_statevector(
        QuantumLayer.from_qnn(network, backend=backend), circuit, [observable]
    )


def test_autoencoder_with_amplitude_encoding_matches_swap_test(backend):
    feature_map, encoder = raw_feature_vector(8), real_amplitudes(3, reps=2)
    circuit = QuantumCircuit(5, 1).compose(feature_map, range(3)).compose(encoder, range(3))
    circuit.h(4)
    circuit.cswap(4, 2, 3)
    circuit.h(4)
    circuit.measure(4, 0)
    network = SamplerQNN(
        circuit=circuit,
        input_params=feature_map.parameters,
        weight_params=encoder.parameters,
        interpret=lambda outcome: outcome,
        output_shape=2,
    )

    def compute_swap_test(values):
        state = Statevector(values[:8] / np.linalg.norm(values[:8]))
        trash_one_probability = state.evolve(encoder.assign_parameters(values[8:])).probabilities(
            [2]
        )[1]
        return [1 - trash_one_probability / 2, trash_one_probability / 2]

    assert_matches_reference(QuantumLayer.from_qnn(network, backend=backend), compute_swap_test)


def test_generator_without_inputs_matches_statevector(backend):
    circuit = QuantumCircuit(4)
    circuit.h(range(4))
    circuit.compose(efficient_su2(4, reps=2), inplace=True)
    network = SamplerQNN(circuit=circuit, input_params=[], weight_params=circuit.parameters)
    layer = QuantumLayer.from_qnn(network, np.ones(24), backend=backend)
    assert layer(torch.tensor([])).shape == layer().shape == (16,)
    assert_matches_statevector(layer, circuit, None, sample_count=1)
