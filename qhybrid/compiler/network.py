"""A tensor network with a fixed order of contraction, evaluated for many rows of inputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

_MAX_FOLDED_ELEMENTS = 4096
_STEP_OVERHEAD = 1000  # The fixed cost of a contraction, in multiply-adds.

type Axes = dict[int, int]
"""The size of each axis by its label, outermost first. Axes of size 1 are omitted."""


class Scope(IntEnum):
    """How often a tensor changes: never, with each call, or with each row of a call."""

    CONSTANT = 0
    SHARED = 1
    ROW = 2


@dataclass(eq=False, slots=True)
class Node:
    """A constant with `values`, the contraction of two `operands`, or otherwise an input."""

    axes: Axes
    scope: Scope
    is_differentiable: bool = False
    operands: tuple[Node, ...] = field(default=(), repr=False)
    values: np.ndarray | None = None

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.axes.values())


class TensorNetwork:
    """A forest of contractions: each node is an operand of at most one other.

    Attributes:
        nodes: The contractions, in execution order.
        inputs: For each scope, the inputs in the order in which a caller concatenates them.
        work: For each scope, an estimate of the multiply-adds of one forward pass.
    """

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.inputs: dict[Scope, list[Node]] = {Scope.SHARED: [], Scope.ROW: []}
        self.work = {Scope.SHARED: _STEP_OVERHEAD, Scope.ROW: _STEP_OVERHEAD}
        self._label_count = 0

    def create_label(self) -> int:
        """Return an unused axis label."""
        self._label_count += 1
        return self._label_count

    def add_constant(self, labels: Sequence[int], values: np.ndarray) -> Node:
        """Return a constant whose axis k has the label `labels[k]`."""
        axes = {label: size for label, size in zip(labels, values.shape, strict=True) if size > 1}
        return Node(axes, Scope.CONSTANT, values=values.squeeze())

    def add_input(self, axes: Axes, scope: Scope, is_differentiable: bool) -> Node:
        """Return a new input, which follows the previous inputs of `scope`."""
        self.inputs[scope].append(node := Node(axes, scope, is_differentiable))
        return node

    def contract(self, left: Node | None, right: Node) -> Node:
        """Sum over the common axes. The result has the other axes of `left`, then of `right`.

        This is fastest where the common axes are the outermost of `right`, and the others have 16
        elements. None stands for the scalar 1.
        """
        if left is None:
            return right
        common = [label for label in right.axes if label in left.axes]
        axes = left.axes | right.axes
        term_count = math.prod([axes.pop(label) for label in common])
        size = math.prod(axes.values())
        if left.values is not None and right.values is not None and size <= _MAX_FOLDED_ELEMENTS:
            left_indices = [list(left.axes).index(label) for label in common]
            right_indices = [list(right.axes).index(label) for label in common]
            values = np.tensordot(left.values, right.values, (left_indices, right_indices))
            return Node(axes, Scope.CONSTANT, values=values)
        scope = max(left.scope, right.scope, Scope.SHARED)
        is_differentiable = left.is_differentiable or right.is_differentiable
        self.nodes.append(node := Node(axes, scope, is_differentiable, (left, right)))
        self.work[scope] += _STEP_OVERHEAD + max(size, 16 * left.size // term_count) * term_count
        return node


def compute_strides(axes: Axes) -> dict[int, int]:
    """Return the stride of each of `axes` in a contiguous tensor, in elements."""
    strides, stride = {}, 1
    for label in reversed(axes):
        strides[label], stride = stride, stride * axes[label]
    return strides


def compute_offsets(axes: Axes, labels: Sequence[int]) -> np.ndarray:
    """Return the flat indices of a tensor with `axes`, in the order of its transpose `labels`."""
    return (
        np.arange(math.prod(axes.values()))
        .reshape(tuple(axes.values()))
        .transpose([list(axes).index(label) for label in labels])
        .ravel()
    )
