"""The outcomes of a noisy circuit for many parameter sets at once: distributions, or single shots.

A qubit gets its axis at its first block and is reduced to its two outcomes after its last, so a
shallow circuit never holds the whole matrix. Keeping both outcomes gives the exact distribution.
Sampling one outcome for each shot removes the axis, so that a shallow circuit may have any width.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle
from typing import Any

import numpy as np

from qhybrid.circuits import Expectations
from qhybrid.circuits.channels import reverse_channel_qubits
from qhybrid.compiler import CompiledCircuit
from qhybrid.compiler.network import Scope, compute_offsets
from qhybrid.engines.density_matrix.assembly import NetworkAssembler
from qhybrid.engines.density_matrix.blocks import Block, FusedCircuit
from qhybrid.engines.density_matrix.cone import TRACE, LightCone
from qhybrid.engines.density_matrix.schrodinger import SampleNetwork
from qhybrid.engines.density_matrix.simulation import ConeNetworks

_ELEMENTS_PER_CALL = 1 << 19
_WORK_PER_CALL = 1 << 32  # About a second, after which progress is reported.
# `SimulationCost.work` is in elements that NumPy writes. The kernel is this much faster.
_KERNEL_SPEEDUP = 8
_MIN_SPARSE_SET_COUNT = 16  # Fewer sets would leave lanes of the sparse kernel unused.
_NO_WEIGHTS = np.empty(0, np.float32)
# The largest state for a distribution, and for a shot. Above these, Aer's trajectories are faster.
_MAX_DISTRIBUTION_ELEMENTS, _MAX_SHOT_ELEMENTS = 4**12, 4**8
# BLAS runs wider products on several threads, which on a loaded machine is many times slower.
_MAX_MATMUL_WIDTH = 512


@dataclass(frozen=True)
class SimulationCost:
    """The cost of one state.

    Attributes:
        peak_element_count: The element count of the largest tensor.
        work: The time, in elements that NumPy writes. Infinite if the state is too large.
        batch_size: The number of states to evolve in one call.
    """

    peak_element_count: int
    work: float
    batch_size: int


class DensityMatrix:
    """A circuit from `compile_noisy_circuit`, prepared for evaluation in float32.

    Attributes:
        distribution_cost: The cost of one parameter set in `compute_distributions`.
        shot_cost: The cost of one shot in `sample_bits`.
    """

    def __init__(self, circuit: CompiledCircuit) -> None:
        assert isinstance(circuit.readout, Expectations)
        qubits = [qubit for term in circuit.readout.terms for qubit in term.paulis]
        self._cone = cone = LightCone.from_measured_qubits(FusedCircuit(circuit), qubits)
        self._networks, outcome_count = ConeNetworks(cone), cone.component_count
        peak, work = max(cone.state_sizes), cone.sample_work
        row_size = outcome_count + circuit.input_count
        batch_size = min(_ELEMENTS_PER_CALL // row_size, max(_WORK_PER_CALL // work, 16)) or 1
        batch_size = 1 << batch_size.bit_length() - 1  # Divides evenly among threads.
        is_feasible = peak <= _MAX_DISTRIBUTION_ELEMENTS
        self.distribution_cost = SimulationCost(
            peak, work / _KERNEL_SPEEDUP + outcome_count if is_feasible else math.inf, batch_size
        )
        active_qubits: set[int] = set()
        sizes = []
        for block in cone.blocks:
            active_qubits.update(block.qubits)
            sizes.append(4 ** len(active_qubits))
            active_qubits -= {qubit for qubit in block.qubits if cone.last_blocks[qubit] is block}
        peak = max(sizes)
        self.shot_cost = SimulationCost(
            peak,
            sum(sizes) if peak <= _MAX_SHOT_ELEMENTS else math.inf,
            max(_ELEMENTS_PER_CALL // max(peak, 256), 1),
        )

    def compute_distributions(self, angles: np.ndarray, total_set_count: int = 0) -> np.ndarray:
        """Return the probabilities (sets, 2**bits) for `angles` (sets, inputs).

        Classical bit k is bit k of an outcome. If `angles` is one chunk of a batch,
        `total_set_count` is the size of that batch, whose chunks share the evolved observables.
        """
        networks, set_count = self._networks, max(total_set_count, len(angles))
        if set_count >= self._cone.component_count:
            # The next batch probably has the same weights too, and then reuses the observables.
            set_count *= 2
            if not networks.has_observable_network:
                is_shared, shared_networks = self._shared_angle_networks
                if (angles[:, is_shared] == angles[:1, is_shared]).all():
                    networks = shared_networks
        network: Any = networks.choose_network(set_count)[0]
        if isinstance(network, SampleNetwork) and len(angles) >= _MIN_SPARSE_SET_COUNT:
            network = self._sparse_evolution or network
        probabilities = network.compute_outputs(_reduce_angles(angles), _NO_WEIGHTS)
        return np.maximum(probabilities, 0, dtype=float)

    @cached_property
    def _sparse_evolution(self) -> Any:
        """The `SparseEvolution` of the circuit, or None where the dense kernel is faster."""
        from qhybrid.engines.density_matrix.sparse import build_sparse_evolution  # Imports numba.

        return build_sparse_evolution(self._cone)

    @cached_property
    def _shared_angle_networks(self) -> tuple[np.ndarray, ConeNetworks]:
        """A mask of the angles after each qubit's first, and networks that treat them as weights.

        In the template of a layer with angle embedding, those angles are equal for all samples.
        """
        fused, circuit = self._cone.fused, self._cone.fused.circuit
        depends_on_input = np.zeros_like(circuit.expressions.depends_on_input)
        for qubit in self._cone.first_blocks:
            for factor in fused.get_initial_block(qubit).factors[1:2]:
                depends_on_input[factor.features[0].slot] = factor.scope == Scope.ROW
        expressions = circuit.expressions._replace(depends_on_input=depends_on_input)
        fused = FusedCircuit(replace(circuit, expressions=expressions))
        cone = LightCone.from_measured_qubits(fused, self._cone.effects)
        return np.logical_not(depends_on_input[: circuit.input_count]), ConeNetworks(cone)

    def sample_bits(
        self, angles: np.ndarray, shot_count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return booleans (sets, shots, bits). `shot_count` must be a power of two."""
        state = _StateTensor(len(angles), shot_count, self.shot_cost.peak_element_count)
        bits: dict[int, np.ndarray] = {}
        for qubits in self._evolve_state(state, angles):
            bits.update(zip(qubits, state.collapse_qubits(qubits, rng), strict=True))
        return np.stack([bits[qubit] for qubit in self._cone.effects], axis=-1)

    @cached_property
    def _matrix_network(self) -> tuple[SampleNetwork, dict[Block, slice]]:
        """The network of each initial state and each block's matrix, and their output columns."""
        cone, assembler, outputs, columns = self._cone, NetworkAssembler(), [], {}
        initial_blocks = map(cone.fused.get_initial_block, cone.first_blocks)
        start = 0
        for block in (*initial_blocks, *(block for block in cone.blocks if block.factors)):
            inputs = {qubit: assembler.network.create_label() for qubit in block.qubits}
            assembler.labels = dict(inputs)
            node = assembler.add_block(block.factors)
            labels = [assembler.labels[qubit] for qubit in block.qubits]
            labels += [label for label in inputs.values() if label in node.axes]
            outputs.append((node, compute_offsets(node.axes, labels)))
            columns[block] = slice(start, start := start + node.size)
        return SampleNetwork(assembler, cone, outputs), columns

    def __getstate__(self) -> dict[str, object]:  # Networks are nested too deeply for pickle.
        excluded = "_matrix_network", "_sparse_evolution"
        return {name: value for name, value in vars(self).items() if name not in excluded}

    def _get_reduction(self, qubit: int, block: Block) -> np.ndarray:
        """Return the map on `qubit` after `block`: a measurement, a trace or the identity."""
        is_last = self._cone.last_blocks[qubit] is block
        return (self._cone.effects.get(qubit, TRACE) if is_last else np.eye(4)).astype(np.float32)

    def _evolve_state(self, state: _StateTensor, angles: np.ndarray) -> Iterator[list[int]]:
        """Run the circuit on `state`, yielding the adjacent qubits that were just measured."""
        network, columns = self._matrix_network
        values = network.compute_outputs(_reduce_angles(angles), _NO_WEIGHTS)
        for block in self._cone.blocks:
            for qubit in block.qubits:
                if self._cone.first_blocks[qubit] is block:
                    vectors = values[:, columns[self._cone.fused.get_initial_block(qubit)], None]
                    if not block.factors:
                        vectors = self._get_reduction(qubit, block) @ vectors
                    state.add_qubit(qubit, vectors)
            if not block.factors:
                yield list(block.qubits)
                continue
            a, b = state.make_adjacent(block.qubits)
            matrix = values[:, columns[block]].reshape(-1, 16, 16)
            matrix = matrix if a == block.qubits[0] else reverse_channel_qubits(matrix)
            left, right = self._get_reduction(a, block), self._get_reduction(b, block)
            sizes = len(left), len(right)
            state.apply_matrix(
                a, matrix if sizes == (4, 4) else np.kron(left, right) @ matrix, sizes
            )
            if measured := [qubit for qubit, size in zip((a, b), sizes, strict=True) if size == 2]:
                yield measured


