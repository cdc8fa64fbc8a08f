import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit.quantum_info import Statevector
from torch import nn

from qhybrid import InputError, QuantumFilter, QuantumLayer
from qhybrid.circuits import Design

DESIGN = Design.parse("-/ry/h up/crx/cx -/cry/x -/rx/cx\nup/rx/cx -/crz/swap -/ry/ccx up/cry/cx")


def build_layer(backend="numba", shots=None):
    weights = torch.linspace(0.3, 5, 8, dtype=torch.float64)
    return QuantumLayer(DESIGN.function(), initial_weights=weights, backend=backend, shots=shots)


def build_pair_strategy(minimum, maximum):
    return st.tuples(st.integers(minimum, maximum), st.integers(minimum, maximum))


@settings(max_examples=40)
@given(
    build_pair_strategy(3, 7),
    build_pair_strategy(1, 3),
    build_pair_strategy(1, 3),
    build_pair_strategy(0, 2),
    st.integers(1, 3),
    st.integers(0, 2),
)
def test_linear_kernels_match_depthwise_conv2d(
    size, window, stride, padding, channel_count, batch_size
):
    torch.manual_seed(0)
    kernels = [
        nn.Linear(window[0] * window[1], output_count, bias=False) for output_count in (2, 1)
    ]
    weight = torch.cat([kernel.weight for kernel in kernels]).view(3, 1, *window)
    maps = torch.randn(batch_size, channel_count, *size, requires_grad=True)

    actual = QuantumFilter(kernels, window, stride, padding)(maps)
    expected = nn.functional.conv2d(
        maps, weight.repeat(channel_count, 1, 1, 1), None, stride, padding, groups=channel_count
    )
    torch.testing.assert_close(actual, expected)
    gradients = [
        torch.autograd.grad(outputs.square().sum(), maps) for outputs in (actual, expected)
    ]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("backend", ["numba", "aer"])
def test_each_window_output_matches_statevector(backend):
    torch.manual_seed(0)
    kernel, maps = build_layer(backend), 3 * torch.rand(2, 2, 3, 4, dtype=torch.float64)
    outputs = QuantumFilter(kernel, window=2, stride=(1, 2))(maps)
    assert outputs.shape == (2, 2, 2, 2)
    for image, channel, row, column in np.ndindex(outputs.shape):
        window = maps[image, channel, row : row + 2, 2 * column : 2 * column + 2].flatten()
        # Qiskit orders the weights `w` before the inputs `x`.
        bound_circuit = DESIGN.circuit(trim=False).assign_parameters(
            kernel.weight.tolist() + window.tolist()
        )
        zero_probability, one_probability = Statevector(bound_circuit).probabilities([0])
        assert outputs[image, channel, row, column].item() == pytest.approx(
            zero_probability - one_probability, abs=1e-9
        )


def test_gradients_match_finite_differences():
    torch.manual_seed(0)
    module = QuantumFilter(build_layer(), window=2, padding=1)
    maps = torch.rand(1, 2, 2, 2, dtype=torch.float64, requires_grad=True)

    def apply_filter(maps, weight):
        return torch.func.functional_call(module, {"kernels.0.weight": weight}, maps)

    assert torch.autograd.gradcheck(apply_filter, (maps, module.kernels[0].weight))


def test_kernel_is_called_once_and_batch_dimension_is_optional():
    torch.manual_seed(0)
    kernel, shapes = build_layer(), []
    kernel.register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape))
    module, maps = QuantumFilter(kernel, window=2), torch.rand(5, 3, 4, 4)
    outputs = module(maps)
    assert shapes == [(5, 3, 9, 4)]
    torch.testing.assert_close(module(maps[1]), outputs[1])


def test_gradients_are_correct_after_call_in_inference_mode():
    module, maps = QuantumFilter(nn.Identity(), window=(1, 5)), torch.ones(1, 1, 1, 6)
    with torch.inference_mode():
        module(maps)
    module(maps.requires_grad_()).sum().backward()
    assert maps.grad.flatten().tolist() == [1, 2, 2, 2, 2, 1]


@pytest.mark.parametrize(
    ("options", "shape", "message"),
    [
        ({"window": 2}, (1, 1, 1, 5), "2×2 window is larger than its 1×5 map"),
        ({"window": 3}, (1, 1, 5, 5), "9 inputs for a 3×3 window, got one with 4"),
        ({"window": 2, "stride": 0}, (1, 1, 5, 5), "stride"),
        ({"window": 2, "padding": -1}, (1, 1, 5, 5), "padding"),
        ({"window": 2.0}, (1, 1, 5, 5), "window"),
        ({"window": 2}, (5, 5), r"\(n, channels, height, width\), got \(5, 5\)"),
    ],
)
def test_invalid_shape_raises_descriptive_error(options, shape, message):
    with pytest.raises(InputError, match=message):
        QuantumFilter(build_layer(), **options)(torch.zeros(shape))
