"""Gates as Pauli transfer matrices that are constant, or linear in a sine and a cosine."""

import math
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit.circuit.library import CXGate

from qhybrid.circuits import build_expectation_function
from qhybrid.circuits.channels import compute_transfer_matrix
from qhybrid.compiler import Channel, CompiledCircuit, Gate, compile_circuit
from qhybrid.compiler.circuit import NOT, RX, RY, RZ, P
from qhybrid.compiler.network import Scope

_PAULI_X = np.diag([1.0, 1, -1, -1])
_CNOT = compute_transfer_matrix(CXGate())


class Feature(NamedTuple):
    """A network's input: cos(`scale` · value + `phase`) of a slot, or its value if no `phase`."""

    slot: int
    scale: float = 1.0
    phase: float = math.nan


class Factor(NamedTuple):
    """A linear map on `qubits`: `matrices` (outputs, inputs), or Σ features[k] · matrices[k].

    A state has one input, and an observable has one output.
    """

    qubits: tuple[int, ...]
    matrices: np.ndarray
    features: tuple[Feature, ...] = ()
    scope: Scope = Scope.CONSTANT


def _compute_rotation_terms(axis: int) -> np.ndarray:
    """Return the coefficients (3, 4, 4) of 1, cos θ and sin θ in a rotation about `axis`."""
    terms, first, second = np.zeros((3, 4, 4)), 1 + (axis + 1) % 3, 1 + (axis + 2) % 3
    terms[0, 0, 0] = terms[0, 1 + axis, 1 + axis] = 1
    terms[1, first, first] = terms[1, second, second] = terms[2, second, first] = 1
    terms[2, first, second] = -1
    return terms


_ROTATION_TERMS = {axis: _compute_rotation_terms(axis) for axis in (RX, RY, RZ)}


def compute_rotation_matrix(axis: int, angle: float) -> np.ndarray:
    """Return the transfer matrix of a rotation by `angle` radians about RX, RY or RZ."""
    constant, cosine, sine = _ROTATION_TERMS[axis]
    return constant + math.cos(angle) * cosine + math.sin(angle) * sine


def convert_to_factors(circuit: CompiledCircuit) -> Iterator[Factor]:
    """Yield the instructions of `circuit`. Only one-qubit factors have features."""
    constants = circuit.expressions.get_constants()

    def convert_gate(gate: Gate, scale: float) -> Iterator[Factor]:
        kind, target, controls, slot = gate
        if kind == NOT:
            yield from _convert_not_gate(gate)
        elif controls:
            # NOT inverts a rotation about Y or Z, so RX is conjugated to RZ.
            if kind == RX:
                yield Factor((target,), compute_rotation_matrix(RY, -math.pi / 2))
            for sign in (1, -1):
                rotation = Gate(RY if kind == RY else RZ, target, (), slot)
                yield from convert_gate(rotation, sign * scale / 2)
                yield from _convert_not_gate(gate)
            if kind == RX:
                yield Factor((target,), compute_rotation_matrix(RY, math.pi / 2))
            if kind == P:  # P(θ) is RZ(θ) with the phase θ/2, which the controls make relative.
                qubit, value = controls[-1]
                flips = [] if value else [Factor((qubit,), _PAULI_X)]
                yield from (*flips, *convert_gate(Gate(P, qubit, controls[:-1], slot), scale / 2))
                yield from flips
        elif slot in constants:
            yield Factor((target,), compute_rotation_matrix(min(kind, RZ), scale * constants[slot]))
        else:
            features = (
                Feature(slot, 0, 0),
                Feature(slot, scale, 0),
                Feature(slot, scale, -math.pi / 2),
            )
            scope = Scope.ROW if circuit.expressions.depends_on_input[slot] else Scope.SHARED
            yield Factor((target,), _ROTATION_TERMS[min(kind, RZ)], features, scope)

    for item in circuit.instructions:
        if isinstance(item, Channel):
            yield Factor(item.qubits, item.transfer_matrix)
        else:
            yield from convert_gate(item, 1.0)


def _convert_not_gate(gate: Gate) -> Iterator[Factor]:
    qubits = (*(qubit for qubit, _ in gate.controls), gate.target)
    flips = [Factor((qubit,), _PAULI_X) for qubit, value in gate.controls if not value]
    yield from flips
    for factor in _decompose_not_gate(len(gate.controls)):
        yield Factor(tuple([qubits[index] for index in factor.qubits]), factor.matrices)
    yield from flips


@cache
def _decompose_not_gate(control_count: int) -> list[Factor]:
    if control_count < 2:
        return [Factor((0, 1), _CNOT) if control_count else Factor((0,), _PAULI_X)]
    circuit = QuantumCircuit(control_count + 1)
    circuit.mcx(list(range(control_count)), control_count)
    circuit = transpile(circuit, basis_gates=["u", "cx"], optimization_level=0)
    return list(convert_to_factors(compile_circuit(build_expectation_function(circuit, (), ()))))
