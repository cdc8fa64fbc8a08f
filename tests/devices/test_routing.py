import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.converters import circuit_to_dag, dag_to_circuit
from qiskit.quantum_info import Statevector
from qiskit_ibm_runtime.fake_provider import FakeFez, FakeMiami, FakeSherbrooke
from qiskit_ibm_runtime.utils.utils import is_isa_circuit
from reference import (
    build_paper_circuit,
    compute_statevector_outputs,
    generate_circuit,
    generate_observables,
)

from qhybrid import InputError
from qhybrid.circuits import build_expectation_function, build_probability_function
from qhybrid.devices import Router, load_snapshot
from qhybrid.devices.cost import compute_expected_error
from qhybrid.devices.measurement import build_calibration_circuit


def compute_noiseless_distribution(circuit, angles):
    dag = circuit_to_dag(circuit.assign_parameters(angles))
    dag.remove_qubits(*set(dag.idle_wires()) & set(dag.qubits))
    compact_circuit = dag_to_circuit(dag)
    qubits_by_bit = {
        instruction.clbits[0]: instruction.qubits[0]
        for instruction in compact_circuit.data
        if instruction.name == "measure"
    }
    qubits = [compact_circuit.qubits.index(qubits_by_bit[bit]) for bit in compact_circuit.clbits]
    return Statevector(compact_circuit.remove_final_measurements(inplace=False)).probabilities(
        qubits
    )


def sample_stratified_bits(distribution, shots):
    """Return bits in which each outcome's count is within 1 of its expected value."""
    outcomes = np.cumsum(distribution)[:-1].searchsorted((np.arange(shots) + 0.5) / shots)
    return (outcomes[:, None] >> np.arange(len(distribution).bit_length() - 1) & 1).astype(bool)


@pytest.mark.parametrize("backend_class", [FakeFez, FakeMiami, FakeSherbrooke])
def test_random_circuits_are_native_and_match_logical_outputs_without_noise(backend_class):
    backend = backend_class()
    for seed in range(8):
        rng = np.random.default_rng(seed)
        qubit_count = int(rng.integers(1, 6))
        circuit, input_parameters, weight_parameters = generate_circuit(rng, qubit_count, 8)
        observables = generate_observables(rng, qubit_count) if seed % 3 else None
        function = (
            build_expectation_function(circuit, input_parameters, weight_parameters, observables)
            if observables
            else build_probability_function(circuit, input_parameters, weight_parameters)
        )
        inputs, weights = (
            rng.uniform(-3, 3, (2, len(input_parameters))),
            rng.uniform(-3, 3, len(weight_parameters)),
        )
        transpiled = Router(function, load_snapshot(backend.name), seeds=2).bind(weights)
        assert is_isa_circuit(transpiled.template, backend.target) == ""
        calibration = build_calibration_circuit(backend.num_qubits, transpiled.qubits)
        assert is_isa_circuit(calibration, backend.target) == ""

        bits = [
            sample_stratified_bits(
                compute_noiseless_distribution(transpiled.template, angles), 50_000
            )
            for angles in transpiled.compute_angles(inputs)
        ]
        expected = [
            compute_statevector_outputs(
                circuit, input_parameters + weight_parameters, [*row, *weights], observables
            )
            for row in inputs
        ]
        np.testing.assert_allclose(
            transpiled.measurement.estimate_outputs(np.array(bits)), expected, atol=1e-3
        )


def test_router_selects_seed_with_lowest_expected_error():
    function, device = (
        build_expectation_function(*build_paper_circuit(6, 3)),
        load_snapshot("fake_fez"),
    )
    router = Router(function, device, seeds=6)
    weights = np.random.default_rng(1).uniform(0, 6, len(function.weights))
    assert max(router.errors) - min(router.errors) > 0.005
    actual = compute_expected_error(router.bind(weights).circuit, device)
    assert actual == pytest.approx(min(router.errors), abs=0.002)


def test_nonlinear_angles_are_evaluated_and_undefined_angles_are_rejected():
    x, circuit = Parameter("x"), QuantumCircuit(2)
    circuit.rx(abs(x), 0)
    circuit.rx(x.arcsin(), 1)
    transpiled = Router(
        build_expectation_function(circuit, x, None), load_snapshot("fake_manila"), 1
    ).bind([])
    for value in (-0.5, 0.9):
        actual = compute_noiseless_distribution(
            transpiled.template, transpiled.compute_angles([[value]])[0]
        )
        np.testing.assert_allclose(actual, compute_statevector_outputs(circuit, [x], [value], None))
    for invalid_value in (2.0, np.nan):
        with pytest.raises(InputError, match=r"Input 1 .* not a finite number"):
            transpiled.compute_angles([[0.1], [invalid_value]])


def test_fixed_initial_state_needs_no_reset():
    circuit = QuantumCircuit(2)
    circuit.initialize([0.6, 0, 0, 0.8])
    transpiled = Router(
        build_expectation_function(circuit, [], []), load_snapshot("fake_miami"), 1
    ).bind([])
    actual = compute_noiseless_distribution(transpiled.template, [])
    np.testing.assert_allclose(actual, [0.36, 0, 0, 0.64], atol=1e-9)


def test_too_many_qubits_are_rejected():
    function = build_expectation_function(QuantumCircuit(6), None, None)
    with pytest.raises(InputError, match="has 6 qubits, and fake_manila has 5"):
        Router(function, load_snapshot("fake_manila"))


@pytest.mark.parametrize("wrapping", ["none", "nested", "annotated"])
@pytest.mark.parametrize("name", ["rzz", "swap", "cz", "ecr", "qft", "mcx", "permutation"])
def test_custom_gate_with_standard_name_preserves_its_definition(name, wrapping):
    x, custom_circuit = Parameter("x"), QuantumCircuit(2, name=name)
    custom_circuit.ry(0.7, 0)
    custom_circuit.cx(0, 1)
    gate = custom_circuit.to_gate()
    if wrapping == "nested":
        (outer := QuantumCircuit(2, name="outer")).append(gate, [1, 0])
        gate = outer.to_gate()
    elif wrapping == "annotated":
        gate = gate.inverse(annotated=True)
    circuit = QuantumCircuit(2)
    circuit.ry(x, 0)
    circuit.append(gate, [0, 1])
    transpiled = Router(
        build_expectation_function(circuit, x, None), load_snapshot("fake_manila"), 1
    ).bind([])
    actual = compute_noiseless_distribution(
        transpiled.template, transpiled.compute_angles([[0.9]])[0]
    )
    expected = Statevector(circuit.assign_parameters([0.9])).probabilities()
    np.testing.assert_allclose(actual, expected, atol=1e-9)
