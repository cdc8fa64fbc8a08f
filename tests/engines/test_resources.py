"""The engines' thread safety, fork safety and memory use."""

import copy
import multiprocessing
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from reference import build_paper_circuit

from qhybrid import QuantumLayer
from qhybrid.engines.cpu import batched, tiled
from qhybrid.engines.cpu.kernels import threads
from qhybrid.errors import InputError


def run_forward_backward(layer, inputs):
    inputs = inputs.clone().requires_grad_()
    outputs = layer(inputs)
    return outputs.detach(), *torch.autograd.grad(outputs.square().sum(), (inputs, layer.weight))


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.fixture(params=[(8, 1100), (14, 2)], ids=["batched", "tiled"])
def layer_and_inputs(request):
    qubit_count, batch_size = request.param
    torch.manual_seed(0)
    return QuantumLayer(*build_paper_circuit(qubit_count, 3)), torch.rand(batch_size, qubit_count)


@pytest.fixture
def set_thread_count():
    previous_count = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(previous_count)


def test_results_do_not_depend_on_thread_count(layer_and_inputs, set_thread_count, monkeypatch):
    set_thread_count(1)
    expected = run_forward_backward(*layer_and_inputs)
    set_thread_count(3)
    assert_identical(run_forward_backward(*layer_and_inputs), expected)
    monkeypatch.setattr(threads, "_find_openmp_address", lambda: 0)
    monkeypatch.setattr(threads, "_MIN_POOL_VISITS", 0)
    assert_identical(run_forward_backward(*layer_and_inputs), expected)


def test_recomputed_states_give_the_same_gradients(layer_and_inputs, monkeypatch):
    expected = run_forward_backward(*layer_and_inputs)
    monkeypatch.setattr(batched, "MAX_SAVED_BYTES", 0)
    monkeypatch.setattr(tiled, "MAX_SAVED_BYTES", 0)
    assert_identical(run_forward_backward(*layer_and_inputs), expected)


@pytest.mark.parametrize("backend", ["numba", "aer"])
def test_concurrent_calls_to_one_layer_match_serial_calls(backend):
    layer = QuantumLayer(*build_paper_circuit(7, 2), backend=backend)
    batches = torch.rand(8, 70, 7, generator=torch.Generator().manual_seed(0))
    with ThreadPoolExecutor(2) as pool:
        actual = list(pool.map(lambda batch: run_forward_backward(layer, batch), batches))
    assert_identical(actual, [run_forward_backward(layer, batch) for batch in batches])


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.parametrize("backend", ["numba", "aer"])
def test_outputs_in_forked_data_loader_worker_match_parent_process(backend):
    layer = QuantumLayer(*build_paper_circuit(8, 2), backend=backend).requires_grad_(False)
    batches = torch.rand(3, 64, 8, generator=torch.Generator().manual_seed(0))
    expected = [layer(batch) for batch in batches]
    loader = torch.utils.data.DataLoader(
        batches, None, num_workers=1, collate_fn=layer, timeout=60, multiprocessing_context="fork"
    )
    assert_identical(list(loader), expected)


def measure_peak_bytes(layer_count, batch_size):
    layer = QuantumLayer(*build_paper_circuit(12, layer_count))
    run_forward_backward(layer, torch.ones(64, 12))
    tracemalloc.start()
    run_forward_backward(layer, torch.ones(batch_size, 12))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes


def test_memory_grows_with_neither_depth_nor_batch():
    state_bytes = 8 * 2**12
    assert measure_peak_bytes(30, 64) < measure_peak_bytes(3, 64) + 4 * state_bytes
    assert measure_peak_bytes(3, 4000) < 32 * state_bytes


@pytest.mark.parametrize("copy_layer", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copied_layer_reads_its_own_tables(copy_layer):
    original, inputs = QuantumLayer(*build_paper_circuit(5, 2)), torch.rand(3, 5)
    expected = run_forward_backward(original, inputs)
    layers = original, copy_layer(original)
    assert_identical(run_forward_backward(layers[1], inputs), expected)
    drivers = (layer._handle.runner._engine._batched_driver for layer in layers)
    first, second = (driver.directory.entries for driver in drivers)
    assert (first[:, 0] != second[:, 0]).all()


@pytest.mark.parametrize(
    "create_view",
    [
        lambda x: torch.stack([x, x + 1], dim=-1)[..., 0],
        lambda x: torch.stack([x + 1, x])[1],
        lambda x: torch._neg_view(-x),
    ],
    ids=["strided", "offset", "negated"],
)
def test_views_give_the_results_of_contiguous_tensors(create_view):
    layer = QuantumLayer(*build_paper_circuit(3, 2))
    runner, tensors = layer._handle.runner, (torch.rand(5, 3), layer.weight, torch.rand(5, 3))
    views = [create_view(tensor) for tensor in tensors]
    assert_identical(runner.forward(*views[:2]), runner.forward(*tensors[:2]))
    assert_identical(runner.vjp(*views), runner.vjp(*tensors))


def test_weights_replaced_before_the_backward_pass_are_validated():
    layer = QuantumLayer(*build_paper_circuit(3, 2))
    loss = layer(torch.rand(5, 3)).sum()
    layer.weight.data = torch.zeros(1)
    with pytest.raises(InputError, match="weights of shape"):
        loss.backward()
