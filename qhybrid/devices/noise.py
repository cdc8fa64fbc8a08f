"""The noisy gates of a device as Pauli transfer matrices.

The noise is Aer's model of a calibration, as in IBM's local `Sampler`: depolarizing error and
relaxation during each gate, and a flip of each measured bit. It has no crosstalk and no drift,
and the decay of idle qubits is optional.
"""

import math
from dataclasses import replace
from functools import cache, lru_cache
from numbers import Real

import numpy as np
from qiskit.circuit.library import get_standard_gate_name_mapping

from qhybrid.circuits.channels import compute_transfer_matrix
from qhybrid.devices.calibration import Device, Operation, Qubit
from qhybrid.errors import InputError


def get_ideal_channel(name: str, qubits: tuple[int, ...]) -> np.ndarray:
    """Return the noiseless Pauli transfer matrix of the gate `name`, for any `qubits`."""
    return _build_ideal_matrix(name)


def get_noisy_channel(device: Device, name: str, qubits: tuple[int, ...]) -> np.ndarray:
    """Return the Pauli transfer matrix of the gate `name` on `qubits`, with `device`'s noise."""
    if name == "delay":
        return _build_ideal_matrix(name)
    relaxation_times = tuple(device.qubits[qubit] for qubit in qubits)
    return _build_noisy_matrix(device.require_operation(name, qubits), relaxation_times)


def build_idle_channel(device: Device, qubit: int, duration: float) -> np.ndarray:
    """Return the Pauli transfer matrix of the relaxation of `qubit` during `duration` seconds."""
    return _build_noisy_matrix(Operation("delay", (qubit,), 0, duration), (device.qubits[qubit],))


def require_noise_scale(noise_scale: object) -> None:
    """Raise `InputError` unless `noise_scale` is a finite number that is not negative."""
    is_number = isinstance(noise_scale, Real) and not isinstance(noise_scale, bool)
    if not (is_number and 0 <= float(noise_scale) < math.inf):  # type: ignore[arg-type]
        raise InputError(f"Expected a finite noise_scale of at least 0, got {noise_scale!r}.")


def scale_gate_errors(device: Device, noise_scale: float) -> Device:
    """Return `device` with each gate's error rate times `noise_scale`, up to full depolarization.

    Relaxation is a lower bound on an error rate, so a scale below 1 also multiplies its rates.

    Raises:
        InputError: `noise_scale` is negative or not finite.
    """
    require_noise_scale(noise_scale)
    if noise_scale == 1:
        return device
    operations = tuple(
        operation
        if operation.name == "measure"
        else replace(
            operation, error=min(operation.error * noise_scale, 1 - 0.5 ** len(operation.qubits))
        )
        for operation in device.operations
    )
    relaxation_scale = min(noise_scale, 1)
    qubits = {
        index: Qubit(
            *(
                time / relaxation_scale if time and relaxation_scale else None
                for time in (qubit.t1, qubit.t2)
            )
        )
        for index, qubit in device.qubits.items()
    }
    return replace(device, qubits=qubits, operations=operations)


@cache
def _build_ideal_matrix(name: str) -> np.ndarray:
    if name == "delay":
        return np.eye(4)
    return compute_transfer_matrix(get_standard_gate_name_mapping()[name])


@lru_cache(maxsize=4096)
def _build_noisy_matrix(operation: Operation, relaxation_times: tuple[Qubit, ...]) -> np.ndarray:
    """Compose the gate, depolarizing noise and relaxation, to match the calibrated error rate.

    This is Aer's channel in closed form. Converting Aer's channel takes 25 ms per gate.
    """
    relaxation: np.ndarray = np.eye(1)
    for qubit in relaxation_times:
        t1 = qubit.t1 or math.inf
        z_decay, xy_decay = (
            math.exp(-operation.duration / time) for time in (t1, min(qubit.t2 or math.inf, 2 * t1))
        )
        qubit_relaxation = np.diag([1, xy_decay, xy_decay, z_decay])
        qubit_relaxation[3, 0] = 1 - z_decay
        relaxation = np.kron(relaxation, qubit_relaxation)
    dimension = 2 ** len(relaxation_times)
    fidelity = (np.trace(relaxation) / dimension + 1) / (dimension + 1)
    excess_error = operation.error - (1 - fidelity)
    depolarizing_probability = (
        dimension * excess_error / (dimension * fidelity - 1) if excess_error > 0 else 0
    )
    depolarizing = np.diag([1] + [1 - depolarizing_probability] * (dimension**2 - 1))
    return relaxation @ depolarizing @ _build_ideal_matrix(operation.name)
