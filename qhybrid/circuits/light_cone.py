"""Light cones: the operations of a circuit that can change an observable's expectation value.

Observables are propagated from the end of the circuit to its start. An operation that commutes
with the propagated observable cancels. Any other operation extends the light cone.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

ANY_AXIS = "?"

type Axes = Mapping[int, str]
"""For each qubit of an operator, the Pauli that it commutes with: "X", "Y", "Z" or `ANY_AXIS`."""

# For each Pauli axis, the axes whose operators may not commute with it.
_CONFLICTING_AXES = {"X": "YZ?", "Y": "XZ?", "Z": "XY?", ANY_AXIS: "XYZ?"}


class LightConeTracker:
    """Propagates several observables backward through a circuit at once.

    A set of observables is an integer mask, in which bit i represents `observables[i]`.
    """

    def __init__(self, observables: Iterable[Axes]) -> None:
        # For each qubit and axis, the observables that may not commute with an operator along it.
        self._conflicts: dict[int, dict[str, int]] = defaultdict(
            lambda: dict.fromkeys(_CONFLICTING_AXES, 0)
        )
        for index, axes in enumerate(observables):
            self._extend_cones(axes, 1 << index)

    def visit_operation(self, axes: Axes) -> int:
        """Propagate through the preceding operation, and return the mask of cones containing it."""
        mask = 0
        for qubit, axis in axes.items():
            mask |= self._conflicts[qubit][axis]
        if mask:
            self._extend_cones(axes, mask)
        return mask

    def visit_swap(self, first_qubit: int, second_qubit: int) -> int:
        """Like `visit_operation` for a SWAP, which permutes the cones without extending them."""
        conflicts = self._conflicts
        conflicts[first_qubit], conflicts[second_qubit] = (
            conflicts[second_qubit],
            conflicts[first_qubit],
        )
        return conflicts[first_qubit][ANY_AXIS] | conflicts[second_qubit][ANY_AXIS]

    def get_qubit_masks(self) -> dict[int, int]:
        """Return, for each visited qubit, the mask of the cones that contain it."""
        return {qubit: masks[ANY_AXIS] for qubit, masks in self._conflicts.items()}

    def _extend_cones(self, axes: Axes, mask: int) -> None:
        for qubit, axis in axes.items():
            masks = self._conflicts[qubit]
            for other_axis in _CONFLICTING_AXES[axis]:
                masks[other_axis] |= mask


def find_light_cone(operations: Sequence[Iterable[int]], qubits: Iterable[int]) -> list[int]:
    """Find the light cone of `qubits` without assuming that any operations commute.

    Args:
        operations: The qubits of each operation, in circuit order. It may be a noise channel.
        qubits: The measured qubits.

    Returns:
        The ascending indices into `operations` of those in the cone.
    """
    tracker = LightConeTracker([dict.fromkeys(qubits, ANY_AXIS)])
    return [
        index
        for index in reversed(range(len(operations)))
        if tracker.visit_operation(dict.fromkeys(operations[index], ANY_AXIS))
    ][::-1]
