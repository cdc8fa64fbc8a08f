"""Kernels for gate matrices and their gradients, in float64, with one sample per thread block."""

import triton
import triton.language as tl

from qhybrid.compiler import circuit, expressions
from qhybrid.engines.cuda import tables
from qhybrid.engines.cuda.kernels.common import define_constants, define_kernel, get_offsets

BLOCK = get_offsets(tables.BLOCK_COLUMNS)
NODE = get_offsets(tables.NODE_COLUMNS)
ROTATION = get_offsets(tables.ROTATION_COLUMNS)
UPDATE = get_offsets(tables.UPDATE_COLUMNS)
SIZE = tl.constexpr(tables.EXPRESSION_BLOCK_SIZE)
PARAMETER = tl.constexpr(tables.PARAMETER)
RX, RY, RZ = map(tl.constexpr, (circuit.RX, circuit.RY, circuit.RZ))
OPCODE = define_constants({k: v for k, v in vars(expressions).items() if type(v) is int})


@triton.jit
def _compute_angle(cos, sin):
    """Invert the sine and cosine, in (−π/2, π]. Triton's interpreter has no inverse functions."""
    angle = tl.where(cos < 0, 3.0 - 1.5 * sin, 1.5 * sin)
    for _ in range(4):  # The error e becomes e − sin(e), which converges cubically.
        angle += sin * tl.cos(angle) - cos * tl.sin(angle)
    return angle


@triton.jit
def _compute_power(base, exponent):
    magnitude = tl.exp(exponent * tl.log(tl.abs(base)))
    is_odd = tl.floor(0.5 * exponent) != 0.5 * exponent
    is_integer = tl.floor(exponent) == exponent
    signed_power = tl.where(is_integer, tl.where(is_odd, -magnitude, magnitude), float("nan"))
    return tl.where(exponent == 0, 1.0, tl.where(base < 0, signed_power, magnitude))


@triton.jit
def _evaluate_nodes(opcode, left, right):
    """Return the values of `expressions.evaluate_node`, and both partial derivatives."""
    zero = tl.zeros(left.shape, tl.float64)
    sign = tl.where(left > 0, 1.0, tl.where(left < 0, -1.0, left))
    value, left_derivative, right_derivative = sign, zero, zero
    if opcode == OPCODE.ADD:
        value, left_derivative, right_derivative = left + right, zero + 1, zero + 1
    elif opcode == OPCODE.SUB:
        value, left_derivative, right_derivative = left - right, zero + 1, zero - 1
    elif opcode == OPCODE.MUL:
        value, left_derivative, right_derivative = left * right, right, left
    elif opcode == OPCODE.DIV:
        value, left_derivative, right_derivative = left / right, 1 / right, -left / (right * right)
    elif opcode == OPCODE.POW:
        value = _compute_power(left, right)
        left_derivative = tl.where(right == 0, 0.0, right * _compute_power(left, right - 1))
        right_derivative = tl.where(left == 0, 0.0, value * tl.log(left))
    elif opcode == OPCODE.SIN:
        value, left_derivative = tl.sin(left), tl.cos(left)
    elif opcode == OPCODE.COS:
        value, left_derivative = tl.cos(left), -tl.sin(left)
    elif opcode == OPCODE.TAN:
        value = tl.sin(left) / tl.cos(left)
        left_derivative = 1 + value * value
    elif opcode == OPCODE.ASIN:
        root = tl.sqrt((1 - left) * (1 + left))
        value, left_derivative = _compute_angle(root, left), 1 / root
    elif opcode == OPCODE.ACOS:
        root = tl.sqrt((1 - left) * (1 + left))
        value, left_derivative = _compute_angle(left, root), -1 / root
    elif opcode == OPCODE.ATAN:
        tangent = tl.where(tl.abs(left) > 1e20, 1e20 * sign, left)  # Its square stays finite.
        left_derivative = 1 / (1 + tangent * tangent)
        value = _compute_angle(tl.sqrt(left_derivative), tangent * tl.sqrt(left_derivative))
    elif opcode == OPCODE.EXP:
        value = tl.exp(left)
        left_derivative = value
    elif opcode == OPCODE.LOG:
        value, left_derivative = tl.log(left), 1 / left
    elif opcode == OPCODE.ABS:
        value, left_derivative = tl.abs(left), sign
    return value, left_derivative, right_derivative


