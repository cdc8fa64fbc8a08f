"""The kernel of the density-matrix engine: an interpreter for a `ContractionProgram`.

A contraction broadcasts scalars of its left operand, which may therefore have any layout, and
multiplies them by vectors of its right operand. So no state is ever transposed in a forward pass.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from qhybrid.compiler.contraction import GATHER_ADD, MULTIPLY, VECTOR_BYTES, ContractionProgram
from qhybrid.engines.cpu.kernels import threads
from qhybrid.engines.cpu.kernels.numba_adapter import (
    atomic_fetch_add,
    cgutils,
    compile_entry_point,
    compile_internal,
    create_launcher,
    get_data_pointer,
)

_INT32 = ir.IntType(32)


def _generate_broadcast(builder: Any, scalar: Any, lane_count: int) -> Any:
    undefined = ir.VectorType(scalar.type, lane_count)(ir.Undefined)
    vector = builder.insert_element(undefined, scalar, _INT32(0))
    return builder.shuffle_vector(vector, undefined, ir.VectorType(_INT32, lane_count)(None))


@intrinsic(prefer_literal=True)
def _multiply_tile(
    typing_context: Any, memory: Any, offsets: Any, row_count: Any, operands: Any
) -> Any:
    """Compute one vector of columns for a constant `row_count` of rows, with sums in registers.

    `operands` is (left, rows, terms, term_count, right, target, stride, added_lanes). Row i of the
    result is the sum over k of `memory[left + offsets[rows + i] + offsets[terms + k]]` times the
    vector at `right + k * stride`. If `added_lanes` is 0 it overwrites the vector at
    `target + i * stride`. Otherwise that many lanes are added to that vector.
    """
    lane_count = 8 * VECTOR_BYTES // memory.dtype.bitwidth

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = get_data_pointer(context, builder, memory, args[0])
        table = get_data_pointer(context, builder, offsets, args[1])
        left, rows, terms, term_count, right, target, stride, added_lanes = cgutils.unpack_tuple(
            builder, args[3]
        )

        def load_offset(start: Any, index: Any) -> Any:
            return builder.load(builder.gep(table, [builder.add(start, index)]))

        row_pointers = [
            builder.gep(data, [builder.add(left, load_offset(rows, rows.type(index)))])
            for index in range(row_count.literal_value)
        ]
        vector_type = ir.VectorType(context.get_value_type(memory.dtype), lane_count)

        def get_vector_pointer(start: Any, index: Any) -> Any:
            pointer = builder.gep(data, [builder.add(start, builder.mul(index, stride))])
            return builder.bitcast(pointer, vector_type.as_pointer())

        sums = [cgutils.alloca_once_value(builder, vector_type(None)) for _ in row_pointers]
        with cgutils.for_range(builder, term_count) as loop:
            offset = load_offset(terms, loop.index)
            vector = builder.load(get_vector_pointer(right, loop.index), align=4)
            for row_pointer, total in zip(row_pointers, sums, strict=True):
                scalar = builder.load(builder.gep(row_pointer, [offset]))
                factor = _generate_broadcast(builder, scalar, lane_count)
                product = builder.fmul(factor, vector, flags=("contract",))
                builder.store(
                    builder.fadd(builder.load(total), product, flags=("contract",)), total
                )

        targets = [get_vector_pointer(target, stride.type(index)) for index in range(len(sums))]
        with builder.if_else(cgutils.is_null(builder, added_lanes)) as (overwrite, add):
            with overwrite:
                for total, pointer in zip(sums, targets, strict=True):
                    builder.store(builder.load(total), pointer, align=4)
            with add:
                limit = _generate_broadcast(builder, builder.trunc(added_lanes, _INT32), lane_count)
                mask = builder.icmp_signed("<", limit.type(list(range(lane_count))), limit)
                for total, pointer in zip(sums, targets, strict=True):
                    previous = builder.load(pointer, align=4)
                    updated = builder.fadd(previous, builder.load(total))
                    builder.store(builder.select(mask, updated, previous), pointer, align=4)
        return context.get_dummy_value()

    return types.none(memory, offsets, row_count, operands), generate_code


@compile_internal
def _multiply_blocks(memory: np.ndarray, offsets: np.ndarray, step: Any) -> None:
    lane_count, stride = VECTOR_BYTES // memory.itemsize, step.column_count
    row_count, terms, term_count = step.inner_row_count, step.inner_terms, step.inner_term_count
    for outer_row in range(step.outer_row_count):
        for outer_term in range(step.outer_term_count):
            left = step.left + offsets[step.outer_rows + outer_row]
            left += offsets[step.outer_terms + outer_term]
            # A partial vector overwrites the start of the next row, so it is computed first.
            column = (stride - 1) // lane_count * lane_count
            while column >= 0:
                right = step.right + outer_term * term_count * stride + column
                target = step.target + outer_row * row_count * stride + column
                added_lanes = min(stride - column, lane_count) if outer_term else 0
                index, end = step.inner_rows, step.inner_rows + row_count
                while index < end:
                    operands = left, index, terms, term_count, right, target, stride, added_lanes
                    # Twelve sums of 32 bytes hide the latency of a multiply-add, and fit in the
                    # registers of AVX2.
                    if index + 6 <= end:
                        _multiply_tile(memory, offsets, 6, operands)
                        index, target = index + 6, target + 6 * stride
                    elif index + 4 <= end:
                        _multiply_tile(memory, offsets, 4, operands)
                        index, target = index + 4, target + 4 * stride
                    else:
                        _multiply_tile(memory, offsets, 1, operands)
                        index, target = index + 1, target + stride
                column -= lane_count


@compile_internal
def _run_section(program: ContractionProgram, section: int, memory: np.ndarray) -> None:
    offsets = program.offsets
    for index in range(program.section_bounds[section], program.section_bounds[section + 1]):
        step = program.steps[index]
        if step.opcode == MULTIPLY:
            _multiply_blocks(memory, offsets, step)
            continue
        is_sum, first, count = step.opcode == GATHER_ADD, step.inner_rows, step.inner_row_count
        for outer_row in range(step.outer_row_count):
            source = step.left + offsets[step.outer_rows + outer_row]
            target = step.target + outer_row * count
            for row in range(count):
                value = memory[np.uint64(source + offsets[np.uint64(first + row)])]
                if is_sum:
                    value += memory[np.uint64(target + row)]
                memory[np.uint64(target + row)] = value


@compile_internal
def _copy_values(source: np.ndarray, target: np.ndarray, count: int) -> None:
    for index in range(count):
        target[np.uint64(index)] = source[np.uint64(index)]


@compile_internal
def _zero_values(target: np.ndarray) -> None:
    for index in range(len(target)):
        target[np.uint64(index)] = 0


@compile_internal
def _run_worker(
    counters: np.ndarray,
    program: ContractionProgram,
    workspaces: np.ndarray,
    shared_values: np.ndarray,
    row_inputs: np.ndarray,
    outputs: np.ndarray,
    output_gradients: np.ndarray,
    row_gradients: np.ndarray,
    shared_gradients: np.ndarray,
) -> None:
    """Run `program` for each row. `shared_gradients` has one row for each chunk of rows.

    `shared_values` holds the constants and then the shared inputs. In a forward program the three
    arrays of gradients have no columns.
    """
    thread_index = atomic_fetch_add(counters, threads.NEXT_THREAD_INDEX)
    if thread_index >= counters[threads.THREAD_COUNT]:
        return
    memory, chunk_count = workspaces[thread_index], len(shared_gradients)
    shared_sums = memory[program.shared_gradient_start : program.row_gradient_start]
    row_sums = memory[program.row_gradient_start : program.gradient_end]
    _copy_values(shared_values, memory, len(shared_values))
    _run_section(program, np.int64(0), memory)
    chunk_index = atomic_fetch_add(counters, threads.NEXT_CHUNK_INDEX)
    while chunk_index < chunk_count:
        _zero_values(shared_sums)
        first_row = chunk_index * len(outputs) // chunk_count
        for row in range(first_row, (chunk_index + 1) * len(outputs) // chunk_count):
            _copy_values(row_inputs[row], memory[len(shared_values) :], row_inputs.shape[1])
            _run_section(program, np.int64(1), memory)
            for index in range(outputs.shape[1]):
                outputs[row, index] = memory[np.uint64(program.output_addresses[index])]
            _zero_values(row_sums)
            for index in range(output_gradients.shape[1]):
                memory[np.uint64(program.seed_addresses[index])] += output_gradients[row, index]
            _run_section(program, np.int64(2), memory)
            _copy_values(row_sums, row_gradients[row], row_gradients.shape[1])
        _run_section(program, np.int64(3), memory)
        _copy_values(shared_sums, shared_gradients[chunk_index], shared_gradients.shape[1])
        chunk_index = atomic_fetch_add(counters, threads.NEXT_CHUNK_INDEX)


_launch_workers = create_launcher(_run_worker)


@compile_entry_point
def run_contractions(openmp_address: int, thread_count: int, arguments: tuple[Any, ...]) -> None:
    """Run `_run_worker(*arguments)` on each thread. Call it through `threads.run_kernel`."""
    _launch_workers(openmp_address, thread_count, arguments)
