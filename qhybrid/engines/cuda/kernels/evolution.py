"""One stage of a circuit on each tile, and its adjoint."""

import triton
import triton.language as tl

from qhybrid.engines.cuda import tables
from qhybrid.engines.cuda.kernels.common import compute_parity, define_kernel, get_offsets

STAGE = get_offsets(tables.STAGE_COLUMNS)
PASS = get_offsets(tables.PASS_COLUMNS)
UPDATE = get_offsets(tables.UPDATE_COLUMNS)
CONTROL = get_offsets(tables.CONTROL_COLUMNS)


@triton.jit
def _load_thread_map(lanes, warps, THREADS: tl.constexpr):
    thread = tl.arange(0, THREADS)
    return tl.load(lanes + (thread & 31)) ^ tl.load(warps + (thread >> 5))


@triton.jit
def _load_tile_map(lanes, warps, vectors, REGISTER_BITS: tl.constexpr, THREADS: tl.constexpr):
    register = tl.arange(0, 1 << REGISTER_BITS)[:, None]
    result = _load_thread_map(lanes, warps, THREADS)[None, :]
    for bit in tl.static_range(REGISTER_BITS):
        result = result ^ ((register >> bit & 1) * tl.load(vectors + bit))
    return tl.reshape(result, (THREADS << REGISTER_BITS,))


@triton.jit
def _locate_tile(stages, cone_count, tile_count):
    """Return this block's state index, stage and first row."""
    state_index, tile = tl.program_id(0) // tile_count, tl.program_id(0) % tile_count
    stage, bit = stages + state_index % cone_count * STAGE.width, tl.arange(0, 32)
    # The tile vectors are distinct powers of two, so their sum is their XOR.
    first_row = tl.sum((tile >> bit & 1) * tl.load(stage + STAGE.tile_vectors + bit))
    return state_index.to(tl.int64), stage, first_row


@triton.jit
def _load_rows(stage, passes, first_row, REGISTER_BITS: tl.constexpr, THREADS: tl.constexpr):
    """Return the tile's rows in the memory layout. Triton coalesces them only as a vector."""
    last_pass = passes + (tl.load(stage + STAGE.backward_start) - 1) * PASS.width
    lanes, warps, vectors = (
        last_pass + PASS.lane_rows,
        last_pass + PASS.warp_rows,
        last_pass + PASS.register_rows,
    )
    return _load_tile_map(lanes, warps, vectors, REGISTER_BITS, THREADS) ^ first_row


@triton.jit
def _load_pass(record, first_row, REGISTER_BITS: tl.constexpr, THREADS: tl.constexpr):
    """Return the amplitudes' source indices, each thread's first row, and the update ranges."""
    sources = _load_tile_map(
        record + PASS.lane_sources,
        record + PASS.warp_sources,
        record + PASS.register_sources,
        REGISTER_BITS,
        THREADS,
    )
    return (
        sources.to(tl.int32),
        _load_thread_map(record + PASS.lane_rows, record + PASS.warp_rows, THREADS) ^ first_row,
        tl.load(record + PASS.phase_start),
        tl.load(record + PASS.pair_start),
        tl.load(record + PASS.pair_stop),
    )


@triton.jit
def _exchange_amplitudes(real, imag, sources):
    return (
        tl.reshape(tl.gather(tl.reshape(real, sources.shape), sources, 0), real.shape),
        tl.reshape(tl.gather(tl.reshape(imag, sources.shape), sources, 0), real.shape),
    )


@triton.jit
def _evaluate_controls(update, controls, thread_rows):
    """Return for each thread the mask of its registers that satisfy the update's controls."""
    enabled = tl.full(thread_rows.shape, -1, tl.int32)
    start, stop = tl.load(update + UPDATE.control_start), tl.load(update + UPDATE.control_stop)
    for index in range(start, stop):
        control = controls + index * CONTROL.width
        parity = compute_parity(thread_rows & tl.load(control + CONTROL.functional))
        enabled &= tl.load(control + CONTROL.pattern).to(tl.int32) ^ -parity
    return enabled


@triton.jit
def _multiply_phase(real, imag, cos, sin, is_enabled):
    return (
        tl.where(is_enabled, cos * real - sin * imag, real),
        tl.where(is_enabled, cos * imag + sin * real, imag),
    )


