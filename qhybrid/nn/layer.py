"""A Qiskit circuit as a torch module."""

import math
from typing import Any, Self

import numpy as np
import torch
from qiskit import QuantumCircuit
from qiskit.providers import BackendV2
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.neural_networks import NeuralNetwork
from torch import Tensor
from torch.nn import Module

from qhybrid.circuits import CircuitFunction, build_expectation_function, build_probability_function
from qhybrid.circuits.validation import Parameters
from qhybrid.engines.density_matrix.sources import NoiseOptions
from qhybrid.engines.runner import PRECISIONS, CircuitRunner
from qhybrid.errors import InputError
from qhybrid.nn.autograd import run_circuit
from qhybrid.nn.executors import get_executor
from qhybrid.nn.ops import RunnerHandle
from qhybrid.nn.qiskit_ml_adapter import build_simulated_qnn, extract_qnn_function, find_qnn_noise
from qhybrid.nn.randomness import ShotSeeds
from qhybrid.recipe.backend import AUTO_BACKEND, BackendSpec


class QuantumLayer(TorchConnector):
    """A `TorchConnector` that maps (..., inputs) to (..., outputs), with adjoint gradients.

    Args:
        circuit: Any circuit, which may have noise channels, resets, mid-circuit measurements and
            `if_test`. Final measurements matter only to `probabilities`.
        input_params: The k-th is bound to column k of the input. Angles are in radians.
        weight_params: The k-th is bound to `layer.weight[k]`.
        observables: `SparsePauliOp`s, one per output. None gives Z on each qubit.
        initial_weights: One value per weight. None draws them uniformly from [-1, 1].
        backend: "auto" is "numba", and "triton" runs on a GPU. Also "aer", a
            registered engine, a simulated device such as "fake_fez", or a `BackendV2` that
            simulates, such as an `AerSimulator`.
        shots: None for exact outputs (1,024 on "fake_*"), or shots per sample and basis.
        probabilities: Return the distribution of the measured bits, or of all qubits, instead.
        gradient: "adjoint" is exact even with shots; "parameter-shift" uses the shots too.
        seed: For the shots. None draws from torch's global generator. A deep copy of the layer
            gets a seed derived from this one, so that its shots are independent.
        noise_model: An Aer `NoiseModel`, which is applied to the gates as written.
        noise_scale: Multiplies the gate error rates of `noise_model` or of a simulated device.
        idle_decay: Whether a simulated device's qubits relax while they wait for other gates.

    Raises:
        InputError: An argument is invalid, or the backend cannot run the circuit in memory.
    """

    def __init__(
        self,
        circuit: QuantumCircuit | CircuitFunction,
        input_params: Parameters = None,
        weight_params: Parameters = None,
        observables: Any = None,
        initial_weights: Any = None,
        backend: str | BackendV2 = AUTO_BACKEND,
        shots: int | None = None,
        *,
        probabilities: bool = False,
        gradient: str = "adjoint",
        seed: int | None = None,
        noise_model: Any = None,
        noise_scale: float = 1.0,
        idle_decay: bool = False,
    ) -> None:
        if isinstance(circuit, CircuitFunction):
            if probabilities or any(
                value is not None for value in (input_params, weight_params, observables)
            ):
                raise InputError("A layer's `function` already fixes its parameters and outputs.")
            function = circuit
        elif not probabilities:
            function = build_expectation_function(circuit, input_params, weight_params, observables)
        elif observables is None:
            function = build_probability_function(circuit, input_params, weight_params)
        else:
            raise InputError("Expected observables or probabilities=True, got both.")
        noise = NoiseOptions(noise_model, noise_scale, idle_decay)
        runner, seeds = CircuitRunner(function, backend, shots, gradient, noise), ShotSeeds(seed)
        if initial_weights is not None:
            initial_weights = _convert_initial_weights(initial_weights, len(function.weights))

        # As in the stock connector, explicit weights do not advance torch's generator.
        zeros = None if initial_weights is None else np.zeros(len(function.weights))
        super().__init__(build_simulated_qnn(runner, seeds), zeros)
        if initial_weights is not None:
            self.weight.data = initial_weights
        self._handle, self._seeds = RunnerHandle(runner), seeds
        self._has_shots = runner.shots is not None
        self._input_count, self._output_shape = len(function.inputs), function.readout.shape

    @classmethod
    def from_qnn(
        cls,
        qnn: NeuralNetwork,
        initial_weights: Any = None,
        *,
        backend: str | BackendV2 = AUTO_BACKEND,
        shots: int | None = None,
        gradient: str = "adjoint",
        seed: int | None = None,
        noise_model: Any = None,
        noise_scale: float = 1.0,
        idle_decay: bool = False,
    ) -> Self:
        """Convert `qnn` as `TorchConnector(qnn)` does, for an `EstimatorQNN` or a `SamplerQNN`.

        The QNN's primitive is never called. Its noise is applied, unless `noise_model`, a simulated
        device or a simulator object is given. Outputs are dense, and inputs always have gradients.

        Returns:
            A layer with the circuit, parameter order and output shape of `qnn`.

        Raises:
            InputError: If `qnn` overrides a method that computes its outputs or gradients.
        """
        function, spec = extract_qnn_function(qnn), BackendSpec.from_name(backend)
        if noise_model is None and spec is not None and not spec.is_device:
            noise = find_qnn_noise(qnn)
            noise_model, noise_scale = noise.model, noise.scale * noise_scale
        options: dict[str, Any] = {"shots": shots, "gradient": gradient, "seed": seed}
        options.update(noise_model=noise_model, noise_scale=noise_scale, idle_decay=idle_decay)
        return cls(function, initial_weights=initial_weights, backend=backend, **options)

    @property
    def weight(self) -> Tensor:
        """The trainable weights, in the order of `weight_params`."""
        return Module.__getattr__(self, "weight")  # type: ignore[return-value]

    @property
    def _weights(self) -> Tensor:  # type: ignore[override]
        """The stock connector's name for `weight`, which is registered only once here."""
        return self.weight

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_neural_network" and name in vars(self):
            raise InputError(
                "Cannot replace the _neural_network of a QuantumLayer. Build a new layer with "
                "QuantumLayer.from_qnn(qnn, layer.weight)."
            )
        super().__setattr__("weight" if name == "_weights" else name, value)

    @property
    def function(self) -> CircuitFunction:
        """The circuit, the order of its parameters, and its readout."""
        return self._handle.runner.function

    @property
    def backend(self) -> str:
        """The name of the backend."""
        return self.backend_spec.name

    @property
    def backend_spec(self) -> BackendSpec:
        """The parsed `backend`."""
        return self._handle.runner.backend

    @property
    def simulator(self) -> BackendV2 | None:
        """The object that was passed as `backend`, or None if that was a name."""
        return self._handle.runner.simulator

    @property
    def shots(self) -> int | None:
        """The shots for each sample and setting, or None for exact outputs."""
        return self._handle.runner.shots

    @property
    def gradient(self) -> str:
        """The gradient method: "adjoint" or "parameter-shift"."""
        return self._handle.runner.gradient

    @property
    def noise_model(self) -> Any:
        """The Aer `NoiseModel` from the constructor, a simulator object or a primitive, or None."""
        return self._handle.runner.noise.model

    @property
    def noise_scale(self) -> float:
        """The multiplier of the gate error rates."""
        return self._handle.runner.noise.scale

    @property
    def idle_decay(self) -> bool:
        """Whether a simulated device's qubits relax while they are idle."""
        return self._handle.runner.noise.idle_decay

    @property
    def seed(self) -> int | None:
        """The seed of the shots. Assigning one restarts their stream."""
        return self._seeds.seed

    @seed.setter
    def seed(self, seed: int | None) -> None:
        self._seeds.set_seed(seed)

    def forward(self, input_data: Tensor | None = None) -> Tensor:
        """Compute the outputs of the circuit.

        Args:
            input_data: (..., inputs), or None for a circuit without inputs.

        Returns:
            The outputs (..., *readout shape), with the dtype and device of `input_data`. Integer
            inputs get the dtype of `weight`, and no inputs also its device.

        Raises:
            InputError: `input_data` is not a real tensor of that shape, or memory is insufficient.
        """
        weights, input_count = self.weight, self._input_count
        inputs = weights.new_empty(0) if input_data is None else input_data
        if not isinstance(inputs, Tensor):
            raise InputError(f"Expected a torch tensor, got {type(inputs).__name__}.")
        shape = inputs.shape
        dtype = precision = inputs.dtype
        if not shape or shape[-1] != input_count:
            actual = "none" if input_data is None else f"the shape {tuple(shape)}"
            raise InputError(f"Expected inputs of shape (..., {input_count}), got {actual}.")
        if weights.ndim != 1:
            raise InputError(
                f"Expected weights of shape ({len(self.function.weights)},), got "
                f"{tuple(weights.shape)}. Use torch.func.vmap for a batch of weight vectors."
            )
        if dtype not in PRECISIONS:
            if dtype.is_complex:
                raise InputError(f"Expected real inputs, got {dtype}.")
            dtype = dtype if dtype.is_floating_point else weights.dtype
            precision = dtype if dtype in PRECISIONS else torch.float32
            inputs = inputs.to(precision)
        if weights.dtype is not precision or not (weights.is_cpu and inputs.is_cpu):
            weights = weights.to(inputs)
        if len(shape) != 2:
            inputs = inputs.reshape(math.prod(shape[:-1]), input_count)

        if (executor := get_executor(self)) is None:
            seeds = self._seeds if self._has_shots else None
            outputs = run_circuit(self._handle, inputs, weights, seeds)
        elif (outputs := executor(inputs, weights)).shape != (
            len(inputs),
            self._handle.output_count,
        ):
            raise InputError(
                f"Expected outputs of shape {(len(inputs), self._handle.output_count)} from the "
                f"layer's executor, got {tuple(outputs.shape)}."
            )
        if len(shape) != 2 or len(self._output_shape) != 1:
            outputs = outputs.reshape(*shape[:-1], *self._output_shape)
        return outputs if outputs.dtype == dtype else outputs.to(dtype)

    def extra_repr(self) -> str:
        return (
            f"qubits={self.function.circuit.num_qubits}, inputs={self._input_count}, "
            f"weights={len(self.function.weights)}, outputs={self._output_shape}, "
            f"backend={self.backend!r}, shots={self.shots}"
        )

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        # The stock connector saves its weights under two names.
        if (duplicate := state.pop(prefix + "_weights", None)) is not None:
            state.setdefault(prefix + "weight", duplicate)
        super()._load_from_state_dict(state, prefix, *args)


def separate_shot_streams(module: Module) -> None:
    """Give a derived seed to each layer in `module` whose seed an earlier layer already has."""
    streams: dict[int, ShotSeeds] = {}
    for layer in module.modules():
        if isinstance(layer, QuantumLayer) and layer.shots:
            while layer.seed is not None and (
                (stream := streams.setdefault(layer.seed, layer._seeds)) is not layer._seeds
            ):
                layer.seed = stream.spawn_seed()


def _convert_initial_weights(values: Any, weight_count: int) -> Tensor:
    source = (
        values.detach() if isinstance(values, Tensor) else torch.tensor(np.array(values, float))
    )
    is_float64_tensor = isinstance(values, Tensor) and values.dtype == torch.float64
    dtype = torch.float64 if is_float64_tensor else torch.get_default_dtype()
    weights = source.to(dtype, copy=True).reshape(-1)
    if len(weights) != weight_count:
        raise InputError(f"Expected {weight_count} initial weights, got {len(weights)}.")
    if not weights.isfinite().all():
        raise InputError("Expected finite initial weights, got NaN or infinity.")
    return weights
