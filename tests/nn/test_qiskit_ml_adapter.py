"""Conversion from and to Qiskit Machine Learning's networks."""

import pickle
import warnings

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit, transpile
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit.primitives import BackendEstimatorV2, StatevectorEstimator
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel
from qiskit_aer.primitives import EstimatorV2, SamplerV2
from qiskit_machine_learning.algorithms import NeuralNetworkClassifier, NeuralNetworkRegressor
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.neural_networks import EffectiveDimension, EstimatorQNN, SamplerQNN
from qiskit_machine_learning.optimizers import L_BFGS_B
from reference import (
    assert_matches_reference,
    assert_matches_statevector,
    compute_statevector_outputs,
)
from torch.testing import assert_close

from qhybrid import InputError, QuantumLayer

parametrize_backends = pytest.mark.parametrize("backend", ["numba", "aer"])
FEATURE_MAP, ANSATZ = zz_feature_map(3, reps=1), real_amplitudes(3, reps=1, entanglement="full")
CIRCUIT = FEATURE_MAP.compose(ANSATZ)
PARAMETERS = [*FEATURE_MAP.parameters, *ANSATZ.parameters]
LINEAR_BACKEND = GenericBackendV2(
    6, coupling_map=[[qubit, qubit + 1] for qubit in range(5)], seed=0
)


def build_qnn(qnn_class, circuit=CIRCUIT, **options):
    return qnn_class(
        circuit=circuit,
        input_params=FEATURE_MAP.parameters,
        weight_params=ANSATZ.parameters,
        **options,
    )


def build_exact_qnn(**options):
    return build_qnn(EstimatorQNN, estimator=StatevectorEstimator(), default_precision=0, **options)


def compute_probabilities(values):
    return compute_statevector_outputs(CIRCUIT, PARAMETERS, values, None)


def route_circuit(circuit):
    return transpile(circuit, LINEAR_BACKEND, initial_layout=[4, 1, 3], seed_transpiler=0)


@parametrize_backends
def test_from_qnn_matches_torch_connector(backend):
    network = build_exact_qnn(
        observables=[SparsePauliOp(["XYI", "IZZ"], [0.5, 2]), SparsePauliOp("ZII")]
    )
    models = []
    for build_module in (TorchConnector, lambda qnn: QuantumLayer.from_qnn(qnn, backend=backend)):
        torch.manual_seed(0)
        models.append(torch.nn.Sequential(build_module(network), torch.nn.Linear(2, 1)))
    inputs = torch.rand(2, 3)
    for model in models:
        model(inputs).sum().backward()
    upstream, converted = models
    assert_close(converted(inputs), upstream(inputs))
    assert_close(converted[0].weight.grad, upstream[0].weight.grad)
    upstream[0].weight.data += 1
    converted.load_state_dict(upstream.state_dict())
    assert_close(converted(inputs), upstream(inputs))


def test_inputs_have_gradients_even_if_qnn_disables_them():
    layer = QuantumLayer.from_qnn(build_qnn(EstimatorQNN, input_gradients=False))
    assert_matches_statevector(layer, CIRCUIT, [SparsePauliOp("ZZZ")])


@parametrize_backends
@pytest.mark.parametrize("clbits", ["none", "unused", "measured", "measure_all"])
def test_sampler_probabilities_match_statevector_for_each_row(backend, clbits):
    circuit = QuantumCircuit(3, 0 if clbits == "none" else 3).compose(CIRCUIT)
    if clbits == "measured":
        circuit.measure(range(3), range(3))
    elif clbits == "measure_all":
        circuit.measure_all()
    assert_matches_reference(
        QuantumLayer.from_qnn(build_qnn(SamplerQNN, circuit), backend=backend),
        compute_probabilities,
    )


def test_partial_permuted_measurements_match_marginal():
    circuit = QuantumCircuit(3, 2).compose(CIRCUIT)
    circuit.measure([2, 0], [0, 1])

    def compute_marginal(values):
        return compute_probabilities(values).reshape(2, 2, 2).sum(axis=1).T.ravel()

    layer = QuantumLayer(circuit, FEATURE_MAP.parameters, ANSATZ.parameters, probabilities=True)
    assert_matches_reference(layer, compute_marginal)
    layer = QuantumLayer.from_qnn(build_qnn(SamplerQNN, circuit))
    assert_matches_reference(layer, lambda values: np.r_[compute_marginal(values), np.zeros(4)])


@parametrize_backends
def test_layer_with_tuple_interpret_is_picklable(backend):
    network = build_qnn(
        SamplerQNN,
        interpret=lambda bitstring: (bitstring.bit_count() % 2, bitstring % 3),
        output_shape=(2, 3),
    )
    layer = pickle.loads(pickle.dumps(QuantumLayer.from_qnn(network, backend=backend)))

    def compute_binned_probabilities(values):
        binned_probabilities = np.zeros((2, 3))
        for outcome, probability in enumerate(compute_probabilities(values)):
            binned_probabilities[outcome.bit_count() % 2, outcome % 3] += probability
        return binned_probabilities

    assert layer(torch.ones(4, 5, 3)).shape == (4, 5, 2, 3)
    assert_matches_reference(layer, compute_binned_probabilities)


def test_interpret_outside_the_shape_is_rejected():
    with pytest.raises(InputError, match="output shape"):
        QuantumLayer.from_qnn(
            build_qnn(SamplerQNN, interpret=lambda bitstring: bitstring, output_shape=2)
        )


