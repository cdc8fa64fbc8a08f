"""Applying operations to a state, and the adjoint sweep backward through them.

The backward sweep updates the state ψ and its adjoint λ, for which d(loss) = 2 Re ⟨λ|dψ⟩. The
gradient of a rotation about the Pauli P is Im ⟨λ|P|ψ⟩. Those three values transform like a Bloch
vector, so one pass over the state gives the gradients of all rotations fused into an operation.

A pair of real rotations is applied without its cosines. Their product is `scale`, so the true state
is `scale` times the array. Where it gets small, its exponent moves into the array. That is exact,
so the result in one lane does not depend on the others.
"""

import numpy as np

from qhybrid.compiler import ExpressionTable, KernelProgram, WalshSeries
from qhybrid.compiler.circuit import RX, RY, RZ
from qhybrid.compiler.frame import ROTATE, ROTATE_Y, SWAP_AMPLITUDES
from qhybrid.compiler.fusion import APPLY_DIAGONAL, PAIR_FIRST, PAIR_SECOND
from qhybrid.engines.cpu.kernels.complex_vectors import (
    add_cross,
    add_dot,
    load_row,
    multiply_complex,
    store_row,
)
from qhybrid.engines.cpu.kernels.diagonals import apply_diagonal
from qhybrid.engines.cpu.kernels.expressions import GRADIENT
from qhybrid.engines.cpu.kernels.numba_adapter import (
    compile_inline,
    compile_internal,
    trailing_zeros,
)
from qhybrid.engines.cpu.kernels.simd import (
    ComplexVector,
    Vector,
    avoid_zero,
    broadcast_scalar,
    floor_to_power_of_two,
    is_any_below,
    load_vector,
    store_vector,
)

# One more pair can multiply the array by 2**52 in float32, which must not overflow.
_MIN_SCALE = 2.0**-20


@compile_inline
def _apply_matrix(
    a: ComplexVector, b: ComplexVector, u: ComplexVector, v: ComplexVector
) -> tuple[ComplexVector, ComplexVector]:
    """Return the matrix [[a, -conj(b)], [b, conj(a)]] times the column (u, v)."""
    return (
        (
            a[0] * u[0] - a[1] * u[1] - b[0] * v[0] - b[1] * v[1],
            a[0] * u[1] + a[1] * u[0] - b[0] * v[1] + b[1] * v[0],
        ),
        (
            b[0] * u[0] - b[1] * u[1] + a[0] * v[0] + a[1] * v[1],
            b[0] * u[1] + b[1] * u[0] + a[0] * v[1] - a[1] * v[0],
        ),
    )


@compile_inline
def _update_pair(
    kind: int, a: ComplexVector, b: ComplexVector, state: np.ndarray, row: int, partner: int
) -> tuple[ComplexVector, ComplexVector]:
    """Apply one operation to the rows `row` and `partner`, and return their previous values.

    Callers pass `kind` as a constant, so that each of their loops compiles to one branch.
    """
    u, v = load_row(state, row), load_row(state, partner)
    if kind == ROTATE:
        top, bottom = _apply_matrix(a, b, u, v)
    elif kind == ROTATE_Y:
        top = a[0] * u[0] - b[0] * v[0], a[0] * u[1] - b[0] * v[1]
        bottom = b[0] * u[0] + a[0] * v[0], b[0] * u[1] + a[0] * v[1]
    else:
        top, bottom = v, u
    store_row(state, row, top)
    store_row(state, partner, bottom)
    return u, v


@compile_internal
def _fuse_rotations(
    rotations: np.ndarray, start: int, stop: int, half_angles: np.ndarray
) -> tuple[ComplexVector, ComplexVector]:
    """Return the first column of the matrix product of `rotations[start:stop]`."""
    zero = broadcast_scalar(half_angles, 0.0)
    a, b = (broadcast_scalar(half_angles, 1.0), zero), (zero, zero)
    for index in range(start, stop):
        rotation = rotations[index]
        axis, slot, sign = rotation.axis, rotation.angle_slot, rotation.sign
        cos, sin = load_vector(half_angles, slot, 0), sign * load_vector(half_angles, slot, 1)
        diagonal = cos, zero - sin if axis == RZ else zero
        off_diagonal = sin if axis == RY else zero, zero - sin if axis == RX else zero
        a, b = _apply_matrix(diagonal, off_diagonal, a, b)
    return a, b


@compile_inline
def _rotate_scaled(tangent: Vector, u: Vector, v: Vector) -> tuple[Vector, Vector]:
    """Return the rotation of (u, v) divided by its cosine, which halves the arithmetic."""
    return u - tangent * v, v + tangent * u


@compile_internal
def _scale_rows(state: np.ndarray, row_count: int, factor: Vector) -> None:
    for row in range(row_count):
        real, imaginary = load_row(state, row)
        store_row(state, row, (factor * real, factor * imaginary))


