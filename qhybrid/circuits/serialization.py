"""Reading a user's circuit from OpenQASM or QPY."""

import io
import re
from pathlib import Path

from qiskit import QuantumCircuit, qpy
from qiskit.circuit import Parameter

from qhybrid.circuits.limits import check_circuit_size, check_qpy_header
from qhybrid.errors import InputError
from qhybrid.utils.sorting import compute_natural_sort_key

# Matches x3, the ParameterVector element x[3], and its OpenQASM 3 export _x_3_.
_INPUT_NAME = re.compile(r"x_?\d*|x\[\d+\]|_x_\d+_", re.IGNORECASE)
_MAX_FILE_BYTES = 20_000_000
_MIN_QPY_VERSION = 13


def read_circuit(
    path: str | Path,
) -> tuple[QuantumCircuit, tuple[Parameter, ...], tuple[Parameter, ...]]:
    """Read a circuit from a `.qasm` or `.qpy` file.

    Parameters named like `x0`, `x[0]` or `_x_0_` are inputs, and all others are weights.

    Returns:
        The circuit, its inputs and its weights. Parameters are in natural order: `x2` precedes
        `x10`.

    Raises:
        InputError: If the file is unreadable, or exceeds 20 MB or a limit in `circuits.limits`.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in (".qasm", ".qasm3", ".qpy"):
        raise InputError(f"Expected a circuit file that ends in .qasm or .qpy, got {path}.")
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise ValueError(f"it is larger than the limit of {_MAX_FILE_BYTES // 10**6} MB")
        if suffix == ".qpy":
            check_qpy_header(content := path.read_bytes())
            circuits = parse_qpy(content)
            for circuit in circuits:
                check_circuit_size(circuit)
        else:
            from qhybrid.circuits.qasm import parse_qasm  # Its grammar is slow to import.

            circuits = [parse_qasm(path.read_text(encoding="utf-8-sig"))]
    except OSError as error:
        raise InputError(f"Cannot read the circuit {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"Cannot read the circuit {path}: save it as UTF-8.") from error
    except Exception as error:  # The parsers raise many unrelated types for a corrupt file.
        reason = (
            " ".join(str(getattr(error, "message", error)).split()) or "it is corrupt or truncated"
        )
        raise InputError(f"Cannot read the circuit {path}: {reason.rstrip('.')}.") from error
    if len(circuits) != 1:
        raise InputError(f"Expected one circuit in {path}, got {len(circuits)}.")
    if not circuits[0].num_qubits:
        raise InputError(f"The circuit in {path} has no qubits.")

    parameters = sorted(circuits[0].parameters, key=_compute_sort_key)
    inputs = [parameter for parameter in parameters if _INPUT_NAME.fullmatch(parameter.name)]
    weights = [parameter for parameter in parameters if not _INPUT_NAME.fullmatch(parameter.name)]
    return (
        circuits[0],
        tuple(sorted(inputs, key=lambda parameter: _compute_sort_key(parameter)[1::2])),
        tuple(weights),
    )


def parse_qpy(content: bytes) -> list[QuantumCircuit]:
    """Return the circuits in the QPY data `content`.

    Versions before 13 are rejected, because Qiskit's reader for them calls any of its functions
    that the file names.

    Raises:
        ValueError: If `content` is not valid QPY.
        InputError: If its version is unsupported.
    """
    try:
        version = qpy.get_qpy_version(io.BytesIO(content))
        if not content.startswith(b"QISKIT"):
            raise ValueError
        if _MIN_QPY_VERSION <= version <= qpy.QPY_VERSION:
            return qpy.load(io.BytesIO(content))
    except Exception as error:  # Its messages can be thousands of characters long.
        raise ValueError("it is truncated, or is not QPY") from error
    hint = "If you trust it, save it again from" if version < _MIN_QPY_VERSION else "Upgrade"
    raise InputError(
        f"expected QPY of version {_MIN_QPY_VERSION} to {qpy.QPY_VERSION}; got {version}. "
        f"{hint} Qiskit"
    )


def _compute_sort_key(parameter: Parameter) -> list[str | int]:
    """Return a natural sort key that is equal for `w[3]` and its OpenQASM name `_w_3_`."""
    tokens = compute_natural_sort_key(parameter.name)
    return [token.strip("_[]") if isinstance(token, str) else token for token in tokens]
