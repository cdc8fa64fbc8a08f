"""Layers under an Aer noise model, against Aer's density matrix and finite differences."""

import copy
import pickle
from functools import reduce

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import (
    XGate,
    get_standard_gate_name_mapping,
    real_amplitudes,
    zz_feature_map,
)
from qiskit.primitives import BackendEstimatorV2
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import DensityMatrix, Kraus, SparsePauliOp, random_quantum_channel
from qiskit_aer import AerSimulator, noise
from qiskit_aer.primitives import EstimatorV2, SamplerV2
from qiskit_machine_learning.circuit.library import raw_feature_vector
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.neural_networks import EstimatorQNN, SamplerQNN
from reference import (
    assert_matches_reference,
    build_paper_circuit,
    build_z_observables,
    generate_angle,
    generate_circuit,
    generate_observables,
)

from qhybrid import InputError, QuantumLayer
from qhybrid.compiler import contraction
from qhybrid.utils import memory

GATES = get_standard_gate_name_mapping()
GATE_WIDTHS = {
    **dict.fromkeys(("rx", "ry", "rz", "h", "sx", "u", "id"), 1),
    **dict.fromkeys(("cx", "cz", "rzz", "swap", "cp", "ecr"), 2),
    "ccx": 3,
}


def generate_error(rng, qubit_count):
    if qubit_count == 3:
        return noise.pauli_error([("III", 0.8), ("XYI", 0.15), ("IZX", 0.05)])
    channel = random_quantum_channel(2**qubit_count, rank=2, seed=int(rng.integers(2**31)))
    kraus = [np.sqrt(0.2) * matrix for matrix in Kraus(channel).data]
    return noise.kraus_error([np.sqrt(0.8) * np.eye(2**qubit_count), *kraus])


def generate_native_circuit(rng, qubit_count):
    """Return a circuit of the gates that Aer's density-matrix method runs as written."""
    x, w, circuit = ParameterVector("x", 3), ParameterVector("w", 3), QuantumCircuit(qubit_count)
    names = [name for name, width in GATE_WIDTHS.items() if width <= qubit_count]
    for qubit in range(qubit_count):
        circuit.ry(x[qubit % 3], qubit)
    parameters = [*w, *x] if rng.random() < 0.5 else list(w)
    for name in rng.choice(names, 14):
        angles = [generate_angle(rng, parameters) for _ in GATES[name].params]
        qubits = rng.permutation(qubit_count)[: GATE_WIDTHS[name]].tolist()
        circuit.append(GATES[name].base_class(*angles), qubits)
    return circuit, x, w


def generate_noise_model(rng, circuit):
    model, qubits_by_gate = noise.NoiseModel(), {}
    for item in circuit.data:
        qubits_by_gate[item.name] = [circuit.find_bit(qubit).index for qubit in item.qubits]
    for name, qubits in qubits_by_gate.items():
        model.add_all_qubit_quantum_error(generate_error(rng, len(qubits)), name, warnings=False)
        if rng.random() < 0.4:
            model.add_quantum_error(generate_error(rng, len(qubits)), name, qubits, warnings=False)
    return model


def build_depolarizing_model(rate=0.1):
    model = noise.NoiseModel()
    model.add_all_qubit_quantum_error(noise.depolarizing_error(rate, 2), "cx")
    model.add_all_qubit_quantum_error(noise.amplitude_damping_error(rate), "ry")
    return model


def simulate_state(circuit, parameters, values, model):
    bound = circuit.assign_parameters(dict(zip(parameters, values, strict=True)), strict=False)
    bound.save_density_matrix()
    simulator = AerSimulator(method="density_matrix", noise_model=model, max_parallel_threads=1)
    return simulator.run(bound, shots=1).result().data()["density_matrix"]


def assert_matches_aer(layer, circuit, model, observables, **options):
    parameters = [*layer.function.inputs, *layer.function.weights]

    def compute_outputs(values):
        state = simulate_state(circuit, parameters, values, model)
        if observables is None:
            return state.probabilities()
        return np.array([state.expectation_value(element).real for element in observables])

    assert_matches_reference(layer, compute_outputs, **options)
    return compute_outputs


