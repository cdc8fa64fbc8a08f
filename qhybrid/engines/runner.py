"""One circuit on one backend: option and shape validation, and the choice of engine."""

import gc
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Integral
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from qiskit.providers import BackendV2
from torch import Tensor

from qhybrid.circuits import CircuitFunction
from qhybrid.engines.density_matrix.engine import DensityMatrixEngine
from qhybrid.engines.density_matrix.sources import NoiseOptions, NoiseSource
from qhybrid.engines.host import convert_to_array, convert_to_tensor
from qhybrid.engines.parameter_shift import ParameterShiftEngine
from qhybrid.engines.protocol import Engine, EngineFactory
from qhybrid.engines.registry import get_engine_factory
from qhybrid.engines.sampling import SamplingEngine
from qhybrid.engines.shots import ShotEngine
from qhybrid.errors import InputError
from qhybrid.recipe.backend import DEFAULT_BACKEND, BackendSpec
from qhybrid.utils.memory import require_memory

DEFAULT_DEVICE_SHOTS = 1024
PRECISIONS = (torch.float32, torch.float64)
_MAX_EXCESS_ANCILLAS = 2
_MAX_PLAN_COUNT = 64
_GRADIENT_METHODS = ("adjoint", "parameter-shift")


@runtime_checkable
class SpecializingEngine(Protocol):
    """An engine that can precompute what depends only on the signature of its arguments."""

    def specialize_call(self, inputs: Tensor, weights: Tensor) -> Any:
        """Return a faster `forward` and `vjp` as the methods of one object, or None.

        It is called only with tensors that have the shapes and dtypes of `inputs` and `weights`,
        and whose `inputs.is_cpu` is the same. The batch is not empty.
        """


@dataclass(frozen=True, slots=True)
class _Plan:
    """The engines for arguments whose shapes and dtypes have been validated."""

    output_shape: tuple[int, int]
    dtype: torch.dtype
    engine: Engine
    gradient_engine: Engine


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Disable garbage collection, which the compiler's long-lived objects would trigger."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


