"""Expectation values of Pauli terms, and their adjoint. A thread block takes adjacent rows."""

import triton
import triton.language as tl

from qhybrid.engines.cuda import tables
from qhybrid.engines.cuda.kernels.common import compute_parity, define_kernel, get_offsets

CONE = get_offsets(tables.CONE_COLUMNS)
TERM = get_offsets(tables.TERM_COLUMNS)


@triton.jit
def _locate_rows(cones, cone_count, row_count, REGISTER_BITS: tl.constexpr, THREADS: tl.constexpr):
    """Return this block's state index, its term range, each thread's first row, and all rows."""
    tile_count = row_count // (THREADS << REGISTER_BITS)
    state_index, tile = tl.program_id(0) // tile_count, tl.program_id(0) % tile_count
    cone = cones + state_index % cone_count * CONE.width
    first_row = tile.to(cones.dtype.element_ty) * (THREADS << REGISTER_BITS)
    return (
        state_index.to(tl.int64),
        tl.load(cone + CONE.term_start),
        tl.load(cone + CONE.term_stop),
        first_row + tl.arange(0, THREADS)[None, :],
        first_row + tl.arange(0, THREADS << REGISTER_BITS),
    )


@triton.jit
def _has_positive_sign(term, thread_rows, REGISTER_BITS: tl.constexpr):
    parity = compute_parity(thread_rows & tl.load(term + TERM.sign_mask))
    pattern = tl.load(term + TERM.pattern).to(tl.int32) ^ -parity
    bits = pattern & (1 << tl.arange(0, 1 << REGISTER_BITS)[:, None])
    return tl.reshape(bits, (thread_rows.shape[1] << REGISTER_BITS,)) != 0


@triton.jit
def _load_partners(term, state, row_count, rows):
    """Return the partner amplitudes of `rows`, times i if the term is imaginary."""
    partners = state + (rows ^ tl.load(term + TERM.partner_mask))
    real, imag = tl.load(partners), tl.load(partners + row_count)
    is_imaginary = tl.load(term + TERM.is_imaginary) != 0
    return tl.where(is_imaginary, -imag, real), tl.where(is_imaginary, real, imag)


@define_kernel
def measure_terms(
    cones,
    terms,
    coefficients,
    states,
    sums,
    cone_count,
    term_count,
    row_count,
    REGISTER_BITS: tl.constexpr,
    THREADS: tl.constexpr,
):
    """Write one tile's part of each term's value to `sums`: (samples, tiles, terms)."""
    state_index, start, stop, thread_rows, rows = _locate_rows(
        cones, cone_count, row_count, REGISTER_BITS, THREADS
    )
    tile_count = row_count // (THREADS << REGISTER_BITS)
    sums += (state_index // cone_count * tile_count + tl.program_id(0) % tile_count) * term_count
    states += state_index * 2 * row_count
    real, imag = tl.load(states + rows), tl.load(states + row_count + rows)
    probabilities = real * real + imag * imag
    for index in range(start, stop):
        term, products = terms + index * TERM.width, probabilities
        if tl.load(term + TERM.partner_mask) != 0:
            partner_real, partner_imag = _load_partners(term, states, row_count, rows)
            products = real * partner_real + imag * partner_imag
        is_positive = _has_positive_sign(term, thread_rows, REGISTER_BITS)
        total = tl.sum(tl.where(is_positive, products, -products))
        tl.store(sums + index, tl.load(coefficients + index).to(real.dtype) * total)


@define_kernel
def backpropagate_terms(
    cones,
    terms,
    coefficients,
    states,
    output_gradients,
    adjoints,
    sample_stride,
    output_stride,
    cone_count,
    row_count,
    REGISTER_BITS: tl.constexpr,
    THREADS: tl.constexpr,
):
    """Write one tile of `adjoints`: the terms times the state, weighted by output gradients."""
    state_index, start, stop, thread_rows, rows = _locate_rows(
        cones, cone_count, row_count, REGISTER_BITS, THREADS
    )
    output_gradients += state_index // cone_count * sample_stride
    states += state_index * 2 * row_count
    diagonal = tl.zeros(rows.shape, states.dtype.element_ty)
    real, imag = diagonal, diagonal
    for index in range(start, stop):
        term = terms + index * TERM.width
        output_index = tl.load(term + TERM.output_index).to(tl.int64)
        scale = tl.load(output_gradients + output_index * output_stride)
        scale *= tl.load(coefficients + index).to(scale.dtype)
        factors = tl.where(_has_positive_sign(term, thread_rows, REGISTER_BITS), scale, -scale)
        if tl.load(term + TERM.partner_mask) == 0:
            diagonal += factors
        else:
            partner_real, partner_imag = _load_partners(term, states, row_count, rows)
            real += factors * partner_real
            imag += factors * partner_imag
    adjoints += state_index * 2 * row_count
    tl.store(adjoints + rows, real + diagonal * tl.load(states + rows))
    tl.store(adjoints + row_count + rows, imag + diagonal * tl.load(states + row_count + rows))
