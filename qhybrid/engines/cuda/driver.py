"""The kernel launches for one chunk of a batch. No launch synchronizes with the host."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from qhybrid.engines.cuda.kernels import evolution, expressions, measurement
from qhybrid.engines.cuda.plan import ConeGroup, Plan
from qhybrid.engines.cuda.schedule import TileShape

# Per thread, so that two of the largest thread blocks fit in a multiprocessor's 65,536 registers.
MAX_REGISTER_COUNT = 128


class GateData(NamedTuple):
    """The `values` of all slots (samples, slots), and `matrices` (samples, updates, 4)."""

    values: Tensor
    matrices: Tensor


def get_launch_options(shape: TileShape) -> dict[str, Any]:
    """Return the constants and compiler options of a kernel on tiles of `shape`."""
    return {
        "REGISTER_BITS": shape.register_bits,
        "THREADS": shape.thread_count,
        "num_warps": shape.warp_count,
        "num_stages": 1,
        "maxnreg": MAX_REGISTER_COUNT,
        "enable_fp_fusion": True,
    }


def compute_gate_data(plan: Plan, inputs: Tensor, weights: Tensor) -> GateData:
    """Return the slot values and update matrices of `inputs` (samples, inputs) and `weights`."""
    sample_count, input_count = inputs.shape
    values = inputs.new_empty((sample_count, plan.slot_count), dtype=torch.float64)
    matrices = inputs.new_empty((sample_count, plan.update_count, 4))
    if weights.stride(-1) != 1:
        weights = weights.contiguous()
    expressions.compute_matrices[(sample_count,)](
        *(plan.blocks, plan.nodes, plan.constants, plan.updates, plan.rotations),
        *(inputs.contiguous(), weights, values, matrices),
        *(input_count, weights.stride(0) if weights.ndim == 2 else 0),
        *(plan.blocks.shape[0], plan.slot_count, plan.update_count),
        enable_fp_fusion=True,
    )
    return GateData(values, matrices)


def evolve_states(plan: Plan, group: ConeGroup, gates: GateData) -> Tensor:
    """Return the final states (samples, cones, 2, rows) of `group`."""
    sample_count, stored_row_count = gates.values.shape[0], 0
    states = gates.matrices.new_empty((sample_count, group.cone_count, 2, group.row_count))
    for stages, tile_count, _ in group.launches:
        evolution.apply_stage[(sample_count * group.cone_count * tile_count,)](
            *(stages, plan.passes, plan.updates, plan.controls, plan.amplitude_slots),
            *(*gates, states, plan.slot_count, plan.update_count),
            *(group.cone_count, tile_count, group.row_count, stored_row_count),
            **get_launch_options(group.shape),
        )
        stored_row_count = tile_count << group.shape.tile_bits
    return states


def measure_states(plan: Plan, group: ConeGroup, states: Tensor) -> Tensor:
    """Return the Pauli terms' values (samples, terms), or the probabilities (samples, rows)."""
    if plan.bins is not None:
        real, imag = states[:, 0, :, : len(plan.bins)].unbind(1)
        return real.square().addcmul_(imag, imag)
    sample_count, term_count = states.shape[0], group.terms.shape[0]
    tile_count = group.row_count >> group.shape.tile_bits
    tile_sums = states.new_empty((sample_count * tile_count, term_count))
    measurement.measure_terms[(sample_count * group.cone_count * tile_count,)](
        *(group.cones, group.terms, group.coefficients, states, tile_sums),
        *(group.cone_count, term_count, group.row_count),
        **get_launch_options(group.shape),
    )
    return (
        tile_sums
        if tile_count == 1
        else tile_sums.view(sample_count, tile_count, term_count).sum(1)
    )