class CircuitRunner:
    """A backend's engine inside its wrappers, with validated arguments.

    `forward` and `vjp` follow the `Engine` protocol, and also accept an empty batch.

    Args:
        function: The circuit, the order of its parameters, and its readout.
        backend: The name of a registered engine or of a simulated device, or a simulator object.
        shots: The shots for each sample and setting, or None for the backend's default.
        gradient: "adjoint" or "parameter-shift".
        noise: The noise model and its options.

    Raises:
        InputError: An option is invalid, or the backend cannot run the circuit.
    """

    @_pause_garbage_collection()
    def __init__(
        self,
        function: CircuitFunction,
        backend: str | BackendV2 = DEFAULT_BACKEND,
        shots: int | None = None,
        gradient: str = "adjoint",
        noise: NoiseOptions | None = None,
    ) -> None:
        source = NoiseSource.from_backend(backend, noise or NoiseOptions())
        self.backend, self.noise = source.backend, source.options
        self.simulator = backend if isinstance(backend, BackendV2) else None
        _validate_options(self.backend, shots, gradient)
        self.function, self.shots, self.gradient = function, shots, gradient
        self.circuit = source.compile_function(function)
        self.output_count = function.readout.size

        self._factory: EngineFactory
        if source.device is not None:
            from qhybrid.engines.density_matrix.device import build_device_engine

            self.shots = shots or (DEFAULT_DEVICE_SHOTS if isinstance(backend, str) else None)
            self._factory = partial(
                build_device_engine,
                device=source.device,
                shot_count=self.shots,
                noise_scale=self.noise.scale,
                idle_decay=self.noise.idle_decay,
            )
        else:
            self._factory = get_engine_factory(self.backend.name)
            if self.circuit.has_noise or _has_many_ancillas(function):
                self._factory = DensityMatrixEngine
            if shots is not None:
                self._factory = partial(ShotEngine, factory=self._factory, shot_count=shots)
        self._engine = engine = self._factory(self.circuit)
        self._exact_engine = engine.exact_engine if isinstance(engine, SamplingEngine) else engine
        self._exact_engine.capabilities.require_support(self.circuit, self.backend.name)
        self._gradient_engine = self._exact_engine if gradient == "adjoint" else self._shift_engine
        self._plans: dict[tuple[Any, ...], _Plan] = {}

    @cached_property
    def _shift_engine(self) -> ParameterShiftEngine:
        return ParameterShiftEngine(self.circuit, self._factory)

    def forward(
        self,
        inputs: Tensor,
        weights: Tensor,
        save_state: bool = False,
        rng: np.random.Generator | None = None,
    ) -> tuple[Tensor, Any]:
        """See `Engine.forward`.

        Raises:
            InputError: A shape is invalid, memory is insufficient, or an amplitude vector is zero.
        """
        plan = self._get_plan(inputs, weights)
        if not plan.output_shape[0]:
            return inputs.new_empty(plan.output_shape), None
        save_state = save_state and plan.gradient_engine is plan.engine
        result = plan.engine.forward(inputs, weights, save_state, rng)
        if self.circuit.loads and not (
            inputs.is_cuda and self._exact_engine.capabilities.asynchronous_cuda
        ):
            _require_normalizable(*map(convert_to_array, (inputs, weights, result[0])))
        return result

    def vjp(
        self,
        inputs: Tensor,
        weights: Tensor,
        output_gradients: Tensor,
        state: Any = None,
        rng: np.random.Generator | None = None,
    ) -> tuple[Tensor, Tensor]:
        """See `Engine.vjp`.

        Raises:
            InputError: A shape is invalid, or memory is insufficient.
        """
        plan = self._get_plan(inputs, weights)
        shape = plan.output_shape
        if output_gradients.shape != shape or output_gradients.dtype is not plan.dtype:
            raise InputError(
                f"Expected {inputs.dtype} output gradients of shape {shape}, got "
                f"{output_gradients.dtype} and {tuple(output_gradients.shape)}."
            )
        if not shape[0]:
            return torch.zeros_like(inputs), torch.zeros_like(weights)
        return plan.gradient_engine.vjp(inputs, weights, output_gradients, state, rng)

    def compute_jacobian(
        self, inputs: Tensor, weights: Tensor, rng: np.random.Generator | None = None
    ) -> np.ndarray:
        """Differentiate each output of each sample, for `weights` of shape (weights,).

        Returns:
            A float64 host array (batch, outputs, inputs + weights).

        Raises:
            InputError: A shape is invalid, or memory is insufficient.
        """
        batch_size, output_count = self._validate_arguments(inputs, weights), self.output_count
        shape = batch_size, output_count, self.circuit.input_count + self.circuit.weight_count
        require_memory(16 * math.prod(shape), "The Jacobian", "Use smaller batches.")
        if not all(shape):
            return np.zeros(shape)
        engine = self._exact_engine
        is_vectorized = engine.capabilities.vectorized_samples
        # One backward sweep for each output costs about as much as two shifts for each angle.
        can_shift_exactly = is_vectorized and self.shots is None and not self.circuit.loads
        if self.gradient != "adjoint" or (
            can_shift_exactly and output_count > len(self.circuit.instructions)
        ):
            return self._shift_engine.compute_jacobian(inputs, weights, rng)

        # A small batch fills the SIMD lanes with one copy of each sample for each output.
        copy_count = output_count if batch_size < 8 and is_vectorized else 1
        rows = inputs.repeat_interleave(copy_count, dim=0)
        row_weights = weights.expand(rows.shape[0], -1)
        state = engine.forward(rows, row_weights, True)[1] if copy_count < output_count else None
        jacobian = np.empty(shape)
        for first in range(0, output_count, copy_count):
            unit_vectors = np.tile(np.eye(copy_count, output_count, first), (batch_size, 1))
            gradients = engine.vjp(rows, row_weights, convert_to_tensor(unit_vectors, rows), state)
            joined_gradients = np.hstack([convert_to_array(gradient) for gradient in gradients])
            jacobian[:, first : first + copy_count] = joined_gradients.reshape(
                batch_size, copy_count, -1
            )
        return jacobian

    def _get_plan(self, inputs: Tensor, weights: Tensor) -> _Plan:
        """Validate the arguments and select their engines, once for each signature."""
        signature = inputs.shape, weights.shape, inputs.dtype, weights.dtype, inputs.is_cpu
        if (plan := self._plans.get(signature)) is not None:
            return plan
        shape = self._validate_arguments(inputs, weights), self.output_count
        require_memory(math.prod(shape) * inputs.itemsize, "The outputs", "Use smaller batches.")
        engine = self._engine
        if shape[0] and isinstance(engine, SpecializingEngine):
            engine = engine.specialize_call(inputs, weights) or engine
        gradient_engine = engine if self._gradient_engine is self._engine else self._gradient_engine
        if len(self._plans) >= _MAX_PLAN_COUNT:
            self._plans.clear()
        self._plans[signature] = plan = _Plan(shape, inputs.dtype, engine, gradient_engine)
        return plan

    def _validate_arguments(self, inputs: Tensor, weights: Tensor) -> int:
        """Return the batch size. Kernels check no bounds, so every signature is validated here."""
        input_shape, weight_shape = inputs.shape, weights.shape
        input_count, weight_count = self.circuit.input_count, self.circuit.weight_count
        if len(input_shape) != 2:
            raise InputError(
                f"Expected inputs of shape (batch, {input_count}), got {tuple(input_shape)}."
            )
        batch_size, column_count = input_shape
        if column_count != input_count or (
            weight_shape != (weight_count,) and weight_shape != (batch_size, weight_count)
        ):
            raise InputError(
                f"Expected {input_count} inputs and weights of shape ({weight_count},), got "
                f"{column_count} and {tuple(weight_shape)}."
            )
        if (dtype := inputs.dtype) is not weights.dtype or dtype not in PRECISIONS:
            raise InputError(
                "Expected inputs and weights that are both float32 or both float64, got "
                f"{dtype} and {weights.dtype}."
            )
        return batch_size


