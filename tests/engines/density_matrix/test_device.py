"""Layers on a simulated device: exact outputs, gradients, noise scale and idle decay."""

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import real_amplitudes
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, amplitude_damping_error
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from qiskit_machine_learning.circuit.library import raw_feature_vector
from reference import assert_matches_reference, build_paper_circuit

from qhybrid import InputError, QuantumLayer
from qhybrid.devices import Router, load_snapshot
from qhybrid.devices.cost import find_measured_qubits
from qhybrid.devices.idle_decay import insert_idle_decay
from qhybrid.engines.density_matrix import NoisyCircuit


def test_fake_backend_object_matches_aer_on_the_routed_circuit():
    fake = FakeManilaV2()
    layer = QuantumLayer(*build_paper_circuit(3, 1), backend=fake, probabilities=True)
    transpiled = Router(layer.function, load_snapshot("fake_manila")).bind(None)
    simulator = AerSimulator(method="density_matrix", noise_model=NoiseModel.from_backend(fake))

    def compute_outputs(values):
        bound = transpiled.circuit.assign_parameters(
            dict(zip(transpiled.inputs, values, strict=True))
        )
        bound.remove_final_measurements()
        bound.save_probabilities(find_measured_qubits(transpiled.circuit))
        return simulator.run(bound, shots=1).result().data()["probabilities"]

    assert (layer.backend, layer.shots) == ("fake_manila", None)
    assert_matches_reference(layer, compute_outputs)


def test_sampled_outputs_have_the_mean_and_gradient_of_the_noisy_circuit():
    circuit, x, w = build_paper_circuit(3, 1)
    observables = [SparsePauliOp(["ZIZ", "XXI", "III"], [1, 0.5, 2]), SparsePauliOp("IYZ")]
    arguments = circuit, x, w, observables, np.linspace(0, 2, len(w))
    inputs, results = torch.tensor([[0.3, 0.8, 2.0]]).repeat(300, 1), []
    for backend, scale in ("fake_manila", 8), (FakeManilaV2(), 8), ("fake_manila", 0), ("numba", 1):
        layer = QuantumLayer(*arguments, backend, noise_scale=scale, seed=0)
        means = layer(inputs).mean(0)
        results.append((means, *torch.autograd.grad(means.sum(), layer.weight)))
    sampled, exact, unscaled, noiseless = results
    torch.testing.assert_close(sampled[0], exact[0], atol=0.02, rtol=0)
    torch.testing.assert_close(sampled[1], exact[1])
    torch.testing.assert_close(unscaled[1], noiseless[1])
    assert exact[1].norm() < 0.8 * noiseless[1].norm()


def test_aer_simulator_of_a_device_transpiles_and_applies_its_model():
    arguments = *build_paper_circuit(3, 1), None, np.linspace(0, 2, 9)
    simulator, inputs = AerSimulator.from_backend(FakeManilaV2()), torch.tensor([0.3, 0.8, 2.0])
    difference = QuantumLayer(*arguments, simulator)(inputs) - QuantumLayer(*arguments)(inputs)
    assert 0.005 < difference.abs().max() < 0.15


def test_idle_decay_relaxes_an_idle_qubit():
    device, circuit = load_snapshot("fake_manila"), QuantumCircuit(5, 1)
    circuit.cx(0, 1)
    circuit.x(0)
    circuit.cx(0, 1)
    for _ in range(40):
        circuit.cx(1, 2)
    circuit.measure(0, 0)
    probabilities = [
        NoisyCircuit(circuit, device, idle_decay=flag).density_matrix.compute_distributions(
            np.empty((1, 0))
        )[0, 1]
        for flag in (False, True)
    ]
    duration = 40 * device.require_operation("cx", [1, 2]).duration
    error = device.require_operation("measure", [0]).error
    decay = (probabilities[1] - error) / (probabilities[0] - error)
    assert decay == pytest.approx(np.exp(-duration / device.qubits[0].t1), abs=1e-5)
    assert insert_idle_decay(circuit, device).count_ops()["transfer_matrix"] == 2
    rng, noisy = np.random.default_rng(0), NoisyCircuit(circuit, device, idle_decay=True)
    (bits,) = noisy.sample_trajectories(np.empty((1, 0)), 2000, rng)
    assert bits.mean() == pytest.approx(probabilities[1], abs=0.03)


def test_amplitude_encoding_on_a_device_prepares_signed_and_sparse_vectors():
    load, ansatz = raw_feature_vector(8), real_amplitudes(3, reps=1)
    arguments = load.compose(ansatz), load.parameters, ansatz.parameters, None, np.linspace(0, 2, 6)
    rows = [[0.8, -0.4, 0.4, 0.2, -1, -2, 0.1, 3], [0, 0, -1, 0, 0, 2, 0, -1], [0] * 7 + [1]]
    inputs, results = torch.tensor(rows, dtype=torch.float64, requires_grad=True), []
    for options in {}, {"backend": FakeManilaV2(), "noise_scale": 0}:
        outputs = QuantumLayer(*arguments, **options)(inputs)
        results.append((outputs, *torch.autograd.grad(outputs.sum(), inputs)))
    (expected, expected_gradients), (actual, gradients) = results
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(gradients[0], expected_gradients[0])
    assert gradients.abs().max() < 10
    sampled = QuantumLayer(*arguments, "fake_manila", 8000, seed=0)(inputs)
    torch.testing.assert_close(sampled, expected, atol=0.2, rtol=0)


def test_channels_in_the_circuit_are_rejected_on_a_device():
    x, circuit = ParameterVector("x", 1), QuantumCircuit(1)
    circuit.append(amplitude_damping_error(0.1), [0])
    with pytest.raises(InputError, match="without noise channels"):
        QuantumLayer(circuit, x, None, backend="fake_manila")
    with pytest.raises(InputError, match="Cannot transpile"):
        Router(QuantumLayer(circuit, x, None).function, load_snapshot("fake_manila"))
