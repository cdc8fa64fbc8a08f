import numpy as np
import pytest
from qiskit import QuantumCircuit, qasm3
from qiskit.quantum_info import Operator, Statevector

from qhybrid import InputError
from qhybrid.circuits import Design, build_filter_embedding, read_circuit


def generate_design(rng, qubit_count, layer_count):
    return Design.from_choices(
        rng.integers([2, 6, 5], size=(qubit_count * layer_count, 3)), qubit_count
    )


def compute_readout(circuit, values):
    zero_probability, one_probability = Statevector(
        circuit.assign_parameters(values)
    ).probabilities([0])
    return zero_probability - one_probability


def test_untrimmed_circuit_matches_design_cells():
    design = Design.parse("up/rx/h -/cry/ccx up/crz/swap\n-/crx/x -/ry/cx -/rz/h")
    w, x = np.arange(1, 7) / 3, [0.2, 0.9, 2.5]
    expected = QuantumCircuit(3)
    for qubit in range(3):
        expected.h(qubit)
        expected.ry(x[qubit], qubit)
    expected.ry(x[0], 0)
    expected.ry(x[2], 2)
    expected.rx(w[0], 0)
    expected.cry(w[1], 1, 2)
    expected.crz(w[2], 2, 0)
    expected.h(0)
    expected.ccx(1, 2, 0)
    expected.swap(2, 0)
    expected.crx(w[3], 0, 1)
    expected.ry(w[4], 1)
    expected.rz(w[5], 2)
    expected.x(0)
    expected.cx(1, 2)
    expected.h(2)
    assert Operator(design.circuit(trim=False).assign_parameters([*w, *x])) == Operator(expected)


@pytest.mark.parametrize("seed", range(30))
def test_trimmed_circuit_and_light_cone_preserve_readout(seed):
    rng = np.random.default_rng(seed)
    qubit_count, layer_count = int(rng.integers(3, 7)), int(rng.integers(1, 4))
    design = generate_design(rng, qubit_count, layer_count)
    w, x = rng.uniform(0, 6, qubit_count * layer_count), rng.uniform(0, 3, qubit_count)
    cone_circuit = build_filter_embedding(qubit_count).assign_parameters(x)
    for gate, wires, angle in design.find_light_cone():
        angles = [] if angle is None else [(x if gate == "up" else w)[angle]]
        getattr(cone_circuit, "ry" if gate == "up" else gate)(*angles, *wires)

    expected = compute_readout(design.circuit(trim=False), [*w, *x])
    assert compute_readout(design.circuit(), [*w, *x]) == pytest.approx(expected, abs=1e-10)
    assert compute_readout(cone_circuit, []) == pytest.approx(expected, abs=1e-10)


def test_trimming_removes_gates_outside_light_cone():
    design = Design.parse("-/ry/cx -/crx/ccx -/cry/swap -/rz/h -/crz/x")
    assert design.circuit(trim=False).num_nonlocal_gates() == 6
    assert design.circuit().num_nonlocal_gates() == 0
    assert design.find_light_cone() == (("ry", (0,), 0),)


@pytest.mark.parametrize("seed", range(3))
def test_design_round_trips_through_text_and_openqasm(seed, tmp_path):
    rng = np.random.default_rng(seed)
    design = generate_design(rng, 9, 5)
    assert Design.parse(str(design)) == design

    function = design.function()
    (tmp_path / "design.qasm").write_text(qasm3.dumps(function.circuit))
    circuit, inputs, weights = read_circuit(tmp_path / "design.qasm")
    assert (len(inputs), len(weights)) == (9, 45)
    values = rng.uniform(0, 3, 54)
    original_bindings = dict(zip(function.inputs + function.weights, values, strict=True))
    loaded_bindings = dict(zip(inputs + weights, values, strict=True))
    assert compute_readout(circuit, loaded_bindings) == pytest.approx(
        compute_readout(function.circuit, original_bindings), abs=1e-10
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "one width"),
        ("-/rx/h -/rx/h", "3 or more"),
        ("-/rx/h -/rx/h -/rx/h\n-/rx/h", "one width"),
        ("-/rx/h -/rx/h -/rx", "such as up/cry/h; got '-/rx'"),
        ("-/rx/h -/rx/h -/h/h", "one of rx, .*; got 'h'"),
    ],
)
def test_invalid_design_raises_descriptive_error(text, message):
    with pytest.raises(InputError, match=message):
        Design.parse(text)
