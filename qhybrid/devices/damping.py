"""The factor by which a device damps each output, estimated from its calibration alone."""

import math
from collections.abc import Iterable

import numpy as np
from qiskit import QuantumCircuit

from qhybrid.circuits.light_cone import find_light_cone
from qhybrid.devices.calibration import Device
from qhybrid.devices.cost import find_measured_qubits, iterate_instructions
from qhybrid.devices.noise import scale_gate_errors
from qhybrid.devices.packing import Packing
from qhybrid.devices.routing import TranspiledCircuit


def estimate_success_probability(
    circuit: QuantumCircuit, device: Device, bits: Iterable[int]
) -> float:
    """Return the probability that no gate fails in the light cone of the classical `bits`."""
    measured_qubits = find_measured_qubits(circuit)
    gates = [
        (name, qubits)
        for name, qubits in iterate_instructions(circuit)
        if name not in ("measure", "delay")
    ]
    light_cone = find_light_cone(
        [qubits for _, qubits in gates], [measured_qubits[bit] for bit in bits]
    )
    return math.prod(
        (1 - device.require_operation(*gates[index]).error for index in light_cone[::-1]), start=1.0
    )


def estimate_damping(
    transpiled: TranspiledCircuit, packing: Packing, noise_scale: float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """Estimate the factors by which errors scale each expectation value.

    For a Pauli sum, a factor is the mean over its terms, weighted by their absolute coefficients.
    Identity terms are not measured, so the factors apply to the rest of the sum. `noise_scale`
    multiplies the gate error rates.

    Returns:
        The factors of gate errors and of readout errors, each of shape (regions, outputs).
    """
    device, measurement = scale_gate_errors(transpiled.device, noise_scale), transpiled.measurement
    weighted_sums = np.zeros((2, len(packing), measurement.size))
    norms = np.zeros(measurement.size)
    parities = [parity for parity in measurement.parities if parity.bits]
    for parity in parities:
        norms[parity.output] += abs(parity.coefficient)
    for region_index, circuit in enumerate(packing.build_region_circuits(transpiled.template)):
        contrasts = [
            1 - 2 * device.require_operation("measure", [qubit]).error
            for qubit in find_measured_qubits(circuit)
        ]
        for parity in parities:
            gate_factor = estimate_success_probability(circuit, device, parity.bits)
            factors = np.array([gate_factor, math.prod(contrasts[bit] for bit in parity.bits)])
            weighted_sums[:, region_index, parity.output] += abs(parity.coefficient) * factors
    gate_factors, readout_factors = np.divide(
        weighted_sums, norms, out=np.ones_like(weighted_sums), where=norms > 0
    )
    return gate_factors, readout_factors
