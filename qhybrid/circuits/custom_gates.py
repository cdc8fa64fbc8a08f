"""Expansion of the gates that a transpiler would misinterpret.

A transpiler approximates an evolution gate by a product formula. It also identifies gates by name,
so it would replace a user-defined gate named `rxx` with the standard one.
"""

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import AnnotatedOperation, Instruction, Operation
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Operator

from qhybrid.circuits.evolution import synthesize_exact_evolution
from qhybrid.circuits.qiskit_adapter import append_unchecked

# The name of the instruction in Qiskit Machine Learning's `raw_feature_vector`.
AMPLITUDE_ENCODING = "ParameterizedInitialize"
_STANDARD_GATES = get_standard_gate_name_mapping()


def disambiguate_custom_gates(
    circuit: QuantumCircuit, *, is_controlled: bool = False
) -> QuantumCircuit:
    """Expand evolution gates and ambiguous custom gates. Return `circuit` if it has none.

    A custom gate that equals the standard gate of the same name up to a global phase is preserved,
    unless `is_controlled`, which makes that phase observable.
    """
    expanded, is_changed = circuit.copy_empty_like(), False
    for instruction in circuit.data:
        if (
            instruction.is_standard_gate()
            or (expansion := _expand_gate(instruction.operation, is_controlled)) is None
        ):
            append_unchecked(expanded, instruction)
        else:
            expanded.compose(expansion, instruction.qubits, instruction.clbits, inplace=True)
            is_changed = True
    return expanded if is_changed else circuit


def _expand_gate(gate: Operation, is_controlled: bool) -> QuantumCircuit | None:
    """Return a circuit to substitute for `gate`, or None if `gate` is unambiguous."""
    if isinstance(gate, AnnotatedOperation):
        base_circuit = QuantumCircuit(gate.base_op.num_qubits)
        base_circuit.append(gate.base_op, base_circuit.qubits)
        if (
            expanded := disambiguate_custom_gates(base_circuit, is_controlled=True)
        ) is base_circuit:
            return None
        circuit = QuantumCircuit(gate.num_qubits)
        circuit.append(AnnotatedOperation(expanded.to_gate(), gate.modifiers), circuit.qubits)
        return circuit
    if (evolution := synthesize_exact_evolution(gate)) is not None:
        return evolution
    if not is_custom_gate(gate) or gate.definition is None:
        return None
    circuit = disambiguate_custom_gates(gate.definition, is_controlled=is_controlled)
    if circuit is not gate.definition or gate.name == "permutation":
        return circuit
    return (
        circuit
        if gate.name in _STANDARD_GATES and (is_controlled or not _equals_standard_gate(gate))
        else None
    )


def _equals_standard_gate(gate: Instruction) -> bool:
    """Whether `gate`, such as an exported `rzz`, equals its standard gate at random angles."""
    standard_gate = _STANDARD_GATES[gate.name]
    if (gate.num_qubits, len(gate.params)) != (standard_gate.num_qubits, len(standard_gate.params)):
        return False
    residual = gate.definition.copy()
    try:
        residual.append(standard_gate.base_class(*gate.params).inverse(), residual.qubits)
        angles = np.random.default_rng(0).uniform(0.2, 0.9, residual.num_parameters)
        return bool(Operator(residual.assign_parameters(angles)).equiv(np.eye(2**gate.num_qubits)))
    except QiskitError:
        return False


def is_custom_gate(gate: Operation) -> bool:
    """Whether `gate` is defined by the user, and not by the Qiskit circuit library."""
    if not isinstance(gate, Instruction) or gate.name == AMPLITUDE_ENCODING:
        return False
    return not gate.base_class.__module__.startswith("qiskit.circuit.library")
