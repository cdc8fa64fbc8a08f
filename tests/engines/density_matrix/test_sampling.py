import copy
import pickle

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel
from qiskit_ibm_runtime import Sampler
from qiskit_ibm_runtime.fake_provider import FakeGuadalupeV2, FakeManilaV2
from reference import build_paper_circuit, generate_circuit

from qhybrid import InputError
from qhybrid.circuits import build_expectation_function, build_probability_function
from qhybrid.devices import Packing, Router, load_snapshot
from qhybrid.devices.cost import find_measured_qubits
from qhybrid.engines.density_matrix import NoisyCircuit, sample_outputs
from qhybrid.engines.density_matrix.sparse import SparseEvolution
from qhybrid.engines.runner import CircuitRunner


def sample_runner(runner, inputs, weights, seed):
    tensors = (torch.tensor(values, dtype=torch.float64) for values in (inputs, weights))
    return runner.forward(*tensors, rng=np.random.default_rng(seed))[0].numpy()


def test_distributions_match_aer_density_matrix():
    fake = FakeGuadalupeV2()
    noise = NoiseModel.from_backend(fake, readout_error=False)
    simulator = AerSimulator(method="density_matrix", noise_model=noise)
    for seed in range(8):
        rng = np.random.default_rng(seed)
        qubit_count = int(rng.integers(1, 6))
        circuit, x, w = generate_circuit(rng, qubit_count, 7)
        readout_qubits = rng.permutation(qubit_count)[: rng.integers(1, qubit_count + 1)].tolist()
        circuit.add_bits(QuantumCircuit(0, len(readout_qubits)).clbits)
        circuit.measure(readout_qubits, circuit.clbits)
        router = Router(
            build_probability_function(circuit, x, w), load_snapshot(fake.name), seeds=1
        )
        transpiled = router.bind(rng.normal(size=len(w)))
        angles = transpiled.compute_angles(rng.normal(size=(3, len(x))))
        noisy = NoisyCircuit(transpiled.template, transpiled.device)
        distributions = noisy.density_matrix.compute_distributions(angles)

        measured = find_measured_qubits(transpiled.template)
        confusion = np.eye(1)
        for qubit in measured:
            error = fake.target["measure"][(qubit,)].error
            confusion = np.kron([[1 - error, error], [error, 1 - error]], confusion)
        bound = transpiled.template.assign_parameters(angles[-1])
        bound.remove_final_measurements()
        bound.save_probabilities(measured)
        expected = confusion @ simulator.run(bound).result().data()["probabilities"]
        np.testing.assert_allclose(distributions[-1], expected, atol=5e-6)

        shots = 20_000
        bits = np.concatenate(list(noisy.sample_sequentially(angles, shots, rng)))
        for outcomes, probabilities in zip(
            bits @ 2 ** np.arange(len(measured)), distributions, strict=True
        ):
            frequencies = np.bincount(outcomes, minlength=len(probabilities)) / shots
            assert (
                abs(frequencies - probabilities) < 4.5 * np.sqrt(probabilities / shots) + 1 / shots
            ).all()


def test_all_sampling_methods_match_ibm_sampler():
    function, shots = build_expectation_function(*build_paper_circuit(3, 2)), 4000
    transpiled = Router(function, load_snapshot("fake_manila"), 1).bind(np.linspace(0, 1, 18))
    angles = transpiled.compute_angles([[0.1, 3.0, 0.4], [2.8, 0.2, 1.0]])
    sampler = Sampler(FakeManilaV2(), {"simulator": {"seed_simulator": 1}})
    result = sampler.run([(transpiled.template, angles)], shots=shots).result()
    expected = result[0].data.meas.to_bool_array(order="little").mean(axis=1)
    noisy = NoisyCircuit(transpiled.template, transpiled.device)
    for method in (
        noisy.sample_distributions,
        noisy.sample_sequentially,
        noisy.sample_trajectories,
    ):
        actual = np.concatenate(list(method(angles, shots, np.random.default_rng(0)))).mean(axis=1)
        assert (abs(actual - expected) < 4 * np.sqrt(2 * expected * (1 - expected) / shots)).all()


def test_circuit_too_wide_for_a_density_matrix_is_sampled():
    x, circuit = ParameterVector("x", 1), QuantumCircuit(30)
    circuit.rx(x[0], 0)
    for qubit in range(29):
        circuit.cx(qubit, qubit + 1)
    runner = CircuitRunner(build_expectation_function(circuit, x, None), "fake_fez", 64)
    outputs = sample_runner(runner, [[0], [np.pi]], [], seed=0)
    assert (outputs * [[1], [-1]] > 0.5).all()


