"""Circuit builders, validation and serialization, and the readout of a circuit's final state."""

from qhybrid.circuits.ansatz import (
    angle_embedding,
    brickwork,
    build_layered_ansatz,
    build_reuploading_circuit,
    strongly_entangling,
    without_entanglement,
)
from qhybrid.circuits.design import (
    DECISIONS,
    Design,
    build_filter_embedding,
    build_filter_function,
    load_searched_design,
)
from qhybrid.circuits.function import CircuitFunction
from qhybrid.circuits.readout import Expectations, Probabilities, Readout
from qhybrid.circuits.serialization import read_circuit
from qhybrid.circuits.validation import (
    build_expectation_function,
    build_measurement_function,
    build_probability_function,
)

__all__ = [
    "DECISIONS",
    "CircuitFunction",
    "Design",
    "Expectations",
    "Probabilities",
    "Readout",
    "angle_embedding",
    "brickwork",
    "build_expectation_function",
    "build_filter_embedding",
    "build_filter_function",
    "build_layered_ansatz",
    "build_measurement_function",
    "build_probability_function",
    "build_reuploading_circuit",
    "load_searched_design",
    "read_circuit",
    "strongly_entangling",
    "without_entanglement",
]
