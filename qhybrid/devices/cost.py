"""The cost of a transpiled circuit on a device: errors, duration and control instructions."""

import math
from collections import Counter
from collections.abc import Iterator

from qiskit import QuantumCircuit
from qiskit.utils import apply_prefix

from qhybrid.devices.calibration import Device

# Upper bounds on the instructions of IBM's control electronics, per qubit and operation.
_CONTROL_INSTRUCTION_COUNTS = {"rz": 1, "delay": 1, "sx": 2, "x": 2, "measure": 10, "reset": 17}
_TWO_QUBIT_CONTROL_COUNT, _INITIAL_CONTROL_COUNT = 5, 50
# In records of real jobs, a shot lasts 4 to 7 µs longer than its delay, circuit and reset.
_SHOT_OVERHEAD_SECONDS = 7e-6


def iterate_instructions(circuit: QuantumCircuit) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Yield the name and the qubit indices of each instruction, except barriers."""
    indices = {qubit: index for index, qubit in enumerate(circuit.qubits)}
    for instruction in circuit.data:
        if instruction.name != "barrier":
            yield instruction.name, tuple(indices[qubit] for qubit in instruction.qubits)


def find_active_qubits(circuit: QuantumCircuit) -> list[int]:
    """Return the sorted indices of the qubits on which an instruction acts, ignoring barriers."""
    return sorted({qubit for _, qubits in iterate_instructions(circuit) for qubit in qubits})


def find_measured_qubits(circuit: QuantumCircuit) -> list[int]:
    """Return the qubit that is measured into each classical bit, skipping unused bits."""
    qubits_by_bit = {
        instruction.clbits[0]: instruction.qubits[0]
        for instruction in circuit.data
        if instruction.name == "measure"
    }
    return [
        circuit.find_bit(qubits_by_bit[bit]).index for bit in circuit.clbits if bit in qubits_by_bit
    ]


def compute_error_budget(circuit: QuantumCircuit, device: Device) -> dict[str, float]:
    """Return the probability of at least one error per shot, for each kind of instruction."""
    success_probabilities = {"two_qubit_gates": 1.0, "one_qubit_gates": 1.0, "readout": 1.0}
    for (name, qubits), count in Counter(iterate_instructions(circuit)).items():
        if operation := device.get_operation(name, qubits):
            kind = "two_qubit_gates" if len(qubits) == 2 else "one_qubit_gates"
            success_probabilities["readout" if name == "measure" else kind] *= (
                1 - operation.error
            ) ** count
    return {kind: 1 - probability for kind, probability in success_probabilities.items()}


def compute_expected_error(circuit: QuantumCircuit, device: Device) -> float:
    """Return the probability of at least one error per shot."""
    return 1 - math.prod(
        1 - probability for probability in compute_error_budget(circuit, device).values()
    )


def compute_duration(circuit: QuantumCircuit, device: Device) -> float:
    """Return the seconds from the first gate to the end of the last measurement."""
    end_times = dict.fromkeys(circuit.qubits, 0.0)
    for instruction in circuit.data:
        qubits = (circuit.find_bit(qubit).index for qubit in instruction.qubits)
        operation = device.get_operation(instruction.name, qubits)
        seconds = operation.duration if operation else 0.0
        if instruction.name == "delay":
            delay, unit = instruction.params[0], instruction.operation.unit
            seconds = delay * (device.dt or 0) if unit == "dt" else apply_prefix(delay, unit)
        end_time = max(end_times[qubit] for qubit in instruction.qubits) + seconds
        end_times.update(dict.fromkeys(instruction.qubits, end_time))
    return max(end_times.values())


def compute_shot_duration(circuit: QuantumCircuit, device: Device) -> float:
    """Return the seconds per shot: repetition delay, circuit, reset and overhead.

    The measurement duration substitutes for a reset duration that IBM does not publish.
    """
    resets = (
        device.get_operation("reset", [qubit]) or device.get_operation("measure", [qubit])
        for qubit in find_measured_qubits(circuit)
    )
    reset_seconds = max(operation.duration for operation in resets if operation)
    return (
        device.repetition_delay
        + compute_duration(circuit, device)
        + reset_seconds
        + _SHOT_OVERHEAD_SECONDS
    )


def count_control_instructions(circuit: QuantumCircuit) -> int:
    """Return the maximum, over qubits, of the control instruction count of one parameter set."""
    counts: Counter[int] = Counter()
    for name, qubits in iterate_instructions(circuit):
        for qubit in qubits:
            counts[qubit] += _CONTROL_INSTRUCTION_COUNTS.get(name, _TWO_QUBIT_CONTROL_COUNT)
    return _INITIAL_CONTROL_COUNT + max(counts.values())
