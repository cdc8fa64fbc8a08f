"""Error mitigation: the PUBs that a method adds to each job, and its correction of the outputs.

A PUB (primitive unified bloc) is one circuit with its parameter sets. A job consists of the PUB
named "layer", followed by the PUBs of each mitigator.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from qiskit import QuantumCircuit

from qhybrid.devices import Measurement, Packing
from qhybrid.devices.measurement import (
    build_calibration_angles,
    build_calibration_circuit,
    find_unusable_bits,
    measure_error_rates,
)
from qhybrid.errors import InputError

LAYER_PUB, CALIBRATION_PUB = "layer", "calibration"
# Keys of a bits file that are not PUB names, and parameters of `numpy.savez`.
_RESERVED_NAMES = ("sets", "file", "allow_pickle")


class Pub(NamedTuple):
    """A circuit on physical qubits, and its `angles` of shape (parameter sets, parameters)."""

    circuit: QuantumCircuit
    angles: np.ndarray


@dataclass(frozen=True, eq=False)
class JobLayout:
    """The inputs from which a mitigator builds its PUBs.

    Attributes:
        template: The layer's transpiled circuit.
        packing: The regions that each run a copy of `template`.
        calibration_set_count: The parameter sets that the budget allocates to readout calibration.
    """

    template: QuantumCircuit
    packing: Packing
    calibration_set_count: int


@dataclass(frozen=True, eq=False)
class JobBits:
    """The measured bits of one job.

    Attributes:
        arrays_by_pub: Booleans of shape (packed parameter sets, shots, bits) for each PUB name.
        packing: The regions that ran the job.
        measurement: The conversion from bits to outputs.
        set_count: The layer's parameter sets before packing: rows × measurement settings.
    """

    arrays_by_pub: Mapping[str, np.ndarray]
    packing: Packing
    measurement: Measurement
    set_count: int

    def compute_outputs(self, error_rates: np.ndarray | None = None) -> np.ndarray:
        """Return the layer's outputs (rows, outputs), corrected for `error_rates` (bits, 2)."""
        bits = self.packing.unpack_bits(self.arrays_by_pub[LAYER_PUB], self.set_count)
        if error_rates is not None:
            error_rates = self.packing.expand_error_rates(error_rates, self.set_count)
        return self.measurement.estimate_outputs(bits, error_rates)

    def find_failed_regions(self) -> np.ndarray:
        """Return, for each region, whether the readout of any of its bits cannot be corrected."""
        is_unusable = find_unusable_bits(self.arrays_by_pub[CALIBRATION_PUB])
        return is_unusable.reshape(len(self.packing), -1).any(axis=1)

    def find_failed_rows(self) -> np.ndarray:
        """Return, for each row, whether any of its settings ran on a failed region."""
        is_failed_set = np.resize(self.find_failed_regions(), self.set_count)
        return is_failed_set.reshape(-1, len(self.measurement.settings)).any(axis=1)


class Mitigator(Protocol):
    """An error mitigation method.

    Attributes:
        name: The registry key, which the ledger stores.
        pub_names: The names of its PUBs, which no other mitigator may use.
    """

    name: str
    pub_names: tuple[str, ...]

    def build_pubs(self, layout: JobLayout) -> list[Pub]:
        """Return one PUB for each of `pub_names`.

        Pricing and submission call this separately, so it must be deterministic. Each circuit
        measures as many bits as the packed layer does, into the register "meas". Only the readout
        calibration may depend on `layout.calibration_set_count`.
        """

    def correct_outputs(self, outputs: np.ndarray, bits: JobBits) -> np.ndarray:
        """Return corrected `outputs` (rows, outputs), with NaN in rows that cannot be corrected.

        `outputs` is the result of the previous mitigator.
        """


class ReadoutMitigator:
    """Inverts each bit's confusion matrix, which a calibration PUB measures in the same job."""

    name = "readout"
    pub_names: tuple[str, ...] = (CALIBRATION_PUB,)

    def build_pubs(self, layout: JobLayout) -> list[Pub]:
        """Return the PUB that prepares all measured qubits in 0, and then in 1."""
        qubits = layout.packing.get_measured_qubits(layout.template)
        circuit = build_calibration_circuit(layout.template.num_qubits, qubits)
        return [Pub(circuit, build_calibration_angles(layout.calibration_set_count))]

    def correct_outputs(self, outputs: np.ndarray, bits: JobBits) -> np.ndarray:
        """Recompute the outputs from `bits`. This ignores `outputs`, so it must run first."""
        calibration = bits.arrays_by_pub[CALIBRATION_PUB]
        is_unusable = find_unusable_bits(calibration)[:, None]
        corrected = bits.compute_outputs(np.where(is_unusable, 0, measure_error_rates(calibration)))
        corrected[bits.find_failed_rows()] = np.nan
        return corrected


_READOUT_MITIGATOR = ReadoutMitigator()
_REGISTRY: dict[str, Mitigator] = {}


def register_mitigator(mitigator: Mitigator) -> None:
    """Make `mitigator` available to `SubmissionRequest.extra_mitigators`.

    Raises:
        InputError: Its name or one of its PUB names is already in use.
    """
    if mitigator.name in (_READOUT_MITIGATOR.name, *_REGISTRY):
        raise InputError(f"Mitigator {mitigator.name!r} is already registered. Use another name.")
    names = [*_RESERVED_NAMES, *list_pub_names(_REGISTRY), *mitigator.pub_names]
    if len(set(names)) < len(names):
        raise InputError(f"pub_names {mitigator.pub_names} repeats a name in use. Rename the PUB.")
    _REGISTRY[mitigator.name] = mitigator


def get_mitigators(extra_names: Iterable[str]) -> list[Mitigator]:
    """Return readout correction, followed by the registered mitigators in `extra_names`.

    Raises:
        InputError: A name is not registered.
    """
    try:
        return [_READOUT_MITIGATOR, *(_REGISTRY[name] for name in extra_names)]
    except KeyError as error:
        raise InputError(f"Unknown mitigator {error}. Call register_mitigator first.") from None


def list_pub_names(extra_names: Iterable[str]) -> list[str]:
    """Return the names of the PUBs of a job with these extra mitigators, in execution order."""
    mitigators = get_mitigators(extra_names)
    return [LAYER_PUB, *(name for mitigator in mitigators for name in mitigator.pub_names)]


def build_mitigation_pubs(extra_names: Iterable[str], layout: JobLayout) -> dict[str, Pub]:
    """Return all PUBs of a job except the layer's, by name and in execution order."""
    return {
        name: pub
        for mitigator in get_mitigators(extra_names)
        for name, pub in zip(mitigator.pub_names, mitigator.build_pubs(layout), strict=True)
    }