def _reduce_angles(angles: np.ndarray) -> np.ndarray:
    """Convert to float32 after removing full turns, which would cost precision."""
    return np.remainder(angles, 2 * np.pi).astype(np.float32)


class _StateTensor:
    """A tensor with an axis for the parameter sets, one for each of `qubits`, and one for shots."""

    def __init__(self, set_count: int, shot_count: int, peak_element_count: int) -> None:
        self.values: np.ndarray = np.ones((set_count, shot_count), np.float32)
        self.qubits: list[int] = []
        # Allocating each result would double the time, through page faults.
        self._buffers = cycle(
            np.empty((2, set_count * shot_count * peak_element_count), np.float32)
        )

    def _get_next_buffer(self, *shape: int) -> np.ndarray:
        return next(self._buffers)[: math.prod(shape)].reshape(shape)

    def get_axis(self, qubit: int) -> int:
        return 1 + self.qubits.index(qubit)

    def add_qubit(self, qubit: int, vectors: np.ndarray) -> None:
        set_count, other_sizes = len(self.values), self.values.shape[1:]
        out = self._get_next_buffer(set_count, vectors.shape[1], math.prod(other_sizes))
        np.multiply(vectors, self.values.reshape(set_count, 1, -1), out=out)
        self.values = out.reshape(set_count, -1, *other_sizes)
        self.qubits.insert(0, qubit)

    def make_adjacent(self, pair: tuple[int, ...]) -> tuple[int, int]:
        a, b = sorted(pair, key=self.get_axis)
        if self.get_axis(b) > self.get_axis(a) + 1:
            transposed = np.moveaxis(self.values, self.get_axis(b), self.get_axis(a) + 1)
            self.values = self._get_next_buffer(*transposed.shape)
            self.values[...] = transposed
            self.qubits.remove(b)
            self.qubits.insert(self.get_axis(a), b)
        return a, b

    def apply_matrix(self, first_qubit: int, matrix: np.ndarray, sizes: tuple[int, int]) -> None:
        """Multiply the axes of `first_qubit` and the next qubit, which then have `sizes`."""
        axis, shape = self.get_axis(first_qubit), self.values.shape
        set_count, outer, inner = shape[0], math.prod(shape[1:axis]), math.prod(shape[axis + 2 :])
        row_count, width = math.prod(sizes), min(outer if inner == 1 else inner, _MAX_MATMUL_WIDTH)
        if inner == 1:  # A few matrix products are faster than many matrix-vector products.
            out = self._get_next_buffer(set_count, outer // width, width, row_count)
            np.matmul(self.values.reshape(set_count, -1, width, 16), matrix.mT[:, None], out=out)
        else:
            out = self._get_next_buffer(set_count, outer, row_count, inner // width, width)
            chunks = self.values.reshape(set_count, outer, 16, -1, width).swapaxes(2, 3)
            np.matmul(matrix[:, None, None], chunks, out=out.swapaxes(2, 3))
        self.values = out.reshape(*shape[:axis], *sizes, *shape[axis + 2 :])
        self._remove_singleton_axes()

    def collapse_qubits(self, qubits: list[int], rng: np.random.Generator) -> np.ndarray:
        """Sample bits (qubits, sets, shots) of adjacent measured qubits, and condition on them."""
        axis, shape, count = self.get_axis(qubits[0]), self.values.shape, len(qubits)
        set_count, shot_count = shape[0], shape[-1]
        split = self.values.reshape(set_count, math.prod(shape[1:axis]), 2**count, -1, shot_count)
        # The identity component of all other qubits is the trace over them.
        probabilities = np.maximum(split[:, 0, :, 0], np.float32(1e-30))
        cumulative = probabilities.cumsum(axis=1, dtype=float)
        thresholds = rng.random((set_count, 1, shot_count)) * cumulative[:, -1:]
        outcomes = (cumulative[:, :-1] <= thresholds).sum(axis=1)
        factors = (outcomes[:, None] == np.arange(2**count)[:, None]) / probabilities
        out = self._get_next_buffer(set_count, split.shape[1], split.shape[3], shot_count)
        np.einsum("sbkan,skn->sban", split, factors, out=out)
        self.values = out.reshape(*shape[:axis], *[1] * count, *shape[axis + count :])
        self._remove_singleton_axes()
        return (outcomes >> np.arange(count)[::-1, None, None] & 1).astype(bool)

    def _remove_singleton_axes(self) -> None:
        """Remove the qubits whose axis has size 1, since an array has at most 64 axes."""
        removed_qubits = [
            qubit for qubit in self.qubits if self.values.shape[self.get_axis(qubit)] == 1
        ]
        self.values = self.values.squeeze(tuple(map(self.get_axis, removed_qubits)))
        self.qubits = [qubit for qubit in self.qubits if qubit not in removed_qubits]
