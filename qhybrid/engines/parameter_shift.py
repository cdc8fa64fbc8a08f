"""A wrapper that computes gradients from any engine's outputs with the parameter-shift rule."""

from dataclasses import replace
from functools import cached_property
from math import pi, sqrt
from typing import Any

import numpy as np
from torch import Tensor

from qhybrid.compiler import CompiledCircuit, ExpressionBuilder
from qhybrid.compiler.circuit import NOT, Gate, P
from qhybrid.engines.cpu.slots import compute_parameter_gradients, compute_slot_values
from qhybrid.engines.host import convert_to_array, convert_to_tensor
from qhybrid.engines.protocol import Capabilities, Engine, EngineFactory
from qhybrid.engines.sampling import SamplingEngine
from qhybrid.errors import InputError

# Pairs (shift, coefficient). A controlled rotation has the frequencies 1/2 and 1, and needs four.
_C1, _C2 = (sqrt(2) + 1) / sqrt(32), (sqrt(2) - 1) / sqrt(32)
_TWO_TERM_RULE = [(pi / 2, 0.5), (-pi / 2, -0.5)]
_FOUR_TERM_RULE = [(pi / 2, _C1), (-pi / 2, -_C1), (1.5 * pi, -_C2), (-1.5 * pi, _C2)]
_MAX_VALUES_IN_MEMORY = 2**21  # Shifted angles and their outputs.


class ParameterShiftEngine:
    """Differentiates by evaluating the circuit with each gate's angle shifted.

    Args:
        circuit: The circuit to differentiate.
        factory: Builds the engines that compute outputs. They may be sampling engines.

    Raises:
        InputError: `circuit` has amplitude encoding.
    """

    def __init__(self, circuit: CompiledCircuit, factory: EngineFactory) -> None:
        if circuit.loads:
            raise InputError(
                "Amplitude encoding has no parameter-shift rule. Use adjoint gradients."
            )
        self._circuit, self._factory = circuit, factory
        constants = circuit.expressions.get_constants()
        parameterized_gates = {
            index: gate
            for index, gate in enumerate(circuit.instructions)
            if isinstance(gate, Gate) and gate.kind != NOT and gate.angle_slot not in constants
        }
        self._table = circuit.expressions.convert_weights_to_inputs()
        self._slots = np.array([gate.angle_slot for gate in parameterized_gates.values()], np.int64)
        self._shifts = [
            (column, *term)
            for column, gate in enumerate(parameterized_gates.values())
            for term in (_FOUR_TERM_RULE if gate.controls and gate.kind != P else _TWO_TERM_RULE)
        ]

        # In the shifted circuit, the angle of each of `parameterized_gates` is an input.
        builder = ExpressionBuilder(len(parameterized_gates), 0)
        instructions = list(circuit.instructions)
        columns = {index: column for column, index in enumerate(parameterized_gates)}
        for index, gate in enumerate(instructions):
            if isinstance(gate, Gate) and gate.kind != NOT:
                if (slot := columns.get(index)) is None:
                    slot = builder.add_expression(constants[gate.angle_slot])
                instructions[index] = gate._replace(angle_slot=slot)
        shifted_circuit = replace(
            circuit,
            input_count=len(parameterized_gates),
            weight_count=0,
            expressions=builder.build_table(),
            instructions=tuple(instructions),
            source=None,
        )
        self._shifted_engine = factory(shifted_circuit)

    @cached_property
    def _forward_engine(self) -> Engine:
        return self._factory(self._circuit)

    @property
    def capabilities(self) -> Capabilities:
        """The capabilities of the wrapped engine, except for amplitude encoding."""
        return replace(self._shifted_engine.capabilities, amplitude_encoding=False)

    def forward(
        self,
        inputs: Tensor,
        weights: Tensor,
        save_state: bool = False,
        rng: np.random.Generator | None = None,
    ) -> tuple[Tensor, Any]:
        """See `Engine.forward`. No state is saved."""
        return self._forward_engine.forward(inputs, weights, False, rng)

    def vjp(
        self,
        inputs: Tensor,
        weights: Tensor,
        output_gradients: Tensor,
        state: Any = None,
        rng: np.random.Generator | None = None,
    ) -> tuple[Tensor, Tensor]:
        """See `Engine.vjp`."""
        gradients = self.compute_jacobian(inputs, weights, rng, output_gradients)[:, 0]
        input_count = self._circuit.input_count
        input_gradients, weight_gradients = gradients[:, :input_count], gradients[:, input_count:]
        if weights.ndim == 1:
            weight_gradients = np.add.reduce(weight_gradients)
        return convert_to_tensor(input_gradients, inputs), convert_to_tensor(
            weight_gradients, inputs
        )

    def compute_jacobian(
        self,
        inputs: Tensor,
        weights: Tensor,
        rng: np.random.Generator | None,
        output_gradients: Tensor | None = None,
    ) -> np.ndarray:
        """Differentiate each output, or the sum of the outputs weighted by `output_gradients`.

        The arguments are those of `Engine.vjp`.

        Returns:
            A float64 host array (batch, outputs or 1, inputs + weights).
        """
        batch_size, output_count = inputs.shape[0], self._circuit.readout.size
        input_array, input_count = convert_to_array(inputs), self._circuit.input_count
        parameter_count = input_count + self._circuit.weight_count
        parameters = np.empty((batch_size, parameter_count), input_array.dtype)
        parameters[:, :input_count] = input_array
        parameters[:, input_count:] = convert_to_array(weights)
        no_weights = np.empty(0)
        angles = compute_slot_values(self._table, self._slots, parameters, no_weights)
        angles = angles.astype(parameters.dtype)
        factors = None if output_gradients is None else convert_to_array(output_gradients)
        row_count = output_count if factors is None else 1
        angle_gradients = np.zeros((len(self._slots), batch_size, row_count))
        chunk_size = max(_MAX_VALUES_IN_MEMORY // (angles.size + batch_size * output_count), 1)
        for start in range(0, len(self._shifts), chunk_size):
            shifts = self._shifts[start : start + chunk_size]
            batch = angles[None].repeat(len(shifts), axis=0)
            for shifted_angles, (column, shift, _) in zip(batch, shifts, strict=True):
                shifted_angles[:, column] += shift
            batch = batch.reshape(len(shifts) * batch_size, -1)
            outputs = self._evaluate_angles(convert_to_tensor(batch, inputs), rng)
            outputs = outputs.reshape(len(shifts), -1, output_count)
            if factors is not None:
                outputs = (outputs * factors).sum(axis=2, keepdims=True)
            for output, (column, _, coefficient) in zip(outputs, shifts, strict=True):
                angle_gradients[column] += coefficient * output
        rows = np.repeat(parameters, row_count, axis=0)
        slot_gradients = angle_gradients.reshape(len(self._slots), len(rows)).T
        jacobian = compute_parameter_gradients(
            self._table, self._slots, rows, no_weights, slot_gradients
        )
        return jacobian.reshape(batch_size, row_count, parameter_count)

    def _evaluate_angles(self, angles: Tensor, rng: np.random.Generator | None) -> np.ndarray:
        engine, no_weights = self._shifted_engine, angles.new_empty(0)
        if isinstance(engine, SamplingEngine):  # Estimates stay in float64.
            return engine.estimate_outputs(angles, no_weights, rng)
        return convert_to_array(engine.forward(angles, no_weights, False, rng)[0])
