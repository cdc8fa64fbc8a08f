"""Limits on the size of a circuit from a file, which can exceed the file size by expansion."""

from qiskit import QuantumCircuit
from qiskit.circuit import AnnotatedOperation, ControlModifier, Operation, PowerModifier
from qiskit.circuit.library import PauliEvolutionGate, QFTGate

from qhybrid.circuits.custom_gates import is_custom_gate
from qhybrid.circuits.qiskit_adapter import read_qpy_bit_counts

MAX_BITS = 10_000  # For qubits, and separately for classical bits.
MAX_GATES = 1_000_000  # After definitions, modifiers and register operands are expanded.
MAX_NESTING_DEPTH = 100  # The limit for nested gate definitions.
GATES_PER_CONTROL = 8  # An estimate of the factor by which one control multiplies a gate count.


def check_bit_count(bit_count: int, kind: str) -> None:
    """Raise `ValueError` above `MAX_BITS`. `kind` is "qubits" or "classical bits"."""
    if bit_count > MAX_BITS:
        raise ValueError(
            f"it has at least {bit_count:,} {kind}, and the limit is {MAX_BITS:,}. Declare only "
            "those that it uses"
        )


def check_expansion(gate_count: float, nesting_depth: int = 0) -> None:
    """Raise `ValueError` above `MAX_GATES` or `MAX_NESTING_DEPTH`."""
    if gate_count > MAX_GATES:
        raise ValueError(
            f"it expands to an estimated {gate_count:,.0f} gates or more, and the limit is "
            f"{MAX_GATES:,}. Use a smaller circuit, or build it in Python for QuantumLayer"
        )
    if nesting_depth > MAX_NESTING_DEPTH:
        raise ValueError(
            f"its gate definitions are nested deeper than the limit of {MAX_NESTING_DEPTH}. "
            "Decompose them before saving"
        )


def check_qpy_header(content: bytes) -> None:
    """Check the first circuit's declared width before Qiskit allocates its bits.

    A truncated file, or one of another format, passes, and the loader reports it.
    """
    if bit_counts := read_qpy_bit_counts(content):
        qubit_count, clbit_count = bit_counts
        check_bit_count(qubit_count, "qubits")
        check_bit_count(clbit_count, "classical bits")


def check_circuit_size(circuit: QuantumCircuit, nesting_depth: int = 0) -> float:
    """Return the estimated gate count after expansion, without synthesizing any library gate.

    Raises:
        ValueError: As soon as the count or the nesting depth exceeds its limit.
    """
    gate_count = 0.0
    for instruction in circuit.data:
        gate_count += (
            1
            if instruction.is_standard_gate()
            else _count_gates(instruction.operation, nesting_depth)
        )
        check_expansion(gate_count, nesting_depth)
    return gate_count


def _count_gates(gate: Operation, nesting_depth: int) -> float:
    if isinstance(gate, AnnotatedOperation):
        gate_count = _count_gates(gate.base_op, nesting_depth)
        for modifier in gate.modifiers:
            if isinstance(modifier, ControlModifier):
                gate_count *= GATES_PER_CONTROL * modifier.num_ctrl_qubits
            elif isinstance(modifier, PowerModifier):
                gate_count *= max(abs(modifier.power), 1)
        return gate_count
    if isinstance(gate, QFTGate):
        return gate.num_qubits * (gate.num_qubits + 2) / 2
    if isinstance(gate, PauliEvolutionGate):
        operators = gate.operator if isinstance(gate.operator, list) else [gate.operator]
        terms = [term for operator in operators for term in operator.to_sparse_list()]
        # Each projector of a `SparseObservable` doubles the number of Pauli strings.
        return sum(
            2 * len(letters) << sum(letter not in "XYZ" for letter in letters)
            for letters, _, _ in terms
        )
    if is_custom_gate(gate) and gate.definition is not None:
        return 1 + check_circuit_size(gate.definition, nesting_depth + 1)
    return max(gate.num_qubits, 1)
