"""Adapter for Qiskit's private API: unchecked appends, QPY headers and primitives' backends."""

import struct

from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction
from qiskit.qpy import QPY_VERSION, formats


def append_unchecked(circuit: QuantumCircuit, instruction: CircuitInstruction) -> None:
    """Append `instruction`, whose bits must be in `circuit`, without validating or copying it."""
    circuit._append(instruction)


def get_primitive_backend(primitive: object) -> object | None:
    """Return the backend of an estimator or sampler, or None if it has none."""
    return getattr(primitive, "_backend", None)


def read_qpy_bit_counts(content: bytes) -> tuple[int, int] | None:
    """Return the first circuit's qubit and classical bit counts, from the headers in `content`.

    The result is None if `content` is truncated, or is not QPY of version 12 to `QPY_VERSION`.
    """
    try:
        header = formats.FILE_HEADER_V10._make(
            struct.unpack_from(formats.FILE_HEADER_V10_PACK, content)
        )
        offset = formats.FILE_HEADER_V10_SIZE + struct.calcsize(formats.TYPE_KEY_PACK)
        if header.qpy_version >= 16:  # A table of offsets precedes the circuits.
            (offset,) = struct.unpack_from(formats.CIRCUIT_TABLE_ENTRY_PACK, content, offset)
        circuit_header = formats.CIRCUIT_HEADER_V12._make(
            struct.unpack_from(formats.CIRCUIT_HEADER_V12_PACK, content, offset)
        )
    except struct.error, OverflowError:
        return None
    if header.preface != b"QISKIT" or not 12 <= header.qpy_version <= QPY_VERSION:
        return None
    return circuit_header.num_qubits, circuit_header.num_clbits
