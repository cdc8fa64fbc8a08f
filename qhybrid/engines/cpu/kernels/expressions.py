"""The values of an `ExpressionTable` in each lane, and backpropagation through it.

`slots` is an array (slots, 2, lanes) with the columns VALUE and GRADIENT. `half_angles` has the
same shape, and holds the cosine and the sine of half of each slot that is an angle.
"""

import math

import numpy as np

from qhybrid.compiler import expressions as opcodes
from qhybrid.compiler.expressions import ExpressionTable
from qhybrid.engines.cpu.kernels.complex_vectors import store_row
from qhybrid.engines.cpu.kernels.numba_adapter import compile_entry_point, compile_internal
from qhybrid.engines.cpu.kernels.simd import (
    compute_half_angle,
    load_vector,
    store_vector,
)

VALUE, GRADIENT = range(2)

_evaluate_node = compile_internal(opcodes.evaluate_node)


@compile_internal
def _differentiate_node(opcode: int, left: float, right: float) -> tuple[float, float]:
    """Return a node's derivatives with respect to `left` and `right`, from DIV on."""
    if opcode == opcodes.DIV:
        return 1 / right, -left / (right * right)
    if opcode == opcodes.POW:
        return (
            right * left ** (right - 1) if right else 0.0,
            left**right * math.log(left) if left else 0.0,
        )
    if opcode == opcodes.SIN:
        return math.cos(left), 0.0
    if opcode == opcodes.COS:
        return -math.sin(left), 0.0
    if opcode == opcodes.TAN:
        return 1 / (math.cos(left) * math.cos(left)), 0.0
    if opcode == opcodes.ASIN:
        return 1 / math.sqrt(1 - left * left), 0.0
    if opcode == opcodes.ACOS:
        return -1 / math.sqrt(1 - left * left), 0.0
    if opcode == opcodes.ATAN:
        return 1 / (1 + left * left), 0.0
    if opcode == opcodes.EXP:
        return math.exp(left), 0.0
    if opcode == opcodes.LOG:
        return 1 / left, 0.0
    if opcode == opcodes.ABS:
        return np.sign(left), 0.0
    return 0.0, 0.0


@compile_internal
def _evaluate_slots(
    table: ExpressionTable, slots: np.ndarray, half_angles: np.ndarray, depends_on_input: bool
) -> None:
    """Compute the nodes and half angles whose `depends_on_input` flag has the given value."""
    slot_count = len(table.is_angle)
    first_node_slot = slot_count - len(table.nodes)
    for slot in range(slot_count):
        if table.depends_on_input[slot] != depends_on_input:
            continue
        if slot >= first_node_slot:
            node = table.nodes[slot - first_node_slot]
            opcode, left, right = node.opcode, node.left_slot, node.right_slot
            if opcode == opcodes.CONSTANT:
                store_vector(slots, slot, VALUE, table.constants[slot - first_node_slot])
            elif opcode == opcodes.ADD:
                value = load_vector(slots, left, VALUE) + load_vector(slots, right, VALUE)
                store_vector(slots, slot, VALUE, value)
            elif opcode == opcodes.SUB:
                value = load_vector(slots, left, VALUE) - load_vector(slots, right, VALUE)
                store_vector(slots, slot, VALUE, value)
            elif opcode == opcodes.MUL:
                value = load_vector(slots, left, VALUE) * load_vector(slots, right, VALUE)
                store_vector(slots, slot, VALUE, value)
            else:
                for lane in range(slots.shape[2]):
                    slots[slot, VALUE, lane] = _evaluate_node(
                        opcode,
                        np.float64(slots[left, VALUE, lane]),
                        np.float64(slots[right, VALUE, lane]),
                    )
        if table.is_angle[slot]:
            store_row(half_angles, slot, compute_half_angle(load_vector(slots, slot, VALUE)))