@compile_inline
def _rotate_quadruple(
    first: Vector,
    second: Vector,
    state: np.ndarray,
    rows: tuple[int, int, int, int],
    part: int,
) -> tuple[Vector, Vector, Vector, Vector]:
    """Rotate one `part` of four rows by two tangents, and return its previous values."""
    a, b = load_vector(state, rows[0], part), load_vector(state, rows[1], part)
    c, d = load_vector(state, rows[2], part), load_vector(state, rows[3], part)
    low, high = _rotate_scaled(first, a, b), _rotate_scaled(first, c, d)
    even, odd = _rotate_scaled(second, low[0], high[0]), _rotate_scaled(second, low[1], high[1])
    store_vector(state, rows[0], part, even[0])
    store_vector(state, rows[1], part, odd[0])
    store_vector(state, rows[2], part, even[1])
    store_vector(state, rows[3], part, odd[1])
    return a, b, c, d


@compile_internal
def apply_operations(
    table: ExpressionTable,
    program: KernelProgram,
    series: WalshSeries,
    subcircuit_index: int,
    slots: np.ndarray,
    half_angles: np.ndarray,
    workspace: np.ndarray,
    state: np.ndarray,
) -> None:
    """Apply the operations of one subcircuit to `state`, in place."""
    subcircuit, strides = program.subcircuits[subcircuit_index], program.strides
    rotate, rotate_y, swap = np.int64(ROTATE), np.int64(ROTATE_Y), np.int64(SWAP_AMPLITUDES)
    scale = first = broadcast_scalar(half_angles, 1.0)
    first_mask = 0
    for index in range(subcircuit.operation_start, subcircuit.operation_stop):
        operation = program.operations[index]
        kind, row, mask = operation.kind, operation.first_row, operation.partner_mask
        stride_start, visits = operation.stride_start, range(1, (1 << operation.visit_bits) + 1)
        a, b = _fuse_rotations(
            program.rotations, operation.rotation_start, operation.rotation_stop, half_angles
        )
        if kind == PAIR_FIRST:
            cos = avoid_zero(a[0])
            first, first_mask, scale = b[0] / cos, mask, scale * cos
        elif kind == PAIR_SECOND:
            cos = avoid_zero(a[0])
            second, scale = b[0] / cos, scale * cos
            for visit in visits:
                rows = row, row ^ first_mask, row ^ mask, row ^ mask ^ first_mask
                for part in range(2):
                    _rotate_quadruple(first, second, state, rows, part)
                row ^= strides[np.uint64(stride_start + trailing_zeros(visit))]
            power = floor_to_power_of_two(scale)
            if is_any_below(power, _MIN_SCALE):
                _scale_rows(state, subcircuit.row_count, power)
                scale = scale / power
        elif kind == APPLY_DIAGONAL:
            terms = series.terms[series.starts[mask] : series.starts[mask + 1]]
            row_count = 1 << operation.visit_bits
            apply_diagonal(terms, table, slots, workspace, row_count, state, state[:0], scale)
        elif kind == rotate:
            for visit in visits:
                _update_pair(rotate, a, b, state, row, row ^ mask)
                row ^= strides[np.uint64(stride_start + trailing_zeros(visit))]
        elif kind == rotate_y:
            for visit in visits:
                _update_pair(rotate_y, a, b, state, row, row ^ mask)
                row ^= strides[np.uint64(stride_start + trailing_zeros(visit))]
        elif kind == swap:
            for visit in visits:
                _update_pair(swap, a, b, state, row, row ^ mask)
                row ^= strides[np.uint64(stride_start + trailing_zeros(visit))]
        else:
            phase = a[0] * a[0] - a[1] * a[1], -2.0 * a[0] * a[1]
            for visit in visits:
                store_row(state, row, multiply_complex(phase, load_row(state, row)))
                row ^= strides[np.uint64(stride_start + trailing_zeros(visit))]
    if first_mask:
        _scale_rows(state, subcircuit.row_count, scale)