@triton.jit
def _load_block(block, nodes):
    """Return a block's opcode, and its nodes' indices, validity and table rows."""
    index = tl.load(block + BLOCK.node_start) + tl.arange(0, SIZE)
    is_valid = index < tl.load(block + BLOCK.node_stop)
    return tl.load(block + BLOCK.opcode), index, is_valid, nodes + index * NODE.width


@triton.jit
def _evaluate_block(opcode, node, is_valid, values):
    left = tl.load(values + tl.load(node + NODE.left_slot, is_valid, 0), is_valid, 0.5)
    right = tl.load(values + tl.load(node + NODE.right_slot, is_valid, 0), is_valid, 0.5)
    return _evaluate_nodes(opcode, left, right)


@triton.jit
def _load_updates(updates, first_update, update_count):
    """Return the indices and validity of `SIZE` updates, and their ranges of rotations."""
    index = first_update + tl.arange(0, SIZE)
    is_valid, update = index < update_count, updates + index * UPDATE.width
    start = tl.load(update + UPDATE.rotation_start, is_valid, 0)
    return index, is_valid, start, tl.load(update + UPDATE.rotation_stop, is_valid, 0)


@triton.jit
def _load_rotations(rotation, is_present, values):
    """Return the axes, factors and angles. An absent rotation has the angle 0."""
    factor = tl.load(rotation + ROTATION.factor, is_present, 0).to(tl.float64)
    slot = tl.load(rotation + ROTATION.angle_slot, is_present, 0)
    angle = factor * tl.load(values + slot, is_present, 0.0)
    return tl.load(rotation + ROTATION.axis, is_present, 0), factor, angle


@define_kernel
def compute_matrices(
    blocks,
    nodes,
    constants,
    updates,
    rotations,
    inputs,
    weights,
    values,
    matrices,
    input_count,
    weight_stride,
    block_count,
    slot_count,
    update_count,
):
    """Write `values` (samples, slots), and (a, b) in `matrices` (samples, updates, 4)."""
    sample = tl.program_id(0).to(tl.int64)
    inputs += sample * input_count
    weights += sample * weight_stride - input_count
    values += sample * slot_count
    for block_index in range(block_count):
        opcode, index, is_valid, node = _load_block(blocks + block_index * BLOCK.width, nodes)
        slot = tl.load(node + NODE.slot, is_valid, 0)
        if opcode == PARAMETER:
            sources = tl.where(slot < input_count, inputs + slot, weights + slot)
            value = tl.load(sources, is_valid, 0.0).to(tl.float64)
        elif opcode == OPCODE.CONSTANT:
            value = tl.load(constants + index, is_valid, 0.0)
        else:
            value = _evaluate_block(opcode, node, is_valid, values)[0]
        tl.store(values + slot, value, is_valid)
        tl.debug_barrier()

    for first_update in range(0, update_count, SIZE):
        update_index, is_update, start, stop = _load_updates(updates, first_update, update_count)
        ai = tl.zeros((SIZE,), tl.float64)
        ar, br, bi = ai + 1, ai, ai
        for step in range(tl.max(stop - start)):
            rotation = rotations + (start + step) * ROTATION.width
            axis, _, angle = _load_rotations(rotation, start + step < stop, values)
            cos, sin = tl.cos(0.5 * angle), tl.sin(0.5 * angle)
            x = tl.where(axis == RX, sin, 0.0)
            y = tl.where(axis == RY, sin, 0.0)
            z = tl.where(axis == RZ, sin, 0.0)
            ar, ai, br, bi = (
                cos * ar + z * ai - y * br + x * bi,
                cos * ai - z * ar - y * bi - x * br,
                cos * br - z * bi + y * ar + x * ai,
                cos * bi + z * br + y * ai - x * ar,
            )
        entries = matrices + (sample * update_count + update_index) * 4
        tl.store(entries, ar, is_update)
        tl.store(entries + 1, ai, is_update)
        tl.store(entries + 2, br, is_update)
        tl.store(entries + 3, bi, is_update)


