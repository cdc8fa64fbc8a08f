"""The Triton engine: tile shape selection, memory validation, and batch chunking."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
from torch import Tensor

from qhybrid.circuits import Probabilities
from qhybrid.compiler import CompiledCircuit, partition_circuit
from qhybrid.engines.cuda import driver
from qhybrid.engines.cuda.plan import Plan
from qhybrid.engines.cuda.schedule import TileShape
from qhybrid.engines.protocol import Capabilities
from qhybrid.errors import InputError
from qhybrid.utils.memory import get_total_memory

_MIN_TILE_BITS = 7  # Four rows for each thread of one warp.


class _PreparedPlan(NamedTuple):
    """A plan, its maximum chunk size, and the maximum batch size for which states are saved."""

    plan: Plan
    chunk_size: int
    max_saved_batch_size: int


class _SavedState(NamedTuple):
    """The final states of each chunk and group, and the gate data if there is only one chunk."""

    states: list[list[Tensor]]
    gates: driver.GateData | None


class TritonEngine:
    """Exact outputs and adjoint gradients on a CUDA device, from the Triton kernels.

    The first call for each device and dtype uploads the circuit's tables. Later calls only enqueue
    work on the device's current stream.

    Raises:
        InputError: `circuit` has noise.
    """

    name = "triton"
    capabilities = Capabilities(
        amplitude_encoding=True, vectorized_samples=True, asynchronous_cuda=True
    )
    cone_overhead = 1024
    """The fixed cost of simulating one light cone, in row visits."""
    max_tile_bits = 12
    """A float32 tile has at most 2**max_tile_bits rows, and a float64 tile half as many."""
    max_gate_bytes = 32 << 20
    """The size limit of a chunk's angles, matrices and their gradients, which grow with depth."""

    def __init__(self, circuit: CompiledCircuit) -> None:
        self.capabilities.require_support(circuit, self.name)
        self.circuit = circuit
        self._partition = partition_circuit(circuit, self.cone_overhead)
        self._plans: dict[tuple[torch.device, torch.dtype], _PreparedPlan] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_plans": {}}

    def forward(
        self,
        inputs: Tensor,
        weights: Tensor,
        save_state: bool = False,
        rng: np.random.Generator | None = None,
    ) -> tuple[Tensor, Any]:
        """See `Engine.forward`. Final states are saved if they fit in 1/8 of device memory."""
        plan, chunk_size, max_saved_batch_size = self._get_plan(inputs, weights)
        batch_size = inputs.shape[0]
        if not plan.groups:
            return inputs.new_zeros((batch_size, self.circuit.readout.size)), None
        save_state = save_state and batch_size <= max_saved_batch_size
        outputs = []
        saved_states: list[list[Tensor]] = []
        with torch.cuda.device(inputs.get_device()):
            for chunk in _split_batch(chunk_size, inputs, weights):
                gates, group_outputs = driver.compute_gate_data(plan, *chunk), []
                saved_states.append([])
                for group in plan.groups:
                    states = driver.evolve_states(plan, group, gates)
                    group_outputs.append(driver.measure_states(plan, group, states))
                    if save_state:
                        saved_states[-1].append(states)
                    del states
                outputs.append(plan.sum_outputs(_concatenate_tensors(group_outputs, 1)))
        saved_state = _SavedState(saved_states, gates if len(outputs) == 1 else None)
        return _concatenate_tensors(outputs, 0), saved_state if save_state else None

    def vjp(
        self,
        inputs: Tensor,
        weights: Tensor,
        output_gradients: Tensor,
        state: Any = None,
        rng: np.random.Generator | None = None,
    ) -> tuple[Tensor, Tensor]:
        """See `Engine.vjp`."""
        plan, chunk_size, _ = self._get_plan(inputs, weights)
        parameter_counts = inputs.shape[1], weights.shape[-1]
        has_shared_weights = weights.ndim == 1
        input_gradients: list[Tensor] = []
        weight_gradients: list[Tensor] = []
        chunks = _split_batch(chunk_size, inputs, weights, output_gradients.detach())
        with torch.cuda.device(inputs.get_device()):
            for index, (*parameters, gradients) in enumerate(chunks):
                gates = (state and state.gates) or driver.compute_gate_data(plan, *parameters)
                input_chunk, weight_chunk = driver.compute_gradients(
                    plan, gates, state and state.states[index], gradients, *parameter_counts
                )
                if has_shared_weights:
                    weight_chunk = weight_chunk.sum(0)
                    if weight_gradients:
                        weight_chunk += weight_gradients.pop()
                input_gradients.append(input_chunk)
                weight_gradients.append(weight_chunk)
        return _concatenate_tensors(input_gradients, 0), _concatenate_tensors(weight_gradients, 0)

    def _get_plan(self, inputs: Tensor, weights: Tensor) -> _PreparedPlan:
        device, dtype = key = inputs.device, inputs.dtype
        if weights.device != device:
            raise InputError(
                f"Expected inputs and weights on one device, got {device} and {weights.device}."
            )
        if (prepared_plan := self._plans.get(key)) is None:
            prepared_plan = self._plans.setdefault(key, self._prepare_plan(device, dtype.itemsize))
        return prepared_plan

    def _prepare_plan(self, device: torch.device, itemsize: int) -> _PreparedPlan:
        capacity, state_bits = _get_memory_capacity(device), self._partition.state_bits
        # A row has a complex state and adjoint, and the warps' sums add less than one float.
        # Probabilities add three int64 indices and three floats.
        row_bytes = 5 * itemsize
        if isinstance(self.circuit.readout, Probabilities):
            row_bytes += 24 + 3 * itemsize
        if row_bytes << state_bits > capacity:
            raise InputError(
                f"Cannot simulate {state_bits} entangled qubits in float{8 * itemsize} on "
                f"{device}: its {capacity / 2**30:.4g} GiB of memory hold at most "
                f"{(capacity // row_bytes).bit_length() - 1}. Use fewer qubits, or a shallower "
                "circuit whose outputs each depend on fewer."
            )
        choose_shape = partial(self._choose_tile_shape, itemsize)
        plan = Plan(self._partition, bool(self.circuit.loads), choose_shape, device)

        float_count = 7 * plan.update_count + self.circuit.weight_count
        state_bytes, saved_bytes = 1, 1
        for group in plan.groups:
            row_count = group.cone_count * group.row_count
            term_count = len(group.terms) * (group.row_count >> group.shape.tile_bits)
            state_bytes = max(state_bytes, row_bytes * row_count + itemsize * term_count)
            saved_bytes += 2 * itemsize * row_count
            if group.row_count == 1 << group.shape.tile_bits:  # A tiled stage has a maximum length.
                updates = group.launches[0].updates
                float_count += 3 * group.shape.warp_count * (updates.stop - updates.start)
        gate_bytes = 8 * (plan.slot_count + plan.edge_count) + itemsize * float_count
        chunk_size = min(self.max_gate_bytes // gate_bytes, capacity // 8 // state_bytes)
        return _PreparedPlan(plan, max(chunk_size, 1), capacity // 8 // saved_bytes)

    def _choose_tile_shape(self, itemsize: int, state_bits: int) -> TileShape:
        is_double = itemsize == 8
        tile_bits = min(max(state_bits, _MIN_TILE_BITS), self.max_tile_bits - is_double)
        # Two warps or more exchange amplitudes through shared memory, faster than one by shuffles.
        return TileShape(tile_bits, min(max(tile_bits - 6, 2), tile_bits - 1, 4 - is_double))


def _get_memory_capacity(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    if device.type == "cpu" and triton.knobs.runtime.interpret:
        return get_total_memory()
    raise InputError(
        f"The triton engine needs CUDA tensors, got tensors on {device}. Move the layer and its "
        'inputs to a GPU, or use backend="auto".'
    )


def _split_batch(chunk_size: int, *tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Yield chunks of equal size, up to `chunk_size`. A vector is shared by all samples."""
    batch_size = tensors[0].shape[0]
    if batch_size <= chunk_size:
        yield tensors
        return
    chunk_size = -(-batch_size // -(-batch_size // chunk_size))
    for start in range(0, batch_size, chunk_size):
        rows = slice(start, start + chunk_size)
        yield tuple(tensor[rows] if tensor.ndim == 2 else tensor for tensor in tensors)


def _concatenate_tensors(tensors: list[Tensor], dimension: int) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors, dimension)
