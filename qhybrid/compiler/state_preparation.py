"""Amplitude encoding as RY and CNOT gates, for a device (Möttönen et al., quant-ph/0407010)."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterExpression, ParameterVector

from qhybrid.circuits.custom_gates import AMPLITUDE_ENCODING
from qhybrid.compiler.expressions import ADD, ATAN, DIV, MUL, POW, SIGN, SUB, ExpressionBuilder

# Added to a denominator or a radicand that may be zero. It is far below any normalized amplitude
# that matters, and the square of its inverse is finite in float64.
_EPSILON = 1e-50


class AmplitudeEncoding(NamedTuple):
    """The 2**n − 1 `angles` of a circuit that prepares 2**n real `amplitudes`, up to their norm."""

    amplitudes: tuple[Any, ...]
    angles: tuple[Parameter, ...]

    def bind_parameters(self, values: Mapping[Parameter, float]) -> AmplitudeEncoding:
        """Return this encoding with `values` substituted in its amplitudes."""
        amplitudes = [
            amplitude.bind({key: values[key] for key in amplitude.parameters if key in values})
            if isinstance(amplitude, ParameterExpression)
            and not values.keys().isdisjoint(amplitude.parameters)
            else amplitude
            for amplitude in self.amplitudes
        ]
        return self._replace(amplitudes=tuple(amplitudes))

    def define_angles(self, builder: ExpressionBuilder) -> None:
        """Define each of `angles` in `builder`, as an expression of the amplitudes."""
        values = builder.add_normalized_vector(list(map(builder.add_expression, self.amplitudes)))
        add_node, add_constant = builder.add_node, builder.add_expression
        epsilon, half, pi = add_constant(_EPSILON), add_constant(0.5), add_constant(math.pi)
        squares = [add_node(MUL, value, value) for value in values]
        slots: list[int] = []
        while len(values) > 1:
            squares = [add_node(ADD, *squares[i : i + 2]) for i in range(0, len(squares), 2)]
            angles = []
            for x, y, square in zip(values[::2], values[1::2], squares, strict=True):
                # 2 atan2(y, x), or 0 with a zero gradient where both are 0.
                x = add_node(ADD, x, epsilon)
                arctangent = add_node(ATAN, ratio := add_node(DIV, y, x), ratio)
                offset = add_node(SUB, pi, add_node(MUL, pi, add_node(SIGN, x, x)))
                angle = add_node(ADD, add_node(ADD, arctangent, arctangent), offset)
                angles.append(add_node(MUL, angle, add_node(SIGN, square, square)))
            slots = _transform_to_gray_code(builder, angles) + slots
            epsilon_squared = add_constant(_EPSILON**2)
            values = [
                add_node(POW, add_node(ADD, square, epsilon_squared), half) for square in squares
            ]
        for parameter, slot in zip(self.angles, slots, strict=True):
            builder.define_parameter(parameter, slot)


def _transform_to_gray_code(builder: ExpressionBuilder, slots: list[int]) -> list[int]:
    """Convert an angle for each value of the controls to the angles between consecutive CNOTs."""
    slots, stride = list(slots), 1
    while stride < len(slots):  # The Walsh–Hadamard transform.
        for low in (index for index in range(len(slots)) if not index & stride):
            pair = slots[low], slots[low + stride]
            slots[low], slots[low + stride] = (
                builder.add_node(ADD, *pair),
                builder.add_node(SUB, *pair),
            )
        stride *= 2
    scale = builder.add_expression(1 / len(slots))
    return [builder.add_node(MUL, slots[i ^ i >> 1], scale) for i in range(len(slots))]


def _append_rotations(circuit: QuantumCircuit, qubits: Sequence[Any], angles: Any) -> None:
    angles = iter(angles)
    for target in reversed(range(len(qubits))):
        controls = qubits[target + 1 :]
        for step in range(1, 2 ** len(controls) + 1):
            circuit.ry(next(angles), qubits[target])
            if controls:
                changed_bit = min((step & -step).bit_length(), len(controls)) - 1
                circuit.cx(controls[changed_bit], qubits[target])


def _has_amplitude_encoding(circuit: QuantumCircuit) -> bool:
    items = (i for i in circuit.data if not i.is_standard_gate() and i.is_parameterized())
    return any(
        item.name == AMPLITUDE_ENCODING
        or (item.operation.definition and _has_amplitude_encoding(item.operation.definition))
        for item in items
    )


def expand_amplitude_encodings(
    circuit: QuantumCircuit,
) -> tuple[QuantumCircuit, tuple[AmplitudeEncoding, ...]]:
    """Replace each amplitude encoding, on qubits in |0⟩, by gates with new parameters."""
    if not _has_amplitude_encoding(circuit):
        return circuit, ()
    result = circuit.copy_empty_like()
    encodings: list[AmplitudeEncoding] = []
    prefix = "amplitude"
    while any(parameter.name.startswith(prefix) for parameter in circuit.parameters):
        prefix += "_"

    def append_circuit(source: QuantumCircuit, qubits: Sequence[Any]) -> None:
        outer_qubits = dict(zip(source.qubits, qubits, strict=True))
        for item in source.data:
            targets = [outer_qubits[qubit] for qubit in item.qubits]
            if item.is_standard_gate() or not item.is_parameterized():
                result.append(item.operation, targets)
            elif item.name == AMPLITUDE_ENCODING:
                angles = ParameterVector(f"{prefix}{len(encodings)}", 2 ** len(targets) - 1)
                encodings.append(AmplitudeEncoding(tuple(item.params), tuple(angles)))
                _append_rotations(result, targets, angles)
            elif item.operation.definition and _has_amplitude_encoding(item.operation.definition):
                append_circuit(item.operation.definition, targets)
            else:
                result.append(item.operation, targets)

    append_circuit(circuit, circuit.qubits)
    return result, tuple(encodings)
