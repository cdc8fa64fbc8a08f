"""A circuit as a function from inputs and weights to outputs."""

from dataclasses import dataclass

from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

from qhybrid.circuits.normalization import NormalizedCircuit
from qhybrid.circuits.readout import Readout


@dataclass(frozen=True, eq=False)
class CircuitFunction:
    """The description of a quantum layer that engines, devices and saved runs all use.

    Attributes:
        circuit: Has no measurements, classical bits or layout. Each of its parameters is in
            `inputs` or in `weights`, either of which may also list unused parameters.
        inputs: The parameters that are bound to a sample's values, in column order.
        weights: The trainable parameters, in the order of the weight vector.
        readout: Maps the final state to the outputs.
        written_circuit: The layout, delays, resets and mid-circuit measurements that `circuit` was
            derived from, or None if there were none.
    """

    circuit: QuantumCircuit
    inputs: tuple[Parameter, ...]
    weights: tuple[Parameter, ...]
    readout: Readout
    written_circuit: NormalizedCircuit | None = None

    def get_written_circuit(self) -> NormalizedCircuit:
        """Return the operations as the user wrote them, to which a noise model refers."""
        written = self.written_circuit
        is_current = written is not None and written.unitary is self.circuit
        return written if written and is_current else NormalizedCircuit(self.circuit)
