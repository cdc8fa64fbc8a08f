"""Compilation of a `TensorNetwork`, and of its reverse-mode derivative, to steps on flat memory."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qhybrid.compiler.network import Axes, Node, Scope, TensorNetwork, compute_strides
from qhybrid.compiler.tables import define_columns

VECTOR_BYTES = 64
MULTIPLY, GATHER, GATHER_ADD = range(3)

# A row's offset in `left` is the sum of an entry of an outer and of an inner table, and so is a
# term's. Each table is a start and a count in `ContractionProgram.offsets`.
STEP_COLUMNS = define_columns(
    *("opcode", "left", "right", "target", "column_count"),
    *("outer_rows", "outer_row_count", "inner_rows", "inner_row_count"),
    *("outer_terms", "outer_term_count", "inner_terms", "inner_term_count"),
)

_PADDING = VECTOR_BYTES // 4  # A vector access may pass the end of a tensor by this many elements.
_MAX_INNER_COUNT = 256
# Above this many elements in all, only checkpoints are saved for the backward pass.
MAX_SAVED_ELEMENTS = 2**23
_MAX_ALWAYS_SAVED_ELEMENTS = 256


class ContractionProgram(NamedTuple):
    """Steps on one array, which starts with the constants, the shared inputs and a row's inputs.

    MULTIPLY computes `target[row, column] = Σ left[row, term] · right[term, column]`. GATHER copies
    `left[row]` to `target[row]`, and GATHER_ADD adds it.

    Attributes:
        steps: (steps,) with `STEP_COLUMNS`.
        section_bounds: The limits of four ranges of `steps`: the shared forward pass, a row's
            forward pass, a row's backward pass, and the shared backward pass.
        offsets: The concatenated offset tables.
        output_addresses: The address of each output.
        seed_addresses: The address of each output's gradient.
        shared_gradient_start: Starts the sums over rows, of which the shared inputs' are first.
        row_gradient_start: Starts a row's gradients, of which its inputs' are first.
        gradient_end: The end of a row's gradients.
    """

    steps: np.ndarray
    section_bounds: np.ndarray
    offsets: np.ndarray
    output_addresses: np.ndarray
    seed_addresses: np.ndarray
    shared_gradient_start: int
    row_gradient_start: int
    gradient_end: int


@dataclass(eq=False, slots=True)
class _Buffer:
    axes: Axes
    address: int = -1


class _Step(NamedTuple):
    opcode: int
    left: _Buffer
    right: _Buffer
    target: _Buffer


class ProgramBuilder:
    """Schedules a network and assigns addresses, without allocating anything of a state's size.

    Args:
        network: The contractions.
        roots: The nodes that have outputs.
        is_backward: Whether the program also computes the gradients of the inputs.

    Attributes:
        constants: The float64 values with which memory starts.
        element_count: The size of memory.
    """

    def __init__(self, network: TensorNetwork, roots: Sequence[Node], is_backward: bool) -> None:
        self._network, self._roots, self.element_count = network, roots, 0
        self._sections: list[list[_Step]] = [[], [], [], []]
        operands = [operand for node in network.nodes for operand in node.operands]
        constants = {node: node.values for node in (*operands, *roots) if node.values is not None}
        self.constants = np.concatenate([[], *map(np.ravel, constants.values())])
        shared_inputs, row_inputs = network.inputs[Scope.SHARED], network.inputs[Scope.ROW]
        self._buffers = self._reserve_buffers([*constants, *shared_inputs, *row_inputs])
        for node in network.nodes:
            self._steps = self._sections[node.scope == Scope.ROW]
            self._get_buffer(node)
        self._outputs = [self._buffers[root] for root in roots]

        # Gradients that cross from one section to another are sums at fixed addresses.
        row_operands = [o for n in network.nodes if n.scope == Scope.ROW for o in n.operands]
        crossing_nodes = [o for o in (*row_operands, *roots) if o.scope == Scope.SHARED]
        self._shared_gradient_start = self.element_count
        self._sums = self._reserve_buffers([*shared_inputs, *crossing_nodes] if is_backward else [])
        self._row_gradient_start = self.element_count
        self._sums |= self._reserve_buffers(row_inputs if is_backward else [])
        self._seeds = self._reserve_buffers(roots if is_backward else [])
        self._gradient_end = self.element_count
        if is_backward:
            self._add_backward_pass()
        self._assign_addresses()

    def _reserve_buffers(self, nodes: Iterable[Node]) -> dict[Node, _Buffer]:
        buffers = {}
        for node in dict.fromkeys(nodes):
            buffers[node] = _Buffer(node.axes, self.element_count)
            self.element_count += node.size
        return buffers

    def _get_buffer(self, node: Node) -> _Buffer:
        """Return the buffer of `node`, after the steps that compute it if it is not saved."""
        stack = [node]
        while stack:
            if (top := stack[-1]) in self._buffers:
                stack.pop()
            elif missing := [item for item in top.operands if item not in self._buffers]:
                stack += missing
            else:
                self._buffers[top] = self._add_product(
                    *map(self._buffers.__getitem__, top.operands)
                )
        return self._buffers[node]

    def _add_product(self, left: _Buffer, right: _Buffer) -> _Buffer:
        terms = {label: size for label, size in right.axes.items() if label in left.axes}
        if list(right.axes)[: len(terms)] != list(terms):
            self._steps.append(_Step(GATHER, right, right, right := _Buffer(terms | right.axes)))
        axes = {k: size for k, size in (left.axes | right.axes).items() if k not in terms}
        self._steps.append(_Step(MULTIPLY, left, right, target := _Buffer(axes)))
        return target

    def _add_backward_pass(self) -> None:
        self._discard_between_checkpoints()
        gradients: dict[Node, _Buffer] = {}

        def set_gradient(node: Node, gradient: _Buffer) -> None:
            if node in self._sums:
                self._steps.append(_Step(GATHER_ADD, gradient, gradient, self._sums[node]))
            gradients[node] = self._sums.get(node, gradient)

        self._steps = self._sections[2]
        for root, seed in self._seeds.items():
            set_gradient(root, seed)
        for scope, section in (Scope.ROW, 2), (Scope.SHARED, 3):
            self._steps = self._sections[section]
            for node in reversed(self._network.nodes):
                if node.scope == scope and node.is_differentiable:
                    (left, right), gradient = node.operands, gradients[node]
                    if right.is_differentiable:
                        set_gradient(right, self._add_product(self._get_buffer(left), gradient))
                    if left.is_differentiable:
                        set_gradient(left, self._add_product(gradient, self._get_buffer(right)))

    def _discard_between_checkpoints(self) -> None:
        """Save about √n of n large tensors. The backward pass recomputes each interval once."""
        sizes = {n: n.size for n in self._network.nodes if n.size > _MAX_ALWAYS_SAVED_ELEMENTS}
        if (total := sum(sizes.values())) <= MAX_SAVED_ELEMENTS:
            return
        interval, unsaved_count = math.isqrt(total * max(sizes.values())), 0
        for node, size in sizes.items():
            if (unsaved_count := unsaved_count + size) > interval or node in self._sums:
                unsaved_count = 0
            else:
                del self._buffers[node]

    def _assign_addresses(self) -> None:
        """Reuse a buffer after its last read, unless a section that repeats still needs it."""
        last_reads: dict[_Buffer, _Step] = {}
        for section in self._sections:
            for step in section:
                last_reads[step.left] = last_reads[step.right] = step
        shared_targets = {step.target for step in self._sections[0]}
        operands = {b for s in self._sections[1:] for step in s for b in (step.left, step.right)}
        retained_buffers = {*self._outputs, *(shared_targets & operands)}
        free_addresses: dict[int, list[int]] = defaultdict(list)
        capacities: dict[_Buffer, int] = {}
        self.element_count += -self.element_count % _PADDING + _PADDING
        for step in (step for section in self._sections for step in section):
            if (target := step.target).address < 0:
                size = math.prod(target.axes.values())
                capacities[target] = capacity = size + -size % _PADDING + _PADDING
                if free_addresses[capacity]:
                    target.address = free_addresses[capacity].pop()
                else:
                    target.address = self.element_count
                    self.element_count += capacity
            for buffer in (step.left, step.right):
                if (
                    last_reads[buffer] is step
                    and buffer in capacities
                    and buffer not in retained_buffers
                ):
                    free_addresses[capacities.pop(buffer)].append(buffer.address)

    def build_program(self, output_indices: Sequence[np.ndarray]) -> ContractionProgram:
        """Return the program whose outputs are the elements `output_indices[k]` of root k."""
        tables = _OffsetTables()
        fields: list[int] = []
        for opcode, left, right, target in (step for steps in self._sections for step in steps):
            terms = [k for k in right.axes if k in left.axes] if opcode == MULTIPLY else []
            column_count = math.prod([n for k, n in right.axes.items() if k not in left.axes])
            fields += opcode, left.address, right.address, target.address, column_count
            fields += tables.add_tables(left.axes, [k for k in target.axes if k in left.axes])
            fields += tables.add_tables(left.axes, terms)

        def get_addresses(buffers: Iterable[_Buffer]) -> np.ndarray:
            pairs = zip(buffers, output_indices, strict=False)
            return np.concatenate([np.empty(0, np.int64), *(b.address + i for b, i in pairs)])

        return ContractionProgram(
            np.array(fields, np.int64).view(STEP_COLUMNS),
            np.cumsum([0, *map(len, self._sections)]),
            np.concatenate(tables.arrays),
            get_addresses(self._outputs),
            get_addresses(self._seeds.values()),
            self._shared_gradient_start,
            self._row_gradient_start,
            self._gradient_end,
        )


class _OffsetTables:
    def __init__(self) -> None:
        self.arrays, self._length = [np.empty(0, np.int64)], 0
        self._ranges: dict[tuple[tuple[int, int], ...], tuple[int, int]] = {}

    def add_tables(self, axes: Axes, labels: list[int]) -> tuple[int, ...]:
        """Return the start and count of the outer and of the inner offsets of the axes `labels`."""
        strides = compute_strides(axes)
        dimensions = tuple([(axes[label], strides[label]) for label in labels])
        split, count = len(labels), 1
        while split and (count := count * dimensions[split - 1][0]) <= _MAX_INNER_COUNT:
            split -= 1
        return *self._add_table(dimensions[:split]), *self._add_table(dimensions[split:])

    def _add_table(self, dimensions: tuple[tuple[int, int], ...]) -> tuple[int, int]:
        if dimensions not in self._ranges:
            offsets = np.zeros(1, np.int64)
            for size, stride in dimensions:
                offsets = np.add.outer(offsets, stride * np.arange(size)).ravel()
            self._ranges[dimensions] = self._length, len(offsets)
            self.arrays.append(offsets)
            self._length += len(offsets)
        return self._ranges[dimensions]