@compile_internal
def backpropagate_operations(
    table: ExpressionTable,
    program: KernelProgram,
    series: WalshSeries,
    subcircuit_index: int,
    slots: np.ndarray,
    half_angles: np.ndarray,
    workspace: np.ndarray,
    state: np.ndarray,
    adjoint: np.ndarray,
) -> None:
    """Invert a subcircuit's operations on `state` and `adjoint`, adding gradients to `slots`."""
    subcircuit = program.subcircuits[subcircuit_index]
    strides, rotations = program.strides, program.rotations
    rotate, rotate_y, swap = np.int64(ROTATE), np.int64(ROTATE_Y), np.int64(SWAP_AMPLITUDES)
    zero = broadcast_scalar(half_angles, 0.0)
    scale = next_scale = first_gradient = broadcast_scalar(half_angles, 1.0)
    first_mask = 0
    for index in range(subcircuit.operation_stop - 1, subcircuit.operation_start - 1, -1):
        operation = program.operations[index]
        kind, row, mask = operation.kind, operation.first_row, operation.partner_mask
        stride_start, visits = operation.stride_start, range(1, (1 << operation.visit_bits) + 1)
        a, b = _fuse_rotations(
            rotations, operation.rotation_start, operation.rotation_stop, half_angles
        )
        a, b = (a[0], zero - a[1]), (zero - b[0], zero - b[1])
        x = y = z = subtrahend = zero
        if kind == PAIR_SECOND:
            other = program.operations[index - 1]
            c, d = _fuse_rotations(
                rotations, other.rotation_start, other.rotation_stop, half_angles
            )
            first_cos, cos = avoid_zero(c[0]), avoid_zero(a[0])
            first, second = (zero - d[0]) / first_cos, b[0] / cos
            next_scale = scale * first_cos * cos
            first_mask, first_gradient = other.partner_mask, zero
            for visit in visits:
                rows = row, row ^ first_mask, row ^ mask, row ^ mask ^ first_mask
                for part in range(2):
                    s = _rotate_quadruple(first, second, state, rows, part)
                    t = _rotate_quadruple(first, second, adjoint, rows, part)
                    first_gradient = first_gradient + (
                        t[1] * s[0] - t[0] * s[1] + t[3] * s[2] - t[2] * s[3]
                    )
                    y = y + (t[2] * s[0] - t[0] * s[2] + t[3] * s[1] - t[1] * s[3])
                row ^= strides[np.uint64(stride_start + trailing_zeros(visit))]
        elif kind == PAIR_FIRST:
            y = first_gradient
        elif kind == APPLY_DIAGONAL:
            terms = series.terms[series.starts[mask] : series.starts[mask + 1]]
            row_count = 1 << operation.visit_bits
            apply_diagonal(terms, table, slots, workspace, row_count, state, adjoint, scale)
        elif kind == rotate:
            y_subtrahend = zero
            for visit in visits:
                u, v = _update_pair(rotate, a, b, state, row, row ^ mask)
                p, q = _update_pair(rotate, a, b, adjoint, row, row ^ mask)
                x = add_cross(add_cross(x, p, v), q, u)
                y, y_subtrahend = add_dot(y, q, u), add_dot(y_subtrahend, p, v)
                z, subtrahend = add_cross(z, p, u), add_cross(subtrahend, q, v)
                row ^= strides[np.uint64(stride_start + trailing_zeros(visit))]
            y, z = y - y_subtrahend, z - subtrahend
        elif kind == rotate_y:
            for visit in visits:
                u, v = _update_pair(rotate_y, a, b, state, row, row ^ mask)
                p, q = _update_pair(rotate_y, a, b, adjoint, row, row ^ mask)
                y, subtrahend = add_dot(y, q, u), add_dot(subtrahend, p, v)
                row ^= strides[np.uint64(stride_start + trailing_zeros(visit))]
            y = y - subtrahend
        elif kind == swap:
            for visit in visits:
                _update_pair(swap, a, b, state, row, row ^ mask)
                _update_pair(swap, a, b, adjoint, row, row ^ mask)
                row ^= strides[np.uint64(stride_start + trailing_zeros(visit))]
        else:
            phase = a[0] * a[0] - a[1] * a[1], -2.0 * a[0] * a[1]
            for visit in visits:
                u, p = load_row(state, row), load_row(adjoint, row)
                subtrahend = subtrahend + (p[0] * u[1] - p[1] * u[0])
                store_row(state, row, multiply_complex(phase, u))
                store_row(adjoint, row, multiply_complex(phase, p))
                row ^= strides[np.uint64(stride_start + trailing_zeros(visit))]
            z = -2.0 * subtrahend

        for rotation_index in range(operation.rotation_stop - 1, operation.rotation_start - 1, -1):
            rotation = rotations[rotation_index]
            axis, slot, sign = rotation.axis, rotation.angle_slot, rotation.sign
            half = load_row(half_angles, slot)
            cos, sin = half[0] * half[0] - half[1] * half[1], 2 * sign * half[0] * half[1]
            if axis == RX:
                gradient, y, z = x, cos * y + sin * z, cos * z - sin * y
            elif axis == RY:
                gradient, z, x = y, cos * z + sin * x, cos * x - sin * z
            else:
                gradient, x, y = z, cos * x + sin * y, cos * y - sin * x
            total = load_vector(slots, slot, GRADIENT) + sign * scale * scale * gradient
            store_vector(slots, slot, GRADIENT, total)

        if kind == PAIR_FIRST:
            scale, power = next_scale, floor_to_power_of_two(next_scale)
            if is_any_below(power, _MIN_SCALE):
                _scale_rows(state, subcircuit.row_count, power)
                _scale_rows(adjoint, subcircuit.row_count, power)
                scale = scale / power
    # The initial state and its adjoint are read only by an earlier stage or by amplitude encoding.
    if first_mask and subcircuit.amplitude_stop - subcircuit.amplitude_start != 1:
        _scale_rows(state, subcircuit.row_count, scale)
        _scale_rows(adjoint, subcircuit.row_count, scale)
