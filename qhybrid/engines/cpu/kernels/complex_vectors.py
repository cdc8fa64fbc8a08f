"""Complex arithmetic on the rows of a state, as pairs of real and imaginary vectors."""

import numpy as np

from qhybrid.engines.cpu.kernels.numba_adapter import compile_inline, compile_internal
from qhybrid.engines.cpu.kernels.simd import ComplexVector, Vector, load_vector, store_vector


@compile_inline
def load_row(state: np.ndarray, row: int) -> ComplexVector:
    """Return the real and imaginary vectors of `state[row]`."""
    return load_vector(state, row, 0), load_vector(state, row, 1)


@compile_inline
def store_row(state: np.ndarray, row: int, value: ComplexVector) -> None:
    """Set the real and imaginary vectors of `state[row]`."""
    store_vector(state, row, 0, value[0])
    store_vector(state, row, 1, value[1])


@compile_inline
def add_dot(total: Vector, u: ComplexVector, v: ComplexVector) -> Vector:
    """Return total + Re(conj(u) v)."""
    return total + u[0] * v[0] + u[1] * v[1]


@compile_inline
def add_cross(total: Vector, u: ComplexVector, v: ComplexVector) -> Vector:
    """Return total + Im(conj(u) v)."""
    return total + u[0] * v[1] - u[1] * v[0]


@compile_inline
def multiply_complex(u: ComplexVector, v: ComplexVector) -> ComplexVector:
    """Return u v."""
    return u[0] * v[0] - u[1] * v[1], u[0] * v[1] + u[1] * v[0]


@compile_internal
def zero_rows(state: np.ndarray, row_count: int) -> None:
    """Set the first `row_count` rows of `state` to zero."""
    for row in range(row_count):
        store_vector(state, row, 0, 0.0)
        store_vector(state, row, 1, 0.0)
