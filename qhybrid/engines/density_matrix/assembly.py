"""Assembly of blocks into a tensor network, and the values of that network's inputs."""

from collections.abc import Iterable, Sequence

import numpy as np

from qhybrid.compiler import AmplitudeLoad, ExpressionTable
from qhybrid.compiler.network import Node, Scope, TensorNetwork
from qhybrid.engines.density_matrix.factors import Factor, Feature

_PAULIS = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
# (row bit, column bit, part, Pauli, part): multiplication by a Pauli's element, where a part is
# the real or the imaginary one. A real state still has components with an even number of Ys.
_PAULI_ELEMENTS = np.array([[_PAULIS.real, _PAULIS.imag], [-_PAULIS.imag, _PAULIS.real]]).transpose(
    3, 4, 0, 2, 1
)


class NetworkAssembler:
    """Adds a circuit's factors to a network, forward in time or backward.

    Attributes:
        network: The contractions so far.
        labels: The label of each qubit's open axis.
        features: For each scope, the definition of each element of the network's inputs.
    """

    def __init__(self, is_reversed: bool = False) -> None:
        self.network, self._is_reversed = TensorNetwork(), is_reversed
        self.labels: dict[int, int] = {}
        self.features: dict[Scope, list[Feature]] = {Scope.SHARED: [], Scope.ROW: []}

    def add_block(self, factors: Sequence[Factor]) -> Node:
        """Return the product of `factors`, with the axes that it opens innermost."""
        contract, product = self.network.contract, None
        sequences: dict[int, Node] = {}  # One-qubit factors are multiplied as 4×4 matrices first.
        for factor in reversed(factors) if self._is_reversed else factors:
            node = self._add_factor(factor)
            if len(factor.qubits) == 1:
                sequences[factor.qubits[0]] = contract(sequences.get(factor.qubits[0]), node)
                continue
            for qubit in factor.qubits:
                if qubit in sequences:
                    product = contract(product, sequences.pop(qubit))
            product = contract(product, node)
        for node in sequences.values():
            product = contract(product, node)
        assert product is not None
        return product

    def _add_factor(self, factor: Factor) -> Node:
        network, qubits = self.network, factor.qubits
        matrices = factor.matrices if self._is_reversed else factor.matrices.mT
        labels = [self.labels.get(qubit) or network.create_label() for qubit in qubits]
        self.labels.update({qubit: network.create_label() for qubit in qubits})
        labels += [self.labels[qubit] for qubit in qubits]
        if len(qubits) > 1:
            return network.add_constant(labels, matrices.reshape([4] * len(labels)))
        if not factor.features:
            return network.add_constant(labels, matrices)
        # In reverse, the rows are observables, which have no gradient.
        is_differentiable = not (self._is_reversed and factor.scope == Scope.ROW)
        label = network.create_label()
        features = network.add_input({label: len(matrices)}, factor.scope, is_differentiable)
        self.features[factor.scope] += factor.features
        return network.contract(features, network.add_constant([label, *labels], matrices))

    def add_load(self, load: AmplitudeLoad) -> Node:
        """Return the density matrix of the amplitudes of `load`."""
        network, state, bit_labels = self.network, None, []
        for _ in ("row", "column"):
            bit_labels.append([network.create_label() for _ in load.qubits])
            axes = dict.fromkeys(reversed(bit_labels[-1]), 2)
            state = network.contract(state, network.add_input(axes, Scope.ROW, True))
            self.features[Scope.ROW] += map(Feature, load.amplitude_slots)
        part = network.create_label()
        for qubit, row, column in zip(load.qubits, *bit_labels, strict=True):
            elements = _PAULI_ELEMENTS[:, :, :1] if qubit == load.qubits[0] else _PAULI_ELEMENTS
            elements = elements[..., :1] if qubit == load.qubits[-1] else elements
            self.labels[qubit] = network.create_label()
            labels = [row, column, part, self.labels[qubit], part := network.create_label()]
            state = network.contract(state, network.add_constant(labels, elements))
        assert state is not None
        return state


class FeatureTable:
    """Computes features from a circuit's parameters, and backpropagates through them."""

    def __init__(self, table: ExpressionTable, features: Iterable[Feature]) -> None:
        slots, self._scales, phases = np.array(list(features), float).reshape(-1, 3).T
        self._table, self._slots = table, slots.astype(np.int64)
        self._is_value, self._phases = np.isnan(phases), np.nan_to_num(phases)
        self._has_nodes = bool((self._slots >= len(table.is_angle) - len(table.nodes)).any())

    def __len__(self) -> int:
        return len(self._slots)

    def _compute_arguments(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if self._has_nodes:
            from qhybrid.engines.cpu.slots import compute_slot_values

            values = compute_slot_values(self._table, self._slots, inputs, weights)
        else:
            values = np.hstack([inputs, np.tile(weights, (len(inputs), 1))])[:, self._slots]
        with np.errstate(invalid="ignore"):
            return values * self._scales + self._phases

    def compute_values(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return float64 features (batch, features) for `inputs` (batch, inputs) and `weights`."""
        arguments = self._compute_arguments(inputs, weights)
        with np.errstate(invalid="ignore"):
            return np.cos(arguments, out=arguments, where=~self._is_value)

    def backpropagate(
        self, inputs: np.ndarray, weights: np.ndarray, gradients: np.ndarray
    ) -> np.ndarray:
        """Convert the features' `gradients` to float64 gradients (batch, inputs + weights)."""
        arguments = self._compute_arguments(inputs, weights)
        with np.errstate(invalid="ignore"):
            gradients = gradients * np.where(self._is_value, 1, -self._scales * np.sin(arguments))
        if self._has_nodes:
            from qhybrid.engines.cpu.slots import compute_parameter_gradients

            return compute_parameter_gradients(self._table, self._slots, inputs, weights, gradients)
        count = inputs.shape[1] + len(weights)
        indices = np.add.outer(count * np.arange(len(inputs)), self._slots).ravel()
        sums = np.bincount(indices, gradients.ravel(), count * len(inputs))
        return sums.astype(float, copy=False).reshape(len(inputs), count)
