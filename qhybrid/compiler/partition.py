"""A compiled circuit as independent subcircuits, for statevector engines."""

from dataclasses import dataclass

import numpy as np

from qhybrid.circuits import Probabilities, Readout
from qhybrid.circuits.readout import PauliTerm
from qhybrid.compiler.circuit import CompiledCircuit
from qhybrid.compiler.cones import LightCone, find_term_cones
from qhybrid.compiler.expressions import ExpressionBuilder, ExpressionTable
from qhybrid.compiler.frame import Subcircuit, build_subcircuit


@dataclass(frozen=True, eq=False)
class CircuitPartition:
    """Subcircuits whose outputs sum to a circuit's outputs. Probabilities have exactly one.

    Attributes:
        expressions: The circuit's table, extended by the initial amplitudes and with `is_angle`.
        cones: The gates of each subcircuit.
        subcircuits: The operations of each cone.
        readout: The circuit's readout.
    """

    expressions: ExpressionTable
    cones: tuple[LightCone, ...]
    subcircuits: tuple[Subcircuit, ...]
    readout: Readout

    @property
    def state_bits(self) -> int:
        """The base-2 logarithm of the row count of the largest state."""
        return max(subcircuit.state_bits for subcircuit in self.subcircuits)

    def compute_bins(self) -> np.ndarray | None:
        """Return the output index of each row, (2**state_bits,), or None for expectation values."""
        if not isinstance(self.readout, Probabilities):
            return None
        return self.readout.bins[self.subcircuits[0].compute_outcomes(self.readout.qubits)]


def partition_circuit(circuit: CompiledCircuit, cone_overhead: int) -> CircuitPartition:
    """Split a circuit into light cones where that is cheaper, and apply the CNOT frame to each.

    Nothing of the size of a state is allocated, so an engine can check its memory afterward.

    Args:
        circuit: A circuit without noise channels.
        cone_overhead: The engine's fixed cost for one cone, in row visits.

    Returns:
        The subcircuits and their expressions.

    Raises:
        InputError: `circuit` has a noise channel.
    """
    readout = circuit.readout
    if isinstance(readout, Probabilities):
        parity = PauliTerm(dict.fromkeys(readout.qubits, "Z"), 0, 1.0)
        cones = [find_term_cones(circuit, [parity], cone_overhead)[0]._replace(terms=())]
    else:
        cones = find_term_cones(circuit, readout.terms, cone_overhead)
    builder = ExpressionBuilder.from_table(circuit.expressions)
    subcircuits = tuple(build_subcircuit(cone, builder) for cone in cones)
    angle_slots = {
        slot
        for subcircuit in subcircuits
        for operation in subcircuit.operations
        for _, slot, _ in operation.rotations
    }
    return CircuitPartition(builder.build_table(angle_slots), tuple(cones), subcircuits, readout)
