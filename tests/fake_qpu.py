"""The simulation and the cost model of the fake IBM server. It does not import qhybrid."""

from collections import defaultdict
from functools import cache

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

_SECONDS_PER_UNIT = {"ns": 1e-9, "us": 1e-6}


def list_instructions(circuit):
    """Return (operation, qubit indices, bit indices) for each instruction except barriers."""
    return [
        (
            instruction.operation,
            tuple(circuit.find_bit(qubit).index for qubit in instruction.qubits),
            tuple(circuit.find_bit(bit).index for bit in instruction.clbits),
        )
        for instruction in circuit.data
        if instruction.name != "barrier"
    ]


def compute_shot_seconds(circuit, configuration, properties):
    """Return the duration of one shot: the repetition delay, the circuit and the reset."""
    durations = {}
    property_entries = [
        (gate["gate"], tuple(gate["qubits"]), gate["parameters"]) for gate in properties["gates"]
    ]
    property_entries += [
        ("measure", (index,), values) for index, values in enumerate(properties["qubits"])
    ]
    for name, qubits, values in property_entries:
        for value in values:
            if value["name"] in ("gate_length", "readout_length"):
                durations[name, qubits] = value["value"] * _SECONDS_PER_UNIT[value["unit"]]
    end_times, reset_seconds = defaultdict(float), 0
    for operation, qubits, _ in list_instructions(circuit):
        end_time = max(end_times[qubit] for qubit in qubits) + durations[operation.name, qubits]
        end_times.update(dict.fromkeys(qubits, end_time))
        if operation.name == "measure":
            reset = durations.get(("reset", qubits), durations["measure", qubits])
            reset_seconds = max(reset_seconds, reset)
    return configuration["default_rep_delay"] * 1e-6 + max(end_times.values()) + reset_seconds


def compute_charge(items, shots, shot_overhead_seconds=6e-6):
    """Return the unrounded charge for `items`, each (parameter sets, seconds per shot)."""
    return 1.7 + sum(
        set_count * (0.002 + shots * (shot_seconds + shot_overhead_seconds))
        for set_count, shot_seconds in items
    )


def sample_bits(circuit, parameter_sets, shots, generator):
    """Return noiseless bits (sets, shots, bits), simulating each connected component separately."""
    instructions = list_instructions(circuit)
    components = DisjointSet(qubit for _, qubits, _ in instructions for qubit in qubits)
    for _, qubits, _ in instructions:
        components.merge(qubits[0], qubits[-1])
    columns = dict(zip(circuit.parameters, parameter_sets.T, strict=True))
    bits = np.zeros((len(parameter_sets), shots, circuit.num_clbits), bool)
    for component in map(sorted, components.subsets()):
        state = np.zeros((2 ** len(component), len(parameter_sets)), np.complex64)
        state[0], positions_by_clbit = 1, {}
        for operation, qubits, clbits in instructions:
            if qubits[0] not in component:
                continue
            positions = tuple(map(component.index, qubits))
            if operation.name == "measure":
                positions_by_clbit[clbits[0]] = positions[0]
            else:
                _apply_gate(state, operation, positions, columns)
        cumulative_probabilities = np.cumsum(abs(state) ** 2, axis=0).T
        uniform_samples = (
            generator.random((len(cumulative_probabilities), shots))
            * cumulative_probabilities[:, -1:]
        )
        outcomes = np.array(
            list(map(np.searchsorted, cumulative_probabilities, uniform_samples, strict=True))
        )
        for clbit, position in positions_by_clbit.items():
            bits[..., clbit] = outcomes >> position & 1
    return bits


def _apply_gate(state, operation, positions, columns):
    """Update `state`, of shape (basis states, parameter sets), in place."""
    indices = _group_indices(len(state), positions)
    if operation.name == "rz":
        angles = columns.get(operation.params[0], operation.params[0])
        state[indices[:, 1]] *= np.exp(1j * angles).astype(state.dtype)
    elif operation.name == "cz":
        state[indices[:, 3]] *= -1
    else:
        amplitudes = state[indices.T]
        for rows, coefficients in zip(indices.T, operation.to_matrix().tolist(), strict=True):
            state[rows] = sum(
                coefficient * amplitude
                for coefficient, amplitude in zip(coefficients, amplitudes, strict=True)
                if coefficient
            )


@cache
def _group_indices(size, positions):
    """Return rows of basis states that differ only at `positions`, in gate-matrix order."""
    offsets = [
        sum((value >> bit_index & 1) << position for bit_index, position in enumerate(positions))
        for value in range(2 ** len(positions))
    ]
    return np.flatnonzero(np.arange(size) & offsets[-1] == 0)[:, None] + offsets
