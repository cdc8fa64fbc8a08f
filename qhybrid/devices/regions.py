"""Finding the maximum number of well-calibrated, non-adjacent regions for a routed circuit."""

import math
from collections import Counter, defaultdict

import numpy as np
from qiskit import QuantumCircuit

from qhybrid.devices.calibration import Device, Operation
from qhybrid.devices.cost import iterate_instructions

MAX_GATE_ERROR, MAX_READOUT_ERROR = 0.03, 0.10
# The minimum probability of no gate error in a region, relative to the best region. Gate errors
# are not corrected, so a deep circuit gets fewer regions than a shallow one.
MIN_RELATIVE_FIDELITY = 0.75
# Placements retained for each first qubit: during the beam search, and for the final selection.
_BEAM_WIDTH, _CANDIDATE_COUNT = 64, 12

_InstructionCounts = Counter[tuple[str, tuple[int, ...]]]


def find_regions(circuit: QuantumCircuit, device: Device) -> list[tuple[int, ...]]:
    """Return qubit tuples that can run `circuit` without rerouting, with no coupler between them.

    Entry k of a region replaces the k-th lowest active qubit of `circuit`. Regions are sorted by
    error. The list is empty if every placement exceeds `MAX_GATE_ERROR` or `MAX_READOUT_ERROR`.
    """
    instruction_counts = Counter(
        instruction for instruction in iterate_instructions(circuit) if instruction[0] != "delay"
    )
    placements, gate_costs, costs = _search_placements(instruction_counts, device)
    is_acceptable = gate_costs <= gate_costs.min(initial=math.inf) - math.log(MIN_RELATIVE_FIDELITY)
    placements, costs = placements[is_acceptable], costs[is_acceptable]
    # Among placements on the same set of qubits, retain only the one of lowest cost.
    order = costs.argsort(kind="stable")
    order = order[np.unique(np.sort(placements[order]), axis=0, return_index=True)[1]]
    order = order[_select_lowest_costs(placements[order, 0], costs[order], _CANDIDATE_COUNT)]
    selected_indices = order[_select_non_adjacent(placements[order], costs[order], device)]
    return [
        tuple(placements[index].tolist())
        for index in sorted(selected_indices, key=costs.__getitem__)
    ]


def _compute_cost(operation: Operation) -> float:
    max_error = MAX_READOUT_ERROR if operation.name == "measure" else MAX_GATE_ERROR
    return -math.log1p(-operation.error) if operation.error < max_error else math.inf


def _search_placements(
    instruction_counts: _InstructionCounts, device: Device
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return placements (count, qubits), and their −log P(no error) without and with readout.

    A beam search extends all placements by one qubit at a time. A separate beam for each first
    qubit bounds the work on any lattice, and retains candidates in every part of the device.
    """
    cost_tables: dict[str, np.ndarray] = {}
    is_coupled = np.zeros((device.qubit_count, device.qubit_count), bool)
    for operation in device.operations:
        shape = (device.qubit_count,) * len(operation.qubits)
        if operation.name not in cost_tables:
            cost_tables[operation.name] = np.full(shape, math.inf)
        cost_tables[operation.name][operation.qubits] = _compute_cost(operation)
        is_coupled[operation.qubits[0], operation.qubits[-1]] = True
    is_coupled |= is_coupled.T

    order = _order_qubits(instruction_counts)
    placements, gate_costs, costs = np.empty((1, 0), int), np.zeros(1), np.zeros(1)
    for placed_count, qubit in enumerate(order, 1):
        column_by_qubit = {
            placed_qubit: index for index, placed_qubit in enumerate(order[:placed_count])
        }
        new_instructions = [
            (name, qubits)
            for name, qubits in instruction_counts
            if qubit in qubits and column_by_qubit.keys() >= set(qubits)
        ]
        neighbors = [
            column_by_qubit[other_qubit]
            for _, qubits in new_instructions
            for other_qubit in qubits
            if other_qubit != qubit
        ]
        # A qubit with no gate to a placed qubit is placed adjacent to one, for compact regions.
        anchors = placements[:, neighbors[:1] or slice(None)]
        is_candidate = np.asarray(is_coupled[anchors].any(axis=1) | (placed_count == 1))
        np.put_along_axis(is_candidate, placements, False, axis=1)
        rows, new_qubits = is_candidate.nonzero()
        placements, gate_costs, costs = (
            np.c_[placements[rows], new_qubits],
            gate_costs[rows],
            costs[rows],
        )
        for name, qubits in new_instructions:
            added_costs = (
                instruction_counts[name, qubits]
                * cost_tables[name][
                    tuple(placements[:, column_by_qubit[operand]] for operand in qubits)
                ]
            )
            costs += added_costs
            if name != "measure":
                gate_costs += added_costs
        retained_indices = _select_lowest_costs(placements[:, 0], costs, _BEAM_WIDTH)
        placements, gate_costs, costs = (
            placements[retained_indices],
            gate_costs[retained_indices],
            costs[retained_indices],
        )
    return placements[:, np.argsort(order)], gate_costs, costs


def _order_qubits(instruction_counts: _InstructionCounts) -> list[int]:
    """Order the circuit's qubits so that each, if possible, has a gate with an earlier one."""
    neighbors: dict[int, set[int]] = defaultdict(set)
    for _, qubits in instruction_counts:
        for qubit in qubits:
            neighbors[qubit].update(qubits)
    order: list[int] = []
    while remaining_qubits := neighbors.keys() - set(order):
        order.append(
            min(
                remaining_qubits,
                key=lambda candidate: (-len(neighbors[candidate].intersection(order)), candidate),
            )
        )
    return order


def _select_lowest_costs(groups: np.ndarray, costs: np.ndarray, max_count: int) -> np.ndarray:
    """Return the indices of the `max_count` lowest finite costs in each group."""
    order = np.lexsort((costs, groups))
    rank = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return order[(rank < max_count) & np.isfinite(costs[order])]


def _select_non_adjacent(placements: np.ndarray, costs: np.ndarray, device: Device) -> np.ndarray:
    """Return the indices of a maximal set of non-adjacent `placements`, preferring low costs."""
    if len(placements) < 2:
        return np.arange(len(placements))
    from scipy.optimize import LinearConstraint, milp  # Slow to import.

    incidence_matrix = np.zeros((device.qubit_count, len(placements)), bool)
    incidence_matrix[placements.T, np.arange(len(placements))] = True
    # No two regions may include the qubits of one coupler. Even a faulty one carries crosstalk.
    conflicts = np.vstack(
        [
            incidence_matrix[np.array(device.couplers, int).reshape(-1, 2)].any(axis=1),
            incidence_matrix,
        ]
    )
    rewards = 1 - 0.05 * costs / (costs.max() or 1)
    # Limit nodes instead of time, so that the result is the same on every machine.
    solution = milp(
        -rewards,
        constraints=LinearConstraint(conflicts, ub=1),
        integrality=1,
        options={"node_limit": 20, "mip_rel_gap": 0.05},
    )
    return np.flatnonzero(solution.x > 0.5) if solution.x is not None else costs.argsort()[:1]