@define_kernel
def backpropagate_matrices(
    blocks,
    nodes,
    updates,
    rotations,
    values,
    sums,
    edges,
    input_gradients,
    weight_gradients,
    input_count,
    weight_count,
    block_count,
    slot_count,
    update_count,
    edge_count,
):
    """Write each sample's gradients, given the Pauli `sums` (samples, updates, 3).

    `edges` (samples, edges) is scratch memory that already has the loaded amplitudes' gradients.
    """
    sample = tl.program_id(0).to(tl.int64)
    input_gradients += sample * input_count
    weight_gradients += sample * weight_count - input_count
    values += sample * slot_count
    edges += sample * edge_count
    for first_update in range(0, update_count, SIZE):
        update_index, is_update, start, stop = _load_updates(updates, first_update, update_count)
        source = sums + (sample * update_count + update_index) * 3
        x = tl.load(source, is_update, 0.0).to(tl.float64)
        y = tl.load(source + 1, is_update, 0.0).to(tl.float64)
        z = tl.load(source + 2, is_update, 0.0).to(tl.float64)
        # A rotation's gradient is the component along its axis. Inverting it rotates the vector.
        for step in range(tl.max(stop - start)):
            rotation = rotations + (stop - 1 - step) * ROTATION.width
            is_present = start + step < stop
            axis, factor, angle = _load_rotations(rotation, is_present, values)
            component = tl.where(axis == RX, x, tl.where(axis == RY, y, z))
            edge = tl.load(rotation + ROTATION.edge, is_present, 0)
            tl.store(edges + edge, factor * component, is_present)
            cos, sin = tl.cos(angle), tl.sin(angle)
            x, y, z = (
                tl.where(axis == RX, x, cos * x + sin * tl.where(axis == RY, -z, y)),
                tl.where(axis == RY, y, cos * y + sin * tl.where(axis == RZ, -x, z)),
                tl.where(axis == RZ, z, cos * z + sin * tl.where(axis == RX, -y, x)),
            )

    for reverse_index in range(block_count):
        tl.debug_barrier()
        block = blocks + (block_count - 1 - reverse_index) * BLOCK.width
        opcode, _, is_valid, node = _load_block(block, nodes)
        edge_start = tl.load(node + NODE.edge_start, is_valid, 0)
        edge_stop = tl.load(node + NODE.edge_stop, is_valid, 0)
        gradient = tl.zeros((SIZE,), tl.float64)
        for first_edge in range(0, tl.load(block + BLOCK.max_edge_count), 8):
            indices = (edge_start + first_edge)[None, :] + tl.arange(0, 8)[:, None]
            gradient += tl.sum(tl.load(edges + indices, indices < edge_stop[None, :], 0.0), 0)
        if opcode == PARAMETER:
            slot = tl.load(node + NODE.slot, is_valid, 0)
            targets = tl.where(slot < input_count, input_gradients + slot, weight_gradients + slot)
            tl.store(targets, gradient, is_valid)
        elif opcode != OPCODE.CONSTANT:
            results = _evaluate_block(opcode, node, is_valid, values)
            left_edge = tl.load(node + NODE.left_edge, is_valid, 0)
            right_edge = tl.load(node + NODE.right_edge, is_valid, 0)
            tl.store(edges + left_edge, gradient * results[1], is_valid)
            tl.store(edges + right_edge, gradient * results[2], is_valid)