@triton.jit
def _swap_pairs(part, BIT: tl.constexpr):
    """Exchange the registers whose indices differ in `BIT`. This compiles to no instruction.

    `tl.split` would introduce a second register order, for which Triton repeats each `tl.gather`.
    """
    pairs = tl.reshape(part, (part.shape[0] >> (BIT + 1), 2, 1 << BIT, part.shape[1]))
    bits = pairs.to(tl.int32 if part.dtype == tl.float32 else tl.int64, bitcast=True)
    partners = tl.sum(bits, 1, keep_dims=True) - bits
    return tl.reshape(partners.to(part.dtype, bitcast=True), part.shape)


@triton.jit
def _load_matrix(update, entries, thread_rows, DIRECTION: tl.constexpr):
    """Return each thread's sign, and the parts of a and b in its matrix [[a, −b*], [b, a*]].

    The sign is −1 where a thread holds its pairs in reverse order. `DIRECTION` −1 inverts.
    """
    parity = compute_parity(thread_rows & tl.load(update + UPDATE.functional))
    sign = tl.where(parity == 0, 1.0, -1.0)
    ai = (DIRECTION * sign * tl.load(entries + 1))[None, :]
    br = (DIRECTION * sign * tl.load(entries + 2))[None, :]
    return sign, (tl.load(entries), ai, br, DIRECTION * tl.load(entries + 3))


@triton.jit
def _apply_controls(update, controls, thread_rows, matrix, register, BIT: tl.constexpr):
    """Return 1 for the pairs that satisfy the controls and 0 for others, and their matrices."""
    enabled = _evaluate_controls(update, controls, thread_rows)
    is_enabled = enabled[None, :] & (1 << (register | 1 << BIT)) != 0
    ar, ai = tl.where(is_enabled, matrix[0], 1.0), tl.where(is_enabled, matrix[1], 0.0)
    br, bi = tl.where(is_enabled, matrix[2], 0.0), tl.where(is_enabled, matrix[3], 0.0)
    return tl.where(is_enabled, 1.0, 0.0), (ar, ai, br, bi)


@triton.jit
def _get_register_signs(register, BIT: tl.constexpr):
    return tl.where(register >> BIT & 1 == 0, 1.0, -1.0)


@triton.jit
def _rotate_pairs(real, imag, matrix, signs, BIT: tl.constexpr):
    ar, ai, br, bi = matrix[0], signs * matrix[1], signs * matrix[2], matrix[3]
    partner_real, partner_imag = _swap_pairs(real, BIT), _swap_pairs(imag, BIT)
    return (
        ar * real - ai * imag - br * partner_real - bi * partner_imag,
        ar * imag + ai * real - br * partner_imag + bi * partner_real,
    )


