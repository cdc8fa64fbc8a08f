"""Lowering of any unitary Qiskit circuit to five kinds of gate with any number of controls."""

from math import pi
from typing import Any

from qiskit import QuantumCircuit, transpile
from qiskit.circuit import CircuitInstruction, ControlledGate, Delay, Reset
from qiskit.circuit.library import Initialize, PermutationGate, UnitaryGate
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Clifford

from qhybrid.circuits import CircuitFunction
from qhybrid.circuits.channels import get_transfer_matrix, is_channel
from qhybrid.circuits.custom_gates import AMPLITUDE_ENCODING
from qhybrid.circuits.evolution import synthesize_exact_evolution
from qhybrid.compiler.circuit import (
    NOT,
    RX,
    RY,
    RZ,
    AmplitudeLoad,
    Channel,
    CompiledCircuit,
    Controls,
    Gate,
    P,
)
from qhybrid.compiler.expressions import ExpressionBuilder
from qhybrid.errors import InputError

_ROTATION_KINDS = {"rx": RX, "ry": RY, "rz": RZ, "p": P, "u1": P}
_PHASE_ANGLES = {"z": pi, "s": pi / 2, "sdg": -pi / 2, "t": pi / 4, "tdg": -pi / 4}


def compile_circuit(function: CircuitFunction) -> CompiledCircuit:
    """Compile a circuit for any engine.

    Args:
        function: The Qiskit circuit, the order of its parameters, and its readout.

    Returns:
        An immutable circuit of RX, RY, RZ, P, NOT and channels, equal up to a global phase.

    Raises:
        InputError: The circuit is not unitary, a gate has no decomposition, or an angle is not a
            finite real expression of the function's parameters.
    """
    counts = len(function.inputs), len(function.weights)
    lowering = _Lowering(ExpressionBuilder(*counts, function.inputs + function.weights))
    lowering.add_circuit(function.circuit, list(range(function.circuit.num_qubits)), ())
    return CompiledCircuit(
        *counts,
        lowering.builder.build_table(),
        tuple(lowering.loads),
        tuple(lowering.gates),
        function.readout,
        source=function,
    )


