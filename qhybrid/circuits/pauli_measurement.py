"""Measuring a Pauli string: rotate each qubit's basis to Z, then take the parity of the bits."""

from collections.abc import Iterable, Sequence
from math import pi
from typing import NamedTuple

import numpy as np


class BasisRotation(NamedTuple):
    """A rotation by `angle` radians about `axis`, "X" or "Y", that maps a Pauli basis to Z."""

    axis: str
    angle: float

    def to_euler_angles(self) -> tuple[float, float]:
        """Return the angles of an RZ and a following RY that give the same measurement."""
        # RX(θ) = RZ(π/2) RY(−θ) RZ(−π/2), and a Z measurement is invariant under the final RZ.
        return (0.0, self.angle) if self.axis == "Y" else (-pi / 2, -self.angle)


BASIS_ROTATIONS = {
    "X": BasisRotation("Y", -pi / 2),
    "Y": BasisRotation("X", pi / 2),
    "Z": BasisRotation("Y", 0.0),
}


def compute_parity_masks(terms: Iterable[Iterable[int]]) -> np.ndarray:
    """Return the integer masks (terms,) of the bit indices of each Pauli string in `terms`."""
    return np.array([sum(1 << bit for bit in bits) for bits in terms], np.int64)


def compute_parity_signs(outcomes: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Tabulate parities, so that a histogram over `outcomes` times the table estimates the terms.

    Args:
        outcomes: Measured bit strings as integers, of shape (outcomes,).
        masks: From `compute_parity_masks`, of shape (terms,).

    Returns:
        An array (outcomes, terms) of 1 for even and −1 for odd parity.
    """
    return 1.0 - 2.0 * (np.bitwise_count(outcomes[:, None] & masks) & 1)


def estimate_corrected_parity(
    bits: np.ndarray, bit_indices: Sequence[int], zero_values: np.ndarray, one_values: np.ndarray
) -> np.ndarray:
    """Estimate a parity from shots whose bits have readout-corrected eigenvalues.

    Args:
        bits: Booleans (rows, shots, bits).
        bit_indices: The bits of the Pauli string.
        zero_values: The eigenvalue (rows, bits) of reading 0, which is 1 without correction.
        one_values: The eigenvalue (rows, bits) of reading 1, which is −1 without correction.

    Returns:
        The mean over the shots of the product of the eigenvalues, of shape (rows,).
    """
    product = np.ones(bits.shape[:2])
    for bit in bit_indices:
        product *= np.where(bits[:, :, bit], one_values[:, bit, None], zero_values[:, bit, None])
    return product.mean(axis=1)
