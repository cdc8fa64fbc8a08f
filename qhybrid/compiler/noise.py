"""Compilation of a transpiled circuit together with its noise."""

from collections.abc import Callable, Mapping

import numpy as np
from qiskit import QuantumCircuit

from qhybrid.circuits import Expectations
from qhybrid.circuits.channels import build_readout_matrix
from qhybrid.circuits.readout import SparseObservables
from qhybrid.compiler.circuit import RZ, Channel, CompiledCircuit, Gate
from qhybrid.compiler.expressions import ExpressionBuilder

type ChannelLookup = Callable[[str, tuple[int, ...]], np.ndarray]
"""Maps a constant gate's name and qubits to the Pauli transfer matrix of the gate and its noise."""


def compile_noisy_circuit(
    circuit: QuantumCircuit,
    get_channel: ChannelLookup,
    readout_error_rates: Mapping[int, float],
    builder: ExpressionBuilder | None = None,
) -> CompiledCircuit:
    """Compile a circuit in a device's instruction set, with a noise channel for each gate.

    Args:
        circuit: RZ gates, constant gates on one or two qubits, channels and final measurements.
        get_channel: Replaces each gate except RZ, which is noiseless on a device.
        readout_error_rates: The bit-flip probability of each measured qubit, in bit order.
        builder: Defines the circuit's parameters, if they are not the inputs.

    Returns:
        A circuit whose inputs are `circuit.parameters`, and whose output k is Z on the k-th qubit
        of `readout_error_rates`.
    """
    builder = builder or ExpressionBuilder(circuit.num_parameters, 0, circuit.parameters)
    qubit_indices = {qubit: index for index, qubit in enumerate(circuit.qubits)}
    channels: dict[tuple[str, tuple[int, ...]], Channel] = {}
    instructions: list[Gate | Channel] = []
    for instruction in circuit.data:
        if (name := instruction.name) in ("barrier", "measure"):
            continue
        qubits = tuple([qubit_indices[qubit] for qubit in instruction.qubits])
        if name == "rz":
            angle_slot = builder.add_expression(instruction.params[0])
            instructions.append(Gate(RZ, qubits[0], (), angle_slot))
        elif name == "transfer_matrix":
            instructions.append(Channel(qubits, instruction.operation.transfer_matrix))
        else:
            if (name, qubits) not in channels:
                channels[name, qubits] = Channel(qubits, get_channel(name, qubits))
            instructions.append(channels[name, qubits])
    observables = [[("Z", [qubit], 1.0)] for qubit in readout_error_rates]
    return CompiledCircuit(
        circuit.num_parameters,
        0,
        builder.build_table(),
        (),
        tuple(instructions),
        Expectations(SparseObservables(observables, circuit.num_qubits)),
        tuple(
            Channel((qubit,), build_readout_matrix(rate, rate))
            for qubit, rate in readout_error_rates.items()
            if rate
        ),
    )