@settings(max_examples=12, deadline=None)
@given(st.integers(0, 2**32))
def test_random_circuits_match_aer_and_finite_differences(seed):
    rng = np.random.default_rng(seed)
    qubit_count = int(rng.integers(1, 6))
    circuit, x, w = generate_native_circuit(rng, qubit_count)
    model = generate_noise_model(rng, circuit)
    observables = generate_observables(rng, qubit_count) if rng.random() < 0.6 else None
    layer = QuantumLayer(
        circuit, x, w, observables, probabilities=not observables, noise_model=model
    )
    compute_outputs = assert_matches_aer(layer, circuit, model, observables, seed=seed)
    inputs = rng.normal(size=(40, len(x)))
    expected = compute_outputs([*inputs[-1], *layer.weight.tolist()])
    np.testing.assert_allclose(layer(torch.tensor(inputs)).detach()[-1], expected, atol=1e-9)


@settings(max_examples=10, deadline=None)
@given(st.integers(0, 2**32))
def test_channels_between_any_standard_gates_match_quantum_info(seed):
    rng = np.random.default_rng(seed)
    circuit, x, w = generate_circuit(rng, 4, 8)
    circuit.append(generate_error(rng, 2), [3, 1])
    circuit.data.insert(4, circuit.data.pop())
    circuit.append(Kraus(generate_error(rng, 1)), [2])
    observables = generate_observables(rng, 4)

    def compute_outputs(values):
        bound = circuit.assign_parameters(dict(zip([*x, *w], values, strict=True)), strict=False)
        return np.array([DensityMatrix(bound).expectation_value(o).real for o in observables])

    assert_matches_reference(QuantumLayer(circuit, x, w, observables), compute_outputs, seed=seed)


def compute_gradients(layer, inputs, coefficients):
    inputs = inputs.clone().requires_grad_()
    outputs = layer(inputs)
    return outputs, *torch.autograd.grad((outputs * coefficients).sum(), (inputs, layer.weight))


@pytest.mark.parametrize("encoding", ["angles", "amplitudes"])
@pytest.mark.parametrize("probabilities", [False, True])
def test_batch_in_heisenberg_picture_equals_single_samples(encoding, probabilities):
    circuit, x, w = build_paper_circuit(3, 2)
    if encoding == "amplitudes":
        load = raw_feature_vector(4).assign_parameters(ParameterVector("a", 4))
        circuit = circuit.assign_parameters({x[0]: 0.3}).compose(load, [2, 0], front=True)
        circuit, x = circuit.assign_parameters({x[2]: 0.1}), [*load.parameters, x[1]]
    model = build_depolarizing_model()
    layer = QuantumLayer(circuit, x, w, probabilities=probabilities, noise_model=model).double()
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(40, len(x), generator=generator, dtype=torch.float64)
    coefficients = torch.randn(layer(inputs).shape, generator=generator, dtype=torch.float64)
    rows = [compute_gradients(layer, *pair) for pair in zip(inputs, coefficients, strict=True)]
    outputs, input_gradients, weight_gradients = map(torch.stack, zip(*rows, strict=True))
    expected = outputs, input_gradients, weight_gradients.sum(0)
    torch.testing.assert_close(compute_gradients(layer, inputs, coefficients), expected)
    single = compute_gradients(layer, inputs.float(), coefficients.float())
    torch.testing.assert_close(single, expected, atol=2e-5, rtol=1e-4, check_dtype=False)

    def compute_loss(weight, row, factors):
        return (torch.func.functional_call(layer, {"weight": weight}, row) * factors).sum()

    per_sample = torch.func.vmap(torch.func.grad(compute_loss), (None, 0, 0))
    torch.testing.assert_close(per_sample(layer.weight, inputs, coefficients), weight_gradients)


def test_checkpoints_give_the_same_gradients(monkeypatch):
    circuit, x, w = build_paper_circuit(5, 3)
    circuit.compose(zz_feature_map(5, reps=1).assign_parameters(x), inplace=True)
    inputs, results = torch.linspace(0, 1, 10).reshape(2, 5), []
    for limit in (contraction.MAX_SAVED_ELEMENTS, 0):
        monkeypatch.setattr(contraction, "MAX_SAVED_ELEMENTS", limit)
        weights = np.linspace(0, 3, len(w))
        layer = QuantumLayer(
            circuit, x, w, None, weights, noise_model=build_depolarizing_model(0.01)
        )
        results.append(compute_gradients(layer, inputs, torch.arange(5)))
    torch.testing.assert_close(*results, atol=0, rtol=0)


