"""HQCC's filter designs: three decisions for each qubit in each layer, and their circuits."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import compress
from typing import NamedTuple, Self

from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit.quantum_info import SparsePauliOp

from qhybrid.circuits.function import CircuitFunction
from qhybrid.circuits.light_cone import LightConeTracker
from qhybrid.circuits.validation import build_expectation_function
from qhybrid.errors import InputError

READOUT_QUBIT = 0
"""A filter's output is Z on this qubit, which the last gates of a layer act on."""

UPLOADS = ("-", "up")
ROTATIONS = ("rx", "ry", "rz", "crx", "cry", "crz")
FIXED_GATES = ("h", "x", "cx", "swap", "ccx")
DECISIONS = (UPLOADS, ROTATIONS, FIXED_GATES)
"""The options for each of a cell's three decisions."""

# The Pauli that each gate commutes with on each of its qubits; "?" where there is none.
_COMMUTING_AXES = {
    **{"rx": "X", "ry": "Y", "rz": "Z", "crx": "ZX", "cry": "ZY", "crz": "ZZ"},
    **{"h": "?", "x": "X", "cx": "ZX", "swap": "??", "ccx": "ZZX", "up": "Y"},
}


class DesignCell(NamedTuple):
    """One qubit's gates in one layer, from `UPLOADS`, `ROTATIONS` and `FIXED_GATES`."""

    upload: str
    rotation: str
    fixed: str


class DesignGate(NamedTuple):
    """A gate, with controls first. `angle` is an input index for an upload, else a weight index."""

    gate: str
    qubits: tuple[int, ...]
    angle: int | None


def build_filter_embedding(qubit_count: int) -> QuantumCircuit:
    """Return a circuit that applies H and then RY(x[i]) to qubit i, with angles in radians."""
    circuit = QuantumCircuit(qubit_count, name="filter_embedding")
    for qubit, angle in enumerate(ParameterVector("x", qubit_count)):
        circuit.h(qubit)
        circuit.ry(angle, qubit)
    return circuit


def build_filter_function(
    circuit: QuantumCircuit, inputs: Iterable[Parameter], weights: Iterable[Parameter]
) -> CircuitFunction:
    """Return `circuit` as a filter: a function whose only output is Z on `READOUT_QUBIT`.

    Raises:
        InputError: If `inputs` and `weights` do not list each of the circuit's parameters once.
    """
    observable = SparsePauliOp.from_sparse_list([("Z", [READOUT_QUBIT], 1)], circuit.num_qubits)
    return build_expectation_function(circuit, inputs, weights, observable)


