"""Transpiling a layer for a device: it is routed once, and weights are bound afterwards."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister, transpile
from qiskit.circuit import Parameter, ParameterExpression, ParameterVector
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.exceptions import QiskitError
from qiskit.transpiler import StagedPassManager, generate_preset_pass_manager
from qiskit.transpiler.passes import RemoveResetInZeroState

from qhybrid.circuits import CircuitFunction
from qhybrid.circuits.pauli_measurement import BASIS_ROTATIONS
from qhybrid.compiler import ExpressionBuilder, ExpressionTable, evaluate_expressions
from qhybrid.compiler.state_preparation import AmplitudeEncoding, expand_amplitude_encodings
from qhybrid.devices.calibration import Device
from qhybrid.devices.cost import compute_expected_error, find_active_qubits
from qhybrid.devices.measurement import REGISTER_NAME, Measurement
from qhybrid.errors import InputError

DEFAULT_SEED_COUNT = 16


@dataclass(frozen=True, eq=False)
class TranspiledCircuit:
    """A measured circuit in a device's instruction set, on its physical qubits.

    Attributes:
        device: The calibration that it was transpiled for.
        circuit: The circuit. Its parameters are `inputs`, `basis_parameters` and the angles of
            `encodings`.
        measurement: The conversion from its bits to outputs.
        inputs: The input parameters.
        basis_parameters: The angles of the rotations that select the measurement basis.
        basis_angles: Their values (settings, basis parameters).
        encodings: The amplitude encodings, whose angles are functions of the inputs.
    """

    device: Device
    circuit: QuantumCircuit
    measurement: Measurement
    inputs: tuple[Parameter, ...]
    basis_parameters: tuple[Parameter, ...]
    basis_angles: np.ndarray
    encodings: tuple[AmplitudeEncoding, ...] = ()

    @cached_property
    def qubits(self) -> list[int]:
        """The sorted physical qubits on which the circuit acts."""
        return find_active_qubits(self.circuit)

    @cached_property
    def _template_and_expressions(self) -> tuple[QuantumCircuit, list[ParameterExpression]]:
        """The template, and the expression that each of its parameters replaces."""
        circuit = self.circuit.copy_empty_like()
        angles = ParameterVector(
            "angle", sum(instruction.is_parameterized() for instruction in self.circuit.data)
        )
        expressions: list[ParameterExpression] = []
        for instruction in self.circuit.data:
            if instruction.is_parameterized():
                circuit.rz(angles[len(expressions)], instruction.qubits[0])
                expressions.append(instruction.params[0])
            else:
                circuit.append(instruction, copy=False)
        return circuit, expressions

    @property
    def template(self) -> QuantumCircuit:
        """The circuit to submit, in which each variable angle is a separate parameter."""
        return self._template_and_expressions[0]

    def compute_angles(self, inputs: np.ndarray) -> np.ndarray:
        """Return the template's angles (rows × settings, parameters) for `inputs` (rows, inputs).

        Raises:
            InputError: An angle is not finite.
        """
        if not np.isfinite(angles := self.compute_unchecked_angles(inputs)).all():
            row = np.flatnonzero(~np.isfinite(angles).all(axis=1))[0] // len(self.basis_angles)
            raise InputError(f"Input {row} produces a gate angle that is not a finite number.")
        return angles

    def compute_unchecked_angles(self, inputs: np.ndarray) -> np.ndarray:
        """Return the angles of `compute_angles(inputs)`, without checking that they are finite."""
        repeated_inputs = np.repeat(np.asarray(inputs, float), len(self.basis_angles), axis=0)
        values = np.hstack([repeated_inputs, np.tile(self.basis_angles, (len(inputs), 1))])
        return evaluate_expressions(*self._angle_expressions, values)

    @cached_property
    def _angle_expressions(self) -> tuple[ExpressionTable, list[int]]:
        """The table of the template's angles, and their slots."""
        parameters = self.inputs + self.basis_parameters
        builder = ExpressionBuilder(len(parameters), 0, parameters)
        for encoding in self.encodings:
            encoding.define_angles(builder)
        slots = [
            builder.add_expression(expression) for expression in self._template_and_expressions[1]
        ]
        return builder.build_table(), slots


