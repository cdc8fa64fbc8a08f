"""Contract tests for the private APIs of Qiskit, `openqasm3` and `qiskit_qasm3_import`."""

import inspect
import io

import openqasm3
import pytest
from qiskit import QuantumCircuit, qpy
from qiskit.circuit import CircuitInstruction, Parameter
from qiskit.circuit.library import RXGate
from qiskit.primitives import BackendEstimatorV2, BackendSamplerV2, StatevectorEstimator
from qiskit.providers.basic_provider import BasicSimulator
from qiskit.quantum_info import Operator
from qiskit_qasm3_import.converter import ConvertVisitor

from qhybrid.circuits.openqasm_parser_adapter import _parse_in_sll_mode
from qhybrid.circuits.qasm_importer_adapter import ConstantEvaluator, convert_program
from qhybrid.circuits.qiskit_adapter import (
    append_unchecked,
    get_primitive_backend,
    read_qpy_bit_counts,
)

HEADER = 'OPENQASM 3.0; include "stdgates.inc"; qubit[2 * 1] q;'


def test_append_unchecked_matches_public_append():
    actual, expected, gate = QuantumCircuit(2), QuantumCircuit(2), RXGate(Parameter("x"))
    append_unchecked(actual, CircuitInstruction(gate, [actual.qubits[1]]))
    expected.append(gate, [1])
    assert (actual, actual.parameters) == (expected, expected.parameters)


@pytest.mark.parametrize("version", range(13, qpy.QPY_VERSION + 1))
def test_qpy_headers_contain_bit_counts(version):
    qpy.dump(QuantumCircuit(5, 3), file := io.BytesIO(), version=version)
    assert read_qpy_bit_counts(file.getvalue()) == (5, 3)
    assert read_qpy_bit_counts(file.getvalue()[:12]) is None


def test_backend_primitives_expose_their_backend():
    backend = BasicSimulator()
    for primitive_class in (BackendEstimatorV2, BackendSamplerV2):
        assert get_primitive_backend(primitive_class(backend=backend)) is backend
    assert get_primitive_backend(StatevectorEstimator()) is None


def test_sll_parser_matches_reference_parser():
    source = HEADER + (
        "input float x2; ctrl @ inv @ rx(-x2 ** 2 / 3 - -1) q[0], q[1]; bit c; c = measure q[0];"
    )
    assert _parse_in_sll_mode(source) == openqasm3.parse(source)


@pytest.mark.parametrize(
    ("method_name", "parameter_count"),
    [("_resolve_angle", 3), ("_resolve_constant_float", 3), ("_define_gate", 7)],
)
def test_importer_defines_overridden_method(method_name, parameter_count):
    signature = inspect.signature(getattr(ConvertVisitor, method_name))
    assert len(signature.parameters) == parameter_count


def test_importer_binds_arguments_by_position_and_divides_as_floats():
    source = HEADER + "gate g(b, a) p { ry(b) p; rz(a) p; } g(1/2, 2) q[0];"
    expected = QuantumCircuit(2)
    expected.ry(0.5, 0)
    expected.rz(2, 0)
    assert Operator(convert_program(openqasm3.parse(source))) == Operator(expected)


def test_constant_evaluator_resolves_register_size():
    declaration = openqasm3.parse(HEADER).statements[-1]
    assert ConstantEvaluator().evaluate(declaration.size) == 2
