"""The size, routing overhead and signal attenuation of a circuit transpiled for a device."""

from collections import Counter
from dataclasses import dataclass
from functools import partial

import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit.transpiler import Layout, PassManager
from qiskit.transpiler.passes import ApplyLayout, SetLayout

from qhybrid.circuits import CircuitFunction
from qhybrid.circuits.pauli_measurement import compute_parity_masks, compute_parity_signs
from qhybrid.compiler import ChannelLookup, compile_noisy_circuit
from qhybrid.devices import cost
from qhybrid.devices.calibration import Device
from qhybrid.devices.damping import estimate_success_probability
from qhybrid.devices.measurement import Parity
from qhybrid.devices.noise import get_ideal_channel, get_noisy_channel
from qhybrid.devices.routing import DEFAULT_SEED_COUNT, Router, TranspiledCircuit
from qhybrid.engines.density_matrix import DensityMatrix

_MAX_INPUT_COUNT, _MAX_WORK = 32, 1 << 30


@dataclass(frozen=True)
class CircuitSize:
    """Gate counts and depths of a circuit. Depths include measurements."""

    qubit_count: int
    depth: int
    two_qubit_depth: int
    two_qubit_gate_count: int
    gate_counts: dict[str, int]

    @classmethod
    def from_circuit(cls, circuit: QuantumCircuit) -> CircuitSize:
        instructions = list(cost.iterate_instructions(circuit))
        return cls(
            qubit_count=len({qubit for _, qubits in instructions for qubit in qubits}),
            depth=circuit.depth(),
            two_qubit_depth=circuit.depth(
                lambda instruction: len(instruction.qubits) > 1 and not instruction.is_directive()
            ),
            two_qubit_gate_count=sum(len(qubits) > 1 for _, qubits in instructions),
            gate_counts=dict(Counter(name for name, _ in instructions).most_common()),
        )


@dataclass(frozen=True)
class Attenuation:
    """The `factor` by which gate errors scale an output: simulated, or else from error rates."""

    factor: float
    is_simulated: bool


@dataclass(frozen=True, eq=False)
class CircuitAnalysis:
    """A circuit before and after transpilation.

    Attributes:
        physical_qubits: The physical qubit from which each measured logical qubit is read.
        routing_gate_count: The two-qubit gates that full connectivity would not need.
        seed_errors: The probability of an error per shot, for each transpiler seed.
    """

    device: Device
    logical: QuantumCircuit
    transpiled: QuantumCircuit
    physical_qubits: dict[int, int]
    setting_count: int
    routing_gate_count: int
    seed_errors: list[float]
    attenuations: list[Attenuation]


def analyze_circuit(
    function: CircuitFunction,
    weights: np.ndarray | None,
    device: Device,
    seeds: int = DEFAULT_SEED_COUNT,
) -> CircuitAnalysis:
    """Transpile and analyze `function`. If `weights` is None, they remain parameters."""
    router = Router(function, device, seeds)
    transpiled_circuit, logical = router.bind(weights), router.logical
    if weights is not None:
        values = dict(zip(function.weights, map(float, weights), strict=True))
        logical = logical.assign_parameters(values, strict=False)
    native_gates = sorted({operation.name for operation in device.operations})
    unrouted = transpile(logical, basis_gates=native_gates, optimization_level=2, seed_transpiler=0)
    # With a layout, OpenQASM and drawings name physical qubits.
    layout = Layout.generate_trivial_layout(*transpiled_circuit.circuit.qregs)
    return CircuitAnalysis(
        device=device,
        logical=logical,
        transpiled=PassManager([SetLayout(layout), ApplyLayout()]).run(transpiled_circuit.circuit),
        physical_qubits=dict(
            zip(
                transpiled_circuit.measurement.qubits,
                cost.find_measured_qubits(transpiled_circuit.circuit),
                strict=True,
            )
        ),
        setting_count=len(transpiled_circuit.measurement.settings),
        routing_gate_count=CircuitSize.from_circuit(transpiled_circuit.circuit).two_qubit_gate_count
        - CircuitSize.from_circuit(unrouted).two_qubit_gate_count,
        seed_errors=router.errors,
        attenuations=_estimate_attenuations(transpiled_circuit),
    )


def _estimate_attenuations(transpiled: TranspiledCircuit) -> list[Attenuation]:
    """Return the slope of each noisy expectation value against the exact one, on random inputs."""
    parities = [parity for parity in transpiled.measurement.parities if parity.bits]
    exact = _simulate_random_inputs(transpiled, parities, get_ideal_channel)
    noisy = _simulate_random_inputs(
        transpiled, parities, partial(get_noisy_channel, transpiled.device)
    )
    attenuations = []
    for output in range(transpiled.measurement.size):
        exact_values, noisy_values = exact[:, output], noisy[:, output]
        if exact_values @ exact_values > 1e-6:
            attenuations.append(
                Attenuation(
                    float(exact_values @ noisy_values / (exact_values @ exact_values)),
                    is_simulated=True,
                )
            )
        else:  # The circuit is too wide to simulate, or the output is always zero.
            output_parities = [parity for parity in parities if parity.output == output]
            bits = {bit for parity in output_parities for bit in parity.bits}
            probability = estimate_success_probability(transpiled.circuit, transpiled.device, bits)
            attenuations.append(Attenuation(probability, is_simulated=False))
    return attenuations


def _simulate_random_inputs(
    transpiled: TranspiledCircuit, parities: list[Parity], channels: ChannelLookup
) -> np.ndarray:
    """Return the expectation values (random inputs, outputs) under the gate `channels`."""
    measurement = transpiled.measurement
    zero_readout_errors = dict.fromkeys(cost.find_measured_qubits(transpiled.circuit), 0.0)
    density_matrix = DensityMatrix(
        compile_noisy_circuit(transpiled.template, channels, zero_readout_errors)
    )
    affordable_count = int(
        _MAX_WORK / (density_matrix.distribution_cost.work * len(measurement.settings))
    )
    outputs = np.zeros((min(_MAX_INPUT_COUNT, affordable_count), measurement.size))
    inputs = np.random.default_rng(0).uniform(-np.pi, np.pi, (len(outputs), len(transpiled.inputs)))
    setting_count = len(measurement.settings)
    angles = transpiled.compute_unchecked_angles(inputs)
    angles = angles.reshape(len(inputs), setting_count, angles.shape[1])
    # Skip inputs outside the domain of an angle's expression, such as an arcsine.
    finite_rows = np.flatnonzero(np.isfinite(angles).all(axis=(1, 2)))
    step = max(density_matrix.distribution_cost.batch_size // setting_count, 1)
    for start in range(0, len(finite_rows), step):
        rows = finite_rows[start : start + step]
        distributions = density_matrix.compute_distributions(np.concatenate(angles[rows]))
        outcomes = np.arange(distributions.shape[1])
        for parity in parities:
            signs = compute_parity_signs(outcomes, compute_parity_masks([parity.bits]))[:, 0]
            setting_distributions = distributions[parity.setting :: setting_count]
            outputs[rows, parity.output] += parity.coefficient * setting_distributions @ signs
    return outputs
