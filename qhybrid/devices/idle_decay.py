"""Relaxation of a device's qubits while they are idle during the gates of other qubits."""

from collections import defaultdict

from qiskit import QuantumCircuit
from qiskit.circuit import Clbit, Instruction

from qhybrid.circuits.channels import TransferMatrixInstruction
from qhybrid.devices.calibration import Device
from qhybrid.devices.noise import build_idle_channel


def insert_idle_decay(circuit: QuantumCircuit, device: Device) -> QuantumCircuit:
    """Return a transpiled `circuit` with a channel for each idle interval between two operations.

    Each gate starts as late as possible, and all measurements start together, as on IBM's devices.
    """
    qubit_indices = {qubit: index for index, qubit in enumerate(circuit.qubits)}
    # For each qubit, the seconds from the start of its next operation to the measurements.
    start_times: dict[int, float] = defaultdict(float)
    reversed_instructions: list[tuple[Instruction, list[int], list[Clbit]]] = []
    for instruction in reversed(circuit.data):
        qubits = [qubit_indices[qubit] for qubit in instruction.qubits]
        if instruction.name not in ("measure", "barrier", "delay"):
            end_time = max(start_times[qubit] for qubit in qubits)
            for qubit in qubits:
                if (idle_time := end_time - start_times[qubit]) > 1e-12:
                    channel = TransferMatrixInstruction(
                        build_idle_channel(device, qubit, idle_time)
                    )
                    reversed_instructions.append((channel, [qubit], []))
                start_times[qubit] = (
                    end_time + device.require_operation(instruction.name, qubits).duration
                )
        reversed_instructions.append((instruction.operation, qubits, list(instruction.clbits)))
    noisy_circuit = circuit.copy_empty_like()
    for arguments in reversed(reversed_instructions):
        noisy_circuit.append(*arguments, copy=False)
    return noisy_circuit
