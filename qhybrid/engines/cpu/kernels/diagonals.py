"""Diagonal operators that are given as a `WalshSeries`: merged phases, and observables of Z.

Rows are processed in segments. Within a segment, the terms are sorted into bins by the low bits of
their sign masks, and a Walsh-Hadamard transform of the bins gives the series in every row. The
transpose of these steps gives a signed sum over the rows for every term. So the cost for each row
hardly depends on the number of terms.

`workspace` has the shape (`FIXED_WORKSPACE_ROWS` + terms, 2, lanes).
"""

import math

import numpy as np

from qhybrid.compiler import ExpressionTable
from qhybrid.engines.cpu.kernels.complex_vectors import (
    add_cross,
    add_dot,
    load_row,
    multiply_complex,
    store_row,
)
from qhybrid.engines.cpu.kernels.expressions import GRADIENT, VALUE
from qhybrid.engines.cpu.kernels.numba_adapter import (
    compile_inline,
    compile_internal,
    trailing_zeros,
)
from qhybrid.engines.cpu.kernels.simd import (
    Vector,
    broadcast_scalar,
    compute_lane_signs,
    compute_parity,
    compute_phase,
    get_lane_count,
    load_scalar,
    load_vector,
    reduce_turns,
    store_vector,
)

_SEGMENT_ROWS = 64  # A power of 4.

# The first rows of the workspace's parts: a series in each row of a segment, the values to be
# summed, and the coefficient of each term.
_SERIES, _SUMMANDS, _COEFFICIENTS = 0, _SEGMENT_ROWS, 2 * _SEGMENT_ROWS
FIXED_WORKSPACE_ROWS = _COEFFICIENTS


@compile_inline
def _count_bins(row_count: int) -> int:
    """Return the size of the transform for a state of `row_count` rows: a power of 4."""
    return _SEGMENT_ROWS if row_count > 16 else 16 if row_count > 4 else 4


@compile_internal
def _transform_bins(workspace: np.ndarray, offset: int, bin_count: int) -> None:
    """Apply the Walsh-Hadamard transform to `workspace[offset : offset + bin_count, 0]`."""
    stride = 1
    while stride < bin_count:
        for index in range(bin_count >> 2):
            row = offset + 4 * index - 3 * (index & (stride - 1))
            a, b = load_vector(workspace, row, 0), load_vector(workspace, row + stride, 0)
            c = load_vector(workspace, row + 2 * stride, 0)
            d = load_vector(workspace, row + 3 * stride, 0)
            store_vector(workspace, row, 0, (a + b) + (c + d))
            store_vector(workspace, row + stride, 0, (a - b) + (c - d))
            store_vector(workspace, row + 2 * stride, 0, (a + b) - (c + d))
            store_vector(workspace, row + 3 * stride, 0, (a - b) - (c - d))
        stride *= 4


@compile_internal
def _evaluate_series(
    terms: np.ndarray, workspace: np.ndarray, first_row: int, row_count: int, lane_bits: int
) -> None:
    """Write the series of the segment at `first_row`, ignoring the rows' lowest `lane_bits`."""
    bin_count = _count_bins(row_count >> lane_bits)
    for row in range(bin_count):
        store_vector(workspace, _SERIES + row, 0, 0.0)
    for index in range(len(terms)):
        sign_mask = terms[index].sign_mask
        row = _SERIES + (sign_mask >> lane_bits & (bin_count - 1))
        sign = 1 - 2 * compute_parity(first_row & sign_mask)
        term = sign * load_vector(workspace, _COEFFICIENTS + index, 0)
        store_vector(workspace, row, 0, load_vector(workspace, row, 0) + term)
    _transform_bins(workspace, np.int64(_SERIES), bin_count)


@compile_internal
def _add_signed_sums(
    terms: np.ndarray,
    workspace: np.ndarray,
    first_row: int,
    row_count: int,
    totals: np.ndarray,
    column: int,
    scale: Vector,
) -> None:
    """Add `scale` × factor × the signed sum of a segment's summands to each term's total."""
    bin_count = _count_bins(row_count)
    for row in range(row_count, bin_count):
        store_vector(workspace, _SUMMANDS + row, 0, 0.0)
    _transform_bins(workspace, np.int64(_SUMMANDS), bin_count)
    for index in range(len(terms)):
        term = terms[index]
        factor = term.factor * (1 - 2 * compute_parity(first_row & term.sign_mask))
        value = load_vector(workspace, _SUMMANDS + (term.sign_mask & (bin_count - 1)), 0)
        total = load_vector(totals, term.value_index, column) + factor * scale * value
        store_vector(totals, term.value_index, column, total)


