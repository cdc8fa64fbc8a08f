"""Splitting a compiled circuit into the light cones of groups of outputs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from qhybrid.circuits.light_cone import ANY_AXIS, LightConeTracker
from qhybrid.circuits.readout import PauliTerm
from qhybrid.compiler.circuit import NOT, RX, RY, RZ, AmplitudeLoad, CompiledCircuit, Gate, P
from qhybrid.errors import InputError

# Commutation along Y is not exploited.
_PAULI_AXES = {"X": "X", "Y": ANY_AXIS, "Z": "Z"}
_TARGET_AXES = {RX: "X", NOT: "X", RY: ANY_AXIS, RZ: "Z", P: "Z"}

# For each qubit of a cone, the number of most recent cones that are candidates for a merge.
# The limit keeps merging linear in time when one qubit is in every cone.
_MAX_CANDIDATES_PER_QUBIT = 64


class LightCone(NamedTuple):
    """A circuit on `qubits` that gives `terms` the same values as the whole circuit does."""

    qubits: tuple[int, ...]
    loads: tuple[AmplitudeLoad, ...]
    gates: tuple[Gate, ...]
    terms: tuple[PauliTerm, ...]


# Consecutive gates that are kept or dropped together, and their axis on each qubit.
type _GateGroup = tuple[list[Gate], dict[int, str]]


def find_term_cones(
    circuit: CompiledCircuit, terms: Sequence[PauliTerm], cone_overhead: int
) -> list[LightCone]:
    """Group Pauli terms into the light cones that are cheapest to simulate.

    Args:
        circuit: A circuit without noise channels.
        terms: The Pauli terms to measure.
        cone_overhead: An engine's fixed cost for one cone, in row visits.

    Returns:
        Cones whose `terms` partition `terms`.

    Raises:
        InputError: `circuit` has a noise channel.
    """
    tracker = LightConeTracker(
        {qubit: _PAULI_AXES[pauli] for qubit, pauli in term.paulis.items()} for term in terms
    )
    groups = reversed(_group_gates(circuit))
    gate_masks = [(gates, tracker.visit_operation(axes)) for gates, axes in groups][::-1]
    load_masks = [
        (load, tracker.visit_operation(dict.fromkeys(load.qubits, ANY_AXIS)))
        for load in circuit.loads
    ]
    term_qubits: list[list[int]] = [[] for _ in terms]
    for qubit, mask in sorted(tracker.get_qubit_masks().items(), reverse=True):
        for index in _find_set_bits(mask):
            term_qubits[index].append(qubit)

    merged_cones = _merge_cones(term_qubits, cone_overhead)
    # A term's cone index, and the term mask of that cone.
    cones_by_term: dict[int, tuple[int, int]] = {}
    for cone_index, (_, indices) in enumerate(merged_cones):
        cones_by_term.update(
            dict.fromkeys(indices, (cone_index, sum(1 << index for index in indices)))
        )

    def find_cone_indices(term_mask: int) -> Iterator[int]:
        while term_mask:
            cone_index, cone_mask = cones_by_term[term_mask.bit_length() - 1]
            term_mask ^= term_mask & cone_mask
            yield cone_index

    cone_loads: list[list[AmplitudeLoad]] = [[] for _ in merged_cones]
    cone_gates: list[list[Gate]] = [[] for _ in merged_cones]
    for load, mask in load_masks:
        for cone_index in find_cone_indices(mask):
            cone_loads[cone_index].append(load)
    for gates, mask in gate_masks:
        for cone_index in find_cone_indices(mask):
            cone_gates[cone_index] += gates
    return [
        LightCone(
            tuple(sorted(qubits)), tuple(loads), tuple(gates), tuple(terms[i] for i in indices)
        )
        for (qubits, indices), loads, gates in zip(
            merged_cones, cone_loads, cone_gates, strict=True
        )
    ]


def _group_gates(circuit: CompiledCircuit) -> list[_GateGroup]:
    groups: list[_GateGroup] = []
    for gate in circuit.instructions:
        if not isinstance(gate, Gate):
            raise InputError(
                f"A statevector cannot represent the noise channel on qubits {list(gate.qubits)}."
            )
        kind, target, controls, _ = gate
        axes = {target: _TARGET_AXES[kind]}
        for qubit, _ in controls:
            axes[qubit] = "Z"
        # A diagonal gate between two equal CNOTs is diagonal, as in RZZ and the ZZ feature map.
        if kind == NOT and len(groups) > 1 and groups[-2][0] == [gate]:
            inner_gates, inner_axes = groups[-1]
            if set(inner_axes.values()) == {"Z"} and target in inner_axes:
                groups[-2:] = [([gate, *inner_gates, gate], dict.fromkeys(axes | inner_axes, "Z"))]
                continue
        groups.append(([gate], axes))
    return groups


def _estimate_cost(qubit_count: int) -> int:
    return (qubit_count + 1) << qubit_count


def _merge_cones(
    term_qubits: list[list[int]], cone_overhead: int
) -> list[tuple[set[int], list[int]]]:
    """Greedily merge the terms' qubits, which are in descending order.

    Returns:
        The qubits of each cone, and the sorted indices of its terms.
    """
    terms_by_qubits: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for term_index, qubit_list in enumerate(term_qubits):
        terms_by_qubits[tuple(qubit_list)].append(term_index)
    cones: list[set[int]] = []
    cone_terms: list[list[int]] = []
    cones_by_qubit: dict[int, list[int]] = defaultdict(list)
    size_heap: list[tuple[int, int]] = []  # (qubit count, cone index), including stale entries
    for qubits in sorted(terms_by_qubits, key=lambda qubits: (-len(qubits), qubits)):
        while size_heap and size_heap[0][0] != len(cones[size_heap[0][1]]):
            heappop(size_heap)
        # No cone that is disjoint from `qubits` costs less to extend than the smallest cone.
        candidates = {0, size_heap[0][1]} if cones else set()
        for qubit in qubits:
            candidates.update(cones_by_qubit[qubit][-_MAX_CANDIDATES_PER_QUBIT:])
        increases = [
            (_estimate_cost(len(cones[i].union(qubits))) - _estimate_cost(len(cones[i])), i)
            for i in candidates
        ]
        _, index = min([*increases, (_estimate_cost(len(qubits)) + cone_overhead, len(cones))])
        if index == len(cones):
            cones.append(set())
            cone_terms.append([])
        for qubit in set(qubits) - cones[index]:
            cones[index].add(qubit)
            cones_by_qubit[qubit].append(index)
        cone_terms[index] += terms_by_qubits[qubits]
        heappush(size_heap, (len(cones[index]), index))
    split_cost = sum(_estimate_cost(len(cone)) + cone_overhead for cone in cones)
    if _estimate_cost(len(cones_by_qubit)) + cone_overhead <= split_cost:
        return [(set(cones_by_qubit), list(range(len(term_qubits))))]
    return list(zip(cones, map(sorted, cone_terms), strict=True))


def _find_set_bits(mask: int) -> list[int]:
    """Return the indices of the set bits of `mask`, in ascending order."""
    if mask.bit_count() > 32:  # The loop below copies `mask` once for each set bit.
        octets = np.frombuffer(mask.to_bytes(mask.bit_length() // 8 + 1, "little"), np.uint8)
        return np.flatnonzero(np.unpackbits(octets, bitorder="little")).tolist()
    indices = []
    while mask:
        indices.append(mask.bit_length() - 1)
        mask ^= 1 << indices[-1]
    return indices[::-1]