@triton.jit
def _store_warp_sums(sums, values):
    """Store the sum of `values`, (threads,), over each warp, from the warp's first thread."""
    THREADS: tl.constexpr = values.shape[0]
    LANES: tl.constexpr = 32 if THREADS > 32 else THREADS
    lanes = tl.reshape(values, (THREADS // LANES, LANES))
    totals = tl.broadcast_to(tl.sum(lanes, 1, keep_dims=True), lanes.shape)
    tl.store(sums, tl.reshape(totals, (THREADS,)), tl.arange(0, THREADS) & 31 == 0)


@triton.jit
def _invert_rotation(tile, sums, inverse, factors, thread_signs, signs, BIT: tl.constexpr):
    """Store Im⟨adjoint|P|state⟩ for P = X, Y, Z, with `factors` on the rows. Apply `inverse`."""
    real, imag, adjoint_real, adjoint_imag = tile
    partner_real, partner_imag = _swap_pairs(real, BIT), _swap_pairs(imag, BIT)
    x = tl.sum(factors * (adjoint_real * partner_imag - adjoint_imag * partner_real), 0)
    y = tl.sum(signs * factors * (adjoint_real * partner_real + adjoint_imag * partner_imag), 0)
    z = tl.sum(signs * factors * (adjoint_real * imag - adjoint_imag * real), 0)
    _store_warp_sums(sums, x)
    _store_warp_sums(sums + 1, -thread_signs * y)
    _store_warp_sums(sums + 2, thread_signs * z)
    real, imag = _rotate_pairs(real, imag, inverse, signs, BIT)
    adjoint_real, adjoint_imag = _rotate_pairs(adjoint_real, adjoint_imag, inverse, signs, BIT)
    return real, imag, adjoint_real, adjoint_imag


@define_kernel
def apply_stage(
    stages,
    passes,
    updates,
    controls,
    amplitude_slots,
    values,
    matrices,
    states,
    slot_count,
    update_count,
    cone_count,
    tile_count,
    row_count,
    stored_row_count,
    REGISTER_BITS: tl.constexpr,
    THREADS: tl.constexpr,
):
    """Update one tile of `states` in place. Rows from `stored_row_count` on are read as zero.

    If `stored_row_count` is 0, the tile starts from the amplitudes in `values`.
    """
    SHAPE: tl.constexpr = (1 << REGISTER_BITS, THREADS)
    state_index, stage, first_row = _locate_tile(stages, cone_count, tile_count)
    rows = _load_rows(stage, passes, first_row, REGISTER_BITS, THREADS)
    sample = state_index // cone_count
    matrices += sample * update_count * 4
    states += state_index * 2 * row_count
    real = tl.load(states + rows, rows < stored_row_count, 0.0)
    imag = tl.load(states + row_count + rows, rows < stored_row_count, 0.0)
    if stored_row_count == 0:
        slots = tl.load(amplitude_slots + tl.load(stage + STAGE.amplitude_start) + rows)
        real = tl.load(values + sample * slot_count + slots, slots >= 0, 0.0).to(real.dtype)
    real, imag = tl.reshape(real, SHAPE), tl.reshape(imag, SHAPE)

    register = tl.arange(0, 1 << REGISTER_BITS)[:, None]
    start = tl.load(stage + STAGE.forward_start)
    for pass_index in range(start, start + tl.load(stage + STAGE.pass_count)):
        sources, thread_rows, phase_start, pair_start, pair_stop = _load_pass(
            passes + pass_index * PASS.width, first_row, REGISTER_BITS, THREADS
        )
        real, imag = _exchange_amplitudes(real, imag, sources)
        for phase in range(phase_start, pair_start):
            cos, sin = tl.load(matrices + 4 * phase), tl.load(matrices + 4 * phase + 1)
            mask = _evaluate_controls(updates + phase * UPDATE.width, controls, thread_rows)
            real, imag = _multiply_phase(real, imag, cos, sin, mask[None, :] & 1 << register != 0)
        for bit in tl.static_range(REGISTER_BITS):
            index = pair_start + bit
            if index < pair_stop:
                update, signs = updates + index * UPDATE.width, _get_register_signs(register, bit)
                matrix = _load_matrix(update, matrices + 4 * index, thread_rows, 1)[1]
                if tl.load(update + UPDATE.control_start) == tl.load(update + UPDATE.control_stop):
                    real, imag = _rotate_pairs(real, imag, matrix, signs, bit)
                else:
                    masked = _apply_controls(update, controls, thread_rows, matrix, register, bit)
                    real, imag = _rotate_pairs(real, imag, masked[1], signs, bit)
    rows = _load_rows(stage, passes, first_row, REGISTER_BITS, THREADS)  # Frees their registers.
    tl.store(states + rows, tl.reshape(real, rows.shape))
    tl.store(states + row_count + rows, tl.reshape(imag, rows.shape))


@define_kernel
def backpropagate_stage(
    stages,
    passes,
    updates,
    controls,
    matrices,
    states,
    previous_states,
    adjoints,
    sums,
    update_count,
    stage_update_start,
    stage_update_count,
    cone_count,
    tile_count,
    row_count,
    stored_row_count,
    adjoint_row_count,
    REGISTER_BITS: tl.constexpr,
    THREADS: tl.constexpr,
):
    """Invert a stage on one tile of `states` and of `adjoints`.

    The first `stored_row_count` rows are written to `previous_states`, which may be `states`, and
    the first `adjoint_row_count` to `adjoints`. `sums` is (samples, tiles × warps, stage updates,
    3), and receives each warp's part of Im⟨adjoint|P|state⟩ after each update, for P = X, Y, Z.
    """
    SHAPE: tl.constexpr = (1 << REGISTER_BITS, THREADS)
    state_index, stage, first_row = _locate_tile(stages, cone_count, tile_count)
    rows = _load_rows(stage, passes, first_row, REGISTER_BITS, THREADS)
    sample, offset = state_index // cone_count, state_index * 2 * row_count
    matrices += sample * update_count * 4
    WARPS: tl.constexpr = (THREADS + 31) // 32
    warp = (sample * tile_count + tl.program_id(0) % tile_count) * WARPS
    warp += tl.arange(0, THREADS) >> 5
    warp_sums = sums + (warp * stage_update_count - stage_update_start) * 3
    states += offset
    adjoints += offset
    real = tl.reshape(tl.load(states + rows), SHAPE)
    imag = tl.reshape(tl.load(states + row_count + rows), SHAPE)
    adjoint_real = tl.reshape(tl.load(adjoints + rows), SHAPE)
    adjoint_imag = tl.reshape(tl.load(adjoints + row_count + rows), SHAPE)

    register = tl.arange(0, 1 << REGISTER_BITS)[:, None]
    start = tl.load(stage + STAGE.backward_start)
    for pass_index in range(start, start + tl.load(stage + STAGE.pass_count)):
        sources, thread_rows, phase_start, pair_start, pair_stop = _load_pass(
            passes + pass_index * PASS.width, first_row, REGISTER_BITS, THREADS
        )
        real, imag = _exchange_amplitudes(real, imag, sources)
        adjoint_real, adjoint_imag = _exchange_amplitudes(adjoint_real, adjoint_imag, sources)
        for bit in tl.static_range(REGISTER_BITS - 1, -1, -1):
            index = pair_start + bit
            if index < pair_stop:
                update, target = updates + index * UPDATE.width, warp_sums + 3 * index
                thread_signs, inverse = _load_matrix(update, matrices + 4 * index, thread_rows, -1)
                tile = real, imag, adjoint_real, adjoint_imag
                signs = _get_register_signs(register, bit)
                if tl.load(update + UPDATE.control_start) == tl.load(update + UPDATE.control_stop):
                    tile = _invert_rotation(tile, target, inverse, 1.0, thread_signs, signs, bit)
                else:
                    factors, masked = _apply_controls(
                        update, controls, thread_rows, inverse, register, bit
                    )
                    tile = _invert_rotation(tile, target, masked, factors, thread_signs, signs, bit)
                real, imag, adjoint_real, adjoint_imag = tile
        for phase in range(phase_start, pair_start):  # Phases commute with each other.
            cos, sin = tl.load(matrices + 4 * phase), -tl.load(matrices + 4 * phase + 1)
            mask = _evaluate_controls(updates + phase * UPDATE.width, controls, thread_rows)
            is_shifted = mask[None, :] & 1 << register != 0
            products = tl.where(is_shifted, adjoint_real * imag - adjoint_imag * real, 0.0)
            lane = tl.arange(0, THREADS) & 31
            tl.store(warp_sums + 3 * phase + lane, 0.0, lane < 2)
            _store_warp_sums(warp_sums + 3 * phase + 2, tl.sum(products, 0))
            real, imag = _multiply_phase(real, imag, cos, sin, is_shifted)
            adjoint_real, adjoint_imag = _multiply_phase(
                adjoint_real, adjoint_imag, cos, sin, is_shifted
            )
    rows = _load_rows(stage, passes, first_row, REGISTER_BITS, THREADS)
    previous_states += offset
    if stored_row_count > 0:
        is_stored = rows < stored_row_count
        tl.store(previous_states + rows, tl.reshape(real, rows.shape), is_stored)
        tl.store(previous_states + row_count + rows, tl.reshape(imag, rows.shape), is_stored)
    if adjoint_row_count > 0:
        is_stored = rows < adjoint_row_count
        tl.store(adjoints + rows, tl.reshape(adjoint_real, rows.shape), is_stored)
        tl.store(adjoints + row_count + rows, tl.reshape(adjoint_imag, rows.shape), is_stored)
