"""Adapter for the private tables of Aer's `NoiseModel`, whose public export converts every error.

`tests/engines/density_matrix/test_noise_model.py` compares their meaning with Aer's simulation.
"""

import copy
from typing import Any

from qiskit import QuantumCircuit
from qiskit.circuit import Delay

from qhybrid.errors import InputError


def require_supported_model(model: Any) -> None:
    """Raise `InputError` unless `model` is a `NoiseModel` whose every error can be applied."""
    from qiskit_aer.noise import NoiseModel, RelaxationNoisePass

    if not isinstance(model, NoiseModel):
        raise InputError(
            f"Expected a qiskit_aer.noise.NoiseModel as noise_model, got {type(model).__name__}."
        )
    for qubits in model._local_readout_errors:
        if len(qubits) > 1:
            raise InputError(
                f"Cannot apply the correlated readout error on qubits {qubits} of noise_model. "
                "Add a readout error for each qubit instead."
            )
    for noise_pass in model._custom_noise_passes:
        if type(noise_pass) is not RelaxationNoisePass or noise_pass._ops != (Delay,):
            raise InputError(
                f"Cannot apply the pass {type(noise_pass).__name__} of noise_model. Run it on the "
                "circuit, which may then contain channels, and remove it from the model."
            )


def get_error_labels(model: Any) -> set[str]:
    """Return the names and labels of the instructions that have a quantum error."""
    return {*model._default_quantum_errors, *model._local_quantum_errors}


def get_quantum_error(model: Any, label: str, qubits: list[int]) -> Any:
    """Return the error of the instruction `label` on `qubits`, or None."""
    errors = model._local_quantum_errors.get(label, {})
    return errors.get(tuple(qubits), model._default_quantum_errors.get(label))


def get_readout_error(model: Any, qubit: int) -> Any:
    """Return the `ReadoutError` of `qubit`, or None."""
    return model._local_readout_errors.get((qubit,), model._default_readout_error)


def has_delay_errors(model: Any) -> bool:
    """Return whether `model` has relaxation during delays, as one derived from a device does."""
    return bool(model._custom_noise_passes)


def get_delay_errors(model: Any, delay: Delay, qubit: int) -> list[Any]:
    """Return the channel instructions that follow `delay` on `qubit`."""
    circuit = QuantumCircuit(qubit + 1)
    circuit.append(delay, [qubit])
    for noise_pass in model._custom_noise_passes:
        circuit = noise_pass(circuit)
    return [item.operation for item in circuit.data[1:]]


def remove_measurement_errors(model: Any) -> Any:
    """Return a copy of `model` without readout errors, and without errors before measurements."""
    result = copy.copy(model)
    result._default_readout_error, result._local_readout_errors = None, {}
    for name in ("_default_quantum_errors", "_local_quantum_errors"):
        errors = getattr(model, name)
        setattr(result, name, {label: errors[label] for label in errors if label != "measure"})
    return result
