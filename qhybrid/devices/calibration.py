"""A device's calibration: qubit relaxation times, and instruction errors and durations."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import rustworkx
from qiskit.circuit import Delay, Parameter
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.transpiler import InstructionProperties, QubitProperties, Target

from qhybrid.errors import QhybridError

# RZ is the only parameterized gate. Fractional gates are excluded, as in IBM's client by default.
_INSTRUCTIONS = ("rz", "sx", "x", "cz", "ecr", "cx", "reset", "measure")
_SECONDS_PER_UNIT = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
# IBM reports an error of 1 for a faulty gate, and a readout error this high cannot be corrected.
_FAULTY_ERROR_RATE = 0.4


@dataclass(frozen=True)
class Qubit:
    """Relaxation times in seconds. None if IBM has not measured one."""

    t1: float | None
    t2: float | None


@dataclass(frozen=True)
class Operation:
    """An instruction on particular qubits: its error rate, and its duration in seconds."""

    name: str
    qubits: tuple[int, ...]
    error: float
    duration: float


@dataclass(frozen=True)
class Device:
    """A device's operational qubits and instructions.

    Attributes:
        name: The backend name.
        calibrated_at: The ISO 8601 time of the calibration.
        repetition_delay: The delay between shots, in seconds.
        max_shots: The maximum shot count, if IBM publishes one.
        dt: The time resolution in seconds, if IBM publishes it.
        qubits: The operational qubits by index.
        operations: The operational instructions.
        qubit_count: The number of qubits, faulty ones included.
        couplers: All coupled qubit pairs, faulty ones included.
        coordinates: The position of each qubit in a diagram, if IBM publishes it.
    """

    name: str
    calibrated_at: str
    repetition_delay: float
    max_shots: int | None
    dt: float | None
    qubits: dict[int, Qubit]
    operations: tuple[Operation, ...]
    qubit_count: int
    couplers: tuple[tuple[int, int], ...] = ()
    coordinates: tuple[tuple[float, float], ...] = ()

    @classmethod
    def from_ibm(cls, name: str, configuration: dict, properties: dict) -> Device:
        """Return the calibration in IBM's `configuration` and `properties` JSON documents."""
        qubits, operations = {}, []
        for index, entries in enumerate(properties["qubits"]):
            values = _parse_values(entries)
            if values.get("operational", True):
                qubits[index] = Qubit(values.get("T1"), values.get("T2"))
                error, duration = values.get("readout_error", 0), values.get("readout_length", 0)
                operations.append(Operation("measure", (index,), error, duration))
        supported_gates = {
            *configuration["basis_gates"],
            *configuration.get("supported_instructions", ()),
        }
        supported_gates &= set(_INSTRUCTIONS) - {"measure"}
        for gate in properties["gates"]:
            values = _parse_values(gate["parameters"])
            if gate["gate"] in supported_gates and values.get("operational", True):
                error, duration = values.get("gate_error", 0), values.get("gate_length", 0)
                operations.append(Operation(gate["gate"], tuple(gate["qubits"]), error, duration))
        faulty_qubits = {
            operation.qubits[0]
            for operation in operations
            if len(operation.qubits) == 1 and operation.error >= _FAULTY_ERROR_RATE
        }
        operational_qubits = qubits.keys() - faulty_qubits
        couplers = {(min(pair), max(pair)) for pair in configuration.get("coupling_map") or ()}
        return cls(
            name=name,
            calibrated_at=str(properties["last_update_date"]).replace(" ", "T"),
            repetition_delay=(configuration.get("default_rep_delay") or 250) * 1e-6,
            max_shots=configuration.get("max_shots"),
            dt=configuration["dt"] * 1e-9 if configuration.get("dt") else None,
            qubits={index: qubits[index] for index in sorted(operational_qubits)},
            operations=tuple(
                operation
                for operation in operations
                if operation.error < _FAULTY_ERROR_RATE
                and operational_qubits >= set(operation.qubits)
            ),
            qubit_count=configuration["n_qubits"],
            couplers=tuple(sorted(couplers)),
            coordinates=tuple(map(tuple, configuration.get("coords") or ())),
        )

    @cached_property
    def _operations_by_key(self) -> dict[tuple[str, tuple[int, ...]], Operation]:
        return {(operation.name, operation.qubits): operation for operation in self.operations}

    def get_operation(self, name: str, qubits: Iterable[int]) -> Operation | None:
        """Return the instruction `name` on `qubits`, or None if it is missing or faulty."""
        return self._operations_by_key.get((name, tuple(qubits)))

    def require_operation(self, name: str, qubits: Sequence[int]) -> Operation:
        """Return the instruction `name` on `qubits`.

        Raises:
            QhybridError: It is missing or faulty.
        """
        if (operation := self.get_operation(name, qubits)) is None:
            raise QhybridError(f"{self.name} has no operational {name} on qubits {list(qubits)}.")
        return operation

    @cached_property
    def connected_qubits(self) -> list[int]:
        """The qubits of the largest connected component of operational qubits and couplers."""
        graph = rustworkx.PyGraph()
        graph.add_nodes_from(range(self.qubit_count))
        for operation in self.operations:
            if len(operation.qubits) == 2:
                graph.add_edge(operation.qubits[0], operation.qubits[1], None)
        components = (
            component & self.qubits.keys() for component in rustworkx.connected_components(graph)
        )
        return max(map(sorted, components), key=len)

    def restrict_to(self, qubits: Iterable[int]) -> Device:
        """Return this calibration for `qubits` only, with unchanged indices and no couplers."""
        selected_qubits = set(qubits)
        return Device(
            self.name,
            self.calibrated_at,
            self.repetition_delay,
            self.max_shots,
            self.dt,
            {index: qubit for index, qubit in self.qubits.items() if index in selected_qubits},
            tuple(
                operation
                for operation in self.operations
                if selected_qubits >= set(operation.qubits)
            ),
            self.qubit_count,
        )

    def build_target(self, qubits: Sequence[int]) -> Target:
        """Return a Qiskit target whose qubit k is the device's `qubits[k]`."""
        indices = {qubit: index for index, qubit in enumerate(qubits)}
        instructions: dict[str, dict] = {}
        for operation in self.operations:
            if all(qubit in indices for qubit in operation.qubits):
                qargs = tuple(indices[qubit] for qubit in operation.qubits)
                properties = InstructionProperties(operation.duration, operation.error)
                instructions.setdefault(operation.name, {})[qargs] = properties
        qubit_properties = [
            QubitProperties(self.qubits[qubit].t1, self.qubits[qubit].t2) for qubit in qubits
        ]
        target = Target(num_qubits=len(qubits), dt=self.dt, qubit_properties=qubit_properties)
        gates = get_standard_gate_name_mapping()
        for name, properties_by_qargs in instructions.items():
            target.add_instruction(gates[name], properties_by_qargs)
        target.add_instruction(
            Delay(Parameter("t")), {(index,): None for index in indices.values()}
        )
        return target


def _parse_values(entries: list[dict]) -> dict[str, Any]:
    """Return the values of IBM's property `entries` by name, with times in seconds."""
    return {
        entry["name"]: entry["value"] * _SECONDS_PER_UNIT.get(entry.get("unit", ""), 1)
        for entry in entries
    }
