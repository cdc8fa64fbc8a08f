"""The `noise` setting as an Aer `NoiseModel` on a circuit's one- and two-qubit gates."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from qiskit import QuantumCircuit, transpile
from qiskit.circuit import CircuitInstruction, Gate, Qubit
from qiskit.circuit.library import get_standard_gate_name_mapping

from qhybrid.circuits import CircuitFunction
from qhybrid.circuits.channels import is_channel
from qhybrid.circuits.custom_gates import AMPLITUDE_ENCODING
from qhybrid.circuits.evolution import synthesize_exact_evolution
from qhybrid.recipe.noise import NO_CHANNELS, NoiseConfig


def apply_noise_config(
    function: CircuitFunction, noise: NoiseConfig
) -> tuple[CircuitFunction, dict[str, Any]]:
    """Return the function and the keyword arguments of a `QuantumLayer` with `noise`."""
    if noise.channels in (None, NO_CHANNELS):
        return function, {"noise_scale": noise.scale, "idle_decay": noise.idle_decay}
    if not (strengths := noise.strengths):
        return function, {}
    circuit = function.circuit.copy_empty_like()
    for operation, qubits in _decompose_circuit(function.circuit, circuit.qubits):
        circuit.append(operation, qubits, copy=False)
    return replace(function, circuit=circuit), {"noise_model": build_noise_model(strengths)}


def build_noise_model(strengths: Mapping[str, float]) -> Any:
    """Return the `NoiseModel` for the probability of each channel in `strengths`.

    Each standard one- or two-qubit gate is followed by depolarizing noise on its qubits jointly,
    then by amplitude damping and phase damping on each. Each measured bit may be flipped.
    """
    from qiskit_aer import noise  # Deferred, since importing qiskit_aer is slow.

    model = noise.NoiseModel()
    damping_builders = {
        "amplitude-damping": noise.amplitude_damping_error,
        "phase-damping": noise.phase_damping_error,
    }
    damping_errors = [
        build_error(strengths[name])
        for name, build_error in damping_builders.items()
        if name in strengths
    ]
    for qubit_count in (1, 2):
        errors = (
            damping_errors
            if qubit_count == 1
            else [error.tensor(error) for error in damping_errors]
        )
        if "depolarizing" in strengths:
            errors = [noise.depolarizing_error(strengths["depolarizing"], qubit_count), *errors]
        if errors:
            error = reduce(noise.QuantumError.compose, errors)
            model.add_all_qubit_quantum_error(error, _list_gate_names(qubit_count))
    if readout_error_rate := strengths.get("readout"):
        model.add_all_qubit_readout_error(
            [
                [1 - readout_error_rate, readout_error_rate],
                [readout_error_rate, 1 - readout_error_rate],
            ]
        )
    return model


def _list_gate_names(qubit_count: int) -> list[str]:
    return [
        name
        for name, gate in get_standard_gate_name_mapping().items()
        if isinstance(gate, Gate) and gate.num_qubits == qubit_count
    ]


def _decompose_circuit(
    circuit: QuantumCircuit, qubits: Sequence[Qubit]
) -> Iterator[tuple[Any, list[Qubit]]]:
    """Yield the operations of `circuit` on `qubits`, decomposed into the noise model's gates."""
    outer_qubits = dict(zip(circuit.qubits, qubits, strict=True))
    for instruction in circuit.data:
        operation, target_qubits = (
            instruction.operation,
            [outer_qubits[qubit] for qubit in instruction.qubits],
        )
        if (
            instruction.is_standard_gate()
            and isinstance(operation, Gate)
            and len(target_qubits) in (1, 2)
        ):
            # A noise model would look up a labeled gate by its label.
            yield (
                (operation.base_class(*instruction.params) if instruction.label else operation),
                target_qubits,
            )
        elif (
            instruction.name == AMPLITUDE_ENCODING and instruction.is_parameterized()
        ) or is_channel(operation):
            yield operation, target_qubits
        # The resets that remain in a `CircuitFunction` are those of `initialize`, which act on |0⟩.
        elif (
            target_qubits
            and not instruction.is_directive()
            and not _is_idle_instruction(instruction)
        ):
            yield from _decompose_circuit(_get_definition(operation), target_qubits)


def _is_idle_instruction(instruction: CircuitInstruction) -> bool:
    return instruction.name in ("reset", "delay") and not isinstance(instruction.operation, Gate)


def _get_definition(operation: Any) -> QuantumCircuit:
    definition = synthesize_exact_evolution(operation)
    if definition is None:
        definition = getattr(operation, "definition", None)
    if definition is not None:
        return definition
    circuit = QuantumCircuit(operation.num_qubits)
    circuit.append(operation, circuit.qubits)
    return transpile(circuit, basis_gates=["u", "cx"], optimization_level=0)
