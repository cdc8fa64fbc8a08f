"""The `aer` backend: Aer computes each final state, and the CPU engine backpropagates from it."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit_aer import AerSimulator
from qiskit_aer.library import SaveStatevector

from qhybrid.compiler import CompiledCircuit, ExpressionBuilder
from qhybrid.compiler.circuit import NOT, RX, RY, RZ, Gate, P
from qhybrid.compiler.cones import LightCone
from qhybrid.engines.cpu import CpuEngine
from qhybrid.engines.cpu.slots import compute_slot_values
from qhybrid.engines.protocol import Capabilities
from qhybrid.errors import QhybridError
from qhybrid.utils.memory import require_memory

_MAX_STATE_BYTES_PER_CALL = 64 * 2**20
_MAX_ANGLES_PER_CALL = 2**19  # Aer holds each bound angle as a Python float.
_MAX_SAVED_BYTES = 256 * 2**20  # Above this, Aer runs again for the backward pass.

type _ScaledRotation = tuple[int, int, float]  # axis, slot of the angle, factor on the angle


class AerEngine(CpuEngine):
    """Exact outputs from Aer's statevectors, and adjoint gradients.

    Raises:
        InputError: `circuit` has noise, or its widest light cone does not fit in memory.
    """

    name = "aer"
    capabilities = Capabilities(amplitude_encoding=True)
    cone_overhead = 2**17
    uses_external_states = True

    def __init__(self, circuit: CompiledCircuit) -> None:
        super().__init__(circuit)
        cones, subcircuits = self._partition.cones, self._partition.subcircuits
        qubit_count = max(len(cone.qubits) for cone in cones)
        require_memory(
            64 << qubit_count, f"Simulating {qubit_count} qubits on Aer", "Use fewer qubits."
        )
        builder = ExpressionBuilder.from_table(circuit.expressions)
        pi_slot = builder.add_expression(np.pi)
        self._table = builder.build_table()
        self._aer_circuits = [_AerCircuit(cone, pi_slot) for cone in cones]
        self._row_indices = [
            subcircuit.compute_outcomes(cone.qubits)
            for subcircuit, cone in zip(subcircuits, cones, strict=True)
        ]
        self._used_slots = [
            gate.angle_slot for cone in cones for gate in cone.gates if gate.kind != NOT
        ]
        self._used_slots += [slot for load in circuit.loads for slot in load.amplitude_slots]
        self._sample_bytes = sum(16 << len(cone.qubits) for cone in cones)
        angle_count = max(1, *(len(aer_circuit.parameters) for aer_circuit in self._aer_circuits))
        self._chunk_size = max(
            min(
                _MAX_STATE_BYTES_PER_CALL // self._sample_bytes, _MAX_ANGLES_PER_CALL // angle_count
            ),
            1,
        )

    def compute_outputs(
        self, inputs: np.ndarray, weights: np.ndarray, save_state: bool
    ) -> tuple[np.ndarray, Any]:
        """See `HostEngine.compute_outputs`."""
        save_state = save_state and len(inputs) * self._sample_bytes <= _MAX_SAVED_BYTES
        outputs, saved_states = [], []
        for start in range(0, len(inputs), self._chunk_size):
            chunk = inputs[start : start + self._chunk_size]
            states = self._compute_final_states(chunk, weights)
            outputs.append(
                self._get_driver(chunk).compute_outputs(chunk, weights, False, states)[0]
            )
            if save_state:
                saved_states.append(states)
        return np.concatenate(outputs), saved_states or None

    def compute_gradients(
        self,
        inputs: np.ndarray,
        weights: np.ndarray,
        output_gradients: np.ndarray,
        state: Any,
        per_sample_gradients: bool,
    ) -> tuple[np.ndarray, np.ndarray]:
        """See `HostEngine.compute_gradients`."""
        results = []
        for index, start in enumerate(range(0, len(inputs), self._chunk_size)):
            rows = slice(start, start + self._chunk_size)
            states = state[index] if state else self._compute_final_states(inputs[rows], weights)
            results.append(
                super().compute_gradients(
                    inputs[rows], weights, output_gradients[rows], states, per_sample_gradients
                )
            )
        input_gradients, weight_gradients = zip(*results, strict=True)
        return np.concatenate(input_gradients), np.concatenate(weight_gradients)

    def _compute_final_states(self, inputs: np.ndarray, weights: np.ndarray) -> Any:
        all_slots = np.arange(len(self._table.is_angle))
        values = compute_slot_values(self._table, all_slots, inputs, weights)
        # Aer rejects NaN, so such a sample runs with ones, and its state is then set to NaN.
        is_invalid = ~np.isfinite(values[:, self._used_slots]).all(axis=1)
        values[is_invalid] = 1.0
        states = []
        for aer_circuit, row_indices in zip(self._aer_circuits, self._row_indices, strict=True):
            state = aer_circuit.compute_states(values)
            state = state.astype(np.result_type(inputs.dtype, np.complex64))
            state[is_invalid] = np.nan
            states.append(state.take(row_indices, axis=1))
        return self._get_driver(inputs).convert_states(states)


@cache
def _get_simulator(thread_count: int) -> AerSimulator:
    # Truncation would remove idle qubits from the saved state. Rotations are already fused.
    return AerSimulator(
        method="statevector",
        max_parallel_threads=thread_count,
        max_parallel_experiments=0,
        enable_truncation=False,
        fusion_enable=False,
    )


class _AerCircuit:
    """A light cone as U and multi-controlled X gates, with each sequence of rotations as one U.

    Aer binds parameters to controlled rotations incorrectly, without an error, so none are used.
    """

    def __init__(self, cone: LightCone, pi_slot: int) -> None:
        indices = {qubit: index for index, qubit in enumerate(cone.qubits)}
        self._loads = [([indices[q] for q in qubits], list(slots)) for qubits, slots in cone.loads]
        pending_rotations: dict[int, list[_ScaledRotation]] = defaultdict(list)
        sequences: list[list[_ScaledRotation]] = []
        layout: list[tuple[int, list[int] | None]] = []  # A target, and its controls or None for U.

        def flush_rotations(qubit: int) -> None:
            if qubit in pending_rotations:
                sequences.append(pending_rotations.pop(qubit))
                layout.append((indices[qubit], None))

        for cone_gate in cone.gates:
            for gate, factor in _decompose_controls(cone_gate, 1.0, pi_slot):
                if gate.controls:
                    for qubit in (gate.target, *(qubit for qubit, _ in gate.controls)):
                        flush_rotations(qubit)
                    layout.append((indices[gate.target], [indices[q] for q, _ in gate.controls]))
                else:
                    pending_rotations[gate.target].append((gate.kind, gate.angle_slot, factor))
        for qubit in list(pending_rotations):
            flush_rotations(qubit)

        self.parameters = ParameterVector("angle", 3 * len(sequences))
        self._circuit = QuantumCircuit(max(len(indices), 1))
        angles = iter(self.parameters)
        for target, controls in layout:
            if controls is None:
                self._circuit.u(next(angles), next(angles), next(angles), target)
            else:
                self._circuit.mcx(controls, target)
        self._circuit.append(SaveStatevector(self._circuit.num_qubits), self._circuit.qubits)

        # Arrays of shape (index in the sequence, sequence), padded with rotations by zero.
        length = max(map(len, sequences), default=0)
        padded = np.array([row + [(RZ, pi_slot, 0.0)] * (length - len(row)) for row in sequences])
        axes, slots, self._factors = padded.reshape(len(sequences), length, 3).T
        self._axes, self._slots = axes.astype(int), slots.astype(int)

    def _compute_euler_angles(self, values: np.ndarray) -> np.ndarray:
        """Return θ, φ and λ of each U gate, for each sample: (parameters, batch)."""
        a = np.ones((len(self.parameters) // 3, len(values)), complex)
        b = np.zeros_like(a)
        for axes, slots, factors in zip(self._axes, self._slots, self._factors, strict=True):
            half_angles = values.T[slots] * (factors[:, None] / 2)
            cos, sin = np.cos(half_angles), np.sin(half_angles)
            diagonal = cos - (1j * (axes == RZ))[:, None] * sin
            off_diagonal = ((axes == RY) - 1j * (axes == RX))[:, None] * sin
            a, b = diagonal * a - off_diagonal.conj() * b, off_diagonal * a + diagonal.conj() * b
        a_phase, b_phase = np.angle(a), np.angle(b)
        angles = 2 * np.arctan2(np.abs(b), np.abs(a)), b_phase - a_phase, -b_phase - a_phase
        return np.stack(angles, axis=1).reshape(-1, len(values))

    def compute_states(self, values: np.ndarray) -> np.ndarray:
        """Return the final states (batch, 2**qubits), given all slot `values` (batch, slots).

        Raises:
            QhybridError: Aer fails, or does not return one state for each sample.
        """
        angles = self._compute_euler_angles(values)
        circuits, bindings = [self._circuit], None
        if self._loads:  # Aer cannot bind amplitudes.
            circuits = [self._bind_sample(*pair) for pair in zip(values, angles.T, strict=True)]
        elif len(angles):
            bindings = [dict(zip(self.parameters, angles.tolist(), strict=True))]
        simulator = _get_simulator(torch.get_num_threads())
        result = simulator.run(circuits, parameter_binds=bindings, shots=1).result()
        if not result.success:
            raise QhybridError(f"Aer failed: {result.status}")
        states = np.array([experiment.data.statevector.data for experiment in result.results])
        if not bindings and not self._loads:
            return np.repeat(states, len(values), axis=0)
        if len(states) != len(values):
            raise QhybridError(f"Expected {len(values)} states from Aer, got {len(states)}.")
        return states

    def _bind_sample(self, values: np.ndarray, angles: np.ndarray) -> QuantumCircuit:
        circuit = self._circuit.copy_empty_like()
        for qubits, slots in self._loads:
            circuit.initialize(values[slots], qubits, normalize=True)
        return circuit.compose(self._circuit.assign_parameters(angles))


def _decompose_controls(gate: Gate, factor: float, pi_slot: int) -> Iterator[tuple[Gate, float]]:
    """Yield `gate`, up to a global phase, as uncontrolled rotations and NOTs controlled on 1.

    Each gate is paired with a multiplier of its angle.
    """
    kind, target, controls, angle_slot = gate
    if not controls:
        if kind == NOT:
            yield Gate(RX, target, (), pi_slot), 1.0
        else:
            yield gate._replace(kind=RZ) if kind == P else gate, factor
        return
    control_inversions = [
        (Gate(RX, qubit, (), pi_slot), 1.0) for qubit, value in controls if not value
    ]
    closed_controls = tuple((qubit, 1) for qubit, _ in controls)
    yield from control_inversions
    if kind == NOT:
        yield Gate(NOT, target, closed_controls), 1.0
    else:
        # NOT negates rotations about Y and Z, and RZ(π/2) maps X to Y.
        basis_factor = 0.5 if kind == RX else 0.0
        yield Gate(RZ, target, (), pi_slot), basis_factor
        for sign in (1, -1):
            yield Gate(RY if kind in (RX, RY) else RZ, target, (), angle_slot), sign * factor / 2
            yield Gate(NOT, target, closed_controls), 1.0
        if basis_factor:
            yield Gate(RZ, target, (), pi_slot), -basis_factor
        if kind == P:
            phase = Gate(P, closed_controls[-1][0], closed_controls[:-1], angle_slot)
            yield from _decompose_controls(phase, factor / 2, pi_slot)
    yield from control_inversions
