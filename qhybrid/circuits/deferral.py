"""Deferred measurement: a circuit with resets, measurements and conditions, as a unitary circuit.

A condition on a measured bit becomes a control on the qubit that stores the bit. That is the
measured qubit itself unless it is used again, in which case a CNOT copies it to an **ancilla**, an
additional qubit. A reset swaps its qubit with an ancilla.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

from qiskit import QuantumCircuit
from qiskit.circuit import (
    Barrier,
    CircuitInstruction,
    Clbit,
    Delay,
    Gate,
    IfElseOp,
    Instruction,
    Measure,
    Reset,
)
from qiskit.circuit.library import CXGate, Initialize, SwapGate

from qhybrid.circuits.channels import (
    Condition,
    TransferMatrixInstruction,
    condition_channel,
    get_transfer_matrix,
    is_channel,
)
from qhybrid.circuits.conditions import (
    convert_to_expression,
    evaluate_condition,
    find_condition_bits,
)
from qhybrid.errors import InputError

_MAX_CONDITION_BITS = 8

type GateOnQubits = tuple[CircuitInstruction, list[int]]
"""An instruction, and the indices of the qubits to apply it to."""


class WrittenOperation(NamedTuple):
    """An instruction as the user wrote it, to which a noise model refers.

    Attributes:
        instruction: A gate, a channel, a delay, a reset or a mid-circuit measurement.
        qubits: Its indices in the user's circuit. Ancillas have the indices after those.
        gates: The gates that implement it.
        condition: The measured values for which it is applied.
        record_qubit: For a measurement, the qubit that stores its result.
    """

    instruction: CircuitInstruction
    qubits: list[int]
    gates: list[GateOnQubits]
    condition: Condition = ()
    record_qubit: int | None = None


class _FlatInstruction(NamedTuple):
    instruction: CircuitInstruction
    qubits: list[int]
    clbits: list[Clbit]
    condition: dict[int, int]  # The required result of measurements, by their flat index.


class DeferredCircuit:
    """The operations of `circuit`, without final measurements.

    Attributes:
        operations: The operations in order.
        measured_qubits: For each written classical bit, the qubit that stores its final value.
        record_qubits: The qubits that store the bit of a mid-circuit measurement.
        ancilla_count: The number of additional qubits.

    Raises:
        InputError: `circuit` has a loop, a classical variable, or a conditional measurement.
    """

    def __init__(self, circuit: QuantumCircuit) -> None:
        self._qubit_count, self.ancilla_count = circuit.num_qubits, 0
        self._instructions: list[_FlatInstruction] = []
        self._measurement_indices: dict[Clbit, int] = {}
        self._used_qubits: set[int] = set()
        self._flatten_instructions(circuit, range(circuit.num_qubits), circuit.clbits, {})
        self.operations: list[WrittenOperation] = []
        self.record_qubits: set[int] = set()
        qubits_by_measurement = self._defer_instructions()
        self.measured_qubits = {
            bit: qubits_by_measurement[i] for bit, i in self._measurement_indices.items()
        }

    def _flatten_instructions(
        self,
        circuit: QuantumCircuit,
        qubit_indices: Sequence[int],
        clbits: Sequence[Clbit],
        condition: dict[int, int],
    ) -> None:
        outer_bit_map: dict[Any, Any] = dict(
            zip([*circuit.qubits, *circuit.clbits], [*qubit_indices, *clbits], strict=True)
        )
        for instruction in circuit.data:
            qubits, bits = (
                [outer_bit_map[qubit] for qubit in instruction.qubits],
                [outer_bit_map[clbit] for clbit in instruction.clbits],
            )
            if instruction.is_standard_gate():
                self._used_qubits.update(qubits)
                self._instructions.append(_FlatInstruction(instruction, qubits, bits, condition))
                continue
            if isinstance(gate := instruction.operation, Barrier):
                continue
            if isinstance(gate, IfElseOp):
                for body, body_condition in self._expand_branches(gate, outer_bit_map, condition):
                    self._flatten_instructions(body, qubits, bits, body_condition)
                continue
            if isinstance(gate, Measure) and not condition:
                self._measurement_indices[bits[0]] = len(self._instructions)
            elif self._needs_expansion(gate, qubits, bool(condition)):
                self._flatten_instructions(gate.definition, qubits, bits, condition)
                continue
            elif bits or instruction.is_control_flow() or instruction.name == "store":
                raise InputError(
                    f"`{instruction.name}` is not supported"
                    f"{' under a condition' if condition else ''}. "
                    "Of classical bits and control flow, a circuit may use unconditional "
                    "measurements, and `if_test` on measured bits."
                )
            elif not isinstance(gate, Delay):
                self._used_qubits.update(qubits)
            self._instructions.append(_FlatInstruction(instruction, qubits, bits, condition))

    def _needs_expansion(self, gate: Any, qubits: list[int], is_conditional: bool) -> bool:
        if isinstance(gate, Initialize):
            return is_conditional or not self._used_qubits.isdisjoint(qubits)
        if type(gate) is not Instruction or gate.definition is None:
            return is_conditional and type(gate) is Gate and gate.definition is not None
        return is_conditional or gate.num_clbits > 0 or _contains_reset_or_delay(gate.definition)

    def _expand_branches(
        self, gate: IfElseOp, outer_bit_map: dict[Any, Any], condition: dict[int, int]
    ) -> Iterator[tuple[QuantumCircuit, dict[int, int]]]:
        """Yield the branch for each combination of the measured bits in the gate's condition."""
        expression, indices = convert_to_expression(gate.condition), self._measurement_indices
        bits = find_condition_bits(expression)
        indices_by_bit = {
            bit: indices[outer_bit_map[bit]] for bit in bits if outer_bit_map[bit] in indices
        }
        free_indices = [index for index in indices_by_bit.values() if index not in condition]
        if (bit_count := len(free_indices) + len(condition)) > _MAX_CONDITION_BITS:
            raise InputError(
                f"Expected a condition on at most {_MAX_CONDITION_BITS} measured bits, got "
                f"{bit_count}."
            )
        for values in product((0, 1), repeat=len(free_indices)):
            results = condition | dict(zip(free_indices, values, strict=True))
            is_true = evaluate_condition(
                expression, {bit: results[index] for bit, index in indices_by_bit.items()}
            )
            if (body := gate.params[0 if is_true else 1]) is not None:
                yield body, results

    def _defer_instructions(self) -> dict[int, int]:
        """Populate `operations`, and return the qubit that stores the bit of each measurement."""
        tested_indices = {index for entry in self._instructions for index in entry.condition}
        last_gate_indices: dict[int, int] = {}
        last_measurement_indices: dict[int, int] = {}
        for index, (instruction, qubits, bits, _) in enumerate(self._instructions):
            if instruction.is_standard_gate() or not isinstance(instruction.operation, Delay):
                (last_measurement_indices if bits else last_gate_indices).update(
                    dict.fromkeys(qubits, index)
                )
        qubits_by_measurement: dict[int, int] = {}
        used_qubits: set[int] = set()
        for index, (instruction, qubits, bits, results) in enumerate(self._instructions):
            condition = tuple(
                [(qubits_by_measurement[key], value) for key, value in results.items()]
            )
            gates, record_qubit = [], None
            if instruction.is_standard_gate() or not isinstance(
                instruction.operation, Measure | Reset | Delay
            ):
                gates = [apply_condition(instruction, qubits, condition)]
                used_qubits.update(qubits)
            elif bits:
                qubits_by_measurement[index], is_tested = (
                    (qubit := qubits[0]),
                    index in tested_indices,
                )
                if last_gate_indices.get(qubit, -1) > index or (
                    is_tested and last_measurement_indices[qubit] > index
                ):
                    qubits_by_measurement[index] = self._add_ancilla()
                    gates = [(CircuitInstruction(CXGate()), [qubit, qubits_by_measurement[index]])]
                elif not is_tested:
                    continue
                self.record_qubits.add(record_qubit := qubits_by_measurement[index])
            elif instruction.name == "reset" and qubits[0] in used_qubits:
                swap = CircuitInstruction(SwapGate())
                gates = [apply_condition(swap, [*qubits, self._add_ancilla()], condition)]
            self.operations.append(
                WrittenOperation(instruction, qubits, gates, condition, record_qubit)
            )
        return qubits_by_measurement

    def _add_ancilla(self) -> int:
        self.ancilla_count += 1
        return self._qubit_count + self.ancilla_count - 1


def apply_condition(
    instruction: CircuitInstruction, qubits: list[int], condition: Condition
) -> GateOnQubits:
    """Return the gate or channel `instruction` on `qubits`, controlled by `condition`.

    Raises:
        InputError: `instruction` has no controlled form.
    """
    if not condition:
        return instruction, qubits
    gate = instruction.operation
    if is_channel(gate):
        gate = TransferMatrixInstruction(condition_channel(get_transfer_matrix(gate), condition))
    elif hasattr(gate, "control"):
        control_state = sum(value << bit for bit, (_, value) in enumerate(condition))
        gate = gate.control(len(condition), ctrl_state=control_state, annotated=False)
    else:
        raise InputError(
            f"`{instruction.name}` is not a gate, and is not supported under a condition."
        )
    return CircuitInstruction(gate), [*(qubit for qubit, _ in condition), *qubits]


def _contains_reset_or_delay(circuit: QuantumCircuit) -> bool:
    gates = (item.operation for item in circuit.data if not item.is_standard_gate())
    return any(
        isinstance(gate, Reset | Delay | Initialize)
        or (
            type(gate) is Instruction
            and gate.definition
            and _contains_reset_or_delay(gate.definition)
        )
        for gate in gates
    )
