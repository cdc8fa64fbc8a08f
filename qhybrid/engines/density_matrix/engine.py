"""The density matrix as an `Engine`."""

from typing import Any

import numpy as np

from qhybrid.compiler import CompiledCircuit
from qhybrid.engines.density_matrix.simulation import NoisySimulation
from qhybrid.engines.host import HostEngine
from qhybrid.engines.protocol import Capabilities


class DensityMatrixEngine(HostEngine):
    """Exact outputs and gradients of a circuit with noise channels and readout errors.

    Raises:
        InputError: The density matrix of the widest light cone does not fit in memory.
    """

    name = "density-matrix"
    capabilities = Capabilities(amplitude_encoding=True, noise_channels=True)

    def __init__(self, circuit: CompiledCircuit) -> None:
        super().__init__(circuit)
        self._simulation = NoisySimulation(circuit)
        self._simulation.require_memory(itemsize=4)

    def compute_outputs(
        self, inputs: np.ndarray, weights: np.ndarray, save_state: bool
    ) -> tuple[np.ndarray, Any]:
        """See `HostEngine.compute_outputs`. No state is saved, so memory is that of one sample."""
        if save_state:  # Refuse before a forward pass, which may take minutes at that size.
            self._simulation.require_gradient_memory(len(inputs), inputs.itemsize)
        return self._simulation.compute_outputs(inputs, weights), None

    def compute_gradients(
        self,
        inputs: np.ndarray,
        weights: np.ndarray,
        output_gradients: np.ndarray,
        state: Any,
        per_sample_gradients: bool,
    ) -> tuple[np.ndarray, np.ndarray]:
        """See `HostEngine.compute_gradients`."""
        if per_sample_gradients and len(inputs) > 1 and len(weights):
            parameters = np.hstack([inputs, np.tile(weights, (len(inputs), 1))])
            simulation = self._weightless_engine._simulation
            gradients, _ = simulation.compute_gradients(parameters, weights[:0], output_gradients)
            return gradients[:, : inputs.shape[1]], gradients[:, inputs.shape[1] :]
        gradients, sums = self._simulation.compute_gradients(inputs, weights, output_gradients)
        return gradients, np.tile(sums, (len(inputs) if per_sample_gradients else 1, 1))
