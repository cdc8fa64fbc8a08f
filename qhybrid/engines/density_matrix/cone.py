"""The light cone of some product observables, and the cost of simulating it."""

import math
from collections.abc import Container, Iterable, Iterator
from functools import cached_property
from typing import Self

import numpy as np

from qhybrid.compiler import AmplitudeLoad
from qhybrid.engines.density_matrix.blocks import Block, FusedCircuit
from qhybrid.engines.density_matrix.factors import Factor

TRACE = np.eye(1, 4)
_PROJECTORS = np.array([[0.5, 0, 0, 0.5], [0.5, 0, 0, -0.5]])
_BLOCK_OVERHEAD = 1000  # In elements of a state.


class LightCone:
    """The part of a circuit that determines some **components**: products of one-qubit effects.

    Args:
        fused: The circuit.
        effects: For each read qubit, some operators (effects, 4) in the Pauli basis.
        components: The row of each read qubit's `effects` in each component: (components, qubits).
            None stands for all combinations, with the first qubit's index varying fastest.

    Attributes:
        blocks: The blocks in execution order. Each qubit is in one, which may have no factors.
    """

    def __init__(
        self, fused: FusedCircuit, effects: dict[int, np.ndarray], components: np.ndarray | None
    ) -> None:
        self.fused, self.effects, self._components = fused, effects, components
        self.blocks = fused.find_blocks(effects)
        qubits = dict.fromkeys(qubit for block in self.blocks for qubit in block.qubits)
        loaded = [q for k in (*qubits, *effects) if k in fused.loads for q in fused.loads[k].qubits]
        others = [qubit for qubit in dict.fromkeys([*effects, *loaded]) if qubit not in qubits]
        self.blocks += [Block((qubit,), []) for qubit in others]
        self.first_blocks = {q: block for block in reversed(self.blocks) for q in block.qubits}
        self.last_blocks = {qubit: block for block in self.blocks for qubit in block.qubits}

    @classmethod
    def from_measured_qubits(cls, fused: FusedCircuit, qubits: Iterable[int]) -> Self:
        """Return the cone whose components are the probabilities of the bits of `qubits`."""
        effects = {qubit: _PROJECTORS @ fused.get_readout_channel(qubit) for qubit in qubits}
        return cls(fused, effects, None)

    @property
    def component_count(self) -> int:
        """The number of components."""
        if self._components is None:
            return math.prod(map(len, self.effects.values()))
        return len(self._components)

    def iterate_effect_indices(self) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each read qubit, and the row of its effects in each component."""
        stride = 1
        for column, (qubit, effects) in enumerate(self.effects.items()):
            if self._components is None:
                yield qubit, np.arange(self.component_count) // stride % len(effects)
            else:
                yield qubit, self._components[:, column]
            stride *= len(effects)

    def get_new_loads(self, block: Block, active_qubits: Container[int]) -> list[AmplitudeLoad]:
        """Return the loads of the qubits of `block` that are not in `active_qubits`."""
        loads = [self.fused.loads.get(q) for q in block.qubits if q not in active_qubits]
        return [load for load in dict.fromkeys(loads) if load]

    def complete_factors(
        self, block: Block, effects: dict[int, Factor], open_qubits: Container[int] = ()
    ) -> list[Factor]:
        """Return the factors of `block`, with the start and the end of its qubits' histories.

        Qubits without `effects` are traced out. Those in `open_qubits` get no initial gates.
        """
        factors = []
        for qubit in block.qubits:
            if self.first_blocks[qubit] is block and qubit not in open_qubits:
                factors += self.fused.get_initial_block(qubit).factors
        finished = [qubit for qubit in block.qubits if self.last_blocks[qubit] is block]
        ends = [effects.get(qubit) or Factor((qubit,), TRACE) for qubit in finished]
        return [*factors, *block.factors, *ends]

    @cached_property
    def state_sizes(self) -> list[int]:
        """The elements of the density matrix at each block, for one sample."""
        axis_sizes: dict[int, int] = {}
        sizes, size = [], 1
        for block in self.blocks:
            loaded = [q for load in self.get_new_loads(block, axis_sizes) for q in load.qubits]
            for qubit in (*loaded, *block.qubits):
                size *= 1 if qubit in axis_sizes else axis_sizes.setdefault(qubit, 4)
            sizes.append(size)
            for qubit in block.qubits:
                if self.last_blocks[qubit] is block:
                    size = size // 4 * len(self.effects.get(qubit, TRACE))
        return sizes or [1]

    @cached_property
    def sample_work(self) -> int:
        """The cost of evolving one sample's state, in elements written."""
        return sum(self.state_sizes) + _BLOCK_OVERHEAD * len(self.blocks)

    @property
    def description(self) -> str:
        """A phrase for an error message."""
        return f"the density matrix of {max(self.state_sizes).bit_length() // 2} entangled qubits"
