"""Simple reference implementations of the engines' results, and random circuits for comparisons."""

import numpy as np
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.quantum_info import SparsePauliOp, Statevector

from qhybrid.circuits import angle_embedding, strongly_entangling

STANDARD_GATES = {
    name: gate
    for name, gate in get_standard_gate_name_mapping().items()
    if name not in ("measure", "reset", "delay")
}


def build_paper_circuit(qubit_count, layer_count):
    embedding, ansatz = angle_embedding(qubit_count), strongly_entangling(qubit_count, layer_count)
    return embedding.compose(ansatz), list(embedding.parameters), list(ansatz.parameters)


def build_z_observables(qubit_count):
    return [
        SparsePauliOp.from_sparse_list([("Z", [qubit], 1)], qubit_count)
        for qubit in range(qubit_count)
    ]


def generate_observables(rng, qubit_count, observable_count=3):
    return [
        SparsePauliOp(
            ["".join(rng.choice(list("IIXYZ"), qubit_count)) for _ in range(3)], rng.normal(size=3)
        )
        for _ in range(observable_count)
    ]


def generate_angle(rng, parameters):
    a, b = (parameters[index] for index in rng.integers(len(parameters), size=2))
    expressions = [a, a, a, float(rng.normal()), -a / 2, a * b + 0.3, (np.pi - a) * b.sin()]
    return expressions[rng.integers(len(expressions))]


def generate_circuit(rng, qubit_count, gate_count, names=tuple(STANDARD_GATES)):
    """Return a circuit of standard gates, some with added controls, its inputs and its weights."""
    inputs, weights = ParameterVector("x", 3), ParameterVector("w", 4)
    circuit = QuantumCircuit(qubit_count)
    for qubit in range(qubit_count):
        if rng.random() < 0.7:
            circuit.ry(generate_angle(rng, [*inputs, *weights]), qubit)
    names = [name for name in names if STANDARD_GATES[name].num_qubits <= qubit_count]
    for name in rng.choice(names, gate_count):
        template = STANDARD_GATES[name]
        gate = template.base_class(
            *(generate_angle(rng, [*inputs, *weights]) for _ in template.params)
        )
        if gate.num_qubits == 1 < qubit_count and rng.random() < 0.3:
            control_count = int(rng.integers(1, min(qubit_count, 3)))
            control_state = int(rng.integers(2**control_count))
            gate = gate.control(control_count, ctrl_state=control_state, annotated=False)
        circuit.append(gate, rng.permutation(qubit_count)[: gate.num_qubits].tolist())
    return circuit, list(inputs), list(weights)


def compute_statevector_outputs(circuit, parameters, values, observables):
    """Return expectation values, or all probabilities if `observables` is None."""
    bound_circuit = circuit.assign_parameters(
        dict(zip(parameters, values, strict=True)), strict=False
    )
    state = Statevector(bound_circuit)
    if observables is None:
        return state.probabilities()
    return np.array([state.expectation_value(observable).real for observable in observables])


def assert_matches_reference(layer, compute_outputs, sample_count=2, seed=0, dtype=torch.float64):
    """Compare `layer` with `compute_outputs(inputs + weights)` and its finite differences."""
    rng = np.random.default_rng(seed)
    layer = layer.to(dtype)
    input_count = len(layer.function.inputs)
    with torch.no_grad():
        layer.weight.copy_(torch.tensor(rng.uniform(-2, 2, len(layer.weight))))
    layer.zero_grad()
    inputs = torch.tensor(
        rng.uniform(-1, 1, (sample_count, input_count)), dtype=dtype, requires_grad=True
    )
    outputs = layer(inputs).flatten(1)
    output_gradients = rng.normal(size=outputs.shape)
    outputs.backward(torch.tensor(output_gradients, dtype=dtype))

    weights = layer.weight.detach().double().numpy()
    points = np.hstack([inputs.detach().double().numpy(), np.tile(weights, (sample_count, 1))])
    value_tolerance, gradient_tolerance = (1e-10, 1e-6) if dtype == torch.float64 else (3e-5, 3e-4)
    expected = [np.ravel(compute_outputs(point)) for point in points]
    np.testing.assert_allclose(outputs.detach(), expected, rtol=0, atol=value_tolerance)

    def estimate_derivative(direction):
        forward_outputs, backward_outputs = (
            np.array([np.ravel(compute_outputs(point)) for point in points + step * direction])
            for step in (1e-6, -1e-6)
        )
        return ((forward_outputs - backward_outputs) * output_gradients).sum() / 2e-6

    # One directional derivative along a random vector detects any incorrect component.
    input_direction = rng.normal(size=points.shape) * (np.arange(points.shape[1]) < input_count)
    weight_direction = np.r_[np.zeros(input_count), rng.normal(size=len(weights))]
    actual = (
        (inputs.grad.numpy() * input_direction[:, :input_count]).sum(),
        layer.weight.grad.numpy() @ weight_direction[input_count:],
    )
    expected = estimate_derivative(input_direction), estimate_derivative(weight_direction)
    np.testing.assert_allclose(actual, expected, rtol=gradient_tolerance, atol=gradient_tolerance)


def assert_matches_statevector(layer, circuit, observables, **options):
    parameters = layer.function.inputs + layer.function.weights
    assert_matches_reference(
        layer,
        lambda values: compute_statevector_outputs(circuit, parameters, values, observables),
        **options,
    )
