"""Conversion of gates on qubits to operations on the rows (amplitudes) of a state.

X, CNOT and SWAP only permute basis states, so they move no amplitude. The CNOT frame tracks the
permutation: in row p, qubit q has the value parity(p & functionals[q]) ^ flips[q], and inverting
that qubit alone gives row p ^ masks[q].

Rows are then renumbered in the order in which operations first access them. The state starts as
one row and doubles on demand, so the gates before the first entangling gates cost almost nothing.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from qhybrid.circuits.readout import PauliTerm
from qhybrid.compiler.circuit import NOT, RX, RY, RZ, Gate, P
from qhybrid.compiler.cones import LightCone
from qhybrid.compiler.expressions import MUL, ExpressionBuilder
from qhybrid.compiler.gf2 import Basis, enumerate_span, project_functional

ROTATE, ROTATE_Y, APPLY_PHASE, SWAP_AMPLITUDES = range(4)

type Rotation = tuple[int, int, int]
"""The axis, the slot of the angle, and the sign of the angle."""

type Condition = tuple[int, int]
"""A functional and a value, which row p satisfies if parity(p & functional) = value."""


class Operation(NamedTuple):
    """An update of the rows p < 2**state_bits that satisfy all `conditions`.

    ROTATE applies the product of `rotations` to the pairs (p, p ^ partner_mask). ROTATE_Y is the
    special case in which every axis is Y. APPLY_PHASE multiplies single rows by exp(i angle), and
    SWAP_AMPLITUDES exchanges the rows of each pair.
    """

    kind: int
    partner_mask: int
    conditions: tuple[Condition, ...]
    rotations: tuple[Rotation, ...]
    state_bits: int = 0


class PauliMeasurement(NamedTuple):
    """A Pauli term P with (Pψ)[p] = coefficient (−1)^parity(p & sign_mask) ψ[p ^ partner_mask]."""

    partner_mask: int
    sign_mask: int
    coefficient: complex
    output_index: int


class Subcircuit(NamedTuple):
    """One light cone, as operations on a state of 2**state_bits rows.

    `amplitude_slots` hold the first rows of the initial state. `final_frame` has a triple (qubit,
    functional, flip) for each qubit of the cone.
    """

    state_bits: int
    amplitude_slots: tuple[int, ...]
    operations: tuple[Operation, ...]
    measurements: tuple[PauliMeasurement, ...]
    final_frame: tuple[tuple[int, int, int], ...]

    def compute_outcomes(self, qubits: Sequence[int]) -> np.ndarray:
        """Return for each row the integer whose bit k is the final value of `qubits[k]`."""
        frame = {qubit: (functional, flip) for qubit, functional, flip in self.final_frame}
        functionals = [frame[qubit][0] for qubit in qubits]
        offset = sum(frame[qubit][1] << bit for bit, qubit in enumerate(qubits))
        vectors = [project_functional(1 << bit, functionals) for bit in range(self.state_bits)]
        return enumerate_span(offset, vectors)


class _CnotFrame:
    def __init__(self, qubits: Sequence[int]) -> None:
        self.functionals = {qubit: 1 << bit for bit, qubit in enumerate(qubits)}
        self.masks = dict(self.functionals)
        self.flips = dict.fromkeys(qubits, 0)
        self.pending_rotations: dict[int, list[Rotation]] = {qubit: [] for qubit in qubits}
        self.operations: list[Operation] = []

    def apply_gate(self, gate: Gate) -> None:
        kind, target, controls, angle_slot = gate
        if not controls:
            if kind == NOT:
                self.flips[target] ^= 1
            else:  # P equals RZ up to a global phase.
                rotation = self._make_rotation(RZ if kind == P else kind, target, angle_slot)
                self.pending_rotations[target].append(rotation)
            return

        for qubit, _ in controls:
            self.flush_rotations(qubit, defer_diagonal=True)
        self.flush_rotations(target, defer_diagonal=kind in (P, RZ))
        conditions = [(self.functionals[q], value ^ self.flips[q]) for q, value in controls]
        if kind == NOT and len(controls) == 1:
            self.functionals[target] ^= conditions[0][0]
            self.flips[target] ^= 1 ^ conditions[0][1]
            self.masks[controls[0][0]] ^= self.masks[target]
        elif kind == P:
            conditions.append((self.functionals[target], 1 ^ self.flips[target]))
            self.operations.append(
                Operation(APPLY_PHASE, 0, tuple(conditions), ((RZ, angle_slot, 1),))
            )
        else:
            rotations = [] if kind == NOT else [self._make_rotation(kind, target, angle_slot)]
            self._add_pair_operation(target, conditions, rotations)

    def flush_rotations(self, qubit: int, defer_diagonal: bool = False) -> None:
        """Fuse the pending rotations of `qubit` into one operation."""
        rotations = self.pending_rotations[qubit]
        if not rotations:
            return
        if {axis for axis, _, _ in rotations} != {RZ}:
            self._add_pair_operation(qubit, [], rotations)
        elif defer_diagonal:
            return
        else:
            conditions = ((self.functionals[qubit], 1),)
            self.operations.append(Operation(APPLY_PHASE, 0, conditions, tuple(rotations)))
        self.pending_rotations[qubit] = []

    def _make_rotation(self, axis: int, qubit: int, angle_slot: int) -> Rotation:
        return axis, angle_slot, -1 if self.flips[qubit] and axis != RX else 1

    def _add_pair_operation(
        self, qubit: int, conditions: list[Condition], rotations: list[Rotation]
    ) -> None:
        axes = {axis for axis, _, _ in rotations}
        kind = SWAP_AMPLITUDES if not axes else ROTATE_Y if axes == {RY} else ROTATE
        all_conditions = (self.functionals[qubit], 0), *conditions
        self.operations.append(Operation(kind, self.masks[qubit], all_conditions, tuple(rotations)))

    def convert_term(self, term: PauliTerm) -> PauliMeasurement:
        partner_mask, sign_mask, coefficient = 0, 0, complex(term.coefficient)
        for qubit, pauli in term.paulis.items():
            if pauli != "Z":
                partner_mask ^= self.masks[qubit]
            if pauli != "X":
                sign_mask ^= self.functionals[qubit]
                coefficient *= (-1j if pauli == "Y" else 1) * (-1) ** self.flips[qubit]
        return PauliMeasurement(partner_mask, sign_mask, coefficient, term.output)


def build_subcircuit(cone: LightCone, builder: ExpressionBuilder) -> Subcircuit:
    """Return `cone` as operations on rows. Its initial amplitudes are added to `builder`."""
    frame = _CnotFrame(cone.qubits)
    basis = Basis(frame.masks[qubit] for load in cone.loads for qubit in load.qubits)
    for gate in cone.gates:
        frame.apply_gate(gate)
    for qubit in cone.qubits:
        frame.flush_rotations(qubit)

    factors = [load.amplitude_slots for load in cone.loads] or [(builder.add_expression(1.0),)]
    slots = factors[0]
    for factor in factors[1:]:
        slots = tuple(builder.add_node(MUL, low, high) for high in factor for low in slots)
    schedule = list(_schedule_operations(frame.operations, basis))
    return Subcircuit(
        len(basis.vectors),
        slots,
        tuple([rebase_operation(operation, basis, bits) for operation, bits in schedule]),
        rebase_measurements([frame.convert_term(term) for term in cone.terms], basis),
        tuple(
            (qubit, project_functional(frame.functionals[qubit], basis.vectors), frame.flips[qubit])
            for qubit in cone.qubits
        ),
    )


def _schedule_operations(
    operations: Sequence[Operation], basis: Basis
) -> Iterator[tuple[Operation, int]]:
    """Yield each operation with the dimension of `basis` at that point, extending `basis`.

    An operation that doubles the state is deferred until after those that need no new rows and
    that commute with all deferred operations.
    """
    while operations:
        basis.add_vector(operations[0].partner_mask)
        deferred, deferred_masks, deferred_functionals = [], 0, 0
        for operation in operations:
            mask, functionals = operation.partner_mask, 0
            for functional, _ in operation.conditions:
                functionals |= functional
            if (
                mask & deferred_functionals
                or functionals & deferred_masks
                or basis.find_coordinates(mask) is None
            ):
                deferred.append(operation)
                deferred_masks |= mask
                deferred_functionals |= functionals
            else:
                yield operation, len(basis.vectors)
        operations = deferred


def rebase_operation(operation: Operation, basis: Basis, state_bits: int) -> Operation:
    """Return `operation` in the coordinates of `basis`, acting on 2**state_bits rows."""
    conditions = [
        (project_functional(functional, basis.vectors), value)
        for functional, value in operation.conditions
    ]
    mask = basis.find_coordinates(operation.partner_mask) or 0
    return Operation(operation.kind, mask, tuple(conditions), operation.rotations, state_bits)


def rebase_measurements(
    measurements: Sequence[PauliMeasurement], basis: Basis
) -> tuple[PauliMeasurement, ...]:
    """Return `measurements` in the coordinates of `basis`.

    A term whose `partner_mask` is outside the span has the value zero, and is omitted.
    """
    return tuple(
        PauliMeasurement(mask, project_functional(sign_mask, basis.vectors), coefficient, output)
        for partner_mask, sign_mask, coefficient, output in measurements
        if (mask := basis.find_coordinates(partner_mask)) is not None
    )
