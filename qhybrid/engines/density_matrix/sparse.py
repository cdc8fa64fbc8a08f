"""The Schrödinger picture without gradients, skipping the zeros of each block's matrix.

On a device most blocks are noisy Clifford gates, of whose elements about a quarter are nonzero.
"""

import numpy as np

from qhybrid.compiler.network import compute_offsets
from qhybrid.engines.cpu.kernels import sparse_blocks as kernel
from qhybrid.engines.cpu.kernels.numba_adapter import VECTOR_BYTES
from qhybrid.engines.cpu.kernels.threads import choose_thread_count, run_kernel
from qhybrid.engines.cpu.workspace import get_scratch_buffers
from qhybrid.engines.density_matrix.assembly import NetworkAssembler
from qhybrid.engines.density_matrix.cone import TRACE, LightCone
from qhybrid.engines.density_matrix.factors import Factor
from qhybrid.engines.density_matrix.schrodinger import SampleNetwork

_MIN_PADDED_STRIDE = 64
# The dense kernel is as fast for smaller states. With more qubits, the lanes exceed the cache.
_MIN_STATE_ELEMENTS, _MAX_QUBIT_COUNT = 4**7, 8
_MIN_CONSTANT_BLOCK_FRACTION = 0.5  # A block with rotations has few zeros.


def build_sparse_evolution(cone: LightCone) -> SparseEvolution | None:
    """Return the evolution of `cone`, or None unless it is faster than the dense kernel."""
    constant_count = sum(not any(f.features for f in block.factors) for block in cone.blocks)
    is_faster = (
        max(cone.state_sizes) >= _MIN_STATE_ELEMENTS
        and len(cone.first_blocks) <= _MAX_QUBIT_COUNT
        and constant_count >= _MIN_CONSTANT_BLOCK_FRACTION * len(cone.blocks)
    )
    return SparseEvolution(cone) if is_faster else None


class SparseEvolution:
    """Computes the components of `cone` in float32. Its blocks have at most two qubits.

    Each qubit has a fixed stride, so the state has 4ⁿ elements for all n qubits of `cone`.
    """

    def __init__(self, cone: LightCone) -> None:
        strides, stride = {}, 1
        for qubit in dict.fromkeys(qubit for block in cone.blocks for qubit in block.qubits):
            strides[qubit], stride = stride, 4 * stride
            if stride >= _MIN_PADDED_STRIDE:  # Powers of two would map to the same cache sets.
                stride += 10
        self._vector_count, self._work = kernel.STATE_START + stride, cone.sample_work

        def list_offsets(sizes: dict[int, int]) -> np.ndarray:
            offsets = np.zeros(1, np.int64)
            for qubit, size in sizes.items():
                offsets = np.add.outer(offsets, strides[qubit] * np.arange(size)).ravel()
            return offsets

        assembler, matrices = NetworkAssembler(), []
        tables: list[np.ndarray] = []
        effects = {qubit: Factor((qubit,), matrix) for qubit, matrix in cone.effects.items()}
        sizes = dict.fromkeys(reversed(strides), 1)
        for block in cone.blocks:
            input_labels = {qubit: assembler.network.create_label() for qubit in block.qubits}
            assembler.labels = dict(input_labels)
            node = assembler.add_block(cone.complete_factors(block, effects))
            labels = [*(assembler.labels[qubit] for qubit in block.qubits), *input_labels.values()]
            labels = [label for label in labels if label in node.axes]
            matrices.append((node, compute_offsets(node.axes, labels)))
            input_sizes = {qubit: sizes[qubit] for qubit in block.qubits}
            output_sizes = {
                qubit: len(cone.effects.get(qubit, TRACE))
                if cone.last_blocks[qubit] is block
                else 4
                for qubit in block.qubits
            }
            bases = kernel.STATE_START + list_offsets(sizes | dict.fromkeys(block.qubits, 1))
            # A tile is read before it is written, so repeating a base within it is harmless.
            bases = np.pad(bases, (0, -len(bases) % kernel.TILE_SIZE), mode="edge")
            tables += bases, list_offsets(output_sizes), list_offsets(input_sizes)
            sizes |= output_sizes
        self._matrices = SampleNetwork(assembler, cone, matrices)
        bounds = np.cumsum([0, *map(len, tables)])
        addresses = np.full(cone.component_count, kernel.STATE_START)
        for qubit, rows in cone.iterate_effect_indices():
            addresses += rows * strides[qubit]
        steps = np.stack([bounds[:-1], bounds[1:]], axis=1).reshape(-1, 6)
        self._program = kernel.SparseProgram(steps, np.concatenate(tables), addresses)

    def compute_outputs(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the components (batch, components) for float32 `inputs` (batch, inputs)."""
        matrices = self._matrices.compute_outputs(inputs, weights)
        outputs = np.empty((len(inputs), len(self._program.output_addresses)), np.float32)
        chunk_count = -(-len(inputs) // kernel.LANE_COUNT)
        thread_count = choose_thread_count(chunk_count, chunk_count * self._work)
        byte_count = self._vector_count * kernel.LANE_COUNT * outputs.itemsize
        buffers = get_scratch_buffers(
            thread_count, -(-byte_count // (2 * VECTOR_BYTES)), outputs.dtype
        )
        term_tables = np.empty((thread_count, 2 * kernel.MAX_BLOCK_SIZE**2), np.int64)
        arguments = self._program, buffers.reshape(thread_count, -1), term_tables, matrices, outputs
        run_kernel(kernel.run_sparse_blocks, thread_count, arguments)
        return outputs
