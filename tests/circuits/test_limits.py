import pytest
from qiskit import QuantumCircuit, qpy
from qiskit.circuit import AnnotatedOperation, PowerModifier, Qubit
from qiskit.circuit.library import PauliEvolutionGate, QFTGate, TGate
from qiskit.quantum_info import SparseObservable

from qhybrid import InputError, QuantumLayer
from qhybrid.circuits import read_circuit

QASM2_HEADER = 'OPENQASM 2.0; include "qelib1.inc"; '
QASM3_HEADER = 'OPENQASM 3.0; include "stdgates.inc"; input float x0; '
GATE_LIMIT_MESSAGE, BIT_LIMIT_MESSAGE = "limit is 1,000,000", "limit is 10,000"


def define_nested_gates(depth, body="{0} a; {0} a;", signature=""):
    definitions = (f"gate g{k + 1}{signature} a {{ {body.format(f'g{k}')} }}" for k in range(depth))
    return f"gate g0{signature} a {{ x a; }} " + " ".join(definitions)


@pytest.mark.parametrize("header", [QASM2_HEADER, QASM3_HEADER], ids=["2", "3"])
@pytest.mark.parametrize(
    "text, message",
    [
        (define_nested_gates(40) + "qreg q[1]; g40 q[0];", GATE_LIMIT_MESSAGE),
        (define_nested_gates(10) + "qreg q[1000]; g10 q;", GATE_LIMIT_MESSAGE),
        (define_nested_gates(101, "{0} a;") + "qreg q[1];", "deeper than the limit of 100"),
        ("qreg q[10000];" + "h q;" * 101, GATE_LIMIT_MESSAGE),
        ("qreg q[10000];" + "barrier q;" * 101, GATE_LIMIT_MESSAGE),
        ("qreg q[10000]; creg c[10000];" + "measure q -> c;" * 101, GATE_LIMIT_MESSAGE),
        ("qreg q[300000];", "300,000 qubits"),
        ("qreg q[6000]; qreg r[6000];", "12,000 qubits"),
        ("qreg q[1]; creg c[300000];", "300,000 classical bits"),
    ],
    ids=lambda value: value[-24:],
)
def test_oversized_qasm_is_rejected(tmp_path, header, text, message):
    (tmp_path / "a.qasm").write_text(header + text)
    with pytest.raises(InputError, match=message):
        read_circuit(tmp_path / "a.qasm")


@pytest.mark.parametrize(
    "text, message",
    [
        ("qubit[1000 * 1000] q;", BIT_LIMIT_MESSAGE),
        ("x $300000;", BIT_LIMIT_MESSAGE),
        ("qubit[10000] q; let r = q[0:9999];" + "h r[0:9999];" * 101, GATE_LIMIT_MESSAGE),
        ("qubit[2] q; ctrl(500000) @ x q[0], q[1];", GATE_LIMIT_MESSAGE),
        ("qubit[1] q; for int i in [0:1000000000] { x q; }", "loop on line 1"),
        (
            define_nested_gates(25, "{0}(t * sin(t)) a;", "(t)") + "qubit q; g25(x0) q;",
            GATE_LIMIT_MESSAGE,
        ),
        (
            "gate g a, b, c, d, e, f, i, j, k, l { x a; } qubit[10] q; pow(0.5) @ g "
            + ", ".join(f"q[{index}]" for index in range(10))
            + ";",
            GATE_LIMIT_MESSAGE,
        ),
    ],
    ids=lambda value: value[-24:],
)
def test_oversized_qasm3_constructs_are_rejected(tmp_path, text, message):
    (tmp_path / "a.qasm").write_text(QASM3_HEADER + text)
    with pytest.raises(InputError, match=message):
        read_circuit(tmp_path / "a.qasm")


@pytest.mark.parametrize(
    "text",
    [
        QASM2_HEADER + define_nested_gates(4) + "qreg q[2]; g4 q; x q[1]; u0(1000000000) q[0];",
        QASM3_HEADER + define_nested_gates(4) + "qubit[2] q; g4 q; negctrl @ x q[0], q[1];",
    ],
    ids=["2", "3"],
)
def test_small_expansions_are_read(tmp_path, text):
    (tmp_path / "a.qasm").write_text(text.replace("input float x0;", ""))
    assert QuantumLayer(*read_circuit(tmp_path / "a.qasm"))().tolist() == [1, -1]


@pytest.mark.parametrize("version", [13, qpy.QPY_VERSION])
def test_wide_qpy_is_rejected(tmp_path, version):
    with (tmp_path / "a.qpy").open("wb") as file:
        qpy.dump(QuantumCircuit([Qubit() for _ in range(10_001)]), file, version=version)
    with pytest.raises(InputError, match="10,001 qubits"):
        read_circuit(tmp_path / "a.qpy")


@pytest.mark.parametrize(
    "gate",
    [
        QFTGate(2000),
        AnnotatedOperation(TGate(), PowerModifier(10**9)),
        PauliEvolutionGate(SparseObservable("0" * 30)),
    ],
)
def test_qpy_with_an_expanding_gate_is_rejected(tmp_path, gate):
    circuit = QuantumCircuit(gate.num_qubits)
    circuit.append(gate, circuit.qubits)
    with (tmp_path / "a.qpy").open("wb") as file:
        qpy.dump(circuit, file)
    with pytest.raises(InputError, match=GATE_LIMIT_MESSAGE):
        read_circuit(tmp_path / "a.qpy")
