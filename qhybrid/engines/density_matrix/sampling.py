"""Sampling the bits of a transpiled circuit under a device's noise."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

import numpy as np
from qiskit import QuantumCircuit

from qhybrid.circuits.channels import is_channel
from qhybrid.compiler import compile_noisy_circuit
from qhybrid.devices import Device, Packing, TranspiledCircuit
from qhybrid.devices.cost import find_active_qubits, find_measured_qubits
from qhybrid.devices.idle_decay import insert_idle_decay
from qhybrid.devices.measurement import (
    build_calibration_angles,
    build_calibration_circuit,
    count_calibration_sets,
    require_error_rates,
)
from qhybrid.devices.noise import get_noisy_channel, scale_gate_errors
from qhybrid.engines.density_matrix.evolution import DensityMatrix
from qhybrid.errors import InputError, QhybridError

_MAX_STATEVECTOR_QUBITS = 20
_REGION_SHOTS_PER_CHUNK = 1 << 18
_DRAWS_PER_CHUNK = 1 << 21
_WORK_PER_DRAW = 20


class NoisyCircuit:
    """A circuit on a device's physical qubits whose only parameters are plain RZ angles.

    Each `sample_*` method takes `angles` of shape (parameter sets, parameters). The three methods
    that `sample_bits` chooses from yield its result in chunks of consecutive parameter sets.
    `noise_scale` and `idle_decay` are those of `sample_outputs`.

    Raises:
        QhybridError: `device` lacks one of the circuit's instructions.
    """

    def __init__(
        self,
        circuit: QuantumCircuit,
        device: Device,
        noise_scale: float = 1.0,
        idle_decay: bool = False,
    ) -> None:
        device = scale_gate_errors(device, noise_scale)
        if idle_decay:
            circuit = insert_idle_decay(circuit, device)
        self._circuit, self._device = circuit, device
        self._readout_error_rates = {
            qubit: device.require_operation("measure", [qubit]).error
            for qubit in find_measured_qubits(circuit)
        }
        self.density_matrix = DensityMatrix(
            compile_noisy_circuit(
                circuit, partial(get_noisy_channel, device), self._readout_error_rates
            )
        )

    def estimate_work(self, shot_count: int) -> float:
        """Return the elements written for one parameter set: infinite if only Aer can run it."""
        sequential_work = self.density_matrix.shot_cost.work * shot_count
        return min(self._estimate_distribution_work(shot_count), sequential_work)

    def _estimate_distribution_work(self, shot_count: int) -> float:
        return self.density_matrix.distribution_cost.work + _WORK_PER_DRAW * shot_count

    def sample_bits(
        self,
        angles: np.ndarray,
        shot_count: int,
        rng: np.random.Generator,
        on_progress: Callable[[int], None] = lambda completed_count: None,
        total_set_count: int = 0,
    ) -> np.ndarray:
        """Return booleans (parameter sets, shots, classical bits), by the fastest method.

        `on_progress` receives the number of completed parameter sets. `total_set_count` is the size
        of the batch, if `angles` is one chunk of it.
        """
        method: Callable[..., Iterator[np.ndarray]]
        if (work := self.estimate_work(shot_count)) == math.inf:
            method = self.sample_trajectories
        elif work == self._estimate_distribution_work(shot_count):
            method = partial(self.sample_distributions, total_set_count=total_set_count)
        else:
            method = self.sample_sequentially
        bits, offset = np.empty((len(angles), shot_count, self._circuit.num_clbits), bool), 0
        for chunk in method(angles, shot_count, rng):
            bits[offset : offset + len(chunk)] = chunk
            on_progress(offset := offset + len(chunk))
        return bits

    def sample_distributions(
        self,
        angles: np.ndarray,
        shot_count: int,
        rng: np.random.Generator,
        total_set_count: int = 0,
    ) -> Iterator[np.ndarray]:
        """Sample from each parameter set's full distribution."""
        bit_count, size = self._circuit.num_clbits, self.density_matrix.distribution_cost.batch_size
        size = min(size, math.ceil(_DRAWS_PER_CHUNK / shot_count))
        for start in range(0, len(angles), size):
            distributions = self.density_matrix.compute_distributions(
                angles[start : start + size], max(total_set_count, len(angles))
            )
            cumulative = np.cumsum(distributions, axis=1)
            draws = rng.random((len(cumulative), shot_count)) * cumulative[:, -1:]
            # Shots are exchangeable, and searching for sorted keys is several times faster.
            draws.sort(axis=1)
            outcomes = np.empty(draws.shape, "<u4")
            for row, bounds, keys in zip(outcomes, cumulative, draws, strict=True):
                row[:] = bounds[:-1].searchsorted(keys, side="right")
            octets = outcomes[..., None].view(np.uint8)
            yield np.unpackbits(octets, axis=-1, count=bit_count, bitorder="little").view(bool)

    def sample_sequentially(
        self, angles: np.ndarray, shot_count: int, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Sample each bit conditioned on the previous ones, where outcomes are too many to list."""
        batch_size = self.density_matrix.shot_cost.batch_size
        shots_per_call = min(batch_size, 1 << (shot_count - 1).bit_length())
        for start in range(0, len(angles), size := batch_size // shots_per_call):
            chunks = [
                self.density_matrix.sample_bits(angles[start : start + size], shots_per_call, rng)
                for _ in range(0, shot_count, shots_per_call)
            ]
            yield np.concatenate(chunks, axis=1)[:, :shot_count]

    def sample_trajectories(
        self, angles: np.ndarray, shot_count: int, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Sample Aer's noise trajectories, for circuits that entangle too many qubits at once."""
        from qiskit_aer import AerSimulator
        from qiskit_aer.noise import NoiseModel
        from qiskit_aer.noise.device import basic_device_gate_errors

        used_qubits = find_active_qubits(self._circuit)
        compact = QuantumCircuit(len(used_qubits), self._circuit.num_clbits)
        indices = {self._circuit.qubits[qubit]: index for index, qubit in enumerate(used_qubits)}
        for instruction in self._circuit.data:
            if instruction.name not in ("barrier", "delay"):
                qubits = [indices[qubit] for qubit in instruction.qubits]
                clbits = [self._circuit.find_bit(bit).index for bit in instruction.clbits]
                gate = instruction.operation
                compact.append(
                    gate.convert_to_kraus() if is_channel(gate) else gate, qubits, clbits
                )
        target = self._device.build_target(used_qubits)
        noise_model = NoiseModel(basis_gates=list(target.operation_names))
        for name, qubits, error in basic_device_gate_errors(target=target):
            noise_model.add_quantum_error(error, name, qubits)
        is_narrow = len(used_qubits) <= _MAX_STATEVECTOR_QUBITS
        simulator = AerSimulator(
            method="statevector" if is_narrow else "matrix_product_state", noise_model=noise_model
        )
        error_rates = np.array(list(self._readout_error_rates.values()))
        for values in angles:
            bound, seed = compact.assign_parameters(values), int(rng.integers(2**62))
            job = simulator.run(bound, shots=shot_count, memory=True, seed_simulator=seed)
            if not (result := job.result()).success:
                raise QhybridError(f"Aer cannot simulate this circuit with noise: {result.status}")
            digits = np.frombuffer("".join(result.get_memory()).encode(), np.uint8)
            bits = digits.reshape(1, shot_count, -1)[..., ::-1] == ord("1")
            yield bits ^ (rng.random(bits.shape) < error_rates)


class NoisyRegions:
    """A packed circuit, simulated one region at a time, since regions never interact.

    `noise_scale` and `idle_decay` are those of `sample_outputs`.
    """

    def __init__(
        self,
        template: QuantumCircuit,
        device: Device,
        packing: Packing,
        noise_scale: float = 1.0,
        idle_decay: bool = False,
    ) -> None:
        self._device, self._packing = scale_gate_errors(device, noise_scale), packing
        self._regions = [
            NoisyCircuit(circuit, self._device, idle_decay=idle_decay)
            for circuit in packing.build_region_circuits(template)
        ]
        self._measured_qubits = packing.get_measured_qubits(template)

    @cached_property
    def _calibration_probabilities(self) -> np.ndarray:
        """The probability (2, bits) of reading 1 after preparing 0 and after preparing 1."""
        columns = []
        for qubit in self._measured_qubits:  # The calibration circuit has no two-qubit gate.
            circuit = NoisyCircuit(build_calibration_circuit(qubit + 1, [qubit]), self._device)
            columns.append(
                circuit.density_matrix.compute_distributions(build_calibration_angles(2))[:, 1]
            )
        return np.transpose(columns)

    def sample_bits(
        self,
        angles: np.ndarray,
        shot_count: int,
        rng: np.random.Generator,
        on_progress: Callable[[int], None] = lambda completed_count: None,
        total_round_count: int = 0,
    ) -> np.ndarray:
        """Return booleans (rounds, shots, bits) for `angles` from `Packing.pack_angles`.

        `on_progress` receives the number of completed parameter sets, summed over the regions.
        `total_round_count` is the size of the batch, if `angles` is one chunk of it.
        """
        results: list[np.ndarray] = []

        def report_progress(completed_count: int) -> None:
            on_progress(len(results) * len(angles) + completed_count)

        columns = np.hsplit(angles, len(self._regions))
        for region, region_angles in zip(self._regions, columns, strict=True):
            results.append(
                region.sample_bits(
                    region_angles, shot_count, rng, report_progress, total_round_count
                )
            )
        return np.concatenate(results, axis=2)

    def sample_calibration_bits(
        self, shot_count: int, rng: np.random.Generator, set_count: int | None = None
    ) -> np.ndarray:
        """Return the readout calibration's booleans (sets, shots, bits).

        `set_count` defaults to that of a full calibration.
        """
        repeat_count = (set_count or count_calibration_sets(shot_count)) // 2
        probabilities = self._calibration_probabilities.repeat(repeat_count, axis=0)[:, None]
        return rng.random((len(probabilities), shot_count, probabilities.shape[2])) < probabilities

    def sample_outputs(
        self,
        transpiled: TranspiledCircuit,
        inputs: np.ndarray,
        shot_counts: Sequence[int],
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Like the function `sample_outputs`, for the circuit that these regions run."""
        if min(shot_counts) < 1:
            raise InputError(f"Expected at least one shot, got {min(shot_counts)}.")
        packing, max_shots, measurement = self._packing, max(shot_counts), transpiled.measurement
        error_rates = require_error_rates(self.sample_calibration_bits(max_shots, rng))
        outputs = np.empty((len(shot_counts), len(inputs), measurement.size))
        angles, setting_count = transpiled.compute_angles(inputs), len(measurement.settings)
        input_cost = max(max_shots * setting_count, len(measurement.bins))
        chunk_size = len(packing) * math.ceil(_REGION_SHOTS_PER_CHUNK / input_cost)
        round_count = packing.count_rounds(len(angles))
        for start in range(0, len(inputs), chunk_size):
            sets = angles[start * setting_count : (start + chunk_size) * setting_count]
            packed_bits = self.sample_bits(
                packing.pack_angles(sets), max_shots, rng, total_round_count=round_count
            )
            bits = packing.unpack_bits(packed_bits, len(sets))
            if len(shot_counts) > 1:  # The shots may be sorted.
                order = rng.permuted(
                    np.arange(len(sets) * max_shots).reshape(-1, max_shots), axis=1
                )
                bits = bits.reshape(order.size, -1).take(order, axis=0)
            for result, shot_count in zip(outputs, shot_counts, strict=True):
                result[start : start + chunk_size] = measurement.estimate_outputs(
                    bits[:, :shot_count], packing.expand_error_rates(error_rates, len(sets))
                )
        return outputs


def sample_outputs(
    transpiled: TranspiledCircuit,
    packing: Packing,
    inputs: np.ndarray,
    shot_counts: Sequence[int],
    seed: int,
    noise_scale: float = 1.0,
    idle_decay: bool = False,
) -> np.ndarray:
    """Simulate the readout-corrected outputs of a job, for each of several shot counts.

    The circuit is simulated once: a smaller count takes a random subset of the largest one's shots.

    Args:
        transpiled: The transpiled circuit.
        packing: The regions of the device that run it.
        inputs: (batch, inputs).
        shot_counts: The shots for each input and setting.
        seed: For the shots.
        noise_scale: Multiplies the device's gate error rates.
        idle_decay: Whether qubits relax while they are idle.

    Returns:
        Float64 outputs (shot counts, batch, outputs).

    Raises:
        InputError: A shot count is below 1, or an input gives an angle that is not finite.
    """
    regions = NoisyRegions(transpiled.template, transpiled.device, packing, noise_scale, idle_decay)
    return regions.sample_outputs(transpiled, inputs, shot_counts, np.random.default_rng(seed))
