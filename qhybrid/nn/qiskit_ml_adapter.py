"""Adapter between circuit runners and Qiskit Machine Learning's neural networks (QNNs).

This is the only module that uses that package's private methods and attributes.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import SparsePauliOp
from qiskit_machine_learning.neural_networks import EstimatorQNN, NeuralNetwork, SamplerQNN
from torch import Tensor

from qhybrid.circuits import (
    CircuitFunction,
    Expectations,
    build_expectation_function,
    build_probability_function,
)
from qhybrid.engines.density_matrix.sources import NoiseOptions, find_primitive_noise_model
from qhybrid.engines.runner import CircuitRunner
from qhybrid.errors import InputError
from qhybrid.nn.randomness import ShotSeeds

# Attributes that an upstream QNN reads on each call, and a simulated QNN ignores.
_UNUSED_ATTRIBUTES = frozenset(
    {"estimator", "sampler", "gradient", "_default_precision", "_interpret", "_observables"}
    | {"_circuit", "_org_circuit", "_input_params", "_weight_params"}
)
# The methods that determine an upstream QNN's outputs and gradients.
_EVALUATION_METHODS = (
    *("forward", "_forward", "_preprocess_forward", "_forward_postprocess", "_postprocess"),
    *("backward", "_backward", "_backward_postprocess", "_postprocess_gradient"),
    *("_validate_input", "_validate_weights", "_reparameterize_circuit"),
    *("_validate_forward_output", "_validate_backward_output"),
)


class _SimulatedNetwork(NeuralNetwork):
    """A network that computes float64 outputs and Jacobians with a runner, not a primitive."""

    estimator: Any = None
    sampler: Any = None
    gradient: Any = None

    def __init__(self, runner: CircuitRunner, seeds: ShotSeeds) -> None:
        self.runner, self._seeds = runner, seeds
        function = runner.function
        self.num_virtual_qubits = function.circuit.num_qubits
        parameter_counts = len(function.inputs), len(function.weights)
        NeuralNetwork.__init__(
            self, *parameter_counts, False, function.readout.shape, input_gradients=True
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _UNUSED_ATTRIBUTES or name in _EVALUATION_METHODS:
            raise InputError(
                f"Cannot set `{name}` on the neural_network of a QuantumLayer, which would not use "
                'it. For noise, build the layer with shots=N or backend="fake_fez"; for hardware, '
                "use `qhybrid.submit`; otherwise, use a standard QNN with `layer.weight`."
            )
        super().__setattr__(name, value)

    @property
    def circuit(self) -> QuantumCircuit:
        return self.runner.function.circuit.copy()

    @property
    def input_params(self) -> Sequence[Parameter]:
        return list(self.runner.function.inputs)

    @property
    def weight_params(self) -> Sequence[Parameter]:
        return list(self.runner.function.weights)

    def _convert_arguments(
        self, inputs: np.ndarray | None, weights: np.ndarray | None
    ) -> tuple[Tensor, Tensor, Any]:
        inputs = np.empty((1, 0)) if inputs is None else np.array(inputs, float)
        weights = np.empty(0) if weights is None else np.array(weights, float)
        rng = self._seeds.create_generator() if self.runner.shots else None
        return torch.from_numpy(inputs), torch.from_numpy(weights), rng

    def _forward(self, input_data: np.ndarray | None, weights: np.ndarray | None) -> np.ndarray:
        inputs, weight_tensor, rng = self._convert_arguments(input_data, weights)
        outputs = self.runner.forward(inputs, weight_tensor, False, rng)[0].numpy()
        return outputs.reshape(len(outputs), *self.output_shape)

    def _backward(
        self, input_data: np.ndarray | None, weights: np.ndarray | None
    ) -> tuple[np.ndarray | None, np.ndarray]:
        jacobian = self.runner.compute_jacobian(*self._convert_arguments(input_data, weights))
        jacobian = jacobian.reshape(len(jacobian), *self.output_shape, jacobian.shape[2])
        input_gradients, weight_gradients = np.split(jacobian, [self.num_inputs], axis=-1)
        return input_gradients if self.input_gradients else None, weight_gradients


# Qiskit Machine Learning distinguishes expectation values from probabilities by these two types.
class SimulatedEstimatorQNN(_SimulatedNetwork, EstimatorQNN):
    """An `EstimatorQNN` that is evaluated by a circuit runner."""

    _default_precision = 0.0

    @property
    def observables(self) -> Sequence[SparsePauliOp]:
        assert isinstance(self.runner.function.readout, Expectations)
        return tuple(self.runner.function.readout.observables)


class SimulatedSamplerQNN(_SimulatedNetwork, SamplerQNN):
    """A `SamplerQNN` that is evaluated by a circuit runner."""

    _interpret = None

    def set_interpret(self, interpret: Any = None, output_shape: Any = None) -> None:
        raise InputError("Set `interpret` on the original SamplerQNN, and convert it again.")


def build_simulated_qnn(runner: CircuitRunner, seeds: ShotSeeds) -> NeuralNetwork:
    """Wrap `runner` in the type of QNN that matches its readout."""
    if isinstance(runner.function.readout, Expectations):
        return SimulatedEstimatorQNN(runner, seeds)
    return SimulatedSamplerQNN(runner, seeds)


def extract_qnn_function(qnn: NeuralNetwork) -> CircuitFunction:
    """Return the function that `qnn` computes, independent of its primitive.

    Raises:
        InputError: If `qnn` is of an unsupported type, or overrides an evaluation method.
    """
    if isinstance(qnn, _SimulatedNetwork):
        return qnn.runner.function
    if not isinstance(qnn, EstimatorQNN | SamplerQNN):
        raise InputError(f"Expected an EstimatorQNN or a SamplerQNN, got {type(qnn).__name__}.")
    _require_no_method_overrides(qnn)
    circuit, parameters = qnn.circuit, (qnn.input_params, qnn.weight_params)
    if isinstance(qnn, SamplerQNN):
        return build_probability_function(circuit, *parameters, qnn.interpret, qnn.output_shape)

    # The upstream default is Z on the first physical qubits, regardless of the layout.
    logical_qubit_count = qnn.num_virtual_qubits
    parity = SparsePauliOp("Z" * logical_qubit_count)
    default_observable = parity.apply_layout(list(range(logical_qubit_count)), circuit.num_qubits)
    observables = [
        parity
        if isinstance(observable, SparsePauliOp) and observable == default_observable
        else observable
        for observable in qnn.observables
    ]
    return build_expectation_function(circuit, *parameters, observables)


def _require_no_method_overrides(qnn: NeuralNetwork) -> None:
    """Raise `InputError` if the subclass or instance of `qnn` overrides an evaluation method."""
    base_class = EstimatorQNN if isinstance(qnn, EstimatorQNN) else SamplerQNN
    for name in _EVALUATION_METHODS:
        base_method = getattr(base_class, name, None)
        if base_method and (name in vars(qnn) or getattr(type(qnn), name) is not base_method):
            raise InputError(
                f"This {type(qnn).__name__} overrides `{name}`, which QuantumLayer would never "
                f"call. Convert an unmodified {base_class.__name__} and move that code to a torch "
                "module around the layer, or keep TorchConnector for this QNN."
            )


def find_qnn_noise(qnn: NeuralNetwork) -> NoiseOptions:
    """Return the noise of the primitive of `qnn`, or of the layer that `qnn` belongs to."""
    if isinstance(qnn, _SimulatedNetwork):
        return qnn.runner.noise if qnn.runner.noise.model is not None else NoiseOptions()
    primitive = qnn.estimator if isinstance(qnn, EstimatorQNN) else getattr(qnn, "sampler", None)
    return NoiseOptions(find_primitive_noise_model(primitive))
