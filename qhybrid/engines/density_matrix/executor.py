"""Running a tensor network on the contraction kernel."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qhybrid.compiler.contraction import ContractionProgram, ProgramBuilder
from qhybrid.compiler.network import Node, Scope, TensorNetwork
from qhybrid.utils.memory import get_total_memory, require_memory

MEMORY_HINT = "Use fewer qubits, or a shallower circuit whose outputs each depend on fewer."

_MAX_CHUNK_COUNT = 32
_MULTIPLY_ADDS_PER_VISIT = 500  # The unit of `choose_thread_count`.


class NetworkResult(NamedTuple):
    """Outputs (rows, outputs), and the gradients of the row inputs and of the shared inputs."""

    outputs: np.ndarray
    row_gradients: np.ndarray
    shared_gradients: np.ndarray


class NetworkExecutor:
    """Evaluates and differentiates a network, with rows divided among threads.

    Args:
        network: The contractions.
        roots: The nodes that have outputs.
        output_indices: The flat indices of each root's outputs.
        subject: Names the simulation in an error message.
    """

    def __init__(
        self,
        network: TensorNetwork,
        roots: Sequence[Node],
        output_indices: Sequence[np.ndarray],
        subject: str,
    ) -> None:
        self._network, self._roots, self._subject = network, roots, subject
        self._output_indices = output_indices
        self._programs: dict[bool, tuple[ContractionProgram, np.ndarray, int]] = {}

    def run_rows(
        self,
        shared_inputs: np.ndarray,
        row_inputs: np.ndarray,
        dtype: np.dtype,
        output_gradients: np.ndarray | None = None,
    ) -> NetworkResult:
        """Compute the outputs, and given `output_gradients` (rows, outputs) the gradients too.

        Raises:
            InputError: Memory is insufficient for one thread.
        """
        # Imported here, so that a command which only lists jobs loads neither numba nor torch.
        from qhybrid.engines.cpu.kernels.contraction import run_contractions
        from qhybrid.engines.cpu.kernels.simd import VECTOR_BYTES
        from qhybrid.engines.cpu.kernels.threads import choose_thread_count, run_kernel
        from qhybrid.engines.cpu.workspace import get_scratch_buffers

        is_backward, row_count = output_gradients is not None, len(row_inputs)
        program, constants, element_count = self.get_program(is_backward, dtype.itemsize)
        # Each chunk repeats the shared backward pass, so it needs enough rows to amortize that.
        work = row_count * self._network.work[Scope.ROW]
        chunk_count = work // (2 * self._network.work[Scope.SHARED])
        chunk_count = 1 << max(min(chunk_count, _MAX_CHUNK_COUNT), 1).bit_length() - 1
        chunk_count = min(chunk_count, row_count)
        byte_count = element_count * dtype.itemsize
        thread_count = choose_thread_count(chunk_count, work // _MULTIPLY_ADDS_PER_VISIT)
        thread_count = max(min(thread_count, get_total_memory() // (2 * byte_count)), 1)
        buffers = get_scratch_buffers(thread_count, -(-byte_count // (2 * VECTOR_BYTES)), dtype)

        outputs = np.empty((row_count, len(program.output_addresses)), dtype)
        row_gradients = np.empty((row_count, row_inputs.shape[1] * is_backward), dtype)
        shared_gradients = np.empty((chunk_count, len(shared_inputs) * is_backward), dtype)
        arguments = (
            program,
            buffers.reshape(thread_count, -1),
            np.concatenate([constants, shared_inputs], dtype=dtype),
            np.require(row_inputs, dtype, ["C", "W"]),
            outputs,
            row_gradients
            if output_gradients is None
            else np.require(output_gradients, dtype, ["C", "W"]),
            row_gradients,
            shared_gradients,
        )
        run_kernel(run_contractions, thread_count, arguments)
        return NetworkResult(outputs, row_gradients, shared_gradients.sum(axis=0, dtype=float))

    def get_program(
        self, is_backward: bool, itemsize: int
    ) -> tuple[ContractionProgram, np.ndarray, int]:
        """Return the program, its constants and its element count, compiling it on first use.

        Raises:
            InputError: Memory is insufficient for one thread, with `itemsize` bytes an element.
        """
        subject = f"{'Differentiating' if is_backward else 'Simulating'} {self._subject}"
        if is_backward not in self._programs:
            builder = ProgramBuilder(self._network, self._roots, is_backward)
            require_memory(builder.element_count * itemsize, subject, MEMORY_HINT)
            program = builder.build_program(self._output_indices)
            self._programs[is_backward] = program, builder.constants, builder.element_count
        require_memory(self._programs[is_backward][2] * itemsize, subject, MEMORY_HINT)
        return self._programs[is_backward]
