"""The boundaries of a subcircuit, state preparation and measurement, and their adjoints.

`outputs` is an array (outputs, 2, lanes) with the columns VALUE and GRADIENT.
"""

import numpy as np

from qhybrid.compiler import KernelProgram, WalshSeries
from qhybrid.engines.cpu.kernels import diagonals
from qhybrid.engines.cpu.kernels.complex_vectors import (
    add_cross,
    add_dot,
    load_row,
    multiply_complex,
    store_row,
    zero_rows,
)
from qhybrid.engines.cpu.kernels.expressions import GRADIENT, VALUE
from qhybrid.engines.cpu.kernels.numba_adapter import compile_internal
from qhybrid.engines.cpu.kernels.simd import (
    broadcast_scalar,
    compute_parity,
    load_vector,
    store_vector,
)

# This many rows stay in the L1 cache while every term reads them. Summing by segments also keeps
# the float32 rounding error from growing with the size of the state.
_SEGMENT_ROW_COUNT = 128


@compile_internal
def prepare_state(
    program: KernelProgram, subcircuit_index: int, slots: np.ndarray, state: np.ndarray
) -> None:
    """Write a subcircuit's initial state to `state`."""
    subcircuit = program.subcircuits[subcircuit_index]
    zero_rows(state, subcircuit.row_count)
    start = subcircuit.amplitude_start
    for index in range(start, subcircuit.amplitude_stop):
        amplitude = load_vector(slots, program.amplitude_slots[index], VALUE)
        store_vector(state, index - start, 0, amplitude)


@compile_internal
def backpropagate_preparation(
    program: KernelProgram,
    subcircuit_index: int,
    slots: np.ndarray,
    state: np.ndarray,
    adjoint: np.ndarray,
) -> None:
    """Add the gradient of each initial amplitude to `slots`, after the backward sweep."""
    subcircuit = program.subcircuits[subcircuit_index]
    start, stop = subcircuit.amplitude_start, subcircuit.amplitude_stop
    # A sweep from another simulator's state ends at the initial state times a global phase.
    real = imaginary = broadcast_scalar(state, 0.0)
    for index in range(start, stop):
        amplitude = load_vector(slots, program.amplitude_slots[index], VALUE)
        real = real + amplitude * load_vector(state, index - start, 0)
        imaginary = imaginary + amplitude * load_vector(state, index - start, 1)
    for index in range(start, stop):
        slot = program.amplitude_slots[index]
        gradient = 2.0 * add_dot(
            broadcast_scalar(state, 0.0), (real, imaginary), load_row(adjoint, index - start)
        )
        store_vector(slots, slot, GRADIENT, load_vector(slots, slot, GRADIENT) + gradient)


@compile_internal
def measure_state(
    program: KernelProgram,
    series: WalshSeries,
    subcircuit_index: int,
    workspace: np.ndarray,
    state: np.ndarray,
    outputs: np.ndarray,
) -> None:
    """Add a subcircuit's probabilities or expectation values to `outputs`."""
    subcircuit, zero = program.subcircuits[subcircuit_index], broadcast_scalar(state, 0.0)
    row_count = subcircuit.row_count
    terms = series.terms[series.starts[subcircuit_index] : series.starts[subcircuit_index + 1]]
    diagonals.measure_diagonal(terms, workspace, row_count, state, outputs)
    for row in range(len(program.bins)):
        output, amplitude = program.bins[row], load_row(state, row)
        probability = add_dot(load_vector(outputs, output, VALUE), amplitude, amplitude)
        store_vector(outputs, output, VALUE, probability)
    for first_row in range(0, row_count, _SEGMENT_ROW_COUNT):
        for index in range(subcircuit.term_start, subcircuit.term_stop):
            term = program.terms[index]
            mask, sign_mask, output = term.partner_mask, term.sign_mask, term.output_index
            total = zero
            for row in range(first_row, min(first_row + _SEGMENT_ROW_COUNT, row_count)):
                u, v = load_row(state, row), load_row(state, row ^ mask)
                product = add_cross(zero, v, u) if term.is_imaginary else add_dot(zero, u, v)
                total = total + (1 - 2 * compute_parity(row & sign_mask)) * product
            value = load_vector(outputs, output, VALUE) + program.coefficients[index] * total
            store_vector(outputs, output, VALUE, value)


@compile_internal
def backpropagate_measurement(
    program: KernelProgram,
    series: WalshSeries,
    subcircuit_index: int,
    workspace: np.ndarray,
    state: np.ndarray,
    outputs: np.ndarray,
    adjoint: np.ndarray,
) -> None:
    """Add each observable times `state` to `adjoint`, weighted by its output's gradient."""
    subcircuit, zero = program.subcircuits[subcircuit_index], broadcast_scalar(state, 0.0)
    row_count = subcircuit.row_count
    terms = series.terms[series.starts[subcircuit_index] : series.starts[subcircuit_index + 1]]
    diagonals.backpropagate_diagonal_measurement(
        terms, workspace, row_count, state, outputs, adjoint
    )
    for row in range(len(program.bins)):
        scale, u = load_vector(outputs, program.bins[row], GRADIENT), load_row(state, row)
        store_row(adjoint, row, (scale * u[0], scale * u[1]))
    for first_row in range(0, row_count, _SEGMENT_ROW_COUNT):
        for index in range(subcircuit.term_start, subcircuit.term_stop):
            term = program.terms[index]
            mask, sign_mask = term.partner_mask, term.sign_mask
            scale = program.coefficients[index] * load_vector(outputs, term.output_index, GRADIENT)
            factor = (zero, scale) if term.is_imaginary else (scale, zero)
            for row in range(first_row, min(first_row + _SEGMENT_ROW_COUNT, row_count)):
                sign = 1 - 2 * compute_parity(row & sign_mask)
                u, v = load_row(adjoint, row), multiply_complex(factor, load_row(state, row ^ mask))
                store_row(adjoint, row, (u[0] + sign * v[0], u[1] + sign * v[1]))
