"""The Triton engine against Statevector and finite differences.

These tests run on a GPU if there is one. Otherwise `test_triton.py` runs them in a separate
process, because TRITON_INTERPRET must be set before Triton is imported.
"""

import os

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import SparsePauliOp, Statevector
from qiskit_machine_learning.circuit.library import raw_feature_vector
from reference import (
    assert_matches_reference,
    assert_matches_statevector,
    build_paper_circuit,
    build_z_observables,
    generate_circuit,
    generate_observables,
)

from qhybrid import InputError, QuantumLayer

IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
if not (IS_INTERPRETED or torch.cuda.is_available()):
    pytest.skip("Needs a GPU, or TRITON_INTERPRET=1.", allow_module_level=True)

from qhybrid.engines.cuda.engine import TritonEngine  # noqa: E402

DEVICE = "cpu" if IS_INTERPRETED else "cuda"
SEED_COUNT = 2 if IS_INTERPRETED else 40
requires_gpu = pytest.mark.skipif(IS_INTERPRETED, reason="Needs a GPU.")
parametrize_dtypes = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


class DeviceLayer(QuantumLayer):
    """Takes and returns CPU tensors, as the reference does, and computes on `DEVICE`."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, backend="triton", **options)

    def forward(self, inputs):
        return super().forward(inputs.to(DEVICE)).cpu()


def assert_random_circuit_matches(seed, qubit_count, gate_count, dtype):
    rng = np.random.default_rng(seed)
    circuit, x, w = generate_circuit(rng, qubit_count, gate_count)
    observables = generate_observables(rng, qubit_count) if seed % 3 else None
    layer = DeviceLayer(circuit, x, w, observables, probabilities=observables is None)
    sample_count = 1 if IS_INTERPRETED else 2
    assert_matches_statevector(
        layer, circuit, observables, sample_count=sample_count, seed=seed, dtype=dtype
    )


def run_forward_backward(layer, inputs):
    outputs = layer(inputs)
    loss = (outputs * outputs).sum()
    return outputs, *torch.autograd.grad(loss, (inputs, layer.weight))


def build_gpu_layer_and_inputs(qubit_count, layer_count, batch_size, **options):
    layer = QuantumLayer(
        *build_paper_circuit(qubit_count, layer_count), backend="triton", **options
    )
    layer = layer.cuda()
    inputs = torch.rand(batch_size, qubit_count, device="cuda", requires_grad=True)
    return layer, inputs


@parametrize_dtypes
@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_random_circuits_match_statevector(seed, dtype):
    seed = 2 * seed + (dtype is torch.float64)
    assert_random_circuit_matches(seed, 1 + (seed + 2) % 14, 6 + seed, dtype)


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_tiled_random_circuits_match_statevector(seed, monkeypatch):
    monkeypatch.setattr(TritonEngine, "max_tile_bits", 5)
    assert_random_circuit_matches(seed, 5 + seed // 3 % 5, 8 + seed, torch.float64)


def test_gate_with_more_controls_than_tile_bits_matches_statevector(monkeypatch):
    monkeypatch.setattr(TritonEngine, "max_tile_bits", 5)
    x, w, circuit = ParameterVector("x", 6), ParameterVector("w", 2), QuantumCircuit(6)
    for qubit in range(6):
        circuit.ry(2 + x[qubit], qubit)
    circuit.mcx([0, 1, 2, 3, 4], 5, ctrl_state=0b11011)
    circuit.mcp(w[0], [1, 2, 3, 4, 5], 0)
    circuit.rx(w[1], 0)
    observables = [SparsePauliOp(["ZIIIIY", "XIIIIZ"], [1, 2])]
    layer = DeviceLayer(circuit, x, w, observables)
    assert_matches_statevector(layer, circuit, observables, sample_count=1)


def test_largest_tile_matches_statevector():
    circuit, x, w = build_paper_circuit(12, 1)
    layer = DeviceLayer(circuit, x, w)
    assert_matches_statevector(
        layer, circuit, build_z_observables(12), sample_count=1, dtype=torch.float32
    )


# The interpreter evaluates both branches of `tl.where`.
@pytest.mark.filterwarnings("ignore:invalid value")
def test_every_expression_function_matches_statevector():
    x, w, circuit = ParameterVector("x", 2), ParameterVector("w", 1), QuantumCircuit(1)
    a, b, c = *x, *w
    angles = [
        a.sin() + b.cos() - c.tan(),
        a.arcsin() + b.arccos() + (-b).arccos() / 2 + (5 * c).arctan(),
        (a.exp() + 1).log() / (2 + b),
        (a - 2) ** 3 + (b + 2) ** c + abs(a - b) * c.sign(),
    ]
    for index, angle in enumerate(angles):
        (circuit.rx, circuit.ry)[index % 2](angle, 0)
    assert_matches_statevector(
        DeviceLayer(circuit, x, w), circuit, build_z_observables(1), sample_count=2
    )


@pytest.mark.parametrize("max_tile_bits", [4, 12])
def test_amplitude_encoding_matches_statevector(max_tile_bits, monkeypatch):
    monkeypatch.setattr(TritonEngine, "max_tile_bits", max_tile_bits)
    embedding, w, ansatz = raw_feature_vector(16), ParameterVector("w", 2), QuantumCircuit(5)
    ansatz.crx(w[0], 0, 4)
    ansatz.cx(4, 1)
    ansatz.ry(w[1], 1)
    circuit = QuantumCircuit(5).compose(embedding, range(4)).compose(ansatz)

    def compute_probabilities(values):
        state = Statevector(np.r_[values[:16], np.zeros(16)] / np.linalg.norm(values[:16]))
        return state.evolve(ansatz.assign_parameters(values[16:])).probabilities()

    layer = DeviceLayer(circuit, embedding.parameters, w, probabilities=True)
    assert_matches_reference(layer, compute_probabilities, sample_count=1)


def test_light_cones_of_wide_circuit_match_cpu_engine(monkeypatch):
    monkeypatch.setattr(TritonEngine, "cone_overhead", 0)
    monkeypatch.setattr(TritonEngine, "max_tile_bits", 4)
    x, w, circuit = ParameterVector("x", 9), ParameterVector("w", 5), QuantumCircuit(60)
    for qubit, angle in enumerate(x):
        circuit.ry(angle, qubit)
    for control, angle in zip([0, 2, 4, 5, 6], w, strict=True):
        circuit.crx(angle, control, control + 1)
    terms = [("Z", [1], 1.0), ("Y", [3], 0.5), ("ZX", [7, 8], 2.0), ("X", [50], 1.0), ("", [], 3.0)]
    observables = [
        SparsePauliOp.from_sparse_list(sparse_list, 60) for sparse_list in (terms, terms[3:4])
    ]
    layer = DeviceLayer(circuit, x, w, observables).double()
    reference = QuantumLayer(circuit, x, w, observables, layer.weight, backend="numba")
    inputs = torch.rand(1, 9, dtype=torch.float64, requires_grad=True)
    torch.testing.assert_close(
        run_forward_backward(layer, inputs), run_forward_backward(reference, inputs)
    )


@pytest.mark.parametrize("save_state, weight_shape", [(True, (6,)), (False, (2, 6))])
def test_chunked_strided_tensors_match_cpu_engine(save_state, weight_shape, monkeypatch):
    monkeypatch.setattr(TritonEngine, "max_gate_bytes", 1)
    runner, reference = (
        QuantumLayer(*build_paper_circuit(2, 1), backend=backend)._handle.runner
        for backend in ("triton", "numba")
    )
    arguments = [torch.rand(*shape, 2)[..., 0] for shape in ((2, 2), weight_shape, (2, 2))]
    device_arguments = [tensor.to(DEVICE) for tensor in arguments]
    outputs, state = runner.forward(*device_arguments[:2], save_state)
    expected = reference.forward(*arguments[:2])[0], *reference.vjp(*arguments)
    actual = outputs, *runner.vjp(*device_arguments, state)
    torch.testing.assert_close(actual, expected, check_device=False)


def test_state_that_exceeds_device_memory_is_rejected():
    layer = DeviceLayer(*build_paper_circuit(45, 2))
    with pytest.raises(InputError, match=r"45 entangled qubits in float32 .* hold at most \d+"):
        layer(torch.zeros(1, 45))


def test_shots_estimate_the_exact_outputs():
    circuit, x, w = build_paper_circuit(2, 1)
    observables = [SparsePauliOp(["ZZ", "XI", "II"], [1, -0.5, 0.25]), SparsePauliOp("IZ")]
    layer = DeviceLayer(circuit, x, w, observables, shots=10**8, seed=1)
    exact = QuantumLayer(circuit, x, w, observables, layer.weight, backend="numba")
    inputs = torch.tensor([[0.4, 1.1]])
    outputs = layer(inputs)
    assert 1e-6 < (outputs - exact(inputs)).abs().max() < 1e-3
    layer.seed = 1
    assert torch.equal(layer(inputs), outputs)


@requires_gpu
@parametrize_dtypes
@pytest.mark.parametrize("qubit_count", [8, 9, 10, 11, 12, 13, 16, 20])
def test_step_matches_the_cpu_engine_and_is_repeatable(qubit_count, dtype):
    layer, inputs = build_gpu_layer_and_inputs(qubit_count, 3, 1 + 2 ** (20 - qubit_count))
    layer, inputs = layer.to(dtype), inputs.to(dtype)
    results = run_forward_backward(layer, inputs)
    assert all(
        torch.equal(*pair)
        for pair in zip(results, run_forward_backward(layer, inputs), strict=True)
    )
    cpu_layer = QuantumLayer(layer.function, initial_weights=layer.weight, backend="numba")
    expected = run_forward_backward(cpu_layer.cpu().double(), inputs.cpu().double())
    for actual, reference in zip(results, expected, strict=True):
        error = (actual.cpu() - reference).norm() / reference.norm()
        assert error < (1e-4 if dtype is torch.float32 else 1e-12)


@requires_gpu
@pytest.mark.parametrize("kind", ["exact", "tiled", "shots", "probabilities", "amplitudes"])
def test_step_does_not_synchronize_and_is_capturable(kind):
    options = {"shots": {"shots": 10**12}, "probabilities": {"probabilities": True}}.get(kind, {})
    layer, inputs = build_gpu_layer_and_inputs(14 if kind == "tiled" else 4, 3, 32, **options)
    if kind == "amplitudes":
        embedding, (ansatz, x, w) = raw_feature_vector(4), build_paper_circuit(2, 1)
        circuit = embedding.compose(ansatz)
        layer = QuantumLayer(circuit, embedding.parameters, x + w, backend="triton").cuda()
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        run_forward_backward(layer, inputs)
        torch.cuda.set_sync_debug_mode("error")
        try:
            run_forward_backward(layer, inputs)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    with torch.cuda.graph(graph, stream=stream):
        results = run_forward_backward(layer, inputs)
    inputs.detach().uniform_()
    graph.replay()
    first_outputs = results[0].clone()
    graph.replay()
    assert torch.equal(results[0], first_outputs) == (kind != "shots")
    torch.testing.assert_close(results, run_forward_backward(layer, inputs), atol=1e-4, rtol=1e-4)


@requires_gpu
@pytest.mark.parametrize("qubit_count, batch_size", [(12, 1024), (20, 8)])
def test_memory_does_not_grow_with_depth(qubit_count, batch_size):
    peak_bytes = []
    for layer_count in (6, 96):
        layer, inputs = build_gpu_layer_and_inputs(qubit_count, layer_count, batch_size)
        run_forward_backward(layer, inputs)
        torch.cuda.reset_peak_memory_stats()
        baseline = torch.cuda.memory_allocated()
        run_forward_backward(layer, inputs)
        peak_bytes.append(torch.cuda.max_memory_allocated() - baseline)
    assert peak_bytes[1] < 1.1 * peak_bytes[0]


@requires_gpu
def test_new_circuit_does_not_recompile_kernels(monkeypatch):
    import triton

    assert_random_circuit_matches(1, 3, 10, torch.float32)
    compilations = []
    monkeypatch.setattr(
        triton.knobs.runtime, "jit_cache_hook", lambda **info: compilations.append(info)
    )
    for seed in range(2, 10):
        assert_random_circuit_matches(seed, 1 + seed % 7, 3 * seed, torch.float32)
    assert not compilations


@requires_gpu
def test_state_with_64_bit_row_indices_matches_analytic_result():
    if torch.cuda.get_device_properties(0).total_memory < 48 << 30:
        pytest.skip("Needs 48 GiB of GPU memory.")
    x, circuit = ParameterVector("x", 31), QuantumCircuit(31)
    for qubit, angle in enumerate(x):
        circuit.rx(angle, qubit)
    observables = [SparsePauliOp("Y" + "Z" * 30)]
    inputs = torch.linspace(0.1, 0.4, 31, device="cuda", requires_grad=True)
    outputs = QuantumLayer(circuit, x, [], observables, backend="triton")(inputs)
    expected = -inputs[30:].sin() * inputs[:30].cos().prod()
    actual, expected = ((y, *torch.autograd.grad(y, inputs)) for y in (outputs, expected))
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-4)
