"""The Heisenberg picture: the observables are evolved backward, once for a whole batch.

This applies where only the initial product state depends on the inputs. That state is the tensor
product of a left and a right half, so a batch's outputs take one matrix product.
"""

import sys

import numpy as np

from qhybrid.compiler.network import Node, Scope, compute_offsets
from qhybrid.engines.density_matrix.assembly import FeatureTable, NetworkAssembler
from qhybrid.engines.density_matrix.cone import LightCone
from qhybrid.engines.density_matrix.executor import NetworkExecutor
from qhybrid.engines.density_matrix.factors import Factor, Feature
from qhybrid.engines.density_matrix.schrodinger import MAX_CHUNK_ELEMENTS, SampleNetwork

_MAX_OBSERVABLE_ELEMENTS = 2**26
_MAX_CACHED_ELEMENTS = 2**24
_MULTIPLY_ADDS_PER_ELEMENT = 16  # The cost of a block, for each element of a state.


def _find_embedded_qubits(cone: LightCone) -> list[int]:
    """Return the qubits without a load whose initial gates depend on the inputs."""
    fused = cone.fused
    plain = [qubit for qubit in cone.first_blocks if qubit not in fused.loads]
    return [qubit for qubit in plain if fused.get_initial_block(qubit).depends_on_input]


def _split_initial_block(cone: LightCone, qubit: int) -> tuple[list[Factor], list[Factor]]:
    """Divide the initial factors of `qubit` between each sample's state and the observables.

    After one rotation by an input θ, the state is linear in (1, cos θ, sin θ). That vector then
    replaces the state's four components, so the observables have 3ⁿ elements instead of 4ⁿ.
    """
    ground, rotation, *others = factors = cone.fused.get_initial_block(qubit).factors
    if any(factor.scope == Scope.ROW for factor in others):
        return factors, []
    basis = Factor((qubit,), (rotation.matrices @ ground.matrices)[..., 0].T)
    return [rotation._replace(matrices=np.eye(3)[..., None])], [basis, *others]


def estimate_observable_work(cone: LightCone) -> tuple[int, int] | None:
    """Return the elements written for a batch and for each sample, or None if inapplicable."""
    loaded = [qubit for qubit in cone.first_blocks if qubit in cone.fused.loads]
    embedded = _find_embedded_qubits(cone)
    open_qubits = {*embedded, *loaded}
    blocks = [*cone.blocks, *map(cone.fused.get_initial_block, loaded)]
    if not cone.blocks or any(block.depends_on_input for block in blocks):
        return None
    active_qubits: set[int] = set()
    sizes = []
    for block in reversed(cone.blocks):
        active_qubits.update(block.qubits)
        sizes.append(4 ** len(active_qubits))
        active_qubits -= {q for q in block.qubits if cone.first_blocks[q] is block} - open_qubits
    element_count = cone.component_count * 4 ** len(loaded)
    for qubit in embedded:
        element_count *= _split_initial_block(cone, qubit)[0][-1].matrices.shape[-2]
    if max(element_count, *sizes) > _MAX_OBSERVABLE_ELEMENTS:
        return None
    overhead = cone.sample_work - sum(cone.state_sizes)
    batch_work = cone.component_count * (sum(sizes) + overhead)
    return batch_work, element_count // _MULTIPLY_ADDS_PER_ELEMENT + 4 ** len(loaded)


