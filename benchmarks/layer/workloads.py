"""The circuits to time, as Qiskit circuits and as gate lists for the other simulators.

The gate lists use fused gates (Rot, ZZ) where the Qiskit circuit has their decomposition.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import efficient_su2, zz_feature_map

from qhybrid.circuits import angle_embedding, strongly_entangling

# A name, qubits and angles. "rot" is RZ, RY, RZ. x[i] is input i, for one sample or for all.
Gates = Iterator[tuple[str, list[int], list[Any]]]


def generate_entangling_gates(qubit_count: int, layer_count: int, x: Any, w: Any) -> Gates:
    for qubit in range(qubit_count):
        yield "rx", [qubit], [x[qubit]]
    for layer in range(layer_count):
        for qubit in range(qubit_count):
            first_weight = 3 * (layer * qubit_count + qubit)
            yield "rot", [qubit], [w[first_weight], w[first_weight + 1], w[first_weight + 2]]
        for qubit in range(qubit_count):
            yield "cx", [qubit, (qubit + layer % (qubit_count - 1) + 1) % qubit_count], []


def generate_library_gates(qubit_count: int, layer_count: int, x: Any, w: Any) -> Gates:
    for _ in range(2):
        for qubit in range(qubit_count):
            yield "h", [qubit], []
            yield "rz", [qubit], [2 * x[qubit]]
        for first_qubit, second_qubit in combinations(range(qubit_count), 2):
            yield (
                "rzz",
                [first_qubit, second_qubit],
                [2 * (np.pi - x[first_qubit]) * (np.pi - x[second_qubit])],
            )
    for layer in range(layer_count + 1):
        for qubit in range(qubit_count):
            first_weight = 2 * layer * qubit_count + qubit
            yield "rot", [qubit], [0.0, w[first_weight], w[first_weight + qubit_count]]
        for qubit in reversed(range(qubit_count - 1) if layer < layer_count else []):
            yield "cx", [qubit, qubit + 1], []


def generate_reuploading_gates(qubit_count: int, layer_count: int, x: Any, w: Any) -> Gates:
    rng = np.random.default_rng(qubit_count)
    for layer in range(layer_count):
        first_weight = 2 * layer * qubit_count
        for qubit in range(qubit_count):
            yield f"r{rng.choice(list('xy'))}", [qubit], [x[qubit]]
            yield f"r{rng.choice(list('xyz'))}", [qubit], [w[first_weight + qubit]]
        ring = rng.permutation(qubit_count).tolist()
        for index, pair in enumerate(zip(ring, ring[1:] + ring[:1], strict=True)):
            yield (
                f"cr{rng.choice(list('xyz'))}",
                list(pair),
                [w[first_weight + qubit_count + index]],
            )


def build_reuploading_circuit(qubit_count: int, layer_count: int) -> QuantumCircuit:
    x, w = ParameterVector("x", qubit_count), ParameterVector("w", 2 * layer_count * qubit_count)
    circuit = QuantumCircuit(qubit_count)
    for name, wires, angles in generate_reuploading_gates(qubit_count, layer_count, x, w):
        getattr(circuit, name)(*angles, *wires)
    return circuit


FAMILIES: dict[str, tuple[Callable[..., Gates], Callable[[int, int], QuantumCircuit]]] = {
    "entangling": (
        generate_entangling_gates,
        lambda qubit_count, layer_count: angle_embedding(qubit_count).compose(
            strongly_entangling(qubit_count, layer_count)
        ),
    ),
    "library": (
        generate_library_gates,
        lambda qubit_count, layer_count: zz_feature_map(qubit_count).compose(
            efficient_su2(qubit_count, reps=layer_count)
        ),
    ),
    "re-uploading": (generate_reuploading_gates, build_reuploading_circuit),
}


@dataclass(frozen=True)
class Workload:
    family: str
    qubit_count: int
    layer_count: int
    batch_size: int

    @property
    def name(self) -> str:
        return f"{self.family}-{self.qubit_count}-{self.layer_count}-{self.batch_size}"

    def generate_gates(self, x: Any, w: Any) -> Gates:
        return FAMILIES[self.family][0](self.qubit_count, self.layer_count, x, w)

    def build_circuit(self) -> tuple[QuantumCircuit, list[Any], list[Any]]:
        """Return the circuit, its inputs and its weights."""
        circuit = FAMILIES[self.family][1](self.qubit_count, self.layer_count)
        inputs = [parameter for parameter in circuit.parameters if parameter.name.startswith("x")]
        return (
            circuit,
            inputs,
            [parameter for parameter in circuit.parameters if parameter not in inputs],
        )

    def draw_arrays(self, sample_count: int) -> list[np.ndarray]:
        """Return inputs, weights and output gradients, in float32."""
        rng = np.random.default_rng(0)
        x, output_gradients = rng.uniform(-1, 1, (2, self.batch_size, self.qubit_count))[
            :, :sample_count
        ]
        w = rng.uniform(-np.pi, np.pi, len(self.build_circuit()[2]))
        return [array.astype(np.float32) for array in (np.pi * x, w, output_gradients)]


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("entangling", 8, 6, 64),
        Workload("entangling", 9, 5, 1600),
        Workload("entangling", 12, 6, 64),
        Workload("entangling", 16, 4, 32),
        Workload("entangling", 4, 2, 1),
        Workload("entangling", 4, 2, 64),
        Workload("entangling", 20, 6, 1),
        Workload("entangling", 10, 4, 20),
        Workload("entangling", 14, 4, 8),
        Workload("entangling", 18, 4, 4),
        *(
            Workload(family, qubit_count, 3, 64)
            for family in ("library", "re-uploading")
            for qubit_count in (8, 11, 14)
        ),
    )
}
