"""Execution with one sample in each SIMD lane, which is fastest for all but the widest circuits."""

from collections.abc import Sequence

import numpy as np
from numpy import empty
from torch import Tensor, from_numpy

from qhybrid.compiler import CircuitPartition, CompiledCircuit, fuse_subcircuits
from qhybrid.engines.cpu.kernels.batched import run_batch
from qhybrid.engines.cpu.kernels.numba_adapter import VECTOR_BYTES, ArrayDirectory
from qhybrid.engines.cpu.kernels.scratch import count_scratch_rows
from qhybrid.engines.cpu.kernels.threads import MAX_CHUNK_COUNT, choose_thread_count, run_kernel
from qhybrid.engines.cpu.workspace import MAX_SAVED_BYTES, get_scratch_buffers
from qhybrid.engines.host import convert_to_array


class BatchedDriver:
    """Calls the batched kernel. Saved states have the shape (blocks × total rows, 2, lanes)."""

    def __init__(
        self,
        circuit: CompiledCircuit,
        partition: CircuitPartition,
        bins: np.ndarray | None,
        keep_final_phases: bool,
    ) -> None:
        self.input_count, self.weight_count = circuit.input_count, circuit.weight_count
        self.output_count = partition.readout.size
        fused = fuse_subcircuits(
            partition.subcircuits, partition.expressions, bins, keep_final_phases
        )
        self.directory = ArrayDirectory(fused)
        self.row_count = int(fused.program.subcircuits["row_count"].sum())
        self.scratch_row_count = count_scratch_rows(fused, self.output_count)
        visit_counts = 1 << fused.program.operations["visit_bits"]
        self.visit_count = int(visit_counts.sum()) + self.row_count

    def convert_states(self, states: Sequence[np.ndarray]) -> np.ndarray:
        """Return saved states, given one complex array (batch, rows) for each subcircuit."""
        joined_states = np.concatenate(states, axis=1)
        real_dtype, lane_count = (
            joined_states.real.dtype,
            2 * VECTOR_BYTES // joined_states.itemsize,
        )
        block_count = -(-len(joined_states) // lane_count)
        padded = np.zeros((block_count, lane_count, self.row_count), joined_states.dtype)
        padded.reshape(-1, self.row_count)[: len(joined_states)] = joined_states
        pairs = padded.view(real_dtype).reshape(block_count, lane_count, self.row_count, 2)
        return np.ascontiguousarray(pairs.transpose(0, 2, 3, 1)).reshape(-1, 2, lane_count)

    def compute_outputs(
        self,
        inputs: np.ndarray,
        weights: np.ndarray,
        save_states: bool,
        saved_states: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Like `HostEngine.compute_outputs`. Given `saved_states`, only measure them."""
        call = BatchedCall(self, len(inputs), inputs.dtype, len(weights))
        outputs, saved_states = call.forward(
            from_numpy(inputs), from_numpy(weights), save_states, saved_states=saved_states
        )
        return outputs.numpy(), saved_states

    def compute_gradients(
        self,
        inputs: np.ndarray,
        weights: np.ndarray,
        output_gradients: np.ndarray,
        saved_states: np.ndarray | None,
        per_sample_gradients: bool,
    ) -> tuple[np.ndarray, np.ndarray]:
        """See `HostEngine.compute_gradients`."""
        row_count = len(inputs) if per_sample_gradients else 1
        call = BatchedCall(self, len(inputs), inputs.dtype, row_count * len(weights))
        output_gradients = output_gradients.astype(inputs.dtype, copy=False)
        input_gradients, weight_gradients = call.vjp(
            from_numpy(inputs), from_numpy(weights), from_numpy(output_gradients), saved_states
        )
        return input_gradients.numpy(), weight_gradients.numpy().reshape(row_count, len(weights))


class BatchedCall:
    """The kernel's `forward` and `vjp` for one batch size and dtype, with all sizes precomputed.

    The kernel reads tensors through their addresses, so the caller must have validated their shapes
    and dtypes. Weights have the shape (weights,), and results are on the CPU.

    Args:
        driver: The program.
        batch_size: At least 1.
        dtype: float32 or float64.
        weight_gradient_size: The number of weights, times `batch_size` for per-sample gradients.
    """

    def __init__(
        self, driver: BatchedDriver, batch_size: int, dtype: np.dtype, weight_gradient_size: int
    ) -> None:
        lane_count = VECTOR_BYTES // dtype.itemsize
        block_count = -(-batch_size // lane_count)
        self._driver, self._dtype = driver, dtype
        self._chunk_count = chunk_count = min(block_count, MAX_CHUNK_COUNT)
        self._visit_count = block_count * driver.visit_count
        self._sizes = np.array(
            [driver.input_count, driver.weight_count, driver.output_count, chunk_count]
        )
        self._input_shape = batch_size, driver.input_count
        self._output_shape = batch_size, driver.output_count
        self._weight_gradient_size = weight_gradient_size
        self._chunk_sum_shape = chunk_count, driver.weight_count
        self._state_shape = block_count * driver.row_count, 2, lane_count
        self._state_bytes = block_count * driver.row_count * 2 * VECTOR_BYTES
        self._no_states = empty((0, 2, lane_count), dtype)
        self._no_gradients = empty(0, dtype), empty((0, 0))

    def forward(
        self,
        inputs: Tensor,
        weights: Tensor,
        save_state: bool = False,
        rng: np.random.Generator | None = None,
        saved_states: np.ndarray | None = None,
    ) -> tuple[Tensor, np.ndarray | None]:
        """Like `Engine.forward`. Given `saved_states`, only measure them."""
        load_states = saved_states is not None
        if save_state and not load_states and self._state_bytes <= MAX_SAVED_BYTES:
            saved_states = empty(self._state_shape, self._dtype)
        outputs = empty(self._output_shape, self._dtype)
        self._call_kernel(
            inputs, weights, 0, saved_states, load_states, outputs, self._no_gradients
        )
        return from_numpy(outputs), saved_states if save_state else None

    def vjp(
        self,
        inputs: Tensor,
        weights: Tensor,
        output_gradients: Tensor,
        state: np.ndarray | None = None,
        rng: np.random.Generator | None = None,
    ) -> tuple[Tensor, Tensor]:
        """See `Engine.vjp`."""
        input_gradients = empty(self._input_shape, self._dtype)
        arrays = empty(self._weight_gradient_size, self._dtype), empty(self._chunk_sum_shape)
        _gradient_owner, address = _get_address(output_gradients)
        self._call_kernel(
            inputs, weights, address, state, state is not None, input_gradients, arrays
        )
        return from_numpy(input_gradients), from_numpy(arrays[0])

    def _call_kernel(
        self,
        inputs: Tensor,
        weights: Tensor,
        gradient_address: int,
        saved_states: np.ndarray | None,
        load_states: bool,
        results: np.ndarray,
        weight_arrays: tuple[np.ndarray, np.ndarray],
    ) -> None:
        _input_owner, input_address = _get_address(inputs)
        _weight_owner, weight_address = _get_address(weights)
        thread_count = choose_thread_count(self._chunk_count, self._visit_count)
        arguments = (
            self._driver.directory.entries,
            get_scratch_buffers(thread_count, self._driver.scratch_row_count, self._dtype),
            self._sizes,
            input_address,
            weight_address,
            gradient_address,
            self._no_states if saved_states is None else saved_states,
            load_states,
            results,
            *weight_arrays,
        )
        run_kernel(run_batch, thread_count, arguments)


def _get_address(tensor: Tensor) -> tuple[Tensor | np.ndarray, int]:
    """Return an owner of the contiguous values in host memory, and their address while it exists.

    A tensor without memory of its own has the address 0, and a negated view has other values.
    """
    is_plain = tensor.is_cpu and tensor.is_contiguous() and not tensor.is_neg()
    if is_plain and (address := tensor.data_ptr()):
        return tensor, address
    array = convert_to_array(tensor)
    return array, array.ctypes.data
