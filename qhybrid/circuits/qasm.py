"""Parsing of OpenQASM 2 and 3, within the size limits."""

import re

from openqasm3.parser import parse_version
from qiskit import QuantumCircuit, qasm2
from qiskit.circuit.library import IGate

from qhybrid.circuits.openqasm_parser_adapter import parse_syntax_tree
from qhybrid.circuits.qasm_importer_adapter import convert_program
from qhybrid.circuits.qasm_limits import check_qasm2_size, check_qasm3_size

# Qiskit expands `u0(n)` to n identity gates.
_IDLE_GATE = qasm2.CustomInstruction("u0", 1, 1, lambda _: IGate(), builtin=True)


def parse_qasm(source: str) -> QuantumCircuit:
    """Return the circuit in `source`. The message of any exception describes the error."""
    if not source.strip():
        raise ValueError("it is empty")
    if (parse_version(source) or (3,))[0] == 2:
        check_qasm2_size(code := re.sub("//.*", "", source))
        # Qiskit's extra gates would replace the file's definitions of the same names.
        defined_names = re.findall(r"\bgate\s+(\w+)", code)
        legacy_instructions = [
            _IDLE_GATE if gate.name == _IDLE_GATE.name else gate
            for gate in qasm2.LEGACY_CUSTOM_INSTRUCTIONS
            if gate.name not in defined_names
        ]
        return qasm2.loads(source, include_path=(), custom_instructions=legacy_instructions)
    check_qasm3_size(program := parse_syntax_tree(source))
    circuit = convert_program(program)
    return _remove_idle_qubits(circuit) if circuit.layout else circuit


def _remove_idle_qubits(physical_circuit: QuantumCircuit) -> QuantumCircuit:
    """Remove unused qubits, since a file on physical qubits, such as $3, records no layout."""
    instructions = [
        instruction for instruction in physical_circuit.data if instruction.name != "barrier"
    ]
    used_qubits = {qubit for instruction in instructions for qubit in instruction.qubits}
    qubits = [qubit for qubit in physical_circuit.qubits if qubit in used_qubits]
    circuit = QuantumCircuit(qubits, physical_circuit.clbits, *physical_circuit.cregs)
    for instruction in instructions:
        circuit.append(instruction)
    return circuit
