import dataclasses
import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from reference import build_paper_circuit, generate_angle

from qhybrid import InputError
from qhybrid.circuits import build_expectation_function
from qhybrid.compiler import (
    ExpressionBuilder,
    assemble_program,
    compile_circuit,
    compile_noisy_circuit,
    evaluate_expressions,
    partition_circuit,
)
from qhybrid.engines import get_engine_factory
from qhybrid.engines.density_matrix import DensityMatrix


def test_compiling_and_noisy_sampling_import_neither_torch_nor_numba():
    code = """
import sys
import qhybrid.engines.density_matrix
from qhybrid import circuits, compiler

circuit = circuits.strongly_entangling(3, 2)
function = circuits.build_expectation_function(circuit, [], circuit.parameters)
compiled = compiler.compile_circuit(function)
compiler.assemble_program(compiler.partition_circuit(compiled, 64).subcircuits)
print(sorted({"torch", "numba", "qiskit"} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "['qiskit']\n"


def test_compiled_circuit_and_program_are_immutable_after_pickling():
    circuit = compile_circuit(build_expectation_function(*build_paper_circuit(3, 2)))
    node_count = len(circuit.expressions.nodes)
    program = assemble_program(partition_circuit(circuit, 64).subcircuits)
    assert len(circuit.expressions.nodes) == node_count
    assert program.subcircuits["row_count"].tolist() == [8]
    with pytest.raises(dataclasses.FrozenInstanceError):
        circuit.instructions = ()
    for container in (circuit.expressions, program):
        arrays = *container, *pickle.loads(pickle.dumps(container))
        assert not any(array.flags.writeable for array in arrays)


@settings(max_examples=25)
@given(st.integers(0, 2**32))
def test_expression_values_match_qiskit(seed):
    rng, parameters = np.random.default_rng(seed), list(ParameterVector("p", 3))
    base = generate_angle(rng, parameters) + parameters[0].exp()
    bounded, positive = base.sin() / 2, base * base + 1
    expressions = [bounded.arcsin(), bounded.arccos(), bounded.tan(), base.arctan(), base.cos()]
    expressions += [positive.log(), abs(base) - 1, base.sign(), 2**bounded, 1 / positive, base**3]
    builder, values = ExpressionBuilder(3, 0, parameters), rng.normal(size=(2, 3))
    slots = [builder.add_expression(expression) for expression in expressions]
    expected = [
        [
            float(expression.bind_all(dict(zip(parameters, row, strict=True))))
            for expression in expressions
        ]
        for row in values.tolist()
    ]
    actual = evaluate_expressions(builder.build_table(), slots, values)
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-12)


def compile_damped_x(damping_rate, readout_error_rate):
    """Return a circuit with X and then amplitude damping, as one channel."""
    circuit = QuantumCircuit(1, 1)
    circuit.rz(Parameter("angle"), 0)
    circuit.x(0)
    circuit.measure(0, 0)
    coherence = np.sqrt(1 - damping_rate)
    damping = np.diag([1, coherence, coherence, 1 - damping_rate])
    damping[3, 0] = damping_rate
    matrix = damping @ np.diag([1, 1, -1, -1])
    return compile_noisy_circuit(circuit, lambda name, qubits: matrix, {0: readout_error_rate})


def test_density_matrix_applies_channels_and_readout_errors():
    distribution = DensityMatrix(compile_damped_x(0.3, 0.1)).compute_distributions(np.ones((1, 1)))
    np.testing.assert_allclose(distribution, [[0.34, 0.66]], atol=1e-6)


@pytest.mark.parametrize("backend", ["numba", "aer"])
def test_statevector_engines_reject_noise(backend):
    noiseless = compile_circuit(build_expectation_function(*build_paper_circuit(2, 1)))
    with_readout_errors = dataclasses.replace(
        noiseless, readout_channels=compile_damped_x(0, 0.1).readout_channels
    )
    for circuit in (compile_damped_x(0.3, 0), with_readout_errors):
        with pytest.raises(InputError, match=f"The {backend} engine cannot apply"):
            get_engine_factory(backend)(circuit)
