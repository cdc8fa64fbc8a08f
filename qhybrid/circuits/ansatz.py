"""Embeddings and trainable layers."""

from collections.abc import Callable, Iterator
from typing import Literal

from qiskit import QuantumCircuit
from qiskit.circuit import ControlledGate, Parameter, ParameterVector
from qiskit.circuit.library import PauliEvolutionGate

from qhybrid.circuits.custom_gates import AMPLITUDE_ENCODING
from qhybrid.errors import InputError


def angle_embedding(qubits: int, axis: Literal["x", "y"] = "x") -> QuantumCircuit:
    """Build a circuit that applies RX(x[i]) or RY(x[i]) to qubit i.

    Args:
        qubits: The number of qubits, and of inputs.
        axis: The rotation axis.

    Returns:
        A circuit whose parameters `x` are angles in radians.
    """
    circuit = QuantumCircuit(qubits, name="angle_embedding")
    for qubit, angle in enumerate(ParameterVector("x", qubits)):
        getattr(circuit, f"r{axis}")(angle, qubit)
    return circuit


def strongly_entangling(qubits: int, layers: int) -> QuantumCircuit:
    """Build PennyLane's `StronglyEntanglingLayers`, with wire i on qubit i.

    Args:
        qubits: The number of qubits.
        layers: The number of layers.

    Returns:
        A circuit whose parameters `w` are PennyLane's array of shape (layers, qubits, 3),
        flattened.
    """
    return build_layered_ansatz("strongly-entangling", qubits, layers)


def brickwork(qubits: int, layers: int) -> QuantumCircuit:
    """Build layers of CZ on each adjacent pair of qubits, followed by RY on each qubit.

    Every IBM device contains linear chains of qubits, so the circuit needs no routing.

    Args:
        qubits: The number of qubits.
        layers: The number of layers.

    Returns:
        A circuit whose parameters `w` are angles in radians, of shape (layers, qubits), flattened.
    """
    return build_layered_ansatz("brickwork", qubits, layers)


def build_layered_ansatz(ansatz: str, qubit_count: int, layer_count: int) -> QuantumCircuit:
    """Return `layer_count` layers of `ansatz` on `qubit_count` qubits, with the parameters `w`.

    Raises:
        InputError: If `ansatz` is neither "brickwork" nor "strongly-entangling".
    """
    return _append_layers(
        QuantumCircuit(qubit_count, name=ansatz.replace("-", "_")), ansatz, layer_count
    )


def build_reuploading_circuit(
    ansatz: str, qubit_count: int, layer_count: int, input_count: int
) -> QuantumCircuit:
    """Build `layer_count` layers of `ansatz`, each preceded by an upload of the inputs.

    An upload applies RX and then RY to each qubit, with the angles `scale[k] * x[j] + offset[k]`.
    The inputs are assigned to these angles cyclically, and each cycle is shifted by one qubit.

    Returns:
        A circuit with `input_count` inputs `x`, and the weights `offset`, `scale` and `w`.

    Raises:
        InputError: If `ansatz` is unknown, or `input_count` exceeds 2 × `qubit_count` ×
            `layer_count`.
    """
    if input_count > (angle_count := 2 * qubit_count * layer_count):
        raise InputError(
            f"{layer_count} layers on {qubit_count} qubits upload at most {angle_count} inputs; "
            f"got {input_count}. Use more --layers or fewer --features."
        )
    circuit, x = QuantumCircuit(qubit_count, name="reuploading"), ParameterVector("x", input_count)
    scale, offset = ParameterVector("scale", angle_count), ParameterVector("offset", angle_count)
    angles = (
        scale[k] * x[(k - 2 * (k // input_count)) % input_count] + offset[k]
        for k in range(angle_count)
    )

    def append_upload() -> None:
        for qubit in range(qubit_count):
            circuit.rx(next(angles), qubit)
            circuit.ry(next(angles), qubit)

    return _append_layers(circuit, ansatz, layer_count, append_upload)


def _append_entangling_layer(
    circuit: QuantumCircuit, layer_index: int, weights: Iterator[Parameter]
) -> None:
    qubit_count = circuit.num_qubits
    for qubit in range(qubit_count):
        circuit.rz(next(weights), qubit)
        circuit.ry(next(weights), qubit)
        circuit.rz(next(weights), qubit)
    if qubit_count > 1:
        target_offset = layer_index % (qubit_count - 1) + 1
        for qubit in range(qubit_count):
            circuit.cx(qubit, (qubit + target_offset) % qubit_count)


def _append_brickwork_layer(
    circuit: QuantumCircuit, layer_index: int, weights: Iterator[Parameter]
) -> None:
    qubit_count = circuit.num_qubits
    for qubit in (*range(0, qubit_count - 1, 2), *range(1, qubit_count - 1, 2)):
        circuit.cz(qubit, qubit + 1)
    for qubit in range(qubit_count):
        circuit.ry(next(weights), qubit)


# For each ansatz, the function that appends a layer, and the layer's weight count per qubit.
_LAYER_BUILDERS = {
    "strongly-entangling": (_append_entangling_layer, 3),
    "brickwork": (_append_brickwork_layer, 1),
}


def _append_layers(
    circuit: QuantumCircuit,
    ansatz: str,
    layer_count: int,
    before_layer: Callable[[], None] = lambda: None,
) -> QuantumCircuit:
    if ansatz not in _LAYER_BUILDERS:
        raise InputError(f"Expected the ansatz {' or '.join(_LAYER_BUILDERS)}, got {ansatz!r}.")
    append_layer, weights_per_qubit = _LAYER_BUILDERS[ansatz]
    weights = iter(ParameterVector("w", weights_per_qubit * circuit.num_qubits * layer_count))
    for layer_index in range(layer_count):
        before_layer()
        append_layer(circuit, layer_index, weights)
    return circuit


def without_entanglement(circuit: QuantumCircuit) -> QuantumCircuit:
    """Return a copy of `circuit` without multi-qubit gates, or parameters that only they use.

    Composite gates are decomposed first, so the single-qubit gates inside them are preserved.

    Raises:
        InputError: If `circuit` uses amplitude encoding.
    """
    product_circuit = circuit.copy_empty_like()
    for instruction in circuit.data:
        gate = instruction.operation
        if gate.name == AMPLITUDE_ENCODING:
            raise InputError("Amplitude encoding has no counterpart without entanglement.")
        if gate.num_qubits == 1:
            product_circuit.append(instruction)
        elif isinstance(gate, PauliEvolutionGate) and not isinstance(gate.operator, list):
            for paulis, qubits, coefficient in gate.operator.to_sparse_list():
                if paulis in ("X", "Y", "Z"):
                    append_rotation = getattr(product_circuit, f"r{paulis.lower()}")
                    append_rotation(2 * coefficient.real * gate.time, instruction.qubits[qubits[0]])
        elif instruction.is_standard_gate() or isinstance(gate, ControlledGate):
            continue
        elif getattr(gate, "definition", None) is not None:
            product_definition = without_entanglement(gate.definition)
            product_circuit.compose(
                product_definition, instruction.qubits, instruction.clbits, inplace=True
            )
    return product_circuit
