"""The Schrödinger picture: each sample's density matrix is evolved through the circuit."""

import numpy as np

from qhybrid.compiler.network import Node, Scope, compute_strides
from qhybrid.engines.density_matrix.assembly import FeatureTable, NetworkAssembler
from qhybrid.engines.density_matrix.cone import LightCone
from qhybrid.engines.density_matrix.executor import NetworkExecutor
from qhybrid.engines.density_matrix.factors import Factor

MAX_CHUNK_ELEMENTS = 2**20
"""Samples are processed in chunks whose features and outputs have about this many elements."""
_MIN_CHUNK_SIZE = 16


class SampleNetwork:
    """A network whose rows are samples, as a function of a circuit's inputs and weights.

    Attributes:
        executor: Runs the network.
        chunk_size: The number of samples to pass in one call.
    """

    def __init__(
        self,
        assembler: NetworkAssembler,
        cone: LightCone,
        outputs: list[tuple[Node, np.ndarray]],
    ) -> None:
        table, (roots, indices) = cone.fused.circuit.expressions, zip(*outputs, strict=True)
        self.executor = NetworkExecutor(assembler.network, roots, indices, cone.description)
        self._shared_features = FeatureTable(table, assembler.features[Scope.SHARED])
        self._row_features = FeatureTable(table, assembler.features[Scope.ROW])
        row_size = len(table.is_angle) + len(self._row_features) + sum(map(len, indices))
        self.chunk_size = max(MAX_CHUNK_ELEMENTS // row_size, _MIN_CHUNK_SIZE)

    def compute_outputs(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the outputs (batch, outputs), with the dtype of `inputs`."""
        return self.executor.run_rows(*self._compute_features(inputs, weights), inputs.dtype)[0]

    def compute_gradients(
        self, inputs: np.ndarray, weights: np.ndarray, output_gradients: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the float64 gradients of `inputs` and of `weights`."""
        features = self._compute_features(inputs, weights)
        result = self.executor.run_rows(*features, inputs.dtype, output_gradients)
        rows = self._row_features.backpropagate(inputs, weights, result.row_gradients)
        shared = self._shared_features.backpropagate(inputs[:1], weights, result.shared_gradients)
        input_count = inputs.shape[1]
        return rows[:, :input_count], rows[:, input_count:].sum(axis=0) + shared[0, input_count:]

    def _compute_features(
        self, inputs: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        shared = self._shared_features.compute_values(inputs[:1], weights)[0]
        return shared, self._row_features.compute_values(inputs, weights)


def build_state_network(cone: LightCone) -> SampleNetwork:
    """Return the network whose outputs are the components of `cone`."""
    assembler = NetworkAssembler()
    contract = assembler.network.contract
    effects = {qubit: Factor((qubit,), matrix) for qubit, matrix in cone.effects.items()}
    state = None if cone.blocks else assembler.network.add_constant((), np.ones(()))
    for block in cone.blocks:
        for load in cone.get_new_loads(block, assembler.labels):
            state = contract(state, assembler.add_load(load))
        state = contract(state, assembler.add_block(cone.complete_factors(block, effects)))
    assert state is not None
    indices, strides = np.zeros(cone.component_count, np.int64), compute_strides(state.axes)
    for qubit, rows in cone.iterate_effect_indices():
        indices += rows * strides.get(assembler.labels[qubit], 0)
    return SampleNetwork(assembler, cone, [(state, indices)])