class ObservableNetwork:
    """Computes the components of a cone for which `estimate_observable_work` is not None."""

    def __init__(self, cone: LightCone) -> None:
        embedded_qubits = _find_embedded_qubits(cone)
        self._states, qubits, self._left_size = _build_initial_states(cone, embedded_qubits)

        assembler, observable = NetworkAssembler(is_reversed=True), None
        effects: dict[int, Factor] = {}
        columns: list[np.ndarray] = []
        for qubit, rows in cone.iterate_effect_indices():
            features = tuple(Feature(4 * len(columns) + index) for index in range(4))
            effects[qubit] = Factor((qubit,), np.eye(4)[:, None], features, Scope.ROW)
            columns.append(cone.effects[qubit][rows])
        for block in reversed(cone.blocks):
            factors = cone.complete_factors(block, effects, embedded_qubits)
            for qubit in block.qubits:
                if cone.first_blocks[qubit] is block and qubit in embedded_qubits:
                    factors = _split_initial_block(cone, qubit)[1] + factors
            node = assembler.add_block(factors)
            observable = assembler.network.contract(observable, node)
        assert observable is not None
        indices = compute_offsets(observable.axes, [assembler.labels[qubit] for qubit in qubits])
        self.executor = NetworkExecutor(
            assembler.network, [observable], [indices], cone.description
        )
        self._effects = np.hstack(columns)[:, [item.slot for item in assembler.features[Scope.ROW]]]
        table = cone.fused.circuit.expressions
        self._features = FeatureTable(table, assembler.features[Scope.SHARED])
        self._shape = cone.component_count * self._left_size, len(indices) // self._left_size
        chunk_size = max(MAX_CHUNK_ELEMENTS // self._shape[0], 16)
        self._chunk_size = min(chunk_size, self._states.chunk_size)
        self._cache: tuple[tuple[np.dtype, bytes], np.ndarray] | None = None

    def compute_outputs(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the components (batch, components), with the dtype of `inputs`."""
        observables = self._get_observables(inputs, weights)
        outputs = np.empty((len(inputs), len(self._effects)), inputs.dtype)
        for rows in self._split_batch(inputs):
            left, right = self._compute_halves(inputs[rows], weights)
            products = _multiply_matrices(right, observables.T).reshape(
                len(left), -1, self._left_size
            )
            outputs[rows] = np.einsum("bci,bi->bc", products, left)
        return outputs

    def compute_gradients(
        self, inputs: np.ndarray, weights: np.ndarray, output_gradients: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the float64 gradients of `inputs` and of `weights`."""

        def compute_terms(rows: slice) -> tuple[np.ndarray, np.ndarray]:
            left, right = self._compute_halves(inputs[rows], weights)
            return (output_gradients[rows, :, None] * left[:, None]).reshape(len(left), -1), right

        first_rows, *other_rows = self._split_batch(inputs)
        first_terms = compute_terms(first_rows)
        gradients = _multiply_matrices(first_terms[0].T, first_terms[1])
        for scaled_left, right in map(compute_terms, other_rows):
            gradients += _multiply_matrices(scaled_left.T, right)
        features = self._features.compute_values(inputs[:1], weights)[0]
        result = self.executor.run_rows(
            features, self._effects, inputs.dtype, gradients.reshape(len(self._effects), -1)
        )
        observables = result.outputs.reshape(self._shape)
        shared = self._features.backpropagate(inputs[:1], weights, result.shared_gradients)
        input_gradients, weight_gradients = np.empty(inputs.shape), shared[0, inputs.shape[1] :]
        for rows in (first_rows, *other_rows):
            scaled_left, right = first_terms if rows is first_rows else compute_terms(rows)
            products = _multiply_matrices(right, observables.T).reshape(
                len(right), -1, self._left_size
            )
            left_gradients = np.einsum("bci,bc->bi", products, output_gradients[rows])
            gradients = np.hstack([left_gradients, _multiply_matrices(scaled_left, observables)])
            input_gradients[rows], gradients = self._states.compute_gradients(
                inputs[rows], weights, gradients
            )
            weight_gradients += gradients
        return input_gradients, weight_gradients

    def _split_batch(self, inputs: np.ndarray) -> list[slice]:
        size = self._chunk_size
        return [slice(start, start + size) for start in range(0, len(inputs), size)]

    def _compute_halves(
        self, inputs: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        states = self._states.compute_outputs(inputs, weights)
        return states[:, : self._left_size], states[:, self._left_size :]

    def _get_observables(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Evolve the observables, or return the previous call's if the weights are unchanged."""
        features = self._features.compute_values(inputs[:1], weights)[0]
        key, cache = (inputs.dtype, features.tobytes()), self._cache
        if cache is not None and cache[0] == key:
            return cache[1]
        result = self.executor.run_rows(features, self._effects, inputs.dtype)
        observables = result.outputs.reshape(self._shape)
        if observables.size <= _MAX_CACHED_ELEMENTS:
            self._cache = key, observables
        return observables


def _build_initial_states(
    cone: LightCone, embedded_qubits: list[int]
) -> tuple[SampleNetwork, list[int], int]:
    """Return the network of both halves, the qubit of each of their axes, and the left's size."""
    assembler, fused = NetworkAssembler(), cone.fused
    loads = dict.fromkeys(fused.loads[qubit] for qubit in cone.first_blocks if qubit in fused.loads)
    states = [assembler.add_load(load) for load in loads]
    states += [assembler.add_block(_split_initial_block(cone, q)[0]) for q in embedded_qubits]
    halves: list[Node] = [assembler.network.add_constant((), np.ones(())) for _ in range(2)]
    for state in states:
        index = int(halves[1].size <= halves[0].size)
        halves[index] = assembler.network.contract(
            halves[index] if halves[index].axes else None, state
        )
    qubits = {label: qubit for qubit, label in assembler.labels.items()}
    network = SampleNetwork(assembler, cone, [(half, np.arange(half.size)) for half in halves])
    return network, [qubits[label] for half in halves for label in half.axes], halves[0].size


def _multiply_matrices(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Multiply matrices. If torch is loaded, use its threads, with which NumPy's would compete."""
    if (torch := sys.modules.get("torch")) is None:
        return left @ right
    product = np.empty((len(left), right.shape[1]), left.dtype)
    # Autocast does not apply to a call with `out`.
    torch.mm(torch.from_numpy(left), torch.from_numpy(right), out=torch.from_numpy(product))
    return product
