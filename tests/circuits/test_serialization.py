import math

import pytest
import torch
from qiskit import QuantumCircuit, qasm3, qpy
from qiskit.circuit import Parameter
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from reference import build_paper_circuit

from qhybrid import InputError, QuantumLayer
from qhybrid.circuits import read_circuit

SOURCE = """OPENQASM 3.0;
include "stdgates.inc";
input float[64] x10;
input float[64] x2;
input float[64] xi;
input float[64] a10;
input float[64] a9;
qubit[1] q;
rx(x10 * a9) q[0];
ry(x2 + xi - a10) q[0];
"""


@pytest.mark.parametrize("name", ["circuit.qasm", "circuit.QPY"])
def test_twelve_inputs_are_read_in_numeric_order(tmp_path, name):
    circuit, x, w = build_paper_circuit(12, 1)
    with (tmp_path / name).open("wb") as file:
        file.write(qasm3.dumps(circuit).encode()) if "qasm" in name else qpy.dump(circuit, file)
    torch.manual_seed(0)
    layer, inputs = QuantumLayer(circuit, x, w), torch.rand(2, 12)
    loaded = QuantumLayer(*read_circuit(tmp_path / name), initial_weights=layer.weight)
    torch.testing.assert_close(loaded(inputs), layer(inputs))


@pytest.mark.parametrize("encoding, newline", [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_scalar_parameters_are_classified_and_sorted_by_name(tmp_path, encoding, newline):
    (tmp_path / "a.qasm").write_text(SOURCE, encoding, newline=newline)
    _, inputs, weights = read_circuit(tmp_path / "a.qasm")
    assert [parameter.name for parameter in inputs] == ["x2", "x10"]
    assert [parameter.name for parameter in weights] == ["a9", "a10", "xi"]


@pytest.mark.parametrize(
    "text, angle",
    [
        ("gate g(theta, phi, unused) p { ry(theta) p; rz(phi) p; } g(x0, 1.3, 2) q[0];", 0.4),
        ("rx(1/2 * x0 + 3/2) q[0];", 1.7),
        ("rx(-sin(x0) ** 2 + sqrt(4) * arctan(1)) q[0];", math.pi / 2 - math.sin(0.4) ** 2),
        ("pow(1/2) @ x q[0]; rx(x0) q[0];", math.pi / 2 + 0.4),
    ],
)
def test_angle_expressions_are_evaluated_correctly(tmp_path, text, angle):
    header = 'OPENQASM 3.0; include "stdgates.inc"; input float x0; qubit[1] q;'
    (tmp_path / "a.qasm").write_text(header + text)
    output = QuantumLayer(*read_circuit(tmp_path / "a.qasm"))(torch.tensor([0.4]))
    assert output.item() == pytest.approx(math.cos(angle), abs=1e-6)


def test_composite_gates_exported_by_qiskit_round_trip(tmp_path):
    features, ansatz = zz_feature_map(4), real_amplitudes(4, reps=2, parameter_prefix="w")
    circuit = QuantumCircuit(4)
    for subcircuit in (features, ansatz):
        circuit.append(subcircuit.to_gate(), range(4))
    (tmp_path / "a.qasm").write_text(qasm3.dumps(circuit))
    layer, inputs = QuantumLayer(circuit, features.parameters, ansatz.parameters), torch.rand(2, 4)
    loaded = QuantumLayer(*read_circuit(tmp_path / "a.qasm"), initial_weights=layer.weight)
    torch.testing.assert_close(loaded(inputs), layer(inputs))


@pytest.mark.parametrize(
    "text",
    [
        'OPENQASM 3.0; include "stdgates.inc"; bit[1] c; x $7; z $3; c[0] = measure $7;',
        'OPENQASM 2.0; include "qelib1.inc"; qreg q[2]; x q[1];',
    ],
)
def test_physical_qubits_and_openqasm2_are_supported(tmp_path, text):
    (tmp_path / "a.qasm").write_text(text)
    assert QuantumLayer(*read_circuit(tmp_path / "a.qasm"))().tolist() == [1, -1]


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("a.qasm", None, "No such file"),
        ("a.txt", b"", r"\.qasm or \.qpy"),
        ("a.qasm", SOURCE.replace("a9) q[0];", "a9) q[0]").encode(), "before line 10, at `ry`"),
        ("a.qasm", b"", "empty"),
        ("a.qasm", SOURCE.replace("rx(", "rx?(").encode(), "token recognition"),
        ("a.qasm", SOURCE.replace("3.0", "4.0").encode(), "unsupported version"),
        ("a.qasm", (SOURCE + "for int i in [0:1] { x q[i]; }").encode(), "loop on line 11"),
        ("a.qasm", SOURCE.replace("ry(", "yr(").encode(), "'yr' is not defined"),
        ("a.qasm", SOURCE.encode("utf-16"), "UTF-8"),
        ("a.qasm", b"OPENQASM 3.0;", "no qubits"),
        ("a.qpy", b"QISKIT", "Cannot read"),
        ("a.qpy", b"QISKIT\x0c" + bytes(40), "got 12. If you trust it"),
        ("a.qpy", b"QISKIT\xf0" + bytes(40), "got 240. Upgrade Qiskit"),
    ],
)
def test_invalid_file_raises_input_error_without_printing(tmp_path, capfd, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_circuit(tmp_path / name)
    assert capfd.readouterr() == ("", "")


def test_openqasm2_gate_definition_overrides_qiskit_gate(tmp_path):
    text = """OPENQASM 2.0; include "qelib1.inc"; // no gate swap here
    gate rxx(t) a, b { rx(2 * t) a; } qreg q[2]; rxx(0.6) q[0], q[1]; swap q[0], q[1];"""
    (tmp_path / "a.qasm").write_text(text)
    outputs = QuantumLayer(*read_circuit(tmp_path / "a.qasm"))()
    assert outputs.tolist() == pytest.approx([1, math.cos(1.2)], abs=1e-6)


def test_definitions_of_standard_gates_are_not_expanded(tmp_path):
    """A submission key hashes the gates, so expanding them would resubmit a finished job."""
    circuit = QuantumCircuit(2)
    circuit.rzz(2 * Parameter("x0"), 0, 1)
    circuit.ecr(1, 0)
    (tmp_path / "a.qasm").write_text(qasm3.dumps(circuit))
    layer = QuantumLayer(*read_circuit(tmp_path / "a.qasm"))
    assert [item.name for item in layer.function.circuit.data] == ["rzz", "ecr"]