class Router:
    """Routes a layer's circuit on a device, with the transpiler seed of least expected error.

    The route does not depend on the weights, so a layer uses the same qubits throughout training.

    Args:
        function: The circuit and its readout.
        device: The calibration.
        seeds: The number of transpiler seeds to compare.

    Attributes:
        logical: The measured circuit before routing.
        errors: The probability of an error per shot, for each seed.

    Raises:
        InputError: The circuit is too wide, or cannot be transpiled.
    """

    def __init__(
        self, function: CircuitFunction, device: Device, seeds: int = DEFAULT_SEED_COUNT
    ) -> None:
        if function.circuit.num_qubits > len(device.connected_qubits):
            raise InputError(
                f"The circuit has {function.circuit.num_qubits} qubits, and {device.name} has "
                f"{len(device.connected_qubits)} operational, connected qubits. "
                "Use fewer qubits or a larger device."
            )
        self.function, self.device = function, device
        self.measurement = Measurement.from_readout(function.readout)
        self._target = device.build_target(device.connected_qubits)
        gates, self._encodings = expand_amplitude_encodings(function.circuit)
        try:
            self.logical, self._basis_parameters, self._basis_angles = _add_measurements(
                replace(function, circuit=gates), self.measurement
            )
            routes = [self._build_pass_manager(seed).run(self.logical) for seed in range(seeds)]
        except QiskitError as error:
            reason = " ".join(error.message.split())
            raise InputError(f"Cannot transpile for {device.name}: {reason}") from error
        typical_weights = np.random.default_rng(0).uniform(0.2, 1.2, len(function.weights))
        self.errors = [
            compute_expected_error(self._build_physical_circuit(route, typical_weights), device)
            for route in routes
        ]
        self._routed = routes[np.argmin(self.errors)]

    def _build_pass_manager(self, seed: int) -> StagedPassManager:
        return generate_preset_pass_manager(2, target=self._target, seed_transpiler=seed)

    def bind(self, weights: np.ndarray | None) -> TranspiledCircuit:
        """Return the circuit for `weights` (weights,). With None, they become additional inputs.

        Raises:
            InputError: A weight is not finite.
        """
        free_weights = self.function.weights if weights is None else ()
        weight_pairs = () if weights is None else zip(self.function.weights, weights, strict=True)
        values = {parameter: float(value) for parameter, value in weight_pairs}
        return TranspiledCircuit(
            self.device,
            self._build_physical_circuit(self._routed, weights),
            self.measurement,
            (*self.function.inputs, *free_weights),
            self._basis_parameters,
            self._basis_angles,
            tuple(encoding.bind_parameters(values) for encoding in self._encodings),
        )

    def _build_physical_circuit(
        self, routed: QuantumCircuit, weights: np.ndarray | None
    ) -> QuantumCircuit:
        if weights is not None and len(weights):
            if not np.isfinite(weights).all():
                raise InputError("A weight of the layer is not a finite number. Retrain the layer.")
            values = dict(zip(self.function.weights, map(float, weights), strict=True))
            bound_circuit = routed.assign_parameters(values, strict=False)
            routed = self._build_pass_manager(0).optimization.run(bound_circuit)
        circuit = QuantumCircuit(QuantumRegister(self.device.qubit_count, "q"), *routed.cregs)
        circuit.compose(routed, self.device.connected_qubits, inplace=True, copy=False)
        circuit.name, circuit.global_phase = "layer", 0
        return circuit


def _add_measurements(
    function: CircuitFunction, measurement: Measurement
) -> tuple[QuantumCircuit, tuple[Parameter, ...], np.ndarray]:
    """Append basis rotations and measurements. Return the circuit, basis parameters and angles."""
    circuit = QuantumCircuit(
        QuantumRegister(function.circuit.num_qubits, "q"),
        ClassicalRegister(len(measurement.qubits), REGISTER_NAME),
    )
    circuit.compose(function.circuit, inplace=True)
    # `initialize` begins with resets, which have no effect on |0⟩ and which some devices lack.
    standard_gates = list(get_standard_gate_name_mapping())
    circuit = RemoveResetInZeroState()(
        transpile(circuit, basis_gates=standard_gates, optimization_level=0)
    )
    circuit.global_phase = 0
    name_prefix = "basis"
    while any(parameter.name.startswith(name_prefix) for parameter in circuit.parameters):
        name_prefix += "_"
    basis_parameters: list[Parameter] = []
    angle_columns = []
    for bit, qubit in enumerate(measurement.qubits):
        rotations = [BASIS_ROTATIONS[setting[bit]] for setting in measurement.settings]
        angles = np.array([rotation.to_euler_angles() for rotation in rotations])
        for append_rotation, column in zip((circuit.rz, circuit.ry), angles.T, strict=True):
            if np.ptp(column):
                basis_parameters.append(Parameter(f"{name_prefix}{len(basis_parameters)}"))
                angle_columns.append(column)
                append_rotation(basis_parameters[-1], qubit)
            elif column[0]:
                append_rotation(column[0], qubit)
    circuit.measure(measurement.qubits, circuit.clbits)
    return (
        circuit,
        tuple(basis_parameters),
        np.reshape(angle_columns, (len(basis_parameters), len(measurement.settings))).T,
    )
