"""A user's circuit without its layout, its idle qubits and its classical bits."""

from collections.abc import Iterable

from qiskit import QuantumCircuit
from qiskit.quantum_info import SparsePauliOp

from qhybrid.circuits.custom_gates import disambiguate_custom_gates
from qhybrid.circuits.deferral import DeferredCircuit, GateOnQubits
from qhybrid.circuits.qiskit_adapter import append_unchecked
from qhybrid.errors import InputError


class NormalizedCircuit:
    """A circuit's gates and measurements, reindexed so that logical qubit i ends on wire i.

    Attributes:
        deferred: The operations, on the qubit indices of the user's circuit.
        logical_qubit_count: The number of qubits before transpilation.
        wire_indices: The wire of each of those indices that is in use.
        unitary: The most recent result of `build_unitary`.
    """

    def __init__(self, circuit: QuantumCircuit) -> None:
        if not isinstance(circuit, QuantumCircuit):
            raise InputError(f"Expected a QuantumCircuit, got {type(circuit).__name__}.")
        self._name, self._qubit_count = circuit.name, circuit.num_qubits
        self._clbits, self._registers = list(circuit.clbits), list(circuit.cregs)
        layout = circuit.layout
        final_indices = layout.final_index_layout() if layout else range(circuit.num_qubits)
        self.logical_qubit_count = len(final_indices)
        self.wire_indices = {
            qubit: logical_index for logical_index, qubit in enumerate(final_indices)
        }
        self.deferred, self.unitary = DeferredCircuit(circuit), None
        for operation in self.deferred.operations:
            for _, qubits in operation.gates:
                for qubit in qubits:
                    self.assign_wire(qubit)

    @property
    def is_rewritten(self) -> bool:
        """Whether a noise model needs more information than the unitary circuit has."""
        return any(wire != qubit for qubit, wire in self.wire_indices.items()) or any(
            not operation.gates or operation.gates[0][0] is not operation.instruction
            for operation in self.deferred.operations
        )

    def assign_wire(self, physical_qubit: int) -> int:
        """Return the wire index of `physical_qubit`, allocating the next one on first use."""
        return self.wire_indices.setdefault(physical_qubit, len(self.wire_indices))

    def build_unitary(self) -> QuantumCircuit:
        """Return the gates as a circuit, without measurements or a device's idle qubits."""
        gates = (gate for operation in self.deferred.operations for gate in operation.gates)
        self.unitary = self.build_circuit(gates)
        return self.unitary

    def build_circuit(self, gates: Iterable[GateOnQubits]) -> QuantumCircuit:
        """Return a circuit on the wires, of `gates` on the qubits of `wire_indices`."""
        circuit = QuantumCircuit(len(self.wire_indices), name=self._name)
        wires = dict(zip(self.wire_indices, circuit.qubits, strict=True))
        for instruction, qubits in gates:
            append_unchecked(circuit, instruction.replace(qubits=[wires[q] for q in qubits]))
        return disambiguate_custom_gates(circuit).copy()

    def map_terms(self, observable: SparsePauliOp) -> list[tuple[str, list[int], float]]:
        """Return the sparse list of `observable`, with wire indices instead of qubits.

        Raises:
            InputError: The width of `observable` is neither the logical nor the physical qubit
                count.
        """
        is_physical = observable.num_qubits == self._qubit_count
        if not is_physical and observable.num_qubits != self.logical_qubit_count:
            raise InputError(
                f"Expected observables on {self.logical_qubit_count} qubits, got one on "
                f"{observable.num_qubits}."
            )
        measured_wires = {self.wire_indices.get(qubit) for qubit in self.deferred.record_qubits}
        terms = []
        for letters, qubits, coefficient in observable.to_sparse_list():
            wires = [self.assign_wire(qubit) for qubit in qubits] if is_physical else qubits
            # X and Y have expectation 0 after a measurement, but not in the deferred circuit.
            pairs = zip(letters, wires, strict=True)
            is_zero = any(letter != "Z" and wire in measured_wires for letter, wire in pairs)
            terms.append(("", [], 0.0) if is_zero else (letters, wires, coefficient.real))
        return terms

    def map_measured_bits(self) -> dict[int, int]:
        """Return the wire index for each bit of the measured integer."""
        measured_qubits, clbits = self.deferred.measured_qubits, self._clbits
        # `measure_all` adds a new register, even if the circuit already has one.
        for register in self._registers:
            if register.name == "meas" and any(bit in measured_qubits for bit in register):
                clbits = list(register)
        bits = {
            index: measured_qubits[bit]
            for index, bit in enumerate(clbits)
            if bit in measured_qubits
        }
        if not bits or bits == {qubit: qubit for qubit in range(self._qubit_count)}:
            return {qubit: qubit for qubit in range(self.logical_qubit_count)}
        return {bit: self.assign_wire(physical_qubit) for bit, physical_qubit in bits.items()}
