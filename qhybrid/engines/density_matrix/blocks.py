"""Fusion of a noisy circuit into few small matrices, ordered to minimize the active qubits.

In the Pauli basis a density matrix is real, and a gate with its noise is one small matrix. Each
sequence of gates on a pair of qubits becomes one 16×16 matrix.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from qhybrid.circuits.light_cone import find_light_cone
from qhybrid.compiler import CompiledCircuit
from qhybrid.compiler.network import Scope
from qhybrid.engines.density_matrix.factors import Factor, convert_to_factors

_GROUND_STATE = np.array([[1.0], [0], [0], [1]])


@dataclass(eq=False)
class Block:
    """Consecutive factors on some or all of `qubits`."""

    qubits: tuple[int, ...]
    factors: list[Factor]

    @property
    def depends_on_input(self) -> bool:
        """Whether the block differs between samples."""
        return any(factor.scope == Scope.ROW for factor in self.factors)

    def append_factor(self, factor: Factor) -> None:
        """Append `factor`, or merge a constant into the last factor on its qubits."""
        qubits = set(factor.qubits)
        for index in () if factor.features else reversed(range(len(self.factors))):
            previous = self.factors[index]
            if qubits.issubset(previous.qubits):
                self.factors[index] = previous._replace(matrices=_compose_factors(previous, factor))
                return
            if not qubits.isdisjoint(previous.qubits):
                break
        self.factors.append(factor)


def _compose_factors(first: Factor, second: Factor) -> np.ndarray:
    """Return the matrices of `first` followed by the constant `second` on some of its qubits."""
    if first.qubits == second.qubits:
        return second.matrices @ first.matrices
    indices = [first.qubits.index(qubit) for qubit in second.qubits]
    if len(indices) == 1:
        rows = first.matrices.reshape(4 ** indices[0], 4, -1)
        return (second.matrices @ rows).reshape(first.matrices.shape)
    leading = list(range(len(indices)))
    tensor = np.moveaxis(first.matrices.reshape(*[4] * len(first.qubits), -1), indices, leading)
    product = second.matrices @ tensor.reshape(len(second.matrices), -1)
    return np.moveaxis(product.reshape(tensor.shape), leading, indices).reshape(
        first.matrices.shape
    )


class FusedCircuit:
    """A compiled circuit as blocks on several qubits, and the one-qubit gates that precede them.

    Attributes:
        circuit: The circuit.
        loads: The amplitude load of each qubit that has one.
    """

    def __init__(self, circuit: CompiledCircuit) -> None:
        self.circuit = circuit
        self.loads = {qubit: load for load in circuit.loads for qubit in load.qubits}
        self._readout_channels = {qubits[0]: matrix for qubits, matrix in circuit.readout_channels}
        self._initial_blocks: dict[int, Block] = {}
        self._blocks: list[Block] = []
        latest_blocks: dict[int, Block] = {}
        for factor in convert_to_factors(circuit):
            block, *others = (
                latest_blocks.get(qubit) or self.get_initial_block(qubit) for qubit in factor.qubits
            )
            if any(other is not block for other in others):
                self._blocks.append(block := Block(factor.qubits, []))
                latest_blocks.update(dict.fromkeys(factor.qubits, block))
            block.append_factor(factor)

    def get_initial_block(self, qubit: int) -> Block:
        """Return the gates on `qubit` before its first block: a state, unless it has a load."""
        if qubit not in self._initial_blocks:
            matrix = np.eye(4) if qubit in self.loads else _GROUND_STATE
            self._initial_blocks[qubit] = Block((qubit,), [Factor((qubit,), matrix)])
        return self._initial_blocks[qubit]

    def get_readout_channel(self, qubit: int) -> np.ndarray:
        """Return the transfer matrix between the basis rotation and the measurement of `qubit`."""
        return self._readout_channels.get(qubit, np.eye(4))

    def find_blocks(self, qubits: Iterable[int]) -> list[Block]:
        """Return the blocks in the light cone of `qubits`, in execution order."""
        cone = find_light_cone([block.qubits for block in self._blocks], qubits)
        return _schedule_blocks([self._blocks[index] for index in cone])


def _schedule_blocks(blocks: list[Block]) -> list[Block]:
    """Complete the qubits in depth-first order from a leaf, so that few are active at once."""
    neighbors: dict[int, set[int]] = defaultdict(set)
    for block in blocks:
        for qubit in block.qubits:
            neighbors[qubit].update(set(block.qubits) - {qubit})
    qubit_ranks: dict[int, int] = {}
    stack = sorted(neighbors, key=lambda qubit: -len(neighbors[qubit]))
    while stack:
        if (qubit := stack.pop()) not in qubit_ranks:
            qubit_ranks[qubit] = len(qubit_ranks)
            stack += neighbors[qubit]
    block_ranks = {}
    for block in reversed(blocks):
        block_ranks[block] = min(qubit_ranks[qubit] for qubit in block.qubits)
        qubit_ranks.update(dict.fromkeys(block.qubits, block_ranks[block]))
    return sorted(blocks, key=block_ranks.__getitem__)
