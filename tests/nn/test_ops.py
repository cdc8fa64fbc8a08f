"""The torch operators, compared with the eager path."""

import copy
import gc

import pytest
import torch
from reference import build_paper_circuit
from torch.autograd import forward_ad
from torch.func import functional_call, grad, jacrev, vmap
from torch.testing import assert_close

from qhybrid import InputError, QhybridError, QuantumLayer
from qhybrid.nn import ops, override_executors

CIRCUIT = build_paper_circuit(3, 2)


@pytest.fixture
def layer():
    torch.manual_seed(0)
    return QuantumLayer(*CIRCUIT).double()


@pytest.fixture
def inputs(layer):
    return torch.rand(4, 5, 3, dtype=torch.float64)


@pytest.mark.parametrize("weight_shape", [(18,), (5, 18)])
def test_operator_passes_opcheck_and_gradcheck(layer, inputs, weight_shape):
    weights = torch.rand(weight_shape, dtype=torch.float64, requires_grad=True)
    arguments = inputs[0].clone().requires_grad_(), weights, None, layer._handle.key, 3
    checks = "test_schema", "test_autograd_registration", "test_faketensor"
    torch.library.opcheck(ops.circuit_forward, arguments, test_utils=checks)
    assert torch.autograd.gradcheck(ops.circuit_forward, arguments)


@pytest.mark.parametrize("in_dims", [(0, None), (None, 0), (0, 0), (None, 1)])
def test_vmap_of_value_and_gradients_matches_a_loop(layer, inputs, in_dims):
    def compute_loss(weight, batch):
        return functional_call(layer, {"weight": weight}, (batch,)).square().sum()

    weights = torch.rand(4, 18, dtype=torch.float64)
    arguments = [
        tensor[0] if dimension is None else tensor.movedim(0, dimension)
        for tensor, dimension in zip((weights, inputs), in_dims, strict=True)
    ]
    gradients, losses = vmap(torch.func.grad_and_value(compute_loss, (0, 1)), in_dims)(*arguments)
    for index in range(4):
        leaf_tensors = [
            tensor[0 if dimension is None else index].clone().requires_grad_()
            for tensor, dimension in zip((weights, inputs), in_dims, strict=True)
        ]
        assert_close(losses[index], loss := compute_loss(*leaf_tensors))
        assert_close(
            [gradient[index] for gradient in gradients], torch.autograd.grad(loss, leaf_tensors)
        )


def test_backward_through_vmap_and_jacrev_match_eager(layer, inputs):
    actual, expected = vmap(layer)(inputs), layer(inputs)
    assert_close(
        *(torch.autograd.grad(outputs.sum(), layer.weight) for outputs in (actual, expected))
    )
    assert_close(jacrev(layer)(inputs[0]), torch.autograd.functional.jacobian(layer, inputs[0]))


def test_nested_grad_raises(layer, inputs):
    with pytest.raises(NotImplementedError, match="second derivatives"):
        grad(lambda row: grad(lambda x: layer(x).sum())(row).sum())(inputs[0, 0])


def test_forward_mode_raises_without_grad_mode(layer, inputs):
    with torch.no_grad(), forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        layer(forward_ad.make_dual(inputs, inputs))


def test_mapped_samples_get_independent_shots():
    layer = QuantumLayer(*CIRCUIT, initial_weights=torch.ones(18), shots=1000, seed=0)
    expected = layer(torch.ones(4, 3))
    layer.seed = 0
    assert torch.equal(vmap(layer)(torch.ones(4, 3)), expected)
    assert len(expected.unique(dim=0)) == 4
    with pytest.raises(InputError, match="seed=0"):
        torch.export.export(layer, (torch.ones(4, 3),))


def test_fullgraph_compilation_matches_eager(layer, inputs):
    actual = torch.compile(layer, fullgraph=True, backend="aot_eager")(inputs)
    assert_close(actual, expected := layer(inputs))
    assert_close(
        *(torch.autograd.grad(outputs.sum(), layer.weight) for outputs in (actual, expected))
    )


def test_compiled_layer_applies_executor_override(layer, inputs):
    compiled = torch.compile(layer, backend="eager")
    assert_close(compiled(inputs), layer(inputs))
    with override_executors({layer: lambda rows, weights: 2 * rows}):
        assert_close(compiled(inputs), 2 * inputs)


def test_exported_graph_requires_original_layer(layer, inputs):
    clone = copy.deepcopy(layer)
    assert_close(torch.export.export(clone, (inputs,)).module()(inputs), layer(inputs))
    key = copy.deepcopy(layer)._handle.key
    gc.collect()
    with pytest.raises(QhybridError, match="does not exist in this process"):
        ops.circuit_forward(inputs[0], layer.weight, None, key, 3)