def test_amplitude_encoding_matches_aer():
    load, ansatz, model = (
        raw_feature_vector(8),
        real_amplitudes(3, reps=1),
        build_depolarizing_model(),
    )
    observables = [SparsePauliOp(label) for label in ("YYZ", "XIY", "IXX", "ZII")]
    layer = QuantumLayer(
        load.compose(ansatz), load.parameters, ansatz.parameters, observables, noise_model=model
    )

    def compute_outputs(values):
        circuit = QuantumCircuit(3)
        circuit.set_density_matrix(DensityMatrix(values[:8] / np.linalg.norm(values[:8])))
        state = simulate_state(circuit.compose(ansatz), ansatz.parameters, values[8:], model)
        return np.array([state.expectation_value(element).real for element in observables])

    assert_matches_reference(layer, compute_outputs)


def test_readout_errors_apply_to_probabilities_expectations_and_shots():
    circuit, x, w = build_paper_circuit(2, 1)
    model, matrices = build_depolarizing_model(), [[[0.9, 0.1], [0.3, 0.7]], [[1, 0], [0.2, 0.8]]]
    model.add_all_qubit_readout_error(matrices[0])
    model.add_readout_error(matrices[1], [1], warnings=False)
    model.add_quantum_error(noise.pauli_error([("X", 0.25), ("I", 0.75)]), "measure", [0])
    inputs, weights = torch.tensor([0.4, 2.0]), np.linspace(0, 1, len(w))
    exact = simulate_state(circuit, [*x, *w], [0.4, 2.0, *weights], model).probabilities()
    flips = np.array([[0.75, 0.25], [0.25, 0.75]]) @ matrices[0]
    expected = exact @ reduce(np.kron, [np.array(matrices[1]), flips])
    bound = circuit.assign_parameters(dict(zip([*x, *w], [0.4, 2.0, *weights], strict=True)))
    job = AerSimulator(noise_model=model, method="density_matrix", seed_simulator=0).run(
        bound.measure_all(False), shots=20_000
    )
    counts = job.result().get_counts()
    np.testing.assert_allclose(
        [counts[f"{i:02b}"] / 20_000 for i in range(4)], expected, atol=0.015
    )
    signs = np.array([[1, 1], [-1, 1], [1, -1], [-1, -1]])
    for shots, tolerance in (None, 1e-6), (10**6, 5e-3):
        for probabilities, values in (True, expected), (False, expected @ signs):
            options = {"shots": shots, "probabilities": probabilities, "seed": 0}
            layer = QuantumLayer(circuit, x, w, None, weights, noise_model=model, **options)
            np.testing.assert_allclose(layer(inputs).detach(), values, atol=tolerance)


def test_labels_composite_gates_and_resets_match_aer():
    x, inner, circuit = ParameterVector("x", 1), QuantumCircuit(2), QuantumCircuit(2)
    inner.ry(x[0], 0)
    inner.cx(0, 1)
    circuit.append(inner.to_gate(), [1, 0])
    circuit.append(XGate(label="noisy"), [0])
    circuit.append(XGate(label="ideal"), [1])
    circuit.reset(0)
    circuit.cx(0, 1)
    model = build_depolarizing_model()
    for label, rate in ("x", 0.5), ("noisy", 0.2), ("reset", 0.3):
        model.add_all_qubit_quantum_error(noise.depolarizing_error(rate, 1), label)
    layer = QuantumLayer(circuit, x, None, noise_model=model)
    assert_matches_aer(layer, circuit.decompose(circuit[0].name), model, build_z_observables(2))


def test_physical_qubits_and_delays_of_a_transpiled_circuit_match_aer():
    backend = GenericBackendV2(4, coupling_map=[[0, 1], [1, 2], [2, 3]], seed=1)
    circuit, x, w = build_paper_circuit(2, 1)
    circuit.delay(100, 0, unit="us")
    circuit = transpile(circuit, backend, initial_layout=[3, 1], seed_transpiler=0)
    model = noise.NoiseModel.from_backend(backend, readout_error=False)
    observables = [element.apply_layout(circuit.layout) for element in build_z_observables(2)]
    layer = QuantumLayer(circuit, x, w, noise_model=model)
    assert_matches_aer(pickle.loads(pickle.dumps(layer)), circuit, model, observables)


def test_noise_scale_repeats_the_error():
    x, circuit, model = ParameterVector("x", 1), QuantumCircuit(1), noise.NoiseModel()
    circuit.rx(x[0], 0)
    model.add_all_qubit_quantum_error(noise.depolarizing_error(0.1, 1), "rx")
    for scale, expected in (0, 1), (0.5, 0.95), (2, 0.81):
        layer = QuantumLayer(circuit, x, None, noise_model=model, noise_scale=scale)
        assert layer(torch.zeros(1)).item() == pytest.approx(expected)
        assert (layer.noise_model, layer.noise_scale) == (model, scale)


