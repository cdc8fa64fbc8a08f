"""Subcircuits as flat arrays with named columns, which a kernel interprets.

A `*_start` column and its `*_stop` column are a half-open range of indices into another array.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from qhybrid.compiler import gf2
from qhybrid.compiler.frame import Subcircuit
from qhybrid.compiler.tables import define_columns, freeze_arrays

SUBCIRCUIT_COLUMNS = define_columns(
    "row_count",
    "operation_start",
    "operation_stop",
    "term_start",
    "term_stop",
    "amplitude_start",
    "amplitude_stop",
)
OPERATION_COLUMNS = define_columns(
    "kind",
    "first_row",
    "partner_mask",
    "visit_bits",
    "stride_start",
    "rotation_start",
    "rotation_stop",
)
ROTATION_COLUMNS = define_columns("axis", "angle_slot", "sign")
TERM_COLUMNS = define_columns("partner_mask", "sign_mask", "is_imaginary", "output_index")


class KernelProgram(NamedTuple):
    """Read-only operations on the rows (amplitudes) of one state for each subcircuit.

    An operation visits 2**visit_bits rows. It starts at `first_row`, and goes from its i-th row to
    the next by XOR with `strides[stride_start + trailing_zeros(i + 1)]`. It pairs each row with
    `row ^ partner_mask`. All arrays are one-dimensional.

    Attributes:
        subcircuits: With `SUBCIRCUIT_COLUMNS`.
        operations: With `OPERATION_COLUMNS`. `frame.Operation` lists the kinds.
        strides: The XOR increments of all operations.
        rotations: With `ROTATION_COLUMNS`: the rotations that each operation fuses.
        terms: With `TERM_COLUMNS`: the Pauli terms, as `frame.PauliMeasurement` defines them.
        coefficients: Each term's coefficient, to be multiplied by i where `is_imaginary` is set.
        amplitude_slots: The slots of the first rows of each initial state. Other rows are zero.
        bins: The output to which each row's probability is added; empty for expectation values.
    """

    subcircuits: np.ndarray
    operations: np.ndarray
    strides: np.ndarray
    rotations: np.ndarray
    terms: np.ndarray
    coefficients: np.ndarray
    amplitude_slots: np.ndarray
    bins: np.ndarray

    def __reduce__(self) -> tuple[Any, ...]:
        return freeze_arrays, (KernelProgram, *self)


def assemble_program(
    subcircuits: Sequence[Subcircuit], bins: np.ndarray | None = None
) -> KernelProgram:
    """Pack subcircuits into arrays.

    Args:
        subcircuits: From `partition_circuit`, or from the stages of `tile_subcircuit`.
        bins: For probabilities, the output index of each row: (rows,).

    Returns:
        The program, in which operations whose conditions no row satisfies are omitted.
    """
    headers = []
    operations: list[tuple[int, ...]] = []
    terms: list[tuple[int, ...]] = []
    strides: list[int] = []
    rotations: list[tuple[int, int, int]] = []
    coefficients: list[float] = []
    amplitude_slots: list[int] = []
    for subcircuit in subcircuits:
        operation_start, term_start = len(operations), len(terms)
        for kind, partner_mask, conditions, fused_rotations, state_bits in subcircuit.operations:
            if (solution := gf2.solve_parity_conditions(conditions, state_bits)) is not None:
                first_row, vectors = solution
                ranges = len(strides), len(rotations), len(rotations) + len(fused_rotations)
                operations.append((kind, first_row, partner_mask, len(vectors), *ranges))
                strides += gf2.compute_strides(vectors)
                rotations += fused_rotations
        for partner_mask, sign_mask, coefficient, output_index in subcircuit.measurements:
            terms.append((partner_mask, sign_mask, int(coefficient.imag != 0), output_index))
            coefficients.append(coefficient.real + coefficient.imag)
        amplitude_start = len(amplitude_slots)
        amplitude_slots += subcircuit.amplitude_slots
        headers.append(
            (
                1 << subcircuit.state_bits,
                *(operation_start, len(operations)),
                *(term_start, len(terms)),
                *(amplitude_start, len(amplitude_slots)),
            )
        )
    return freeze_arrays(
        KernelProgram,
        np.array(headers, SUBCIRCUIT_COLUMNS),
        np.array(operations, OPERATION_COLUMNS),
        np.array(strides, np.int64),
        np.array(rotations, ROTATION_COLUMNS),
        np.array(terms, TERM_COLUMNS),
        np.array(coefficients, np.float64),
        np.array(amplitude_slots, np.int64),
        np.empty(0, np.int64) if bins is None else bins.astype(np.int64),
    )
