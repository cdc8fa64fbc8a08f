"""Linear algebra over GF(2). A vector is the bits of an integer.

A functional is a linear map to one bit: the parity of `functional & vector`.
"""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from operator import xor

import numpy as np


def project_functional(functional: int, vectors: Sequence[int]) -> int:
    """Return `functional` in the basis `vectors`: bit j is its value at `vectors[j]`."""
    result = 0
    for vector in reversed(vectors):
        result = result << 1 | (functional & vector).bit_count() & 1
    return result


class Basis:
    """Linearly independent `vectors`, in insertion order."""

    def __init__(self, vectors: Iterable[int] = ()) -> None:
        self.vectors: list[int] = []
        self._rows_by_leading_bit: dict[int, tuple[int, int]] = {}
        for vector in vectors:
            self.add_vector(vector)

    def _reduce_vector(self, vector: int) -> tuple[int, int]:
        coordinates = 0
        while (row := self._rows_by_leading_bit.get(vector.bit_length())) is not None:
            vector, coordinates = vector ^ row[0], coordinates ^ row[1]
        return vector, coordinates

    def find_coordinates(self, vector: int) -> int | None:
        """Return the mask of basis vectors that sum to `vector`, or None outside their span."""
        remainder, coordinates = self._reduce_vector(vector)
        return None if remainder else coordinates

    def add_vector(self, vector: int) -> bool:
        """Add `vector` if it is outside the span, and return whether it was added."""
        remainder, coordinates = self._reduce_vector(vector)
        if remainder:
            coordinates |= 1 << len(self.vectors)
            self._rows_by_leading_bit[remainder.bit_length()] = remainder, coordinates
            self.vectors.append(vector)
        return bool(remainder)


def solve_parity_conditions(
    conditions: Iterable[tuple[int, int]], bit_count: int
) -> tuple[int, list[int]] | None:
    """Solve parity(p & functional) = value, for all `conditions` and p < 2**bit_count.

    Pivots are the lowest bits, so that enumerating the solutions accesses memory nearly in order.

    Returns:
        One solution and a basis of the null space, or None if there is no solution.
    """
    pivots: dict[int, tuple[int, int]] = {}
    for functional, value in conditions:
        functional &= (1 << bit_count) - 1
        for pivot, (pivot_functional, pivot_value) in pivots.items():
            if functional & pivot:
                functional, value = functional ^ pivot_functional, value ^ pivot_value
        if not functional:
            if value:
                return None
            continue
        lowest_bit = functional & -functional
        for pivot, (pivot_functional, pivot_value) in pivots.items():
            if pivot_functional & lowest_bit:
                pivots[pivot] = pivot_functional ^ functional, pivot_value ^ value
        pivots[lowest_bit] = functional, value
    vectors = [1 << bit for bit in range(bit_count) if 1 << bit not in pivots]
    for pivot, (functional, _) in pivots.items():
        vectors = [vector | pivot if vector & functional else vector for vector in vectors]
    return sum(pivot for pivot, (_, value) in pivots.items() if value), vectors


def compute_strides(vectors: Sequence[int]) -> list[int]:
    """Return the XOR from element i of a span to the next, indexed by trailing_zeros(i + 1)."""
    return [*accumulate(vectors, xor), 0]


def enumerate_span(offset: int, vectors: Sequence[int]) -> np.ndarray:
    """Return the array whose entry i is `offset` plus the `vectors` that the bits of i select."""
    elements = np.full(1 << len(vectors), offset, np.int64)
    for bit, vector in enumerate(vectors):
        elements[1 << bit : 2 << bit] = elements[: 1 << bit] ^ vector
    return elements
