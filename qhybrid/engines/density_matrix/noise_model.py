"""Applying an Aer `NoiseModel` to the gates as written, as Aer's density-matrix method does."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from qiskit.circuit import CircuitInstruction, Delay, Gate, Measure
from qiskit.circuit.library import Initialize, UnitaryGate

from qhybrid.circuits import CircuitFunction
from qhybrid.circuits.channels import (
    Condition,
    TransferMatrixInstruction,
    build_readout_matrix,
    compute_transfer_matrix,
    get_transfer_matrix,
    is_channel,
)
from qhybrid.circuits.custom_gates import AMPLITUDE_ENCODING, is_custom_gate
from qhybrid.circuits.deferral import GateOnQubits, WrittenOperation, apply_condition
from qhybrid.circuits.evolution import synthesize_exact_evolution
from qhybrid.circuits.normalization import NormalizedCircuit
from qhybrid.compiler import Channel, CompiledCircuit, compile_circuit
from qhybrid.engines.density_matrix import aer_adapter
from qhybrid.errors import InputError

# Like standard gates, these run in Aer without decomposition.
_NATIVE_NAMES = frozenset({"diagonal", "pauli", "mcx", "mcphase", "mcp", "multiplexer"})


def compile_with_noise_model(
    function: CircuitFunction, model: Any, noise_scale: float = 1.0
) -> CompiledCircuit:
    """Compile `function` with the errors of `model`.

    Args:
        function: The circuit. Errors refer to its qubits and instructions as the user wrote them.
        model: A `NoiseModel`.
        noise_scale: How many times each gate's error is applied, on average.

    Raises:
        InputError: `model` has an error that cannot be applied.
    """
    aer_adapter.require_supported_model(model)
    written = function.get_written_circuit()
    inserter = _ErrorInserter(model, noise_scale, written)
    gates = [
        gate for element in written.deferred.operations for gate in inserter.add_errors(element)
    ]
    labels = aer_adapter.get_error_labels(model) - {"measure", "reset"}
    if labels and not inserter.has_gate_errors:
        warnings.warn(
            f"noise_model has errors for {', '.join(sorted(labels))}, and none applies to a gate "
            "of this circuit. Transpile the circuit to those gates and qubits first.",
            stacklevel=2,
        )
    compiled = compile_circuit(replace(function, circuit=written.build_circuit(gates)))
    readout_channels = []
    for qubit, wire in written.wire_indices.items():
        if qubit not in written.deferred.record_qubits:
            matrices = [
                inserter.find_gate_error("measure", [qubit]),
                inserter.find_readout_error(qubit),
            ]
            before, after = (np.eye(4) if matrix is None else matrix for matrix in matrices)
            if any(matrix is not None for matrix in matrices):
                readout_channels.append(Channel((wire,), after @ before))
    return replace(compiled, readout_channels=tuple(readout_channels))


class _ErrorInserter:
    def __init__(self, model: Any, noise_scale: float, written: NormalizedCircuit) -> None:
        self._model, self._noise_scale, self._written = model, noise_scale, written
        self._matrices: dict[str, np.ndarray] = {}
        self.has_gate_errors = False

    def find_gate_error(self, label: str, qubits: list[int]) -> np.ndarray | None:
        if (error := aer_adapter.get_quantum_error(self._model, label, qubits)) is None:
            return None
        if error.num_qubits != len(qubits):
            raise InputError(
                f"noise_model has an error on {error.num_qubits} qubits for `{label}`, which acts "
                f"on {len(qubits)}."
            )
        if error.id not in self._matrices:
            self._matrices[error.id] = compute_transfer_matrix(error)
        matrix = self._matrices[error.id]
        if self._noise_scale == 1 or label == "measure":
            return matrix
        if (key := f"{error.id} scaled") not in self._matrices:
            self._matrices[key] = _scale_error(matrix, self._noise_scale)
        return self._matrices[key]

    def find_readout_error(self, qubit: int) -> np.ndarray | None:
        if (error := aer_adapter.get_readout_error(self._model, qubit)) is None:
            return None
        return build_readout_matrix(error.probabilities[0, 1], error.probabilities[1, 0])

    def add_errors(self, operation: WrittenOperation) -> Iterator[GateOnQubits]:
        """Yield the gates of `operation`, with its errors."""
        item, qubits, gates, condition, record_qubit = operation
        gate = item.operation
        if isinstance(gate, Measure):
            assert record_qubit is not None
            yield from self._insert_channel(self.find_gate_error("measure", qubits), qubits, ())
            yield from gates
            yield from self._insert_channel(self.find_readout_error(qubits[0]), [record_qubit], ())
            return
        if is_channel(gate):
            yield from gates
            return
        label = (item.label if isinstance(gate, Gate) else None) or item.name
        matrix = self.find_gate_error(label, qubits)
        if matrix is None and not condition and (definition := _find_definition(item)) is not None:
            inner_qubits = dict(zip(definition.qubits, qubits, strict=True))
            for inner in definition.data:
                targets = [inner_qubits[qubit] for qubit in inner.qubits]
                yield from self.add_errors(WrittenOperation(inner, targets, [(inner, targets)]))
            return
        self.has_gate_errors |= matrix is not None
        yield from gates
        yield from self._insert_channel(matrix, qubits, condition)
        if isinstance(gate, Delay) and qubits[0] in self._written.wire_indices:
            for error in aer_adapter.get_delay_errors(self._model, gate, qubits[0]):
                yield from self._insert_channel(get_transfer_matrix(error), qubits, condition)

    def _insert_channel(
        self, matrix: np.ndarray | None, qubits: list[int], condition: Condition
    ) -> Iterator[GateOnQubits]:
        # A qubit without a wire has only delays and resets, and no output depends on it.
        if matrix is not None and all(qubit in self._written.wire_indices for qubit in qubits):
            item = CircuitInstruction(TransferMatrixInstruction(matrix))
            yield apply_condition(item, qubits, condition)


def _scale_error(matrix: np.ndarray, scale: float) -> np.ndarray:
    """Return the channel applied `scale` times on average, which multiplies a small error rate."""
    repeat_count, fraction = divmod(scale, 1)
    return np.linalg.matrix_power(matrix, int(repeat_count)) @ (
        fraction * matrix + (1 - fraction) * np.eye(len(matrix))
    )


def _find_definition(item: CircuitInstruction) -> Any:
    """Return the circuit of a composite instruction, whose gates have errors, or else None."""
    if item.is_standard_gate() or item.name == AMPLITUDE_ENCODING:
        return None
    gate = item.operation
    if not is_custom_gate(gate) and (
        isinstance(gate, Initialize | UnitaryGate) or item.name in _NATIVE_NAMES
    ):
        return None
    return synthesize_exact_evolution(gate) or getattr(gate, "definition", None)
