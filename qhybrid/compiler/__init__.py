"""Compilation of a Qiskit circuit to the representation that all engines share.

`compile_circuit` lowers a circuit to five kinds of gate. A statevector engine then calls
`partition_circuit` (light cones and the CNOT frame), `tile_subcircuit` for a large state, and
`assemble_program` to get flat arrays, or `fuse_subcircuits` to also merge commuting operations.
This package imports neither torch nor numba.
"""

from qhybrid.compiler.circuit import AmplitudeLoad, Channel, CompiledCircuit, Gate
from qhybrid.compiler.expressions import ExpressionBuilder, ExpressionTable, evaluate_expressions
from qhybrid.compiler.frame import Subcircuit
from qhybrid.compiler.fusion import FusedProgram, WalshSeries, fuse_subcircuits
from qhybrid.compiler.lowering import compile_circuit
from qhybrid.compiler.noise import ChannelLookup, compile_noisy_circuit
from qhybrid.compiler.partition import CircuitPartition, partition_circuit
from qhybrid.compiler.program import KernelProgram, assemble_program
from qhybrid.compiler.tiling import Stage, tile_subcircuit

__all__ = [
    "AmplitudeLoad",
    "Channel",
    "ChannelLookup",
    "CircuitPartition",
    "CompiledCircuit",
    "ExpressionBuilder",
    "ExpressionTable",
    "FusedProgram",
    "Gate",
    "KernelProgram",
    "Stage",
    "Subcircuit",
    "WalshSeries",
    "assemble_program",
    "compile_circuit",
    "compile_noisy_circuit",
    "evaluate_expressions",
    "fuse_subcircuits",
    "partition_circuit",
    "tile_subcircuit",
]