class _Lowering:
    def __init__(self, builder: ExpressionBuilder) -> None:
        self.builder = builder
        self.gates: list[Gate | Channel] = []
        self.loads: list[AmplitudeLoad] = []
        # The qubits that the loads and the first `_scanned_count` gates act on.
        self._used_qubits: set[int] = set()
        self._scanned_count = 0

    def add_circuit(self, circuit: QuantumCircuit, qubits: list[int], controls: Controls) -> None:
        self._add_global_phase(circuit.global_phase, controls)
        indices = dict(zip(circuit.qubits, qubits, strict=True))
        for item in circuit.data:
            self._add_instruction(item, [indices[qubit] for qubit in item.qubits], controls)

    def _add_instruction(
        self, item: CircuitInstruction, qubits: list[int], controls: Controls
    ) -> None:
        # Only a standard gate is identified by its name: a custom gate may be called "rx".
        if item.is_standard_gate():
            if (name := item.name) == "cx":
                return self.gates.append(Gate(NOT, qubits[1], (*controls, (qubits[0], 1))))
            if self._add_native_gate(name, item.params, qubits, controls):
                return None
        gate = item.operation
        if item.is_directive() or isinstance(gate, Delay):
            return None
        if is_channel(gate) and not controls:
            return self.gates.append(Channel(tuple(qubits), get_transfer_matrix(gate)))
        if isinstance(gate, Reset) or gate.num_clbits or item.is_control_flow():
            raise InputError(
                f"`{gate.name}` is not supported inside a circuit: only unitary circuits have "
                "adjoint gradients."
            )
        if gate.name == AMPLITUDE_ENCODING and item.is_parameterized():
            self._require_unused_qubits(qubits)
            slots = [self.builder.add_expression(value) for value in item.params]
            normalized = self.builder.add_normalized_vector(slots)
            self._used_qubits.update(qubits)
            return self.loads.append(AmplitudeLoad(tuple(qubits), tuple(normalized)))
        if isinstance(gate, Initialize):
            self._require_unused_qubits(qubits)
            return self._add_instruction(gate.definition.data[-1], qubits, controls)
        if isinstance(gate, ControlledGate) and gate.num_qubits == gate.num_ctrl_qubits + 1:
            base = CircuitInstruction(gate.base_gate)
            # CU, and any gate derived from it, has a phase that appears only in its definition.
            if base.is_standard_gate() and base.name != "u":
                gate_controls = [
                    (q, gate.ctrl_state >> bit & 1) for bit, q in enumerate(qubits[:-1])
                ]
                bound_gate = base.replace(params=gate.params)
                return self._add_instruction(bound_gate, qubits[-1:], (*controls, *gate_controls))
        return self.add_circuit(_decompose_gate(gate), qubits, controls)

    def _add_native_gate(
        self, name: str, angles: list[Any], qubits: list[int], controls: Controls
    ) -> bool:
        """Add a standard gate that has a direct lowering, and return whether `name` has one."""
        sequence: list[tuple[int, Any]]
        if name in _ROTATION_KINDS:
            sequence = [(_ROTATION_KINDS[name], angles[0])]
        elif name in _PHASE_ANGLES:
            sequence = [(P, _PHASE_ANGLES[name])]
        elif name == "x":
            sequence = [(NOT, None)]
        elif name == "h":
            sequence = [(RY, pi / 2), (NOT, None)]
        elif name in ("u", "u3"):
            sequence = [(P, angles[2]), (RY, angles[0]), (P, angles[1])]
        elif name == "id":
            sequence = []
        elif name == "global_phase":
            sequence = []
            self._add_global_phase(angles[0], controls)
        else:
            return False
        for kind, angle in sequence:
            if kind == NOT:
                self.gates.append(Gate(NOT, qubits[0], controls))
            elif not _is_zero(angle):
                angle_slot = self.builder.add_expression(angle)
                self.gates.append(Gate(kind, qubits[0], controls, angle_slot))
        return True

    def _add_global_phase(self, angle: Any, controls: Controls) -> None:
        """Add a controlled global phase as a phase gate on the last control."""
        if controls and not _is_zero(angle):
            qubit, value = controls[-1]
            flips = [] if value else [Gate(NOT, qubit)]
            phase = Gate(P, qubit, controls[:-1], self.builder.add_expression(angle))
            self.gates += [*flips, phase, *flips]

    def _require_unused_qubits(self, qubits: list[int]) -> None:
        for gate in self.gates[self._scanned_count :]:
            if isinstance(gate, Channel):
                self._used_qubits.update(gate.qubits)
            else:
                self._used_qubits.update(qubit for qubit, _ in ((gate.target, 0), *gate.controls))
        self._scanned_count = len(self.gates)
        if self._used_qubits.intersection(qubits):
            raise InputError(
                "Amplitude encoding and `initialize` must be applied before any other gate on "
                "their qubits: later they would need a reset, which is not unitary."
            )


def _is_zero(angle: Any) -> bool:
    return isinstance(angle, (float, int)) and angle == 0


def _decompose_gate(gate: Any) -> QuantumCircuit:
    """Return Qiskit's decomposition of `gate` into simpler gates."""
    try:
        if (evolution := synthesize_exact_evolution(gate)) is not None:
            return evolution
        if getattr(gate, "definition", None) is not None:
            return gate.definition
        has_synthesis = isinstance(gate, Clifford | PermutationGate)
        if hasattr(gate, "__array__") and not has_synthesis and not gate.is_parameterized():
            return UnitaryGate(gate.to_matrix()).definition
        circuit = QuantumCircuit(gate.num_qubits)
        circuit.append(gate, circuit.qubits)
        return transpile(
            circuit, basis_gates=["u", "cx"], optimization_level=0, qubits_initially_zero=False
        )
    except QiskitError as error:
        raise InputError(
            f"The gate `{gate.name}` cannot be decomposed into standard gates: {error.message}"
        ) from error
