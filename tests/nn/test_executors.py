import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from reference import build_paper_circuit

from qhybrid import InputError, QuantumLayer
from qhybrid.nn import override_executors

INPUTS = torch.arange(24.0).reshape(3, 4, 2)


@pytest.fixture
def layer():
    return QuantumLayer(*build_paper_circuit(2, 1))


def test_override_applies_to_listed_layers_and_nests(layer):
    other_layer = QuantumLayer(layer.function, initial_weights=layer.weight)
    expected = layer(INPUTS)
    with override_executors({layer: lambda rows, weights: rows + weights[0]}):
        assert torch.equal(other_layer(INPUTS), expected)
        with override_executors({other_layer: lambda rows, weights: -rows}):
            assert torch.equal(layer(INPUTS), INPUTS + layer.weight[0])
            assert torch.equal(other_layer(INPUTS), -INPUTS)
        assert torch.equal(other_layer(INPUTS), expected)
    assert torch.equal(layer(INPUTS), expected)


def test_concurrent_threads_have_separate_overrides(layer):
    barrier, expected = threading.Barrier(3, timeout=30), layer(INPUTS)

    def call_layer(factor):
        with override_executors({layer: lambda rows, weights: factor * rows} if factor else {}):
            barrier.wait()
            outputs = layer(INPUTS)
            barrier.wait()
        return outputs

    with ThreadPoolExecutor(3) as pool:
        actual = list(pool.map(call_layer, (0, 1, 2)))
    torch.testing.assert_close(actual, [expected, INPUTS, 2 * INPUTS])


def test_invalid_output_shape_raises_and_override_is_removed(layer):
    with (
        pytest.raises(InputError, match=r"shape \(12, 2\) .* got \(2, 12\)"),
        override_executors({layer: lambda rows, weights: rows.T}),
    ):
        layer(INPUTS)
    assert layer(INPUTS).shape == INPUTS.shape
