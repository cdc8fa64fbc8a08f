"""The CPU engine: its memory check, and its choice between the batched and tiled kernels."""

from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from qhybrid.circuits import Probabilities
from qhybrid.compiler import CompiledCircuit, partition_circuit
from qhybrid.engines.cpu.batched import BatchedCall, BatchedDriver
from qhybrid.engines.cpu.tiled import TiledDriver
from qhybrid.engines.host import NUMPY_DTYPES, HostEngine
from qhybrid.engines.protocol import Capabilities
from qhybrid.utils.memory import require_memory


class CpuEngine(HostEngine):
    """Exact outputs and adjoint gradients from the numba kernels.

    Raises:
        InputError: `circuit` has noise, or its widest light cone does not fit in memory.
    """

    name = "numba"
    capabilities = Capabilities(amplitude_encoding=True, vectorized_samples=True)
    cone_overhead = 64
    """The fixed cost of simulating one light cone, in row visits."""
    uses_external_states = False
    """Whether the backward sweep starts from another simulator's final states."""

    def __init__(self, circuit: CompiledCircuit) -> None:
        super().__init__(circuit)
        self._partition = partition_circuit(circuit, self.cone_overhead)
        self._state_bits = self._partition.state_bits
        self._require_memory(itemsize=4)
        self._bins = self._partition.compute_bins()

    def compute_outputs(
        self, inputs: np.ndarray, weights: np.ndarray, save_state: bool
    ) -> tuple[np.ndarray, Any]:
        """See `HostEngine.compute_outputs`. Final states are saved only while they are small."""
        return self._get_driver(inputs).compute_outputs(inputs, weights, save_state)

    def compute_gradients(
        self,
        inputs: np.ndarray,
        weights: np.ndarray,
        output_gradients: np.ndarray,
        state: Any,
        per_sample_gradients: bool,
    ) -> tuple[np.ndarray, np.ndarray]:
        """See `HostEngine.compute_gradients`."""
        return self._get_driver(inputs).compute_gradients(
            inputs, weights, output_gradients, state, per_sample_gradients
        )

    def specialize_call(self, inputs: Tensor, weights: Tensor) -> BatchedCall | None:
        """See `SpecializingEngine.specialize_call`. A subclass's own methods are never bypassed."""
        if type(self) is not CpuEngine or weights.ndim != 1 or not inputs.is_cpu:
            return None
        if not isinstance(driver := self._get_driver(inputs), BatchedDriver):
            return None
        return BatchedCall(driver, len(inputs), NUMPY_DTYPES[inputs.dtype], len(weights))

    def _get_driver(self, inputs: np.ndarray | Tensor) -> BatchedDriver | TiledDriver:
        # Above 17 qubits a block of samples exceeds the caches. Below that, tiling one state is
        # faster only where most lanes would be empty.
        if self._state_bits <= 17 and len(inputs) > self._state_bits - 12:
            return self._batched_driver
        self._require_memory(inputs.itemsize)
        return self._tiled_driver

    @cached_property
    def _batched_driver(self) -> BatchedDriver:
        return BatchedDriver(self.circuit, self._partition, self._bins, self.uses_external_states)

    @cached_property
    def _tiled_driver(self) -> TiledDriver:
        return TiledDriver(self._partition, self._bins)

    def _require_memory(self, itemsize: int) -> None:
        # Each row has a complex state and adjoint, and probabilities add three 8-byte arrays.
        row_bytes = 4 * itemsize + 24 * isinstance(self.circuit.readout, Probabilities)
        require_memory(
            row_bytes << self._state_bits,
            f"Simulating {self._state_bits} entangled qubits in float{8 * itemsize}",
            "Use fewer qubits, or a shallower circuit whose outputs each depend on fewer.",
        )