@pytest.mark.parametrize("readout_qubits", [range(80), [40]])
def test_wide_shallow_circuit_needs_no_trajectories(readout_qubits):
    x, circuit = ParameterVector("x", 80), QuantumCircuit(80)
    for qubit in range(80):
        circuit.ry(x[qubit], qubit)
    for first in (1, 0):
        circuit.cx(range(first, 79, 2), range(first + 1, 80, 2))
    observables = [
        SparsePauliOp.from_sparse_list([("Z", [qubit], 1)], 80) for qubit in readout_qubits
    ]
    function = build_expectation_function(circuit, x, None, observables)
    transpiled = Router(function, load_snapshot("fake_fez"), seeds=1).bind(np.empty(0))
    assert NoisyCircuit(transpiled.template, transpiled.device).estimate_work(2000) < 1e8
    inputs = np.random.default_rng(0).uniform(0, np.pi, (3, 80))
    exact = np.cos(inputs)
    exact[:, 2::2] *= exact[:, 1:-1:2]
    exact[:, 1::2] *= exact[:, ::2]
    errors = (
        sample_outputs(transpiled, Packing.from_circuit(transpiled, False), inputs, [2000], 0)[0]
        - exact[:, readout_qubits]
    )
    assert np.sqrt(np.mean(errors**2)) < 0.04


def test_samples_are_seeded_depend_on_weights_and_have_shot_noise():
    x, w, circuit = ParameterVector("x", 1), ParameterVector("w", 1), QuantumCircuit(1)
    circuit.ry(x[0] + w[0], 0)
    runner = CircuitRunner(build_expectation_function(circuit, x, w), "fake_fez", 100)
    inputs = np.full((4000, 1), 0.5)
    for weight in (0.5, 1.5):
        outputs = sample_runner(runner, inputs, [weight], seed=1)
        z = np.cos(0.5 + weight)
        assert outputs.mean() == pytest.approx(z, abs=0.015)
        assert outputs.var() == pytest.approx((1 - z * z) / 100, rel=0.1)
    clone = copy.deepcopy(pickle.loads(pickle.dumps(runner)))
    assert np.array_equal(sample_runner(clone, inputs, [1.5], seed=1), outputs)
    assert not np.array_equal(sample_runner(clone, inputs, [1.5], seed=2), outputs)
    per_sample = sample_runner(runner, inputs, np.tile([[1.5], [0.5]], (2000, 1)), seed=1)
    np.testing.assert_allclose(per_sample.reshape(-1, 2).mean(axis=0), np.cos([2, 1]), atol=0.02)
    with pytest.raises(InputError, match="use fake_fez"):
        CircuitRunner(build_expectation_function(circuit, x, w), "ibm_fez")


@pytest.mark.parametrize("has_shared_weights", [True, False])
def test_distributions_of_a_large_batch_match_those_of_single_sets(has_shared_weights):
    function = build_expectation_function(*build_paper_circuit(4, 2))
    transpiled = Router(function, load_snapshot("fake_manila"), 1).bind(None)
    density_matrix = NoisyCircuit(transpiled.template, transpiled.device).density_matrix
    rng = np.random.default_rng(0)
    for _ in range(2):  # New weights must invalidate the cached observables.
        parameters = rng.normal(size=(40, len(transpiled.inputs)))
        if has_shared_weights:
            parameters[:, 4:] = parameters[0, 4:]
        angles = transpiled.compute_angles(parameters)
        expected = np.vstack([density_matrix.compute_distributions(row[None]) for row in angles])
        for rows in slice(None), slice(30, None):
            actual = density_matrix.compute_distributions(angles[rows], total_set_count=40)
            np.testing.assert_allclose(actual, expected[rows], atol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_sparse_evolution_matches_dense_evolution(seed):
    rng = np.random.default_rng(seed)
    qubit_count = (1, 3, 5, 7)[seed]
    circuit, x, w = generate_circuit(rng, qubit_count, 14)
    readout_qubits = rng.permutation(qubit_count)[: max(qubit_count - 1, 1)].tolist()
    circuit.add_bits(QuantumCircuit(0, len(readout_qubits)).clbits)
    circuit.measure(readout_qubits, circuit.clbits)
    function = build_probability_function(circuit, x, w)
    transpiled = Router(function, load_snapshot("fake_guadalupe"), 1).bind(None)
    angles = transpiled.compute_angles(rng.normal(size=(19, len(transpiled.inputs))))
    density_matrix = NoisyCircuit(transpiled.template, transpiled.device).density_matrix
    expected = np.vstack([density_matrix.compute_distributions(row[None]) for row in angles])
    evolution = SparseEvolution(density_matrix._cone)
    actual = evolution.compute_outputs(angles.astype(np.float32), np.empty(0, np.float32))
    np.testing.assert_allclose(actual, expected, atol=5e-6)
    np.testing.assert_allclose(density_matrix.compute_distributions(angles), expected, atol=5e-6)