@parametrize_backends
def test_transpiled_circuit_matches_logical_circuit(backend):
    circuit, observable = route_circuit(CIRCUIT), SparsePauliOp(["XIZ", "IYY"])
    assert circuit.layout.final_index_layout() != [4, 1, 3]
    for observable_argument, logical_observable in (
        (None, SparsePauliOp("ZZZ")),
        (observable.apply_layout(circuit.layout), observable),
        (observable, observable),
    ):
        layer = QuantumLayer.from_qnn(
            build_qnn(EstimatorQNN, circuit, observables=observable_argument), backend=backend
        )
        assert_matches_statevector(layer, CIRCUIT, [logical_observable])
    layer = QuantumLayer(circuit, FEATURE_MAP.parameters, ANSATZ.parameters, backend=backend)
    assert_matches_statevector(
        layer, CIRCUIT, [SparsePauliOp(label) for label in ("IIZ", "IZI", "ZII")]
    )
    for sampled_circuit in (
        circuit,
        circuit.measure_all(False),
        route_circuit(CIRCUIT.measure_all(False)),
    ):
        assert_matches_reference(
            QuantumLayer.from_qnn(build_qnn(SamplerQNN, sampled_circuit), backend=backend),
            compute_probabilities,
        )


def test_only_noisy_primitives_set_noise_model():
    noise_options = {"backend_options": {"noise_model": NoiseModel.from_backend(LINEAR_BACKEND)}}
    for network in (
        build_qnn(EstimatorQNN, estimator=EstimatorV2(options=noise_options)),
        build_qnn(EstimatorQNN, estimator=EstimatorV2.from_backend(LINEAR_BACKEND)),
        build_qnn(EstimatorQNN, estimator=BackendEstimatorV2(backend=LINEAR_BACKEND)),
        build_qnn(SamplerQNN, sampler=SamplerV2(options=noise_options)),
    ):
        assert not QuantumLayer.from_qnn(network).noise_model.is_ideal()
    noiseless_estimators = (None, EstimatorV2(), BackendEstimatorV2(backend=AerSimulator()))
    for network in [
        build_qnn(EstimatorQNN, estimator=estimator) for estimator in noiseless_estimators
    ]:
        with warnings.catch_warnings(action="error"):
            QuantumLayer.from_qnn(network)


@parametrize_backends
@pytest.mark.parametrize("sample_count", [1, 9])
def test_jacobians_match_upstream_qnn(backend, sample_count):
    upstream = build_exact_qnn(
        observables=[SparsePauliOp("XIZ"), SparsePauliOp("ZYY")], input_gradients=True
    )
    converted = QuantumLayer.from_qnn(upstream, backend=backend).neural_network
    rng = np.random.default_rng(0)
    arguments = rng.normal(size=(sample_count, 3)), rng.normal(size=6)
    assert_close(converted.forward(*arguments), upstream.forward(*arguments))
    assert_close(converted.backward(*arguments), upstream.backward(*arguments))


@pytest.mark.parametrize("qubit_count", [2, 6], ids=["by adjoint", "by shifts"])
def test_torch_connector_accepts_simulated_network(qubit_count):
    circuit = real_amplitudes(qubit_count, reps=1)
    parameters = list(circuit.parameters)
    converted = QuantumLayer(circuit, parameters[:2], parameters[2:], probabilities=True)
    upstream = TorchConnector(converted.neural_network, converted.weight.detach().numpy())
    inputs, output_gradients = torch.rand(3, 2, requires_grad=True), torch.rand(3, 2**qubit_count)
    assert_close(
        *(
            torch.autograd.grad(module(inputs), (inputs, module.weight), output_gradients)
            for module in (upstream, converted)
        )
    )


def test_effective_dimension_matches_upstream_qnn():
    rng, upstream = np.random.default_rng(0), build_exact_qnn()
    samples = rng.uniform(size=(3, 6)), rng.normal(size=(3, 3))
    converted = QuantumLayer.from_qnn(upstream).neural_network
    assert_close(
        *(
            EffectiveDimension(network, *samples).get_effective_dimension(5000)
            for network in (converted, upstream)
        )
    )
    assert isinstance(QuantumLayer.from_qnn(build_qnn(SamplerQNN)).neural_network, SamplerQNN)


def test_classifier_and_regressor_fit_training_data():
    rng = np.random.default_rng(0)
    inputs, true_weights = rng.uniform(0, 3, (40, 3)), rng.normal(size=6)
    options = {"optimizer": L_BFGS_B(maxiter=50), "initial_point": true_weights + 0.4}
    network = QuantumLayer.from_qnn(build_qnn(EstimatorQNN)).neural_network
    targets = build_exact_qnn().forward(inputs, true_weights)[:, 0]
    assert (
        NeuralNetworkRegressor(network, **options).fit(inputs, targets).score(inputs, targets)
        > 0.999
    )

    parity_qnn = build_qnn(
        SamplerQNN, interpret=lambda bitstring: bitstring.bit_count() % 2, output_shape=2
    )
    classifier = NeuralNetworkClassifier(
        QuantumLayer.from_qnn(parity_qnn).neural_network, **options
    )
    labels = (targets < 0).astype(int)
    assert classifier.fit(inputs, labels).score(inputs, labels) > 0.8
