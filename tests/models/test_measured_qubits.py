"""The measurements in a circuit file select the outputs of the quantum layer."""

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit, qasm2, qasm3, qpy
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import Pauli, Statevector

from qhybrid import QuantumLayer
from qhybrid.circuits import build_measurement_function, read_circuit
from qhybrid.models import InputStatistics, build_model, choose_circuit
from qhybrid.recipe import Recipe

ANGLES = [0.3, 0.7, 1.1, 1.9]
FILTER_SETTINGS = {"model": "hqcc", "window": 2}


def build_circuit(measured_qubits=()):
    """Return a circuit that measures `measured_qubits[k]` into bit k, in descending order of k."""
    circuit = QuantumCircuit(4, len(measured_qubits))
    for qubit, angle in enumerate(ParameterVector("x", 4)):
        circuit.ry(angle, qubit)
    circuit.cx([0, 1, 2], [1, 2, 3])
    for bit, qubit in reversed(list(enumerate(measured_qubits))):
        circuit.measure(qubit, bit)
    return circuit


def write_circuit(path, measured_qubits):
    with path.open("wb") as file:
        circuit = build_circuit(measured_qubits)
        if path.suffix == ".qpy":
            qpy.dump(circuit, file)
        else:
            file.write(qasm3.dumps(circuit).encode())
    return path


def compute_expected_outputs(qubits):
    state = Statevector(build_circuit().assign_parameters(ANGLES))
    return pytest.approx(
        [state.expectation_value(Pauli("Z"), [qubit]).real for qubit in qubits], abs=1e-6
    )


@pytest.mark.parametrize("name", ["a.qasm", "a.qpy"])
@pytest.mark.parametrize(
    "settings, measured_qubits, qubits",
    [
        ({}, [3], [3]),
        ({}, [2, 0, 3], [2, 0, 3]),
        ({}, [], [0, 1, 2, 3]),
        (FILTER_SETTINGS, [3], [3]),
        (FILTER_SETTINGS, [3, 1], [3, 1]),
        (FILTER_SETTINGS, [], [0]),
    ],
)
def test_measured_qubits_are_the_outputs(tmp_path, name, settings, measured_qubits, qubits):
    function = choose_circuit(
        Recipe(
            circuit=write_circuit(tmp_path / name, measured_qubits), **settings
        ).architecture_config
    )
    assert QuantumLayer(function)(torch.tensor(ANGLES)).tolist() == compute_expected_outputs(qubits)


def test_qasm2_measurements_are_the_outputs(tmp_path):
    (tmp_path / "a.qasm").write_text(qasm2.dumps(build_circuit([3, 1]).assign_parameters(ANGLES)))
    function = build_measurement_function(*read_circuit(tmp_path / "a.qasm"))
    assert QuantumLayer(function)().tolist() == compute_expected_outputs([3, 1])


@pytest.mark.parametrize("control", [None, "classical", "frozen", "no-entanglement"])
@pytest.mark.parametrize(
    "settings, measured_qubits",
    [
        ({}, [3]),
        ({}, [3, 1]),
        (FILTER_SETTINGS, [3]),
        (FILTER_SETTINGS, [3, 1]),
        (FILTER_SETTINGS | {"model": "quanvnn"}, [3, 1]),
    ],
)
def test_models_and_controls_output_one_logit_per_class(
    tmp_path, settings, measured_qubits, control
):
    path = write_circuit(tmp_path / "a.qpy", measured_qubits)
    recipe = Recipe(circuit=path, control=control, **settings)
    model = build_model(
        recipe.architecture_config,
        choose_circuit(recipe.architecture_config),
        InputStatistics((1, 8, 8), 0.0, 1.0),
        3,
    )
    assert model(torch.rand(2, 1, 8, 8)).shape == (2, 3)


def test_no_entanglement_control_depends_on_every_input(tmp_path):
    recipe = Recipe(circuit=write_circuit(tmp_path / "a.qpy", [3, 1]), control="no-entanglement")
    outputs = QuantumLayer(choose_circuit(recipe.architecture_config))(torch.tensor(ANGLES))
    z_expectations = np.cos(ANGLES)
    assert outputs.tolist() == pytest.approx(
        [(z_expectations[3] + z_expectations[0]) / 2, (z_expectations[1] + z_expectations[2]) / 2],
        abs=1e-6,
    )
