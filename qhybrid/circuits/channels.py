"""Noise channels as Pauli transfer matrices, in which the first qubit's index varies slowest."""

from functools import reduce
from typing import Any

import numpy as np
from qiskit.circuit import Instruction, Operation
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import PTM, Kraus

from qhybrid.errors import InputError

MAX_CHANNEL_QUBITS = 5

type Condition = tuple[tuple[int, int], ...]
"""Pairs of a qubit that stores a measured bit, and the value that the bit must have."""


class TransferMatrixInstruction(Instruction):
    """A channel with the Pauli transfer matrix `transfer_matrix`, of shape (4**n, 4**n)."""

    def __init__(self, transfer_matrix: np.ndarray) -> None:
        super().__init__("transfer_matrix", len(transfer_matrix).bit_length() // 2, 0, [])
        self.transfer_matrix = transfer_matrix

    def convert_to_kraus(self) -> Instruction:
        """Return the same channel as an instruction that Aer runs."""
        return Kraus(PTM(reverse_channel_qubits(self.transfer_matrix))).to_instruction()


def _require_channel_width(qubit_count: int) -> None:
    if qubit_count > MAX_CHANNEL_QUBITS:
        raise InputError(
            f"Expected a noise channel on at most {MAX_CHANNEL_QUBITS} qubits and conditioning "
            f"bits, got {qubit_count}. Write it as several channels on fewer qubits."
        )


def compute_transfer_matrix(channel: Any) -> np.ndarray:
    """Return the matrix (4**n, 4**n) of a constant gate, `QuantumChannel` or Aer quantum error.

    Raises:
        InputError: `channel` acts on too many qubits, or is not a quantum channel.
    """
    _require_channel_width(channel.num_qubits)
    try:
        matrix = np.array(PTM(channel).data.real)
    except QiskitError as error:
        raise InputError(f"Cannot apply the noise channel {channel!r}: {error.message}") from error
    if not np.allclose(matrix[0], np.eye(1, len(matrix)), atol=1e-5):
        raise InputError(f"Expected a trace-preserving noise channel, got {channel!r}.")
    return reverse_channel_qubits(matrix)


def reverse_channel_qubits(matrices: np.ndarray) -> np.ndarray:
    """Return `matrices` (..., 4**n, 4**n) with their qubits in reverse order, as in Qiskit."""
    qubit_count = matrices.shape[-1].bit_length() // 2
    axes = [0, *range(qubit_count, 0, -1), *range(2 * qubit_count, qubit_count, -1)]
    return matrices.reshape(-1, *[4] * 2 * qubit_count).transpose(axes).reshape(matrices.shape)


def is_channel(operation: Operation) -> bool:
    """Return whether `operation` is a Kraus channel, a quantum error or a transfer matrix."""
    channel_names = "kraus", "quantum_channel", "transfer_matrix"
    is_custom_gate = hasattr(operation, "control")
    return operation.name in channel_names and not is_custom_gate


def get_transfer_matrix(channel: Any) -> np.ndarray:
    """Return the matrix of an instruction for which `is_channel` is true."""
    if isinstance(channel, TransferMatrixInstruction):
        return channel.transfer_matrix
    _require_channel_width(channel.num_qubits)
    return compute_transfer_matrix(Kraus(channel.params) if channel.name == "kraus" else channel)


def condition_channel(matrix: np.ndarray, condition: Condition) -> np.ndarray:
    """Return the channel `matrix` controlled by `condition`, whose qubits come first.

    Raises:
        InputError: The result would act on more than `MAX_CHANNEL_QUBITS` qubits.
    """
    if not condition:
        return matrix
    _require_channel_width(len(condition) + len(matrix).bit_length() // 2)
    vectors = [np.array([1, 0, 0, 1 - 2 * value]) for _, value in condition]
    projector = reduce(np.kron, [np.outer(vector, vector) / 2 for vector in vectors])
    dephasing = reduce(np.kron, [np.diag([1.0, 0, 0, 1])] * len(condition))
    return np.kron(projector, matrix) + np.kron(dephasing - projector, np.eye(len(matrix)))


def build_readout_matrix(zero_to_one_rate: float, one_to_zero_rate: float) -> np.ndarray:
    """Return the matrix (4, 4) of a Z measurement with errors P(read 1 | 0) and P(read 0 | 1)."""
    matrix = np.diag([1, 0, 0, 1.0 - zero_to_one_rate - one_to_zero_rate])
    matrix[3, 0] = one_to_zero_rate - zero_to_one_rate
    return matrix
