"""Exact outputs and gradients of a noisy circuit: the choice of light cones and of a picture."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from qhybrid.circuits import Probabilities
from qhybrid.circuits.pauli_measurement import BASIS_ROTATIONS
from qhybrid.circuits.readout import PauliTerm
from qhybrid.compiler import CompiledCircuit
from qhybrid.engines.density_matrix.blocks import FusedCircuit
from qhybrid.engines.density_matrix.cone import TRACE, LightCone
from qhybrid.engines.density_matrix.executor import MEMORY_HINT
from qhybrid.engines.density_matrix.factors import compute_rotation_matrix
from qhybrid.engines.density_matrix.heisenberg import ObservableNetwork, estimate_observable_work
from qhybrid.engines.density_matrix.schrodinger import SampleNetwork, build_state_network
from qhybrid.utils.memory import require_memory

_BASIS_MATRICES = {
    basis: compute_rotation_matrix("XY".index(axis), angle)
    for basis, (axis, angle) in BASIS_ROTATIONS.items()
}
_CONE_OVERHEAD = 2000  # The cost of a further light cone for each sample, in elements written.
_MAX_DENSE_COEFFICIENTS = 2**12
_MAX_CHUNK_COMPONENTS = 2**22


class ConeNetworks:
    """The networks of `cone` in both pictures, which are built on first use."""

    def __init__(self, cone: LightCone) -> None:
        self._cone = cone

    def __reduce__(self) -> tuple[Any, ...]:  # Networks are nested too deeply for pickle.
        return type(self), (self._cone,)

    @cached_property
    def _observable_work(self) -> tuple[int, int] | None:
        return estimate_observable_work(self._cone)

    @cached_property
    def _state_network(self) -> SampleNetwork:
        return build_state_network(self._cone)

    @cached_property
    def _observable_network(self) -> ObservableNetwork:
        return ObservableNetwork(self._cone)

    @property
    def has_observable_network(self) -> bool:
        """Whether the Heisenberg picture applies."""
        return self._observable_work is not None

    def choose_network(self, batch_size: int) -> tuple[SampleNetwork | ObservableNetwork, int]:
        """Return the cheaper network, and the number of samples to pass to it at once."""
        if self._observable_work is not None:
            batch_work, sample_work = self._observable_work
            if batch_work + batch_size * sample_work < batch_size * self._cone.sample_work:
                chunk_size = _MAX_CHUNK_COMPONENTS // self._cone.component_count
                return self._observable_network, max(chunk_size, 1)
        return self._state_network, self._state_network.chunk_size


class _ConeSimulation:
    """Adds each component of `cone`, times its coefficient, to one output."""

    def __init__(self, cone: LightCone, outputs: np.ndarray, coefficients: Any) -> None:
        self.cone, self._outputs, self._coefficients = cone, outputs, coefficients
        self.networks = ConeNetworks(cone)

    @cached_property
    def _matrix(self) -> Any:
        shape = self.cone.component_count, self.cone.fused.circuit.readout.size
        values = np.broadcast_to(self._coefficients, shape[0])
        matrix = csr_array((values, (np.arange(shape[0]), self._outputs)), shape)
        return matrix.toarray() if shape[0] * shape[1] <= _MAX_DENSE_COEFFICIENTS else matrix

    def add_outputs(self, inputs: np.ndarray, weights: np.ndarray, outputs: np.ndarray) -> None:
        network, size = self.networks.choose_network(len(inputs))
        for start in range(0, len(inputs), size):
            rows = slice(start, start + size)
            outputs[rows] += network.compute_outputs(inputs[rows], weights) @ self._matrix

    def add_gradients(
        self,
        inputs: np.ndarray,
        weights: np.ndarray,
        output_gradients: np.ndarray,
        sums: tuple[np.ndarray, np.ndarray],
    ) -> None:
        network, size = self.networks.choose_network(len(inputs))
        for start in range(0, len(inputs), size):
            rows = slice(start, start + size)
            gradients = (output_gradients[rows] @ self._matrix.T).astype(inputs.dtype)
            input_gradients, weight_gradients = network.compute_gradients(
                inputs[rows], weights, gradients
            )
            sums[0][rows] += input_gradients
            sums[1][:] += weight_gradients


class NoisySimulation:
    """The outputs of any compiled circuit, on NumPy arrays. Construction allocates no state."""

    def __init__(self, circuit: CompiledCircuit) -> None:
        self._readout, self._fused = circuit.readout, FusedCircuit(circuit)
        if isinstance(self._readout, Probabilities):
            cone = LightCone.from_measured_qubits(self._fused, self._readout.qubits)
            self._simulations = [_ConeSimulation(cone, self._readout.bins, 1.0)]
        else:
            self._simulations = self._group_terms(self._readout.terms)

    def _group_terms(self, terms: list[PauliTerm]) -> list[_ConeSimulation]:
        """Use one light cone for all terms, or one for each set of qubits if that is cheaper."""
        joint = self._plan_terms(terms)
        groups = defaultdict(list)
        for term in terms:
            groups[tuple(term.paulis)].append(term)
        separate, work = [], 0
        for group in groups.values() if len(groups) > 1 else ():
            separate.append(self._plan_terms(group))
            work += separate[-1].cone.sample_work + _CONE_OVERHEAD
            if work >= joint.cone.sample_work:
                return [joint]
        return separate or [joint]

    def _plan_terms(self, terms: Sequence[PauliTerm]) -> _ConeSimulation:
        qubits = dict.fromkeys(qubit for term in terms for qubit in term.paulis)
        effects, components = {}, np.empty((len(terms), len(qubits)), np.int64)
        for column, qubit in enumerate(qubits):
            letters = [term.paulis.get(qubit, "I") for term in terms]
            bases, components[:, column] = np.unique(letters, return_inverse=True)
            measured = self._fused.get_readout_channel(qubit)[3:]
            rows = [TRACE if basis == "I" else measured @ _BASIS_MATRICES[basis] for basis in bases]
            effects[qubit] = np.vstack(rows)
        outputs = np.array([term.output for term in terms], np.int64)
        coefficients = np.array([term.coefficient for term in terms])
        return _ConeSimulation(LightCone(self._fused, effects, components), outputs, coefficients)

    def require_memory(self, itemsize: int) -> None:
        """Raise `InputError` if a light cone's state, before and after a block, does not fit."""
        for cone in (simulation.cone for simulation in self._simulations):
            subject = f"Simulating {cone.description} in float{8 * itemsize}"
            require_memory(2 * itemsize * max(cone.state_sizes), subject, MEMORY_HINT)

    def require_gradient_memory(self, batch_size: int, itemsize: int) -> None:
        """Raise `InputError` if the checkpoints of a backward pass do not fit."""
        for simulation in self._simulations:
            simulation.networks.choose_network(batch_size)[0].executor.get_program(True, itemsize)

    def compute_outputs(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the outputs (batch, outputs), with the dtype of `inputs` (batch, inputs)."""
        outputs = np.zeros((len(inputs), self._readout.size), inputs.dtype)
        for simulation in self._simulations:
            simulation.add_outputs(inputs, weights, outputs)
        if isinstance(self._readout, Probabilities):  # Rounding can make a zero negative.
            np.maximum(outputs, 0, out=outputs)
        return outputs

    def compute_gradients(
        self, inputs: np.ndarray, weights: np.ndarray, output_gradients: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the float64 gradients of `inputs` (batch, inputs) and of `weights` (weights,)."""
        sums = np.zeros(inputs.shape), np.zeros(len(weights))
        for simulation in self._simulations:
            simulation.add_gradients(inputs, weights, output_gradients, sums)
        return sums
