"""The kernel for one large state: each lane holds one tile of it."""

from typing import Any

import numpy as np

from qhybrid.compiler import ExpressionTable, KernelProgram, WalshSeries
from qhybrid.engines.cpu.kernels import boundaries, expressions, operations, threads
from qhybrid.engines.cpu.kernels.complex_vectors import load_row, store_row
from qhybrid.engines.cpu.kernels.expressions import GRADIENT, VALUE
from qhybrid.engines.cpu.kernels.numba_adapter import (
    atomic_fetch_add,
    compile_entry_point,
    compile_internal,
    create_launcher,
    trailing_zeros,
)
from qhybrid.engines.cpu.kernels.scratch import locate_scratch_parts
from qhybrid.engines.cpu.kernels.simd import (
    compute_parity,
    gather_amplitudes,
    prefetch_element,
    scatter_amplitudes,
    store_vector,
)

_PREFETCH_ROWS = 32  # How far the prefetches are ahead of the copy.


@compile_internal
def _copy_tiles(
    full_state: np.ndarray,
    block: np.ndarray,
    strides: tuple[np.ndarray, np.ndarray],
    first_rows: np.ndarray,
    gather: bool,
) -> None:
    """Gather one tile of the complex `full_state` into each lane of `block`, or scatter them.

    `strides` is those of the `Stage`, and those of `compute_prefetch_strides`.
    """
    row_count, offset, prefetched_row = 1 << (len(strides[0]) - 1), 0, first_rows[0]
    for row in range(1, _PREFETCH_ROWS + 1):
        prefetched_row ^= strides[1][np.uint64(trailing_zeros(row | row_count))]
    for row in range(row_count):
        prefetch_element(full_state, prefetched_row)
        prefetched_row ^= strides[1][
            np.uint64(trailing_zeros(row + _PREFETCH_ROWS + 1 | row_count))
        ]
        if gather:
            store_row(block, row, gather_amplitudes(full_state, first_rows, offset))
        else:
            real, imaginary = load_row(block, row)
            scatter_amplitudes(full_state, first_rows, offset, real, imaginary)
        offset ^= strides[0][np.uint64(trailing_zeros(row + 1))]


@compile_internal
def _apply_tile_signs(
    signed_terms: np.ndarray,
    first_rows: np.ndarray,
    output_count: int,
    outputs: np.ndarray,
    is_backward: bool,
) -> None:
    """Add the temporary outputs of `add_signed_terms` to the true ones, or set their gradients."""
    for index in range(len(signed_terms)):
        temporary, output = output_count + index, signed_terms[index].output_index
        for lane in range(outputs.shape[2]):
            sign = 1 - 2 * compute_parity(first_rows[lane] & signed_terms[index].sign_mask)
            if is_backward:
                outputs[temporary, GRADIENT, lane] = sign * outputs[output, GRADIENT, lane]
            else:
                outputs[output, VALUE, lane] += sign * outputs[temporary, VALUE, lane]


@compile_internal
def _run_worker(
    counters: np.ndarray,
    table: ExpressionTable,
    program: KernelProgram,
    series: WalshSeries,
    scratch_buffers: np.ndarray,
    index_buffers: np.ndarray,
    inputs: np.ndarray,
    weights: np.ndarray,
    stage_index: int,
    strides: tuple[np.ndarray, np.ndarray],
    tile_basis: np.ndarray,
    signed_terms: np.ndarray,
    full_state: np.ndarray,
    full_adjoint: np.ndarray,
    output_gradients: np.ndarray,
    totals: np.ndarray,
    update_state: bool,
) -> None:
    """Run one stage on one sample: forward if `full_adjoint` is empty, and otherwise backward.

    `tile_basis` is that of the `Stage`, and `_copy_tiles` describes `strides`. Each chunk
    accumulates into its row of `totals`: the outputs, or the gradients of the inputs and weights.
    """
    thread_index = atomic_fetch_add(counters, threads.NEXT_THREAD_INDEX)
    if thread_index >= counters[threads.THREAD_COUNT]:
        return
    stage, first_rows = program.subcircuits[stage_index], index_buffers[thread_index]
    slots, output_count = scratch_buffers[thread_index], len(output_gradients)
    starts = locate_scratch_parts(slots, table, series, output_count + len(signed_terms))
    half_angles, outputs = slots[starts[0] :], slots[starts[1] :]
    workspace, state, adjoint = slots[starts[2] :], slots[starts[3] :], slots[starts[4] :]
    expressions.set_weights(table, slots, half_angles, weights)

    is_backward = len(full_adjoint) > 0
    modifies_state = update_state and stage.operation_start < stage.operation_stop
    lane_count = min(scratch_buffers.shape[3], 1 << len(tile_basis))
    block_count, chunk_count = (1 << len(tile_basis)) // lane_count, len(totals)
    gather, scatter = np.bool_(True), np.bool_(False)
    chunk_index = atomic_fetch_add(counters, threads.NEXT_CHUNK_INDEX)
    while chunk_index < chunk_count:
        expressions.set_inputs(table, slots, half_angles, inputs, np.int64(0))
        for output in range(output_count):
            store_vector(outputs, output, VALUE, 0.0)
            store_vector(outputs, output, GRADIENT, output_gradients[output])

        first_block = chunk_index * block_count // chunk_count
        for block in range(first_block, (chunk_index + 1) * block_count // chunk_count):
            for lane in range(slots.shape[2]):  # Lanes from `lane_count` on repeat earlier tiles.
                first_rows[lane] = 0
                for bit in range(len(tile_basis)):
                    first_rows[lane] ^= tile_basis[bit] * ((block * lane_count + lane) >> bit & 1)
            for index in range(len(signed_terms)):
                store_vector(outputs, output_count + index, VALUE, 0.0)
            _copy_tiles(full_state, state, strides, first_rows, gather)
            if is_backward:
                _copy_tiles(full_adjoint, adjoint, strides, first_rows, gather)
                _apply_tile_signs(signed_terms, first_rows, output_count, outputs, is_backward)
                boundaries.backpropagate_measurement(
                    program, series, stage_index, workspace, state, outputs, adjoint
                )
                operations.backpropagate_operations(
                    table,
                    program,
                    series,
                    stage_index,
                    slots,
                    half_angles,
                    workspace,
                    state,
                    adjoint,
                )
                _copy_tiles(full_adjoint, adjoint, strides, first_rows, scatter)
            else:
                if modifies_state:
                    operations.apply_operations(
                        table, program, series, stage_index, slots, half_angles, workspace, state
                    )
                boundaries.measure_state(program, series, stage_index, workspace, state, outputs)
                _apply_tile_signs(signed_terms, first_rows, output_count, outputs, is_backward)
            if modifies_state:
                _copy_tiles(full_state, state, strides, first_rows, scatter)

        if is_backward:
            expressions.backpropagate_nodes(table, slots)
        for index in range(totals.shape[1]):
            for lane in range(lane_count):
                totals[chunk_index, index] += (
                    slots[index, GRADIENT, lane] if is_backward else outputs[index, VALUE, lane]
                )
        chunk_index = atomic_fetch_add(counters, threads.NEXT_CHUNK_INDEX)


_launch_workers = create_launcher(_run_worker)


@compile_entry_point
def run_stage(openmp_address: int, thread_count: int, arguments: tuple[Any, ...]) -> None:
    """Run `_run_worker(*arguments)` on each thread. Call it through `threads.run_kernel`."""
    _launch_workers(openmp_address, thread_count, arguments)
