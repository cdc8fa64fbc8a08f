"""The source of a layer's noise: a noise model, a simulator object or a device's calibration."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, Self

from qiskit import transpile
from qiskit.exceptions import QiskitError
from qiskit.providers import BackendV2

from qhybrid.circuits import CircuitFunction
from qhybrid.circuits.normalization import NormalizedCircuit
from qhybrid.circuits.qiskit_adapter import get_primitive_backend
from qhybrid.compiler import CompiledCircuit, compile_circuit
from qhybrid.compiler.state_preparation import expand_amplitude_encodings
from qhybrid.devices import Device, load_snapshot
from qhybrid.devices.noise import require_noise_scale
from qhybrid.devices.targets import convert_target, has_ibm_instruction_set
from qhybrid.engines.density_matrix import aer_adapter
from qhybrid.engines.density_matrix.noise_model import compile_with_noise_model
from qhybrid.errors import InputError
from qhybrid.recipe.backend import DEFAULT_BACKEND, BackendKind, BackendSpec


@dataclass(frozen=True)
class NoiseOptions:
    """The noise arguments of `QuantumLayer`.

    Attributes:
        model: An Aer `NoiseModel` for the gates as written, or None.
        scale: Multiplies the gate error rates of `model` or of a device.
        idle_decay: Whether a device's qubits relax while they wait for other qubits' gates.
    """

    model: Any = None
    scale: float = 1.0
    idle_decay: bool = False


@dataclass(frozen=True)
class NoiseSource:
    """A backend and its noise, after validation.

    Attributes:
        backend: The engine's or the simulated device's name.
        options: The options, with the noise model of a simulator object.
        device: The calibration of a simulated device, or None.
        target: The instruction set that `options.model` refers to, or None for the user's gates.
    """

    backend: BackendSpec
    options: NoiseOptions
    device: Device | None = None
    target: Any = None

    @classmethod
    def from_backend(cls, backend: str | BackendV2, options: NoiseOptions) -> Self:
        """Resolve a backend's name or object.

        Raises:
            InputError: `backend` does not simulate, or `options` do not apply to it.
        """
        require_noise_scale(options.scale)
        if isinstance(backend, BackendV2):
            source = cls._from_simulator(backend, options)
        else:
            spec = BackendSpec.from_simulator_name(backend)
            source = cls(spec, options, load_snapshot(spec.name) if spec.is_device else None)
        if source.device is not None and options.model is not None:
            raise InputError(
                f"Expected noise_model or the simulated device {source.backend.name}, got both."
            )
        if source.device is None and options.idle_decay:
            raise InputError(
                "idle_decay needs gate durations and relaxation times. Use a simulated device "
                "such as fake_fez as the backend."
            )
        if source.device is None and source.options.model is None and options.scale != 1:
            raise InputError(
                f"noise_scale={options.scale} needs noise to multiply. Set noise_model, or use a "
                "simulated device such as fake_fez as the backend."
            )
        return source

    @classmethod
    def _from_simulator(cls, backend: BackendV2, options: NoiseOptions) -> Self:
        if is_hardware(backend):
            raise InputError(
                f"Expected a backend that simulates, got the device {backend.name}. Only `submit` "
                "runs on a real device. To simulate it, use AerSimulator.from_backend(backend)."
            )
        model, target = getattr(backend.options, "noise_model", None), backend.target
        if not _is_aer_backend(backend) and _has_error_rates(backend):
            # A fake backend stores the model of its own calibration when it first runs.
            is_calibration = model is None or aer_adapter.has_delay_errors(model)
            if is_calibration and has_ibm_instruction_set(target):
                name = backend.name
                spec = BackendSpec(name, BackendKind.SIMULATED_DEVICE, name.removeprefix("fake_"))
                return cls(spec, options, convert_target(name, target))
            model = find_noise_model(backend)
        if model is not None and options.model is not None:
            raise InputError(f"Expected noise_model or the noisy backend {backend.name}, got both.")
        has_layout = target.build_coupling_map() is not None or _has_error_rates(backend)
        options = options if model is None else replace(options, model=model)
        spec = BackendSpec.from_simulator_name(DEFAULT_BACKEND)
        return cls(spec, options, target=target if has_layout else None)

    def compile_function(self, function: CircuitFunction) -> CompiledCircuit:
        """Compile `function`, with the errors of the noise model if there is one.

        Raises:
            InputError: The circuit cannot be compiled, or an error cannot be applied.
        """
        if self.options.model is None:
            return compile_circuit(function)
        if self.target is not None:
            function = _transpile_function(function, self.target)
        return compile_with_noise_model(function, self.options.model, self.options.scale)


def _transpile_function(function: CircuitFunction, target: Any) -> CircuitFunction:
    """Return `function` in the instruction set of `target`, unless it was written in it."""
    operations = function.get_written_circuit().deferred.operations
    if all(target.instruction_supported(o.instruction.name, tuple(o.qubits)) for o in operations):
        return function
    if expand_amplitude_encodings(function.circuit)[1]:
        raise InputError(
            "Cannot transpile amplitude encoding for an AerSimulator with a coupling map. Pass "
            "the fake device itself as the backend, or set noise_model."
        )
    try:
        written = NormalizedCircuit(transpile(function.circuit, target=target, seed_transpiler=0))
    except QiskitError as error:
        raise InputError(f"Cannot transpile for the backend: {error.message}") from error
    return replace(function, circuit=written.build_unitary(), written_circuit=written)


def _has_base_class(instance: object, name: str) -> bool:
    """Test a class by name, since importing its package is slow."""
    return any(base.__name__ == name for base in type(instance).__mro__)


def _is_aer_backend(backend: object) -> bool:
    return _has_base_class(backend, "AerBackend")


def is_hardware(backend: object) -> bool:
    """Return whether `backend` is one of IBM's real devices."""
    return _has_base_class(backend, "IBMBackend")


def _has_error_rates(backend: BackendV2) -> bool:
    return any(
        getattr(properties, "error", None)
        for name in backend.target
        for properties in backend.target[name].values()
    )


def find_noise_model(backend: Any) -> Any:
    """Return the `NoiseModel` with which a simulating `backend` runs a circuit, or None."""
    model = getattr(getattr(backend, "options", None), "noise_model", None)
    if model is None and not _is_aer_backend(backend) and _has_error_rates(backend):
        from qiskit_aer.noise import NoiseModel

        return NoiseModel.from_backend(backend)
    return model


def find_primitive_noise_model(primitive: Any) -> Any:
    """Return the `NoiseModel` under which an estimator or a sampler runs its circuits, or None."""
    options, backend = getattr(primitive, "options", None), get_primitive_backend(primitive)
    if is_hardware(backend):
        warnings.warn(
            "This QNN's primitive has a real backend, and QuantumLayer does not use it. "
            'Pass backend="fake_..." to simulate a device, or use `qhybrid.submit` to run on one.',
            stacklevel=4,
        )
        return None
    run_options = getattr(options, "run_options", None)
    model = run_options.get("noise_model") if isinstance(run_options, dict) else None
    model = model or getattr(getattr(options, "simulator", None), "noise_model", None)
    if not model and isinstance(backend, BackendV2):
        model = find_noise_model(backend)
    if not model or model.is_ideal():
        return None
    if type(primitive).__module__.startswith("qiskit_aer") and _has_base_class(
        primitive, "BaseEstimatorV2"
    ):  # Aer's estimator reads the state, and measures nothing.
        return aer_adapter.remove_measurement_errors(model)
    return model
