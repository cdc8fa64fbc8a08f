"""QuantumLayer as a torch module."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import Operator, Pauli, SparseObservable, SparsePauliOp
from qiskit_machine_learning.connectors import TorchConnector
from reference import build_paper_circuit
from torch.testing import assert_close

from qhybrid import InputError, QuantumLayer

CIRCUIT = build_paper_circuit(3, 2)


@pytest.fixture(params=["numba", "aer"])
def backend(request):
    torch.manual_seed(0)
    return request.param


@pytest.fixture
def layer(backend):
    return QuantumLayer(*CIRCUIT, backend=backend)


def test_layer_is_a_connector_with_one_parameter(layer):
    assert isinstance(layer, TorchConnector)
    assert list(layer.state_dict()) == ["weight"]
    assert next(layer.parameters()) is layer.weight


def test_layer_passes_gradcheck(layer):
    def call_layer(inputs, weight):
        return torch.func.functional_call(layer, {"weight": weight}, (inputs,))

    arguments = torch.rand(2, 3, dtype=torch.float64), layer.weight.detach().double()
    assert torch.autograd.gradcheck(call_layer, [tensor.requires_grad_() for tensor in arguments])


@pytest.mark.parametrize("shape", [(3,), (4, 5, 3), (0, 3), (2, 0, 3), (1, 1, 1, 3)])
def test_any_batch_shape_matches_per_sample_gradients(layer, shape):
    inputs = torch.rand(shape, requires_grad=True)
    output_gradients = torch.rand(shape)
    outputs = layer(inputs)
    assert outputs.shape == shape
    input_gradients, weight_gradient = torch.autograd.grad(
        outputs, (inputs, layer.weight), output_gradients
    )
    expected_weight_gradient = torch.zeros(18)
    for row, output_gradient, gradient in zip(
        *(tensor.reshape(-1, 3) for tensor in (inputs, output_gradients, input_gradients)),
        strict=True,
    ):
        row_gradients = torch.autograd.grad(
            layer(row[None])[0], (row, layer.weight), output_gradient
        )
        assert_close(gradient, row_gradients[0])
        expected_weight_gradient += row_gradients[1]
    assert_close(weight_gradient, expected_weight_gradient)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_outputs_have_the_inputs_dtype(layer, dtype):
    inputs = torch.rand(4, 3).to(dtype).requires_grad_()
    outputs = layer(inputs)
    outputs.sum().backward()
    assert (outputs.dtype, inputs.grad.dtype, layer.weight.grad.dtype) == (
        dtype,
        dtype,
        torch.float32,
    )
    assert_close(outputs.float(), layer(inputs.float()), atol=1e-2, rtol=0)


def test_integer_and_strided_inputs_match_contiguous_floats(layer):
    assert_close(layer(torch.tensor([1, 0, 2])), layer(torch.tensor([1.0, 0.0, 2.0])))
    view = torch.rand(6, 10).T[::2, ::2]
    assert_close(layer(view), layer(view.contiguous()))


def test_copies_have_equal_outputs_and_independent_weights(layer, backend):
    inputs = torch.rand(4, 3)
    expected = layer(inputs)
    buffer = io.BytesIO()
    torch.save(layer.state_dict(), buffer)
    rebuilt = QuantumLayer(*CIRCUIT, backend=backend)
    rebuilt.load_state_dict(torch.load(io.BytesIO(buffer.getvalue()), weights_only=True))
    copies = [rebuilt, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))]
    layer.weight.data.zero_()
    for layer_copy in copies:
        assert torch.equal(layer_copy(inputs), expected)


def test_no_grad_and_inference_mode_preserve_outputs(layer):
    inputs = torch.rand(4, 3)
    expected = layer(inputs)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            outputs = layer(inputs)
        assert torch.equal(outputs, expected)
        assert not outputs.requires_grad


def test_repeated_backward_is_unaffected_by_intervening_call(layer):
    loss = layer(torch.rand(20, 3)).square().sum()
    layer(torch.rand(20, 3)).sum().backward()
    first_gradients, second_gradients = (
        torch.autograd.grad(loss, layer.weight, retain_graph=True) for _ in range(2)
    )
    assert_close(first_gradients, second_gradients)
    assert first_gradients[0].abs().max() > 0.1


def test_modifying_weights_before_backward_raises(layer):
    loss = layer(torch.rand(2, 3)).sum()
    with torch.no_grad():
        layer.weight.add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_second_derivatives_raise(layer):
    inputs = torch.rand(3, requires_grad=True)
    (gradient,) = torch.autograd.grad(layer(inputs).sum(), inputs, create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivatives"):
        (layer(inputs).sum() + gradient.square().sum()).backward()
    with pytest.raises(NotImplementedError, match="second derivatives"):
        torch.autograd.functional.hessian(lambda x: layer(x).sum(), inputs)


def test_nan_input_does_not_affect_other_samples(layer):
    inputs = torch.rand(3, 3)
    expected = layer(inputs)
    inputs[1, 0] = torch.nan
    outputs = layer(inputs)
    assert outputs[1].isnan().all()
    assert_close(outputs[::2], expected[::2])


def test_input_columns_follow_parameter_order(backend):
    parameters = [Parameter(f"x{index}") for index in range(12)]
    circuit = QuantumCircuit(12)
    for qubit, parameter in enumerate(parameters):
        circuit.rx(parameter, qubit)
    angles = torch.linspace(0.1, 3, 12)
    assert_close(QuantumLayer(circuit, parameters, backend=backend)(angles), angles.cos())
    assert_close(QuantumLayer(circuit, [], parameters, None, angles, backend)(), angles.cos())


def test_circuit_without_parameters_returns_constant_outputs(backend):
    circuit = QuantumCircuit(2)
    circuit.x(1)
    circuit.measure_all()
    assert_close(
        QuantumLayer(circuit, backend=backend).double()(), torch.tensor([1.0, -1.0]).double()
    )


def test_layer_is_unaffected_by_later_circuit_mutation():
    circuit, input_parameters, weight_parameters = build_paper_circuit(2, 1)
    layer = QuantumLayer(circuit, input_parameters, weight_parameters)
    circuit.h(0)
    assert len(layer.function.circuit) == len(circuit) - 1


def test_observable_types_have_consistent_outputs():
    observables = [
        "XIY",
        Pauli("-XIY"),
        SparseObservable("XIY"),
        Operator(Pauli("XIY")),
        {"XIY": 2},
    ]
    outputs = QuantumLayer(*CIRCUIT, [SparsePauliOp("XIY"), *observables], np.arange(18))(
        torch.ones(3)
    )
    assert_close(outputs, outputs[0] * torch.tensor([1.0, 1, -1, 1, 1, 2]))
    assert outputs[0].abs() > 0.01


@pytest.mark.parametrize(
    "options, message",
    [
        ({"backend": "nmba"}, "triton, auto or a simulated device such as fake_fez, got 'nmba'"),
        ({"backend": "ibm_fez"}, "Only `submit`"),
        ({"gradient": "spsa"}, "adjoint or parameter-shift"),
        ({"initial_weights": [1, 2]}, "18 initial weights, got 2"),
        ({"observables": [SparsePauliOp("ZZ")]}, "on 3 qubits, got one on 2"),
        ({"observables": [SparsePauliOp("ZZZ", 1j)]}, "Hermitian"),
        ({"observables": []}, "at least one"),
        ({"observables": "ZZZ", "probabilities": True}, "both"),
    ],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises(InputError, match=message):
        QuantumLayer(*CIRCUIT, **options)


def test_invalid_inputs_raise(layer):
    with pytest.raises(InputError, match=r"\(\.\.\., 3\), got the shape \(3, 2\)"):
        layer(torch.ones(3, 2))
    with pytest.raises(InputError, match="got none"):
        layer()
    with pytest.raises(InputError, match=r"weights of shape \(18,\), got 3 and \(2,\)"):
        torch.func.functional_call(layer, {"weight": torch.ones(2)}, (torch.ones(3),))
    circuit, input_parameters, weight_parameters = CIRCUIT
    with pytest.raises(InputError, match="listed twice"):
        QuantumLayer(circuit, input_parameters, [*weight_parameters, input_parameters[0]])
