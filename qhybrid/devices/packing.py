"""Running copies of one circuit on several regions of a device, with separate angles."""

from dataclasses import dataclass

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister
from qiskit.circuit import ParameterVector

from qhybrid.devices.cost import find_active_qubits, find_measured_qubits
from qhybrid.devices.measurement import REGISTER_NAME
from qhybrid.devices.regions import find_regions
from qhybrid.devices.routing import TranspiledCircuit


@dataclass(frozen=True)
class Packing:
    """The regions that run a template concurrently.

    A round is one packed parameter set, which holds one of the template's sets per region: set i
    runs on region i mod `len(regions)`. Unused regions of the last round run with zero angles, and
    their bits are discarded.

    Attributes:
        regions: Physical qubits. Entry k of a region replaces the template's k-th lowest active
            qubit.
    """

    regions: tuple[tuple[int, ...], ...]

    @classmethod
    def from_circuit(cls, transpiled: TranspiledCircuit, pack: bool = True) -> Packing:
        """Return the maximum number of regions, or only the transpiler's if `pack` is False."""
        regions = find_regions(transpiled.template, transpiled.device) if pack else []
        return cls(tuple(regions) if len(regions) > 1 else (tuple(transpiled.qubits),))

    def __len__(self) -> int:
        return len(self.regions)

    @property
    def qubits(self) -> list[int]:
        """The sorted physical qubits of all regions."""
        return sorted(qubit for region in self.regions for qubit in region)

    def count_rounds(self, set_count: int) -> int:
        """Return the number of rounds that hold `set_count` parameter sets of the template."""
        return -(-set_count // len(self))

    def select_regions(self, set_count: int) -> Packing:
        """Return the shortest prefix of the regions that needs no extra round for `set_count`."""
        return Packing(self.regions[: -(-set_count // self.count_rounds(set_count))])

    def build_circuit(self, template: QuantumCircuit) -> QuantumCircuit:
        """Return a copy of `template` on each region, with parameters and bits concatenated."""
        parameter_count, bit_count = template.num_parameters, template.num_clbits
        angles = ParameterVector("angle", len(self) * parameter_count)
        packed_circuit = QuantumCircuit(
            QuantumRegister(template.num_qubits, "q"),
            ClassicalRegister(len(self) * bit_count, REGISTER_NAME),
            name=template.name,
        )
        active_qubits = [template.qubits[qubit] for qubit in find_active_qubits(template)]
        for index, region in enumerate(self.regions):
            qubit_map = dict(zip(active_qubits, region, strict=True))
            region_circuit = template.assign_parameters(
                angles[index * parameter_count : (index + 1) * parameter_count]
            )
            for instruction in region_circuit.data:
                if qubits := [
                    qubit_map[qubit] for qubit in instruction.qubits if qubit in qubit_map
                ]:
                    if instruction.name == "barrier":
                        packed_circuit.barrier(qubits)
                    else:
                        bits = [
                            index * bit_count + region_circuit.find_bit(bit).index
                            for bit in instruction.clbits
                        ]
                        packed_circuit.append(instruction.operation, qubits, bits, copy=False)
        return packed_circuit

    def build_region_circuits(self, template: QuantumCircuit) -> list[QuantumCircuit]:
        """Return a separate copy of `template` for each region."""
        return [Packing((region,)).build_circuit(template) for region in self.regions]

    def get_measured_qubits(self, template: QuantumCircuit) -> list[int]:
        """Return the physical qubit of each classical bit of the packed circuit."""
        active_qubits = find_active_qubits(template)
        indices = [active_qubits.index(qubit) for qubit in find_measured_qubits(template)]
        return [region[index] for region in self.regions for index in indices]

    def pack_angles(self, angles: np.ndarray) -> np.ndarray:
        """Return the template's `angles` (sets, parameters) as (rounds, regions × parameters)."""
        round_count = self.count_rounds(len(angles))
        padded = np.pad(angles, ((0, round_count * len(self) - len(angles)), (0, 0)))
        return padded.reshape(round_count, len(self) * angles.shape[1])

    def unpack_bits(self, bits: np.ndarray, set_count: int) -> np.ndarray:
        """Return `bits` (rounds, shots, regions × bits) as (`set_count`, shots, bits)."""
        round_count, shots, _ = bits.shape
        bits_by_region = bits.reshape(round_count, shots, len(self), -1).swapaxes(1, 2)
        return bits_by_region.reshape(round_count * len(self), shots, -1)[:set_count]

    def expand_error_rates(self, error_rates: np.ndarray, set_count: int) -> np.ndarray:
        """Return `error_rates` (regions × bits, 2) for each set, as (`set_count`, bits, 2)."""
        return error_rates.reshape(len(self), -1, 2)[np.arange(set_count) % len(self)]