@compile_internal
def set_weights(
    table: ExpressionTable, slots: np.ndarray, half_angles: np.ndarray, weights: np.ndarray
) -> None:
    """Compute the slots that all samples share, from `weights` of shape (weights,)."""
    first_weight_slot = len(table.is_angle) - len(table.nodes) - len(weights)
    for index in range(len(weights)):
        store_vector(slots, first_weight_slot + index, VALUE, weights[index])
    _evaluate_slots(table, slots, half_angles, np.bool_(False))


@compile_internal
def set_inputs(
    table: ExpressionTable,
    slots: np.ndarray,
    half_angles: np.ndarray,
    inputs: np.ndarray,
    first_sample: int,
) -> None:
    """Load one row of `inputs` into each lane, from `first_sample` on, and zero the gradients.

    Lanes after the last sample repeat it, so that they stay within each function's domain.
    """
    for lane in range(slots.shape[2]):
        sample = min(first_sample + lane, len(inputs) - 1)
        for slot in range(inputs.shape[1]):
            slots[slot, VALUE, lane] = inputs[sample, slot]
    _evaluate_slots(table, slots, half_angles, np.bool_(True))
    for slot in range(len(table.is_angle)):
        store_vector(slots, slot, GRADIENT, 0.0)


@compile_internal
def backpropagate_nodes(table: ExpressionTable, slots: np.ndarray) -> None:
    """Accumulate the gradient of every node into the gradients of the parameters."""
    first_node_slot = len(table.is_angle) - len(table.nodes)
    for index in range(len(table.nodes) - 1, -1, -1):
        node, slot = table.nodes[index], first_node_slot + index
        opcode, left, right = node.opcode, node.left_slot, node.right_slot
        gradient = load_vector(slots, slot, GRADIENT)
        if opcode == opcodes.ADD or opcode == opcodes.SUB:
            store_vector(slots, left, GRADIENT, load_vector(slots, left, GRADIENT) + gradient)
            total = (
                load_vector(slots, right, GRADIENT)
                + (1 if opcode == opcodes.ADD else -1) * gradient
            )
            store_vector(slots, right, GRADIENT, total)
        elif opcode == opcodes.MUL:
            total = load_vector(slots, left, GRADIENT) + gradient * load_vector(slots, right, VALUE)
            store_vector(slots, left, GRADIENT, total)
            total = load_vector(slots, right, GRADIENT) + gradient * load_vector(slots, left, VALUE)
            store_vector(slots, right, GRADIENT, total)
        elif opcode != opcodes.CONSTANT:
            for lane in range(slots.shape[2]):
                left_derivative, right_derivative = _differentiate_node(
                    opcode,
                    np.float64(slots[left, VALUE, lane]),
                    np.float64(slots[right, VALUE, lane]),
                )
                slots[left, GRADIENT, lane] += left_derivative * slots[slot, GRADIENT, lane]
                slots[right, GRADIENT, lane] += right_derivative * slots[slot, GRADIENT, lane]


@compile_entry_point
def run_expressions(
    table: ExpressionTable,
    inputs: np.ndarray,
    weights: np.ndarray,
    selected_slots: np.ndarray,
    values: np.ndarray,
    gradients: np.ndarray,
    slots: np.ndarray,
    half_angles: np.ndarray,
) -> None:
    """Evaluate or differentiate expressions without a circuit.

    If `gradients` has no rows, write the value of `selected_slots[i]` to `values[sample, i]`.
    Otherwise read `values` as those slots' gradients, and write `gradients[sample, parameter]`.
    """
    set_weights(table, slots, half_angles, weights)
    for first_sample in range(0, len(inputs), slots.shape[2]):
        set_inputs(table, slots, half_angles, inputs, first_sample)
        lane_count = min(slots.shape[2], len(inputs) - first_sample)
        for lane in range(lane_count):
            for index, slot in enumerate(selected_slots):
                if len(gradients):
                    slots[slot, GRADIENT, lane] += values[first_sample + lane, index]
                else:
                    values[first_sample + lane, index] = slots[slot, VALUE, lane]
        if len(gradients):
            backpropagate_nodes(table, slots)
            for lane in range(lane_count):
                for slot in range(gradients.shape[1]):
                    gradients[first_sample + lane, slot] = slots[slot, GRADIENT, lane]