@dataclass(frozen=True)
class Design:
    """The architecture of a quantum filter. `layers[l][i]` is the cell of qubit i in layer l.

    A layer applies its input uploads, then each qubit's rotation, and then each qubit's fixed gate.
    A multi-qubit gate acts on its cell's qubit and the following qubits, modulo the qubit count.
    Its last qubit is the target.

    Raises:
        InputError: If the layers differ in width or have fewer than 3 qubits, or a gate is unknown.
    """

    layers: tuple[tuple[DesignCell, ...], ...]

    def __post_init__(self) -> None:
        widths = sorted({len(layer) for layer in self.layers})
        if len(widths) != 1 or widths[0] < 3:
            raise InputError(
                f"Expected a design whose layers have one width, of 3 or more; got {widths}."
            )
        for layer in self.layers:
            for cell in layer:
                for choice, choices in zip(cell, DECISIONS, strict=True):
                    if choice not in choices:
                        raise InputError(
                            f"Expected one of {', '.join(choices)} in a design; got {choice!r}."
                        )

    @classmethod
    def from_choices(cls, choices: Iterable[Sequence[int]], qubit_count: int) -> Self:
        """Return the design for `choices` (cells, 3): layer-major indices into `DECISIONS`."""
        cells = [
            DesignCell(UPLOADS[upload], ROTATIONS[rotation], FIXED_GATES[fixed])
            for upload, rotation, fixed in choices
        ]
        return cls(
            tuple(tuple(cells[i : i + qubit_count]) for i in range(0, len(cells), qubit_count))
        )

    @classmethod
    def parse(cls, text: str) -> Self:
        """Return the design whose `str` is `text`: a line per layer, of cells like `up/cry/h`.

        Raises:
            InputError: If `text` is not a valid design.
        """
        rows = [[cell.split("/") for cell in line.split()] for line in text.strip().splitlines()]
        for row in rows:
            for cell in row:
                if len(cell) != len(DECISIONS):
                    raise InputError(f"Expected a cell such as up/cry/h; got {'/'.join(cell)!r}.")
        return cls(tuple(tuple(DesignCell(*cell) for cell in row) for row in rows))

    def __str__(self) -> str:
        return "\n".join(" ".join("/".join(cell) for cell in layer) for layer in self.layers)

    @property
    def qubit_count(self) -> int:
        """The number of qubits, which is also the number of inputs."""
        return len(self.layers[0])

    def list_gates(self) -> list[DesignGate]:
        """Return every gate after the embedding, in circuit order."""

        def build_gate(gate: str, first_qubit: int, angle: int | None) -> DesignGate:
            gate_qubits = tuple(
                (first_qubit + k) % self.qubit_count for k in range(len(_COMMUTING_AXES[gate]))
            )
            return DesignGate(gate, gate_qubits, angle)

        gates = []
        for layer_index, layer in enumerate(self.layers):
            cells, offset = list(enumerate(layer)), layer_index * self.qubit_count
            gates += [build_gate("up", i, i) for i, cell in cells if cell.upload == "up"]
            gates += [build_gate(cell.rotation, i, offset + i) for i, cell in cells]
            gates += [build_gate(cell.fixed, i, None) for i, cell in cells]
        return gates

    def find_light_cone(self) -> tuple[DesignGate, ...]:
        """Return the gates that affect the readout. Designs with equal cones are equivalent."""
        gates = self.list_gates()
        return tuple(compress(gates, _mark_light_cone(gates)))

    def circuit(self, *, trim: bool = True) -> QuantumCircuit:
        """Build the embedding and the layers.

        Args:
            trim: Omit the gates that cannot affect the readout. Of such a rotation, only the
                control is omitted, so that the circuit still contains every weight.

        Returns:
            A circuit with an input `x` for each qubit and a weight `w` for each cell, in radians.
        """
        circuit = build_filter_embedding(self.qubit_count)
        circuit.name = "filter"
        inputs = list(circuit.parameters)
        weights = ParameterVector("w", self.qubit_count * len(self.layers))
        gates = self.list_gates()
        for (gate, qubits, angle), is_in_cone in zip(gates, _mark_light_cone(gates), strict=True):
            angles = [] if angle is None else [inputs[angle] if gate == "up" else weights[angle]]
            if is_in_cone or not trim:
                getattr(circuit, "ry" if gate == "up" else gate)(*angles, *qubits)
            elif gate in ROTATIONS:
                getattr(circuit, gate.removeprefix("c"))(*angles, qubits[-1])
        return circuit

    def function(self) -> CircuitFunction:
        """Return the trimmed circuit as a filter function, for `QuantumLayer`."""
        circuit = self.circuit()
        parameters = list(circuit.parameters)  # Sorted by name, then by index.
        return build_filter_function(
            circuit, parameters[-self.qubit_count :], parameters[: -self.qubit_count]
        )


def load_searched_design() -> Design:
    """Return HQCC's default design, of 9 qubits and 5 layers, from a search on Fashion-MNIST."""
    return Design.parse(files(__package__).joinpath("searched.txt").read_text(encoding="utf-8"))


def _mark_light_cone(gates: Sequence[DesignGate]) -> list[bool]:
    """Return, for each of `list_gates`, whether it is in the light cone of the readout."""
    tracker = LightConeTracker([{READOUT_QUBIT: "Z"}])
    masks = [
        tracker.visit_swap(*qubits)
        if gate == "swap"
        else tracker.visit_operation(dict(zip(qubits, _COMMUTING_AXES[gate], strict=True)))
        for gate, qubits, _ in reversed(gates)
    ]
    return [bool(mask) for mask in reversed(masks)]