@compile_inline
def _multiply_segment(
    workspace: np.ndarray,
    rows: tuple[int, int],
    state: np.ndarray,
    adjoint: np.ndarray,
    is_shared: bool,
    is_backward: bool,
) -> None:
    """Multiply a segment, given as its first row and its length, by the phases in `workspace`."""
    lane_count, zero = get_lane_count(state), broadcast_scalar(state, 0.0)
    for offset in range(rows[1]):
        row = rows[0] + offset
        if is_shared:
            source = _SERIES + (row >> trailing_zeros(lane_count) & (_SEGMENT_ROWS - 1))
            lane = row & (lane_count - 1)
            phase = load_scalar(workspace, source, 0, lane), load_scalar(workspace, source, 1, lane)
        else:
            phase = load_row(workspace, _SERIES + offset)
        amplitude = load_row(state, row)
        store_row(state, row, multiply_complex(phase, amplitude))
        if is_backward:
            other = load_row(adjoint, row)
            store_row(adjoint, row, multiply_complex(phase, other))
            store_vector(workspace, _SUMMANDS + offset, 0, add_cross(zero, amplitude, other))


@compile_internal
def apply_diagonal(
    terms: np.ndarray,
    table: ExpressionTable,
    slots: np.ndarray,
    workspace: np.ndarray,
    row_count: int,
    state: np.ndarray,
    adjoint: np.ndarray,
    scale: Vector,
) -> None:
    """Multiply `state` by the phases, if `adjoint` is empty.

    Otherwise invert them on both arrays, which omit the factor `scale`, and add gradients to
    `slots`.

    Phases that do not depend on an input are equal in all lanes. They are then computed for a
    different row in each lane, which divides their cost by the lane count.
    """
    lane_mask, is_backward = get_lane_count(state) - 1, len(adjoint) > 0
    for index in range(len(terms)):
        if table.depends_on_input[terms[index].value_index]:
            lane_mask = 0
    lane_bits = trailing_zeros(lane_mask + 1)
    turns_per_radian = (-0.5 if is_backward else 0.5) / math.pi
    for index in range(len(terms)):
        term = terms[index]
        angle = load_vector(slots, term.value_index, VALUE)
        turns = reduce_turns(angle, term.factor * turns_per_radian)
        signs = compute_lane_signs(state, term.sign_mask & lane_mask)
        store_vector(workspace, _COEFFICIENTS + index, 0, signs * turns)

    segment_rows, period_mask = min(row_count, _SEGMENT_ROWS), (_SEGMENT_ROWS << lane_bits) - 1
    for first_row in range(0, row_count, _SEGMENT_ROWS):
        if not first_row & period_mask:
            _evaluate_series(terms, workspace, first_row, row_count, lane_bits)
            for row in range(_SERIES, _SERIES + min(row_count >> lane_bits, _SEGMENT_ROWS)):
                store_row(workspace, row, compute_phase(load_vector(workspace, row, 0)))
        rows, yes, no = (first_row, segment_rows), np.bool_(True), np.bool_(False)
        # Constant flags give each case a loop without branches.
        if is_backward:
            if lane_mask:
                _multiply_segment(workspace, rows, state, adjoint, yes, yes)
            else:
                _multiply_segment(workspace, rows, state, adjoint, no, yes)
            column, factor = np.int64(GRADIENT), 2.0 * scale * scale
            _add_signed_sums(terms, workspace, first_row, row_count, slots, column, factor)
        elif lane_mask:
            _multiply_segment(workspace, rows, state, adjoint, yes, no)
        else:
            _multiply_segment(workspace, rows, state, adjoint, no, no)


@compile_internal
def measure_diagonal(
    terms: np.ndarray, workspace: np.ndarray, row_count: int, state: np.ndarray, outputs: np.ndarray
) -> None:
    """Add the expectation value of each term to its output."""
    zero, column, scale = (
        broadcast_scalar(state, 0.0),
        np.int64(VALUE),
        broadcast_scalar(state, 1.0),
    )
    for first_row in range(0, row_count if len(terms) else 0, _SEGMENT_ROWS):
        for offset in range(min(row_count, _SEGMENT_ROWS)):
            amplitude = load_row(state, first_row + offset)
            store_vector(workspace, _SUMMANDS + offset, 0, add_dot(zero, amplitude, amplitude))
        _add_signed_sums(terms, workspace, first_row, row_count, outputs, column, scale)


@compile_internal
def backpropagate_diagonal_measurement(
    terms: np.ndarray,
    workspace: np.ndarray,
    row_count: int,
    state: np.ndarray,
    outputs: np.ndarray,
    adjoint: np.ndarray,
) -> None:
    """Add each term times `state` to `adjoint`, weighted by its output's gradient."""
    for index in range(len(terms)):
        gradient = load_vector(outputs, terms[index].value_index, GRADIENT)
        store_vector(workspace, _COEFFICIENTS + index, 0, terms[index].factor * gradient)
    for first_row in range(0, row_count if len(terms) else 0, _SEGMENT_ROWS):
        _evaluate_series(terms, workspace, first_row, row_count, np.int64(0))
        for offset in range(min(row_count, _SEGMENT_ROWS)):
            row, scale = first_row + offset, load_vector(workspace, _SERIES + offset, 0)
            u, v = load_row(adjoint, row), load_row(state, row)
            store_row(adjoint, row, (u[0] + scale * v[0], u[1] + scale * v[1]))
