"""A kernel that applies sparse matrices to density matrices in place, with one sample per lane."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from qhybrid.engines.cpu.kernels import threads
from qhybrid.engines.cpu.kernels.numba_adapter import (
    atomic_fetch_add,
    cgutils,
    compile_entry_point,
    compile_internal,
    create_launcher,
    get_data_pointer,
)

LANE_COUNT, TILE_SIZE, MAX_BLOCK_SIZE = 8, 8, 16
# A workspace starts with a tile of inputs and a block's coefficients. Addresses count vectors.
_COEFFICIENT_START = MAX_BLOCK_SIZE * TILE_SIZE
STATE_START = _COEFFICIENT_START + MAX_BLOCK_SIZE**2
# No element of a state exceeds 1, so a smaller term is below the rounding error of float32.
_ZERO_THRESHOLD = 2.0**-27
_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT)


class SparseProgram(NamedTuple):
    """Steps that compute `state[base + output] = Σ matrix[output, input] · state[base + input]`.

    Attributes:
        steps: (steps, 6): the start and the end in `offsets` of the bases, the outputs and the
            inputs. The number of bases is a multiple of `TILE_SIZE`.
        offsets: The concatenated offset tables.
        output_addresses: The address of each result.
    """

    steps: np.ndarray
    offsets: np.ndarray
    output_addresses: np.ndarray


@intrinsic
def _apply_to_tile(typing_context: Any, memory: Any, offsets: Any, terms: Any, ranges: Any) -> Any:
    """Run a step for `TILE_SIZE` bases. `ranges` is its row of `steps`, from the first of them.

    The nonzero coefficients of output i are `terms[i]` to `terms[i + 1]`, and coefficient k
    multiplies the tile's row at `terms[MAX_BLOCK_SIZE + 1 + k]`.
    """

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data, table, term_table = (
            get_data_pointer(context, builder, *pair)
            for pair in zip((memory, offsets, terms), args, strict=False)
        )
        data = builder.bitcast(data, _VECTOR.as_pointer())
        first_base, outputs, output_end, inputs, input_end = cgutils.unpack_tuple(builder, args[3])
        integer = first_base.type

        def get_pointer(pointer: Any, index: Any, offset: int = 0) -> Any:
            return builder.gep(pointer, [builder.add(index, integer(offset))])

        bases = [
            get_pointer(data, builder.load(get_pointer(table, first_base, index)))
            for index in range(TILE_SIZE)
        ]
        with cgutils.for_range(builder, builder.sub(input_end, inputs)) as loop:
            offset = builder.load(get_pointer(table, builder.add(inputs, loop.index)))
            row = builder.mul(loop.index, integer(TILE_SIZE))
            for index, base in enumerate(bases):
                vector = builder.load(get_pointer(base, offset), align=4)
                builder.store(vector, get_pointer(data, row, index), align=4)
        sums = [cgutils.alloca_once(builder, _VECTOR) for _ in bases]
        with cgutils.for_range(builder, builder.sub(output_end, outputs)) as loop:
            for total in sums:
                builder.store(_VECTOR(None), total)
            start, end = (builder.load(get_pointer(term_table, loop.index, k)) for k in (0, 1))
            with cgutils.for_range_slice(builder, start, end, integer(1)) as (term, _):
                coefficient = builder.load(get_pointer(data, term, _COEFFICIENT_START), align=4)
                row = builder.load(get_pointer(term_table, term, MAX_BLOCK_SIZE + 1))
                for index, total in enumerate(sums):
                    vector = builder.load(get_pointer(data, row, index), align=4)
                    product = builder.fmul(coefficient, vector, flags=("contract",))
                    updated = builder.fadd(builder.load(total), product, flags=("contract",))
                    builder.store(updated, total)
            offset = builder.load(get_pointer(table, builder.add(outputs, loop.index)))
            for base, total in zip(bases, sums, strict=True):
                builder.store(builder.load(total), get_pointer(base, offset), align=4)
        return context.get_dummy_value()

    return types.none(memory, offsets, terms, ranges), generate_code


@compile_internal
def _run_worker(
    counters: np.ndarray,
    program: SparseProgram,
    workspaces: np.ndarray,
    term_tables: np.ndarray,
    matrices: np.ndarray,
    outputs: np.ndarray,
) -> None:
    """Run `program` for each row of `matrices`, which concatenates the matrices of its steps."""
    thread_index = atomic_fetch_add(counters, threads.NEXT_THREAD_INDEX)
    if thread_index >= counters[threads.THREAD_COUNT]:
        return
    memory, terms, steps = workspaces[thread_index], term_tables[thread_index], program.steps
    first_row = LANE_COUNT * atomic_fetch_add(counters, threads.NEXT_CHUNK_INDEX)
    while first_row < len(outputs):
        for lane in range(LANE_COUNT):
            memory[STATE_START * LANE_COUNT + lane] = 1
        column = 0
        for step in range(len(steps)):
            terms[0] = term_count = 0
            for output in range(steps[step, 3] - steps[step, 2]):
                for index in range(steps[step, 5] - steps[step, 4]):
                    is_nonzero = False
                    for lane in range(LANE_COUNT):
                        value = matrices[min(first_row + lane, len(outputs) - 1), column]
                        memory[(_COEFFICIENT_START + term_count) * LANE_COUNT + lane] = value
                        is_nonzero |= not abs(value) <= _ZERO_THRESHOLD
                    terms[MAX_BLOCK_SIZE + 1 + term_count] = index * TILE_SIZE
                    term_count, column = term_count + is_nonzero, column + 1
                terms[output + 1] = term_count
            for base in range(steps[step, 0], steps[step, 1], TILE_SIZE):
                ranges = base, steps[step, 2], steps[step, 3], steps[step, 4], steps[step, 5]
                _apply_to_tile(memory, program.offsets, terms, ranges)
        for lane in range(min(LANE_COUNT, len(outputs) - first_row)):
            for index in range(outputs.shape[1]):
                address = program.output_addresses[index] * LANE_COUNT + lane
                outputs[first_row + lane, index] = memory[address]
        first_row = LANE_COUNT * atomic_fetch_add(counters, threads.NEXT_CHUNK_INDEX)


_launch_workers = create_launcher(_run_worker)


@compile_entry_point
def run_sparse_blocks(openmp_address: int, thread_count: int, arguments: tuple[Any, ...]) -> None:
    """Run `_run_worker(*arguments)` on each thread. Call it through `threads.run_kernel`."""
    _launch_workers(openmp_address, thread_count, arguments)
