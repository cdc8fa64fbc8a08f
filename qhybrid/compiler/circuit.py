"""The compiled circuit: the immutable input of every engine."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from qhybrid.circuits import CircuitFunction, Readout
from qhybrid.compiler.expressions import ExpressionTable

# Kinds of gate. The first three also identify the axis of a rotation.
RX, RY, RZ, P, NOT = range(5)

type Controls = tuple[tuple[int, int], ...]
"""Pairs of a control qubit and the value, 0 or 1, on which the gate is conditioned."""


class Gate(NamedTuple):
    """RX, RY, RZ, P or NOT on `target`, with any number of controls. NOT has no `angle_slot`."""

    kind: int
    target: int
    controls: Controls = ()
    angle_slot: int = -1


class Channel(NamedTuple):
    """A noise channel on a few qubits, which may include a constant gate.

    `transfer_matrix` is its real Pauli transfer matrix, (4**n, 4**n), in the order I, X, Y, Z.
    The index of the first qubit varies slowest.
    """

    qubits: tuple[int, ...]
    transfer_matrix: np.ndarray


class AmplitudeLoad(NamedTuple):
    """The initial state of `qubits`, as the slots of its 2**len(qubits) real amplitudes."""

    qubits: tuple[int, ...]
    amplitude_slots: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class CompiledCircuit:
    """A function from inputs and weights to outputs, independent of any engine or processor.

    Attributes:
        input_count: The number of inputs of a sample.
        weight_count: The number of weights.
        expressions: The definition of each slot that `loads` and `instructions` refer to.
        loads: The qubits that do not start in |0⟩.
        instructions: Gates and noise channels, in circuit order.
        readout: The outputs.
        readout_channels: One-qubit channels between a qubit's basis rotation and its measurement.
        source: The function that `compile_circuit` was given, or None for a derived circuit.
    """

    input_count: int
    weight_count: int
    expressions: ExpressionTable
    loads: tuple[AmplitudeLoad, ...]
    instructions: tuple[Gate | Channel, ...]
    readout: Readout
    readout_channels: tuple[Channel, ...] = ()
    source: CircuitFunction | None = None

    @property
    def has_noise(self) -> bool:
        """Whether the circuit has a noise channel or a readout error."""
        return bool(self.readout_channels) or Channel in map(type, self.instructions)

    def convert_weights_to_inputs(self) -> CompiledCircuit:
        """Return the same circuit without weights: each sample's inputs end with their values."""
        return replace(
            self,
            input_count=self.input_count + self.weight_count,
            weight_count=0,
            expressions=self.expressions.convert_weights_to_inputs(),
            source=None,
        )
