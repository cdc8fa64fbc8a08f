"""Exact circuits for time evolution.

Qiskit defines the matrix of an evolution gate as exp(-i t H), but decomposes it by a product
formula, which is a different unitary unless the terms of H commute.
"""

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Operation
from qiskit.circuit.library import HamiltonianGate, PauliEvolutionGate, UnitaryGate
from qiskit.quantum_info import SparseObservable, SparsePauliOp

from qhybrid.errors import InputError

# The change to the eigenbasis takes about 4**qubits gates.
_MAX_QUBIT_COUNT = 8


def synthesize_exact_evolution(gate: Operation) -> QuantumCircuit | None:
    """Return a circuit equal to an evolution gate's matrix, or None for any other gate.

    Raises:
        InputError: Terms that do not commute act on more than `_MAX_QUBIT_COUNT` qubits.
    """
    if isinstance(gate, HamiltonianGate):
        hamiltonian, time = SparsePauliOp.from_operator(gate.params[0], 0, 0), gate.params[1]
    elif isinstance(gate, PauliEvolutionGate):
        operators = gate.operator if isinstance(gate.operator, list) else [gate.operator]
        hamiltonian, time = (
            SparsePauliOp.sum([_to_sparse_pauli_op(operator) for operator in operators]),
            gate.time,
        )
    else:
        return None

    circuit = QuantumCircuit(gate.num_qubits)
    paulis = hamiltonian.paulis
    if all(paulis.commutes(pauli).all() for pauli in paulis):
        return PauliEvolutionGate(hamiltonian, time).definition

    qubits = np.flatnonzero((paulis.x | paulis.z).any(axis=0)).tolist()
    if len(qubits) > _MAX_QUBIT_COUNT:
        raise InputError(
            f"Exact evolution under terms that do not commute is limited to {_MAX_QUBIT_COUNT} "
            f"qubits, and this gate acts on {len(qubits)}. Use `circuit.decompose()` to get its "
            "product formula."
        )
    terms = [
        (letters, [qubits.index(qubit) for qubit in term_qubits], coefficient)
        for letters, term_qubits, coefficient in hamiltonian.to_sparse_list()
    ]
    eigenvalues, eigenvectors = np.linalg.eigh(
        SparsePauliOp.from_sparse_list(terms, len(qubits)).to_matrix()
    )
    diagonal = SparsePauliOp.from_operator(np.diag(eigenvalues), atol=0, rtol=0)
    circuit.append(UnitaryGate(eigenvectors.conj().T), qubits)
    circuit.compose(PauliEvolutionGate(diagonal, time).definition, qubits, inplace=True)
    circuit.append(UnitaryGate(eigenvectors), qubits)
    return circuit


def _to_sparse_pauli_op(operator: SparsePauliOp | SparseObservable) -> SparsePauliOp:
    if isinstance(operator, SparseObservable):
        return SparsePauliOp.from_sparse_observable(operator)
    return operator
