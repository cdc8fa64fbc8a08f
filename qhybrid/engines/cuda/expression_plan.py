"""An expression table as blocks of independent nodes, which are evaluated in parallel."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from qhybrid.compiler import ExpressionTable
from qhybrid.compiler.expressions import CONSTANT
from qhybrid.engines.cuda import tables


class ExpressionPlan(NamedTuple):
    """The tables of the expression kernels.

    Attributes:
        blocks: With `BLOCK_COLUMNS`, in evaluation order.
        nodes: With `NODE_COLUMNS`: all parameters, and the nodes that a used slot depends on.
        constants: The value of each row of `nodes` that is a constant.
        use_edges: The edge index of each entry of `used_slots`.
        edge_count: The number of edges.
    """

    blocks: np.ndarray
    nodes: np.ndarray
    constants: np.ndarray
    use_edges: np.ndarray
    edge_count: int


def plan_expressions(table: ExpressionTable, used_slots: Sequence[int]) -> ExpressionPlan:
    """Return the evaluation plan of `used_slots`, which lists a slot once for each of its uses."""
    slot_count = len(table.is_angle)
    parameter_count = slot_count - len(table.nodes)
    definitions = [(tables.PARAMETER, 0, 0)] * parameter_count + table.nodes.tolist()
    required_slots, operator_slots = {*range(parameter_count), *used_slots}, []
    for slot in reversed(range(parameter_count, slot_count)):
        if slot in required_slots and definitions[slot][0] != CONSTANT:
            required_slots.update(definitions[slot][1:])
            operator_slots.append(slot)
    depths = [0] * slot_count
    for slot in reversed(operator_slots):
        depths[slot] = 1 + max(depths[operand] for operand in definitions[slot][1:])

    # Edges are sorted by slot, so a gradient is the sum of a contiguous range in a fixed order.
    operands = np.array([definitions[slot][1:] for slot in operator_slots], np.int64).reshape(-1, 2)
    edge_slots = np.concatenate([np.array(used_slots, np.int64), operands.ravel()])
    edges = np.argsort(np.argsort(edge_slots, kind="stable"))
    edge_counts = np.bincount(edge_slots, minlength=slot_count)
    nodes = np.zeros(slot_count, tables.NODE_COLUMNS)
    nodes["slot"], nodes["edge_stop"] = np.arange(slot_count), np.cumsum(edge_counts)
    nodes["edge_start"] = nodes["edge_stop"] - edge_counts
    nodes["left_slot"][operator_slots], nodes["right_slot"][operator_slots] = operands.T
    operand_edges = edges[len(used_slots) :].reshape(-1, 2).T
    nodes["left_edge"][operator_slots], nodes["right_edge"][operator_slots] = operand_edges

    def get_block_key(slot: int) -> tuple[int, int]:
        return depths[slot], definitions[slot][0]

    order = sorted(sorted(required_slots), key=get_block_key)
    blocks, start = [], 0
    for (_, opcode), group in groupby(order, get_block_key):
        slots = list(group)
        for offset in range(0, len(slots), tables.EXPRESSION_BLOCK_SIZE):
            block = slots[offset : offset + tables.EXPRESSION_BLOCK_SIZE]
            max_edge_count = 0 if opcode == CONSTANT else edge_counts[block].max()
            blocks.append((opcode, start, start + len(block), max_edge_count))
            start += len(block)
    return ExpressionPlan(
        np.array(blocks, tables.BLOCK_COLUMNS),
        nodes[order],
        np.concatenate([np.zeros(parameter_count), table.constants])[order],
        edges[: len(used_slots)],
        len(edges),
    )
