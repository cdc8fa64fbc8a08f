import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import SparsePauliOp
from qiskit_ibm_runtime.fake_provider import FakeFez, FakeMiami
from qiskit_ibm_runtime.utils.utils import is_isa_circuit
from reference import build_paper_circuit, compute_statevector_outputs
from scipy.stats import binomtest

from qhybrid import InputError, QhybridError, QuantumLayer, collect, submit
from qhybrid.circuits import build_probability_function
from qhybrid.utils.statistics import compute_wilson_interval

WEIGHTS = np.linspace(0.1, 2.5, 9)
INPUTS = torch.tensor(np.random.default_rng(0).uniform(-3, 3, (2, 2, 3)))
PAULIS = [
    *map(SparsePauliOp, ("IIX", "IYI", "ZZI", "ZZZ")),
    SparsePauliOp(["XIY", "IZI", "III"], [0.5, -0.5, 2]),
]


def build_pauli_layer():
    return QuantumLayer(*build_paper_circuit(3, 1), PAULIS, WEIGHTS)


def compute_exact_outputs(observables):
    circuit, input_parameters, weight_parameters = build_paper_circuit(3, 1)
    rows = INPUTS.reshape(-1, 3).numpy()
    outputs = [
        compute_statevector_outputs(
            circuit, input_parameters + weight_parameters, [*row, *WEIGHTS], observables
        )
        for row in rows
    ]
    return np.reshape(outputs, (2, 2, -1))


@pytest.mark.parametrize(("backend_class", "seconds"), [(FakeFez, 60), (FakeMiami, 500)])
def test_submitted_pauli_sums_match_layer_outputs(ibm, tmp_path, backend_class, seconds):
    backend = backend_class().name.replace("fake", "ibm")
    options = {"backend": backend, "out": tmp_path, "shots": 4096, "max_qpu_seconds": seconds}
    options["pack"] = False
    initial_outcome = submit(build_pauli_layer(), INPUTS, **options)
    with pytest.raises(QhybridError, match="0 of 4 samples"):
        _ = initial_outcome.outputs
    assert (
        submit(build_pauli_layer(), INPUTS.numpy(), **options).jobs
        == initial_outcome.jobs
        == ["job0"]
    )

    outcome, [job] = collect(tmp_path), ibm.jobs
    assert (outcome.outputs.shape, outcome.outputs.dtype) == ((2, 2, 5), torch.float64)
    np.testing.assert_allclose(outcome.outputs, compute_exact_outputs(PAULIS), atol=0.08)
    np.testing.assert_allclose(
        outcome.result.exact, compute_exact_outputs(PAULIS).reshape(4, 5), atol=1e-6
    )
    assert abs(outcome.result.raw - outcome.result.exact).max() > 0.12
    assert [is_isa_circuit(item.circuit, backend_class().target) for item in job.program.items] == [
        "",
        "",
    ]
    # The charge covers three bases for each of four inputs, and two calibration sets.
    assert [item.shape for item in job.program.items] == [(12,), (2,)]
    delay = backend_class().configuration().default_rep_delay
    assert 1 < (job.full_charge - 1.7) / (14 * 4096 * delay) < 1.05
    assert outcome.estimated_qpu_seconds == pytest.approx(job.full_charge + 0.5, abs=0.6)


@pytest.mark.parametrize("backend", ["ibm_fez", "fake_fez"])
def test_submitted_parity_probabilities_match_exact_values(ibm, tmp_path, backend):
    function = build_probability_function(
        *build_paper_circuit(3, 1), lambda outcome: outcome.bit_count() % 2, [2]
    )
    layer = QuantumLayer(function, initial_weights=WEIGHTS)
    outputs = submit(layer, INPUTS, backend=backend, out=tmp_path, shots=4096, wait=True).outputs
    even = (1 + compute_exact_outputs([SparsePauliOp("ZZZ")])) / 2
    np.testing.assert_allclose(outputs, np.concatenate([even, 1 - even], -1), atol=0.04)
    assert len(ibm.jobs) == (backend == "ibm_fez")


@pytest.mark.parametrize("backend", ["ibm_manila", "fake_manila"])
def test_layer_without_inputs_is_submitted(ibm, tmp_path, backend):
    weight_parameters, circuit = ParameterVector("w", 1), QuantumCircuit(2)
    circuit.ry(weight_parameters[0], 1)
    layer = QuantumLayer(circuit, None, weight_parameters, initial_weights=[2.5])
    outputs = submit(layer, backend=backend, out=tmp_path, wait=True).outputs
    torch.testing.assert_close(outputs, layer().detach(), atol=0.1, rtol=0)


def test_different_weights_inputs_or_gates_create_different_submissions(no_account, tmp_path):
    def get_submission_name(layer, inputs=INPUTS):
        outcome = submit(layer, inputs, backend="fake_manila", out=tmp_path, shots=256)
        assert torch.equal(collect(tmp_path).outputs, outcome.outputs)
        return outcome.build_summary()["submission"]

    circuit, input_parameters, weight_parameters = build_paper_circuit(3, 1)
    names = [
        get_submission_name(build_pauli_layer()),
        get_submission_name(build_pauli_layer(), INPUTS + 0.01),
        get_submission_name(
            QuantumLayer(circuit, input_parameters, weight_parameters, PAULIS, WEIGHTS + 0.01)
        ),
        get_submission_name(
            QuantumLayer(circuit, input_parameters[::-1], weight_parameters, PAULIS, WEIGHTS)
        ),
        get_submission_name(
            QuantumLayer(circuit, input_parameters, weight_parameters, PAULIS[::-1], WEIGHTS)
        ),
    ]
    assert len(set(names)) == 5
    assert get_submission_name(build_pauli_layer()) == names[0]


def test_invalid_layers_and_inputs_are_rejected_before_job_creation(ibm, tmp_path):
    for layer, inputs, message in (
        (build_pauli_layer(), torch.ones(2, 4), r"shape \(..., 3\)"),
        (build_pauli_layer(), torch.ones(0, 3), r"shape \(..., 3\)"),
        (build_pauli_layer(), INPUTS * torch.nan, "not a finite number"),
        (torch.nn.Linear(3, 3), INPUTS, "Expected a QuantumLayer"),
    ):
        with pytest.raises(InputError, match=message):
            submit(layer, inputs, backend="ibm_manila", out=tmp_path)
    assert ibm.jobs == []


@pytest.mark.parametrize(("correct_count", "total_count"), [(0, 5), (97, 100), (30, 30)])
def test_wilson_interval_matches_scipy(correct_count, total_count):
    expected = binomtest(correct_count, total_count).proportion_ci(method="wilson")
    assert compute_wilson_interval(correct_count / total_count, total_count) == pytest.approx(
        expected, abs=1e-12
    )