def _compute_adjoints(
    plan: Plan, group: ConeGroup, states: Tensor, output_gradients: Tensor
) -> Tensor:
    if plan.bins is not None:
        factors = output_gradients.index_select(1, plan.bins)
        if (padding := group.row_count - len(plan.bins)) > 0:
            factors = torch.nn.functional.pad(factors, (0, padding))
        return states * factors[:, None, None]
    adjoints, tile_count = torch.empty_like(states), group.row_count >> group.shape.tile_bits
    measurement.backpropagate_terms[(states.shape[0] * group.cone_count * tile_count,)](
        *(group.cones, group.terms, group.coefficients, states, output_gradients, adjoints),
        *(*output_gradients.stride(), group.cone_count, group.row_count),
        **get_launch_options(group.shape),
    )
    return adjoints


def _backpropagate_group(
    plan: Plan,
    group: ConeGroup,
    gates: GateData,
    saved_states: Tensor | None,
    output_gradients: Tensor,
    pauli_sums: Tensor,
    edge_gradients: Tensor,
) -> None:
    """Write the group's entries of `pauli_sums` and `edge_gradients`, preserving `saved_states`."""
    states = previous_states = (
        evolve_states(plan, group, gates) if saved_states is None else saved_states
    )
    if saved_states is not None and len(group.launches) > 1:
        previous_states = torch.empty_like(states)
    adjoints = _compute_adjoints(plan, group, states, output_gradients)
    sample_count, shape = states.shape[0], group.shape
    has_loads = group.amplitude_indices.shape[0] > 0
    for index in reversed(range(len(group.launches))):
        stages, tile_count, updates = group.launches[index]
        stored_row_count = group.launches[index - 1].tile_count << shape.tile_bits if index else 0
        update_count = updates.stop - updates.start
        warp_sums = pauli_sums.new_empty(
            (sample_count, tile_count * shape.warp_count, update_count, 3)
        )
        evolution.backpropagate_stage[(sample_count * group.cone_count * tile_count,)](
            *(stages, plan.passes, plan.updates, plan.controls),
            *(gates.matrices, states, previous_states, adjoints, warp_sums),
            *(plan.update_count, updates.start, update_count),
            *(group.cone_count, tile_count, group.row_count, stored_row_count),
            stored_row_count or group.row_count * has_loads,
            **get_launch_options(shape),
        )
        torch.sum(warp_sums, 1, out=pauli_sums[:, updates])
        states = previous_states
        del warp_sums
    if has_loads:
        gradients = 2 * adjoints.flatten(1).index_select(1, group.amplitude_indices).double()
        edge_gradients.index_copy_(1, plan.use_edges[group.amplitude_uses], gradients)


def compute_gradients(
    plan: Plan,
    gates: GateData,
    saved_states: list[Tensor] | None,
    output_gradients: Tensor,
    input_count: int,
    weight_count: int,
) -> tuple[Tensor, Tensor]:
    """Return each sample's gradients: (samples, input_count) and (samples, weight_count)."""
    sample_count = output_gradients.shape[0]
    pauli_sums = gates.matrices.new_empty((sample_count, plan.update_count, 3))
    edge_gradients = gates.values.new_empty((sample_count, plan.edge_count))
    for index, group in enumerate(plan.groups):
        states = saved_states[index] if saved_states else None
        _backpropagate_group(
            plan, group, gates, states, output_gradients, pauli_sums, edge_gradients
        )
    input_gradients = pauli_sums.new_empty((sample_count, input_count))
    weight_gradients = pauli_sums.new_empty((sample_count, weight_count))
    expressions.backpropagate_matrices[(sample_count,)](
        *(
            plan.blocks,
            plan.nodes,
            plan.updates,
            plan.rotations,
            gates.values,
            pauli_sums,
            edge_gradients,
        ),
        *(input_gradients, weight_gradients, input_count, weight_count),
        *(plan.blocks.shape[0], plan.slot_count, plan.update_count, plan.edge_count),
        enable_fp_fusion=True,
    )
    return input_gradients, weight_gradients
