"""Converting measured bits to a layer's outputs, and calibrating and correcting the readout."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister
from qiskit.circuit import Parameter

from qhybrid.circuits import Expectations, Readout
from qhybrid.circuits.pauli_measurement import estimate_corrected_parity
from qhybrid.errors import QhybridError

REGISTER_NAME = "meas"
# Executions of each prepared state in a full readout calibration.
CALIBRATION_EXECUTIONS = 2048
# P(read 1 | 1) − P(read 1 | 0), below which a bit's readout cannot be corrected.
MIN_CONTRAST = 0.1


@dataclass(frozen=True)
class Parity:
    """A term of `output`: `coefficient` times the mean parity of `bits` in setting `setting`."""

    setting: int
    bits: tuple[int, ...]
    output: int
    coefficient: float


@dataclass(frozen=True)
class Measurement:
    """The measurements that implement a readout. Each input runs once per setting.

    Attributes:
        qubits: The logical qubit of each bit.
        settings: For each setting, one basis ("X", "Y" or "Z") per bit.
        shape: The output shape for one input.
        parities: The terms of the expectation values. Empty for probabilities.
        bins: The output index of each outcome. Empty for expectation values.
    """

    qubits: tuple[int, ...]
    settings: tuple[str, ...]
    shape: tuple[int, ...]
    parities: tuple[Parity, ...] = ()
    bins: tuple[int, ...] = ()

    @classmethod
    def from_readout(cls, readout: Readout) -> Measurement:
        """Return the measurement that implements `readout`."""
        if not isinstance(readout, Expectations):
            qubits, bins = tuple(readout.qubits), tuple(readout.bins.tolist())
            return cls(qubits, ("Z" * len(qubits),), readout.shape, bins=bins)
        # A qubit that a setting does not constrain is measured in a basis of another setting.
        default_bases = {
            qubit: basis for setting in readout.settings for qubit, basis in setting.bases.items()
        }
        default_bases = default_bases or {0: "Z"}
        qubits = tuple(default_bases)
        settings = tuple(
            "".join(setting.bases.get(qubit, default_bases[qubit]) for qubit in qubits)
            for setting in readout.settings
        )
        parities = tuple(
            Parity(index, tuple(map(qubits.index, term.paulis)), term.output, term.coefficient)
            for index, setting in enumerate(readout.settings)
            for term in setting.terms
        )
        return cls(qubits, settings or ("Z",), readout.shape, parities)

    @property
    def size(self) -> int:
        """The number of outputs for one input."""
        return math.prod(self.shape)

    def estimate_outputs(
        self, bits: np.ndarray, error_rates: np.ndarray | None = None
    ) -> np.ndarray:
        """Estimate the outputs from measured bits.

        Args:
            bits: Booleans (inputs × settings, shots, bits).
            error_rates: P(1 | 0) and P(0 | 1) to correct for, as (bits, 2) or as (inputs ×
                settings, bits, 2). None applies no correction.

        Returns:
            The outputs (inputs, size). Corrected expectation values are unbiased, so they may
            exceed ±1. Corrected probabilities remain a distribution.
        """
        rates = np.broadcast_to(
            0.0 if error_rates is None else error_rates, (len(bits), bits.shape[2], 2)
        )
        false_one_rates, false_zero_rates = np.moveaxis(rates, 2, 0)
        # inverse[prepared, measured, row, bit] is the inverse of each confusion matrix.
        inverse = np.array(
            [[1 - false_zero_rates, -false_zero_rates], [-false_one_rates, 1 - false_one_rates]]
        ) / (1 - false_one_rates - false_zero_rates)
        if self.bins:
            return self._estimate_probabilities(bits, inverse)
        bits = bits.reshape(-1, len(self.settings), *bits.shape[1:])
        zero_values, one_values = (inverse[0] - inverse[1]).reshape(
            2, len(bits), len(self.settings), -1
        )
        bit_means = zero_values + (one_values - zero_values) * _compute_one_fraction(bits)
        outputs = np.zeros((len(bits), self.size))
        for parity in self.parities:
            setting = parity.setting
            if len(parity.bits) == 1:
                value = bit_means[:, setting, parity.bits[0]]
            else:
                value = estimate_corrected_parity(
                    bits[:, setting], parity.bits, zero_values[:, setting], one_values[:, setting]
                )
            outputs[:, parity.output] += parity.coefficient * value
        return outputs

    def _estimate_probabilities(self, bits: np.ndarray, inverse: np.ndarray) -> np.ndarray:
        row_count, shots, bit_count = bits.shape
        outcomes = np.repeat(np.arange(row_count)[:, None] << bit_count, shots, axis=1)
        for bit in range(bit_count):
            outcomes += bits[..., bit].astype(np.int64) << bit
        frequencies = np.bincount(outcomes.ravel(), minlength=row_count << bit_count) / shots
        for bit in range(bit_count):
            matrices = np.moveaxis(inverse[..., bit], 2, 0)[:, None]
            frequencies = matrices @ frequencies.reshape(row_count, -1, 2, 1 << bit)
        bin_indices = np.arange(row_count)[:, None] * self.size + np.array(self.bins)
        binned_frequencies = np.bincount(
            bin_indices.ravel(), frequencies.ravel(), minlength=row_count * self.size
        )
        return _project_onto_simplex(binned_frequencies.reshape(row_count, self.size))


def _compute_one_fraction(bits: np.ndarray) -> np.ndarray:
    shots = bits.shape[-2]
    return (np.ones(shots, np.float32) @ bits).astype(float) / shots


def _project_onto_simplex(rows: np.ndarray) -> np.ndarray:
    """Return the Euclidean projection of each row onto the probability simplex."""
    excess = np.cumsum(-np.sort(-rows, axis=1), axis=1) - 1
    shift = (excess / np.arange(1, rows.shape[1] + 1)).max(axis=1, keepdims=True)
    return np.maximum(rows - shift, 0)


def build_calibration_circuit(qubit_count: int, measured_qubits: Sequence[int]) -> QuantumCircuit:
    """Return a circuit that prepares `measured_qubits` in 0 for the angle π, and in 1 for 0."""
    circuit = QuantumCircuit(
        QuantumRegister(qubit_count, "q"),
        ClassicalRegister(len(measured_qubits), REGISTER_NAME),
        name="calibration",
    )
    circuit.sx(measured_qubits)
    circuit.rz(Parameter("angle"), measured_qubits)
    circuit.sx(measured_qubits)
    circuit.measure(measured_qubits, circuit.clbits)
    return circuit


def count_calibration_sets(shots: int) -> int:
    """Return the number of parameter sets in a full readout calibration at `shots`."""
    return 2 * math.ceil(CALIBRATION_EXECUTIONS / shots)


def build_calibration_angles(set_count: int) -> np.ndarray:
    """Return angles (`set_count`, 1) that prepare 0 in the first half and 1 in the second."""
    return np.repeat([np.pi, 0.0], set_count // 2)[:, None]


def measure_error_rates(bits: np.ndarray) -> np.ndarray:
    """Return P(1 | 0) and P(0 | 1) as (bits, 2), from the calibration circuit's `bits`."""
    one_rate_given_zero, one_rate_given_one = _compute_one_fraction(
        bits.reshape(2, -1, bits.shape[-1])
    )
    return np.stack([one_rate_given_zero, 1 - one_rate_given_one], axis=1)


def find_unusable_bits(bits: np.ndarray) -> np.ndarray:
    """Return, for each bit of the calibration, whether its contrast is below `MIN_CONTRAST`."""
    return 1 - measure_error_rates(bits).sum(axis=1) < MIN_CONTRAST


def require_error_rates(bits: np.ndarray) -> np.ndarray:
    """Return `measure_error_rates(bits)`. Raise `QhybridError` if any bit is unusable."""
    if (indices := np.flatnonzero(find_unusable_bits(bits))).size:
        raise QhybridError(
            f"Cannot correct readout of bit {indices[0]}: its contrast is below {MIN_CONTRAST}."
        )
    return measure_error_rates(bits)
