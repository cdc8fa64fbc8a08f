"""The kernel for batches: one sample in each lane, and entire circuits on each thread."""

from typing import Any

import numpy as np

from qhybrid.compiler import fuse_subcircuits
from qhybrid.compiler.expressions import ExpressionBuilder
from qhybrid.engines.cpu.kernels import boundaries, expressions, operations, threads
from qhybrid.engines.cpu.kernels.complex_vectors import load_row, store_row, zero_rows
from qhybrid.engines.cpu.kernels.expressions import GRADIENT, VALUE
from qhybrid.engines.cpu.kernels.numba_adapter import (
    atomic_fetch_add,
    compile_entry_point,
    compile_internal,
    create_directory_reader,
    create_launcher,
    view_address,
)
from qhybrid.engines.cpu.kernels.scratch import locate_scratch_parts

_read_fused_program = create_directory_reader(
    fuse_subcircuits([], ExpressionBuilder(0, 0).build_table())
)


@compile_internal
def _copy_rows(
    source: np.ndarray, source_start: int, target: np.ndarray, target_start: int, row_count: int
) -> None:
    for row in range(row_count):
        value = load_row(source, source_start + row)
        store_row(target, target_start + row, value)


@compile_internal
def _sum_rows(source: np.ndarray, target: np.ndarray) -> None:
    """Write the sum of the rows of `source`, in their order, to `target`."""
    for column in range(source.shape[1]):
        total = 0.0
        for row in range(len(source)):
            total += source[row, column]
        target[column] = total


@compile_internal
def _run_worker(
    counters: np.ndarray,
    directory: np.ndarray,
    scratch_buffers: np.ndarray,
    sizes: np.ndarray,
    input_address: int,
    weight_address: int,
    gradient_address: int,
    saved_states: np.ndarray,
    load_states: bool,
    results: np.ndarray,
    weight_gradients: np.ndarray,
    chunk_sums: np.ndarray,
) -> None:
    """Compute the outputs if `gradient_address` is 0, and otherwise the gradients.

    Args:
        counters: From `threads.run_kernel`.
        directory: The entries of a `FusedProgram`'s `ArrayDirectory`.
        scratch_buffers: (threads, rows, 2, lanes). A block is one sample for each lane.
        sizes: The numbers of inputs, weights, outputs and chunks.
        input_address: Of the inputs (batch, inputs), contiguous and with the dtype of `results`.
        weight_address: Likewise, of the weights (weights,).
        gradient_address: Likewise, of the output gradients (batch, outputs).
        saved_states: The final states, ordered by block and then by subcircuit.
        load_states: Whether `saved_states` is read. Otherwise it is written, unless it is empty.
        results: Receives the outputs (batch, outputs) or the input gradients (batch, inputs).
        weight_gradients: Receives each sample's (batch × weights,), or their sum (weights,).
        chunk_sums: Float64 (chunks, weights), in which that sum is accumulated.
    """
    thread_index = atomic_fetch_add(counters, threads.NEXT_THREAD_INDEX)
    if thread_index >= counters[threads.THREAD_COUNT]:
        return
    table, program, series = _read_fused_program(directory)
    input_count, weight_count, output_count, chunk_count = sizes[0], sizes[1], sizes[2], sizes[3]
    inputs = view_address(input_address, (len(results), input_count), results)
    weights = view_address(weight_address, (weight_count,), results)
    gradients = view_address(gradient_address, (len(results), output_count), results)
    lane_count, is_backward = scratch_buffers.shape[3], gradient_address != 0
    is_summed = is_backward and len(weight_gradients) == weight_count
    slots = scratch_buffers[thread_index]
    starts = locate_scratch_parts(slots, table, series, output_count)
    half_angles, block_outputs = slots[starts[0] :], slots[starts[1] :]
    workspace, state, adjoint = slots[starts[2] :], slots[starts[3] :], slots[starts[4] :]
    expressions.set_weights(table, slots, half_angles, weights)

    block_count = (len(inputs) + lane_count - 1) // lane_count
    chunk_index = atomic_fetch_add(counters, threads.NEXT_CHUNK_INDEX)
    while chunk_index < chunk_count:
        for index in range(weight_count if is_summed else 0):
            chunk_sums[chunk_index, index] = 0.0
        first_block = chunk_index * block_count // chunk_count
        for block in range(first_block, (chunk_index + 1) * block_count // chunk_count):
            first_sample = block * lane_count
            sample_count = min(lane_count, len(inputs) - first_sample)
            expressions.set_inputs(table, slots, half_angles, inputs, first_sample)
            zero_rows(block_outputs, output_count)
            if is_backward:
                for output in range(output_count):
                    for lane in range(sample_count):
                        gradient = gradients[first_sample + lane, output]
                        block_outputs[output, GRADIENT, lane] = gradient

            offset = block * (len(saved_states) // block_count)
            for index in range(len(program.subcircuits)):
                row_count = program.subcircuits[index].row_count
                if load_states:
                    _copy_rows(saved_states, offset, state, np.int64(0), row_count)
                else:
                    boundaries.prepare_state(program, index, slots, state)
                    operations.apply_operations(
                        table, program, series, index, slots, half_angles, workspace, state
                    )
                    if len(saved_states):
                        _copy_rows(state, np.int64(0), saved_states, offset, row_count)
                offset += row_count
                if is_backward:
                    zero_rows(adjoint, row_count)
                    boundaries.backpropagate_measurement(
                        program, series, index, workspace, state, block_outputs, adjoint
                    )
                    operations.backpropagate_operations(
                        table, program, series, index, slots, half_angles, workspace, state, adjoint
                    )
                    boundaries.backpropagate_preparation(program, index, slots, state, adjoint)
                else:
                    boundaries.measure_state(
                        program, series, index, workspace, state, block_outputs
                    )

            if not is_backward:
                for output in range(output_count):
                    for lane in range(sample_count):
                        results[first_sample + lane, output] = block_outputs[output, VALUE, lane]
                continue
            expressions.backpropagate_nodes(table, slots)
            for lane in range(sample_count):
                sample = first_sample + lane
                for slot in range(input_count):
                    results[sample, slot] = slots[slot, GRADIENT, lane]
                for index in range(0 if is_summed else weight_count):
                    gradient = slots[input_count + index, GRADIENT, lane]
                    weight_gradients[sample * weight_count + index] = gradient
            for index in range(weight_count if is_summed else 0):
                total = 0.0
                for lane in range(sample_count):
                    total += slots[input_count + index, GRADIENT, lane]
                chunk_sums[chunk_index, index] += total
        if (
            is_summed
            and atomic_fetch_add(counters, threads.FINISHED_CHUNK_COUNT) == chunk_count - 1
        ):
            _sum_rows(chunk_sums, weight_gradients)
        chunk_index = atomic_fetch_add(counters, threads.NEXT_CHUNK_INDEX)


_launch_workers = create_launcher(_run_worker)


@compile_entry_point
def run_batch(openmp_address: int, thread_count: int, arguments: tuple[Any, ...]) -> None:
    """Run `_run_worker(*arguments)` on each thread. Call it through `threads.run_kernel`."""
    _launch_workers(openmp_address, thread_count, arguments)
