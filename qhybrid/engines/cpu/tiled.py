"""Execution of one sample at a time, with the tiles of its state in the SIMD lanes."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from qhybrid.compiler import (
    CircuitPartition,
    FusedProgram,
    Stage,
    fuse_subcircuits,
    tile_subcircuit,
)
from qhybrid.compiler.frame import PauliMeasurement, Subcircuit
from qhybrid.compiler.tiling import (
    SIGNED_TERM_COLUMNS,
    add_signed_terms,
    compute_prefetch_strides,
    order_stage_by_address,
)
from qhybrid.engines.cpu.kernels.numba_adapter import VECTOR_BYTES
from qhybrid.engines.cpu.kernels.scratch import count_scratch_rows
from qhybrid.engines.cpu.kernels.threads import MAX_CHUNK_COUNT, choose_thread_count, run_kernel
from qhybrid.engines.cpu.kernels.tiled import run_stage
from qhybrid.engines.cpu.slots import compute_parameter_gradients, compute_slot_values
from qhybrid.engines.cpu.workspace import MAX_SAVED_BYTES, allocate_aligned, get_scratch_buffers

_MAX_TILE_BITS = 10 if VECTOR_BYTES == 64 else 11  # A block of tiles and its adjoint take 256 KiB.
_LANE_BITS = 4

type SavedStates = Sequence[np.ndarray]


class _TiledSubcircuit(NamedTuple):
    row_count: int
    amplitude_slots: np.ndarray  # Empty for the initial state |0…0⟩.
    stages: list[Stage]
    signed_terms: list[np.ndarray]  # For each stage, from `add_signed_terms`.
    prefetch_strides: dict[int, list[np.ndarray]]  # For each lane count and stage.
    fused: FusedProgram
    scratch_row_count: int


class TiledDriver:
    """Calls the tiled kernel. Saved states are one complex array (batch, rows) per subcircuit."""

    def __init__(self, partition: CircuitPartition, bins: np.ndarray | None) -> None:
        self._table, self._output_count = partition.expressions, partition.readout.size
        self._bins = bins
        self._subcircuits = [self._build_stages(subcircuit) for subcircuit in partition.subcircuits]

    def _build_stages(self, subcircuit: Subcircuit) -> _TiledSubcircuit:
        # The last stage measures the diagonal terms, which would otherwise need their own stages.
        diagonal_terms: list[PauliMeasurement] = []
        other_terms: list[PauliMeasurement] = []
        for term in subcircuit.measurements:
            is_added = subcircuit.operations and not term.partner_mask
            (diagonal_terms if is_added else other_terms).append(term)
        remainder = subcircuit._replace(measurements=tuple(other_terms))
        state_bits = (operation.state_bits for operation in subcircuit.operations)
        stages = [
            order_stage_by_address(stage, islice(state_bits, len(stage.subcircuit.operations)))
            for stage in tile_subcircuit(remainder, _MAX_TILE_BITS, _LANE_BITS)
        ]
        signed_terms = [np.empty(0, SIGNED_TERM_COLUMNS)] * len(stages)
        if diagonal_terms:
            stages[-1], signed_terms[-1] = add_signed_terms(
                stages[-1], diagonal_terms, self._output_count
            )
        prefetch_strides = {
            lane_count: [
                compute_prefetch_strides(stage, lane_count.bit_length() - 1) for stage in stages
            ]
            for lane_count in (VECTOR_BYTES // 4, VECTOR_BYTES // 8)
        }
        slots = subcircuit.amplitude_slots if len(subcircuit.amplitude_slots) > 1 else ()
        fused = fuse_subcircuits([stage.subcircuit for stage in stages], self._table)
        output_count = self._output_count * (self._bins is None) + len(diagonal_terms)
        return _TiledSubcircuit(
            1 << subcircuit.state_bits,
            np.array(slots, np.int64),
            stages,
            signed_terms,
            prefetch_strides,
            fused,
            count_scratch_rows(fused, output_count),
        )

    def convert_states(self, states: SavedStates) -> SavedStates:
        """See `BatchedDriver.convert_states`."""
        return states

    def compute_outputs(
        self,
        inputs: np.ndarray,
        weights: np.ndarray,
        save_states: bool,
        saved_states: SavedStates | None = None,
    ) -> tuple[np.ndarray, SavedStates | None]:
        """Like `HostEngine.compute_outputs`. Given `saved_states`, only measure them."""
        is_final, dtype = saved_states is not None, _get_complex_dtype(inputs)
        row_counts = [subcircuit.row_count for subcircuit in self._subcircuits]
        byte_count = len(inputs) * sum(row_counts) * dtype.itemsize
        if save_states and not is_final and byte_count <= MAX_SAVED_BYTES:
            saved_states = [allocate_aligned((len(inputs), count), dtype) for count in row_counts]
        outputs = np.zeros((len(inputs), self._output_count), inputs.dtype)
        for sample, output in enumerate(outputs):
            sample_inputs = inputs[sample : sample + 1]
            for index, subcircuit in enumerate(self._subcircuits):
                if saved_states:
                    state = saved_states[index][sample]
                else:
                    state = allocate_aligned((subcircuit.row_count,), dtype)
                output += self._run_forward(subcircuit, sample_inputs, weights, state, is_final)
        return outputs, saved_states if save_states else None

    def compute_gradients(
        self,
        inputs: np.ndarray,
        weights: np.ndarray,
        output_gradients: np.ndarray,
        saved_states: SavedStates | None,
        per_sample_gradients: bool,
    ) -> tuple[np.ndarray, np.ndarray]:
        """See `HostEngine.compute_gradients`."""
        input_gradients = np.zeros(inputs.shape, inputs.dtype)
        weight_gradients = np.zeros((len(inputs) if per_sample_gradients else 1, len(weights)))
        for sample, gradient in enumerate(output_gradients):
            sample_inputs = inputs[sample : sample + 1]
            for index, subcircuit in enumerate(self._subcircuits):
                state = saved_states[index][sample] if saved_states else None
                total = self._run_backward(subcircuit, sample_inputs, weights, gradient, state)
                input_gradients[sample] += total[: inputs.shape[1]]
                weight_gradients[sample * per_sample_gradients] += total[inputs.shape[1] :]
        return input_gradients, weight_gradients

    def _run_forward(
        self,
        subcircuit: _TiledSubcircuit,
        inputs: np.ndarray,
        weights: np.ndarray,
        state: np.ndarray,
        is_final: bool,
    ) -> np.ndarray:
        """Evolve `state` from zeros to the final state, unless `is_final`, and measure it."""
        if not is_final:
            state[0] = 1
            if len(slots := subcircuit.amplitude_slots):
                state[: len(slots)] = compute_slot_values(self._table, slots, inputs, weights)[0]
        term_output_count = self._output_count if self._bins is None else 0
        outputs, zeros = np.zeros(term_output_count), np.zeros(term_output_count, inputs.dtype)
        for index, stage in enumerate(subcircuit.stages):
            if stage.subcircuit.measurements or not is_final:
                outputs += self._call_kernel(
                    subcircuit, index, inputs, weights, state, state[:0], zeros, not is_final
                )
        if self._bins is None:
            return outputs
        return np.bincount(self._bins, state.real**2 + state.imag**2, self._output_count)

    def _run_backward(
        self,
        subcircuit: _TiledSubcircuit,
        inputs: np.ndarray,
        weights: np.ndarray,
        output_gradient: np.ndarray,
        final_state: np.ndarray | None,
    ) -> np.ndarray:
        """Return one sample's gradient (inputs + weights,) through `subcircuit`."""
        state, adjoint = allocate_aligned((2, subcircuit.row_count), _get_complex_dtype(inputs))
        if final_state is None:
            self._run_forward(subcircuit, inputs, weights, state, is_final=False)
        else:
            state[:] = final_state
        if self._bins is not None:
            np.multiply(output_gradient[self._bins], state, out=adjoint)
            output_gradient = output_gradient[:0]
        total = np.zeros(inputs.shape[1] + len(weights))
        for index in reversed(range(len(subcircuit.stages))):
            total += self._call_kernel(
                subcircuit, index, inputs, weights, state, adjoint, output_gradient, True
            )
        if count := len(slots := subcircuit.amplitude_slots):
            # A sweep from another simulator's state ends at the initial state times a global phase.
            phase = compute_slot_values(self._table, slots, inputs, weights) @ state[:count]
            gradients = 2 * (phase.conj() * adjoint[None, :count]).real
            total += compute_parameter_gradients(self._table, slots, inputs, weights, gradients)[0]
        return total

    def _call_kernel(
        self,
        subcircuit: _TiledSubcircuit,
        stage_index: int,
        inputs: np.ndarray,
        weights: np.ndarray,
        state: np.ndarray,
        adjoint: np.ndarray,
        output_gradient: np.ndarray,
        update_state: bool,
    ) -> np.ndarray:
        tile, strides, tile_basis = subcircuit.stages[stage_index]
        lane_count, output_count = VECTOR_BYTES // inputs.itemsize, len(output_gradient)
        block_count = max((1 << len(tile_basis)) // lane_count, 1)
        chunk_count = min(block_count, MAX_CHUNK_COUNT)
        visit_count = block_count * (len(tile.operations) + lane_count) << tile.state_bits
        thread_count = choose_thread_count(chunk_count, visit_count)
        column_count = inputs.shape[1] + len(weights) if len(adjoint) else output_count
        prefetch_strides = subcircuit.prefetch_strides[lane_count][stage_index]
        totals = np.zeros((chunk_count, column_count))
        arguments = (
            *subcircuit.fused,
            get_scratch_buffers(thread_count, subcircuit.scratch_row_count, inputs.dtype),
            np.empty((thread_count, 2 * lane_count), np.int64),
            *(inputs, weights, stage_index, (strides, prefetch_strides), tile_basis),
            subcircuit.signed_terms[stage_index],
            *(state, adjoint, output_gradient, totals, update_state),
        )
        run_kernel(run_stage, thread_count, arguments)
        return totals.sum(axis=0)


def _get_complex_dtype(real_array: np.ndarray) -> np.dtype:
    return np.result_type(real_array.dtype, np.complex64)