def test_from_qnn_and_simulator_objects_preserve_their_noise():
    circuit, x, w = build_paper_circuit(2, 1)
    model, weights = build_depolarizing_model(0.3), np.linspace(0, 1, len(w))
    model.add_all_qubit_readout_error([[0.9, 0.1], [0.3, 0.7]])
    simulator = AerSimulator(noise_model=model, method="density_matrix", seed_simulator=0)
    options = {"backend_options": {"noise_model": model, "method": "density_matrix"}}
    arguments = {"circuit": circuit, "input_params": x, "weight_params": w}
    sampler = SamplerV2(options=options, default_shots=20_000, seed=0)
    backend_estimator = BackendEstimatorV2(backend=simulator)
    inputs = torch.tensor([[0.3, 0.8]])
    for qnn, tolerance in (
        (
            EstimatorQNN(**arguments, estimator=EstimatorV2(options=options), default_precision=0),
            1e-6,
        ),
        (SamplerQNN(**arguments, sampler=sampler), 0.015),
        (EstimatorQNN(**arguments, estimator=backend_estimator, default_precision=0.007), 0.025),
    ):
        expected = TorchConnector(qnn, weights)(inputs)
        layer = QuantumLayer.from_qnn(qnn, weights)
        torch.testing.assert_close(layer(inputs), expected, atol=tolerance, rtol=0)
    from_simulator = QuantumLayer(layer.function, initial_weights=weights, backend=simulator)
    torch.testing.assert_close(copy.deepcopy(from_simulator)(inputs), layer(inputs))


def test_parameter_shift_under_noise_equals_exact_gradients():
    arguments = *build_paper_circuit(2, 1), None, np.linspace(0, 1, 6)
    layers = [
        QuantumLayer(*arguments, gradient=gradient, noise_model=build_depolarizing_model())
        for gradient in ("adjoint", "parameter-shift")
    ]
    inputs = torch.tensor([[0.3, 0.8]])
    torch.testing.assert_close(*(compute_gradients(layer, inputs, 1) for layer in layers))


def test_light_cones_allow_a_wide_shallow_circuit():
    x, circuit = ParameterVector("x", 60), QuantumCircuit(60)
    for qubit in range(60):
        circuit.rx(x[qubit], qubit)
    circuit.cx(range(0, 60, 2), range(1, 60, 2))
    inputs = torch.linspace(0, 3, 60)
    expected = 0.9 * inputs.cos()
    expected[1::2] *= inputs[::2].cos()
    layer = QuantumLayer(circuit, x, None, noise_model=build_depolarizing_model())
    torch.testing.assert_close(layer(inputs), expected)


def test_backward_pass_that_cannot_fit_is_rejected_before_the_forward_pass(monkeypatch):
    layer = QuantumLayer(*build_paper_circuit(8, 3), noise_model=build_depolarizing_model())
    monkeypatch.setattr(memory, "get_total_memory", lambda: 2**21)
    with torch.no_grad():
        assert layer(torch.zeros(8)).isfinite().all()
    with pytest.raises(InputError, match=r"Differentiating .* 8 entangled qubits .* MiB"):
        layer(torch.zeros(8))


def test_unsupported_noise_and_sizes_are_rejected():
    correlated, with_pass = noise.NoiseModel(), noise.NoiseModel()
    correlated.add_readout_error(np.full((4, 4), 0.25), [0, 1])
    with_pass._custom_noise_passes.append(noise.LocalNoisePass(lambda *_: None))
    model = build_depolarizing_model()
    for options, message in (
        ({"noise_model": correlated}, r"correlated readout error on qubits \(0, 1\)"),
        ({"noise_model": with_pass}, "LocalNoisePass"),
        ({"noise_model": 0.1}, "NoiseModel as noise_model, got float"),
        ({"noise_model": model, "backend": "fake_manila"}, "got both"),
        ({"noise_model": model, "idle_decay": True}, "idle_decay needs"),
        ({"noise_model": model, "noise_scale": -1}, "noise_scale of at least 0, got -1"),
        ({"noise_scale": 2}, "needs noise to multiply"),
    ):
        with pytest.raises(InputError, match=message):
            QuantumLayer(*build_paper_circuit(2, 1), **options)
    with pytest.raises(
        InputError, match=r"density matrix of 24 entangled qubits.* would need 2 PiB"
    ):
        QuantumLayer(*build_paper_circuit(24, 30), noise_model=model)
    with pytest.warns(UserWarning, match="none applies to a gate"):
        QuantumLayer(QuantumCircuit(1), noise_model=model)
