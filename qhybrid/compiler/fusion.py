"""Fusion of commuting operations, which reduces a CPU's arithmetic and its passes over the state.

The operations of a subcircuit are sorted into layers that commute. A rotation RZ·RY·RZ is a real
rotation between two diagonals, and so is RZ·RX·RZ. All diagonals between two layers merge into
one, and the real rotations of a layer are applied two at a time. The original angles are
preserved, so no gradient depends on Euler angles, which are singular at 0 and π.

A diagonal is a Walsh series: its value in row p is a sum of terms ±factor × value, where the sign
is (−1)^parity(p & sign_mask). Observables that contain only Z have the same form.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, batched, groupby
from typing import Any, NamedTuple

import numpy as np

from qhybrid.compiler.circuit import RX, RY, RZ
from qhybrid.compiler.expressions import ExpressionBuilder, ExpressionTable
from qhybrid.compiler.frame import APPLY_PHASE, ROTATE_Y, Operation, Rotation, Subcircuit
from qhybrid.compiler.gf2 import Basis, project_functional
from qhybrid.compiler.program import KernelProgram, assemble_program
from qhybrid.compiler.tables import freeze_arrays

# Kinds of operation, after those of `frame`. PAIR_FIRST is followed by PAIR_SECOND: they are two
# ROTATE_Y operations, and each has the conditions of both. APPLY_DIAGONAL multiplies each row by
# exp(i × series), and holds the index of the series in place of a partner mask.
PAIR_FIRST, PAIR_SECOND, APPLY_DIAGONAL = range(4, 7)

SERIES_TERM_COLUMNS = np.dtype(
    [("sign_mask", np.int64), ("value_index", np.int64), ("factor", np.float64)], align=True
)

_MIN_STATE_BITS = 5  # On fewer rows, the fixed cost of a diagonal exceeds its gain.
_MIN_MERGED_COUNT = 4  # A diagonal costs about as much as this many phase operations.
_MAX_DIAGONAL_CONDITIONS = 2  # The number of terms doubles with each condition.
_MAX_LOOKBACK_LAYERS = 8  # Keeps the time linear in the number of operations.

type _Term = tuple[int, int, float]


class WalshSeries(NamedTuple):
    """Read-only Walsh series. Series i is `terms[starts[i] : starts[i + 1]]`.

    Series i is the diagonal part of the observables of subcircuit i, and its `value_index` is an
    output. The series after those are phases, and their `value_index` is a slot.
    """

    starts: np.ndarray
    terms: np.ndarray

    def __reduce__(self) -> tuple[Any, ...]:
        return freeze_arrays, (WalshSeries, *self)


class FusedProgram(NamedTuple):
    """A program with the operations of this module, and the tables that it refers to."""

    expressions: ExpressionTable
    program: KernelProgram
    series: WalshSeries


@dataclass
class _Layer:
    """Diagonal operations, followed by other operations that commute with each other."""

    diagonals: list[Operation] = field(default_factory=list)
    rotations: list[Operation] = field(default_factory=list)
    diagonal_functionals: Basis = field(default_factory=Basis)
    functionals: Basis = field(default_factory=Basis)
    masks: Basis = field(default_factory=Basis)


def fuse_subcircuits(
    subcircuits: Sequence[Subcircuit],
    expressions: ExpressionTable,
    bins: np.ndarray | None = None,
    keep_final_phases: bool = True,
) -> FusedProgram:
    """Fuse the operations of each subcircuit, and pack them into arrays.

    Args:
        subcircuits: From `partition_circuit`, or from the stages of `tile_subcircuit`.
        expressions: The table of the partition. Its slots keep their indices.
        bins: See `assemble_program`.
        keep_final_phases: If false, a final diagonal that no output depends on is omitted.
            Otherwise each final state is unchanged up to a global phase.

    Returns:
        The program, whose `terms` are only the Pauli terms that are not diagonal.
    """
    builder = ExpressionBuilder.from_table(expressions)
    fuser = _Fuser(builder.add_expression(math.pi / 2))
    fuser.series += (
        [
            (term.sign_mask, term.output_index, term.coefficient.real)
            for term in subcircuit.measurements
            if not term.partner_mask
        ]
        for subcircuit in subcircuits
    )
    fused = []
    for subcircuit in subcircuits:
        measurements = tuple(term for term in subcircuit.measurements if term.partner_mask)
        operations = list(fuser.fuse_operations(subcircuit.operations))
        if not (keep_final_phases or measurements):
            while operations and operations[-1].kind in (APPLY_PHASE, APPLY_DIAGONAL):
                operations.pop()
        fused.append(subcircuit._replace(operations=tuple(operations), measurements=measurements))
    program = assemble_program(fused, bins)
    series = freeze_arrays(
        WalshSeries,
        np.array([0, *accumulate(map(len, fuser.series))], np.int64),
        np.array([term for terms in fuser.series for term in terms], SERIES_TERM_COLUMNS),
    )
    angle_slots = program.rotations["angle_slot"].tolist()
    return FusedProgram(builder.build_table(angle_slots), program, series)


class _Fuser:
    def __init__(self, right_angle_slot: int) -> None:
        self.series: list[list[_Term]] = []
        self._right_angle_slot = right_angle_slot

    def fuse_operations(self, operations: Sequence[Operation]) -> Iterator[Operation]:
        for state_bits, group in groupby(operations, lambda operation: operation.state_bits):
            if state_bits < _MIN_STATE_BITS:
                yield from group
                continue
            diagonals: list[Operation] = []
            for layer in _sort_into_layers(group):
                before, rotations, after = self._split_rotations(layer.rotations)
                diagonals += layer.diagonals + before
                if rotations:
                    yield from self._merge_diagonals(diagonals, state_bits)
                    yield from _pair_rotations(rotations)
                    diagonals = after
            yield from self._merge_diagonals(diagonals, state_bits)

    def _split_rotations(
        self, operations: list[Operation]
    ) -> tuple[list[Operation], list[Operation], list[Operation]]:
        """Return phases, operations and phases that equal `operations`, where that is cheaper."""
        before, middle, after = [], [], []
        split_count = 0
        for operation in operations:
            if (parts := self._find_real_rotation(operation)) is None:
                middle.append(operation)
                continue
            split_count += 1
            conditions = ((operation.conditions[0][0], 1),)
            phase = Operation(APPLY_PHASE, 0, conditions, (), operation.state_bits)
            before += [phase._replace(rotations=parts[0])] if parts[0] else []
            middle.append(operation._replace(kind=ROTATE_Y, rotations=parts[1]))
            after += [phase._replace(rotations=parts[2])] if parts[2] else []
        return (before, middle, after) if split_count >= _MIN_MERGED_COUNT else ([], operations, [])

    def _find_real_rotation(self, operation: Operation) -> list[tuple[Rotation, ...]] | None:
        """Return `operation` as rotations about Z, Y and Z, or None if it has another form."""
        rotations = operation.rotations
        if operation.kind == ROTATE_Y or len(operation.conditions) > 1:
            return None
        indices = [index for index, (axis, _, _) in enumerate(rotations) if axis != RZ]
        start, stop = indices[0], indices[-1] + 1
        if len({axis for axis, _, _ in rotations[start:stop]}) > 1:
            return None
        before, after = rotations[:start], rotations[stop:]
        if rotations[start][0] == RX:  # RX = RZ(−π/2) RY RZ(π/2)
            before += ((RZ, self._right_angle_slot, 1),)
            after += ((RZ, self._right_angle_slot, -1),)
        return [before, tuple((RY, slot, sign) for _, slot, sign in rotations[start:stop]), after]

    def _merge_diagonals(self, operations: list[Operation], state_bits: int) -> list[Operation]:
        if len(operations) < _MIN_MERGED_COUNT:
            return operations
        factors: dict[tuple[int, int], float] = {}
        for operation in operations:
            for sign_mask, slot, factor in _expand_phase(operation):
                factors[sign_mask, slot] = factors.get((sign_mask, slot), 0.0) + factor
        # A term without a sign mask is a global phase.
        self.series.append([(*key, factor) for key, factor in factors.items() if key[0] and factor])
        return [Operation(APPLY_DIAGONAL, len(self.series) - 1, (), (), state_bits)]


def _is_mergeable_diagonal(operation: Operation) -> bool:
    axes = {axis for axis, _, _ in operation.rotations}
    return axes == {RZ} and len(operation.conditions) <= _MAX_DIAGONAL_CONDITIONS


def _expand_phase(operation: Operation) -> list[_Term]:
    """Return the Walsh series of the phase that a diagonal `operation` applies."""
    conditions = operation.conditions
    terms = [(0, slot, float(sign)) for _, slot, sign in operation.rotations]
    if operation.kind != APPLY_PHASE:  # A controlled RZ, whose first condition is on the target.
        terms = [(conditions[0][0], slot, -factor / 2) for _, slot, factor in terms]
        conditions = conditions[1:]
    for functional, value in conditions:
        terms = [
            term
            for mask, slot, factor in terms
            for term in (
                (mask, slot, factor / 2),
                (mask ^ functional, slot, factor * (0.5 - value)),
            )
        ]
    return terms


def _sort_into_layers(operations: Iterable[Operation]) -> list[_Layer]:
    """Move each operation to the earliest layer that it reaches through commuting operations."""
    layers: list[_Layer] = []
    for operation in operations:
        is_diagonal = _is_mergeable_diagonal(operation)
        mask = 0 if is_diagonal else operation.partner_mask
        functionals = [functional for functional, _ in operation.conditions]
        index = len(layers)
        for layer in reversed(layers[-_MAX_LOOKBACK_LAYERS:]):
            if project_functional(mask, layer.functionals.vectors) or any(
                project_functional(functional, layer.masks.vectors) for functional in functionals
            ):
                break
            index -= 1
            if project_functional(mask, layer.diagonal_functionals.vectors):
                break
        if index == len(layers):
            layers.append(_Layer())
        layer = layers[index]
        (layer.diagonals if is_diagonal else layer.rotations).append(operation)
        layer.masks.add_vector(mask)
        for functional in functionals:
            (layer.diagonal_functionals if is_diagonal else layer.functionals).add_vector(
                functional
            )
    return layers


def _pair_rotations(operations: list[Operation]) -> Iterator[Operation]:
    """Yield the commuting `operations`, with their uncontrolled real rotations in pairs."""
    real_rotations = []
    for operation in operations:
        if operation.kind == ROTATE_Y and len(operation.conditions) == 1:
            real_rotations.append(operation)
        else:
            yield operation
    for pair in batched(real_rotations, 2, strict=False):
        if len(pair) == 1:
            yield pair[0]
        else:
            conditions = pair[0].conditions + pair[1].conditions
            yield pair[0]._replace(kind=PAIR_FIRST, conditions=conditions)
            yield pair[1]._replace(kind=PAIR_SECOND, conditions=conditions)