def _has_many_ancillas(function: CircuitFunction) -> bool:
    """Whether deferred measurements make the statevector larger than the density matrix."""
    written = function.written_circuit
    ancilla_count = written.deferred.ancilla_count if written else 0
    return 2 * ancilla_count > function.circuit.num_qubits + _MAX_EXCESS_ANCILLAS


def _validate_options(backend: BackendSpec, shots: int | None, gradient: str) -> None:
    if shots is not None and (
        isinstance(shots, bool) or not isinstance(shots, Integral) or not 0 < shots < 2**53
    ):
        raise InputError(f"Expected shots to be a positive integer or None, got {shots!r}.")
    if gradient not in _GRADIENT_METHODS:
        raise InputError(
            f"Expected the gradient {' or '.join(_GRADIENT_METHODS)}, got {gradient!r}."
        )
    if backend.is_device and gradient != "adjoint":
        raise InputError(
            f"Parameter-shift gradients need the backend numba or aer, got {backend.name}."
        )


def _require_normalizable(inputs: np.ndarray, weights: np.ndarray, outputs: np.ndarray) -> None:
    """Raise if finite parameters gave NaN, as an amplitude vector without a finite norm does."""
    is_undefined = np.isnan(outputs).any(axis=1) & np.isfinite(inputs).all(axis=1)
    if is_undefined.any() and (is_undefined := is_undefined & np.isfinite(weights).all(-1)).any():
        raise InputError(
            "Amplitude encoding needs a vector with a finite, nonzero norm, and the norm of "
            f"sample {is_undefined.argmax()} is zero or overflows."
        )
