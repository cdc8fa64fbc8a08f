"""The controls: ablations of a circuit that measure its contribution to a model."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from qiskit.providers import BackendV2
from torch import Tensor, nn

from qhybrid.circuits import CircuitFunction, Expectations, without_entanglement
from qhybrid.circuits.readout import SparseObservables
from qhybrid.engines.density_matrix.sources import NoiseOptions, NoiseSource, find_noise_model
from qhybrid.errors import InputError
from qhybrid.models.noise import apply_noise_config
from qhybrid.nn import QuantumLayer
from qhybrid.recipe.backend import DEFAULT_BACKEND, BackendSpec
from qhybrid.recipe.noise import NO_NOISE, NoiseConfig


class Cosine(nn.Module):
    """Elementwise cosine, which is the Z expectation value of one rotated qubit."""

    def forward(self, angles: Tensor) -> Tensor:
        """Return the cosine of `angles`, in radians."""
        return torch.cos(angles)


class ClassicalControl(nn.Sequential):
    """A classical replacement for `function`, from (..., inputs) to (..., *readout.shape).

    It is a cosine, followed by a linear layer if the input and output shapes differ.

    Raises:
        InputError: `function` has no inputs.
    """

    def __init__(self, function: CircuitFunction) -> None:
        input_count, output_shape = len(function.inputs), function.readout.shape
        if not input_count:
            raise InputError("A circuit with no inputs has no classical control.")
        super().__init__(Cosine())
        self.function = function
        if output_shape != (input_count,):
            linear = nn.Linear(input_count, function.readout.size)
            self.extend([linear, nn.Unflatten(-1, output_shape)])


def remove_entanglement(
    function: CircuitFunction, *, read_all_qubits: bool = False
) -> CircuitFunction:
    """Return `function` without its multi-qubit gates and the weights that only those gates use.

    A single output on one qubit would then depend on one input, so it becomes the mean Z of all
    qubits. `read_all_qubits` extends this to several outputs that are each Z on one qubit: the
    unmeasured qubits are assigned to them round-robin, and each becomes the mean Z of its qubits.
    """
    circuit, readout = without_entanglement(function.circuit), function.readout
    weights = tuple(weight for weight in function.weights if circuit.has_parameter(weight))
    if isinstance(readout, Expectations) and (
        read_all_qubits or [len(term.paulis) for term in readout.terms] == [1]
    ):
        measured = [min(term.paulis) for term in readout.terms]
        unmeasured = sorted(set(range(circuit.num_qubits)).difference(measured))
        groups = [
            [qubit, *unmeasured[index :: len(measured)]] for index, qubit in enumerate(measured)
        ]
        means = [[("Z", [qubit], 1 / len(group)) for qubit in sorted(group)] for group in groups]
        readout = Expectations(SparseObservables(means, circuit.num_qubits))
    return replace(function, circuit=circuit, weights=weights, readout=readout)


def find_quantum_layers(module: nn.Module) -> list[QuantumLayer]:
    """Return every `QuantumLayer` in `module`, in the order of `module.modules()`."""
    return [submodule for submodule in module.modules() if isinstance(submodule, QuantumLayer)]


def has_simulated_noise(layer: QuantumLayer) -> bool:
    """Return whether `layer` has a noise model or runs on a simulated device."""
    return layer.noise_model is not None or layer.backend_spec.is_device


def replace_quantum_layers(
    module: nn.Module, build_replacement: Callable[[QuantumLayer], nn.Module]
) -> nn.Module:
    """Return a copy of `module` in which `build_replacement(layer)` replaces each quantum layer.

    Tied weights remain tied.

    Raises:
        InputError: `module` has no `QuantumLayer`.
    """
    if not (layers := find_quantum_layers(module)):
        raise InputError("The model is classical: it has no QuantumLayer to replace.")
    memo: dict[int, Any] = {}
    for layer in layers:
        memo[id(layer)] = replacement = build_replacement(layer)
        if isinstance(replacement, QuantumLayer) and torch.equal(replacement.weight, layer.weight):
            replacement.weight = memo.setdefault(id(layer.weight), replacement.weight)  # type: ignore[misc]
    return deepcopy(module, memo)


def apply_control(layer: QuantumLayer, control: str) -> nn.Module:
    """Return the replacement of `layer` under `control`. Remaining weights keep their values."""
    if control == "classical":
        return ClassicalControl(layer.function).to(layer.weight)
    if control == "frozen":
        frozen_layer = deepcopy(layer)
        frozen_layer.seed = layer.seed  # It replaces `layer`, so the two never sample in one model.
        return frozen_layer.requires_grad_(False)
    function = remove_entanglement(layer.function)
    remaining_weights = set(function.weights)
    weight_indices = [
        index for index, weight in enumerate(layer.function.weights) if weight in remaining_weights
    ]
    return rebuild_layer(layer, function, layer.weight[weight_indices])


def rebuild_layer(
    layer: QuantumLayer,
    function: CircuitFunction,
    weights: Tensor,
    backend: str | BackendV2 | None = None,
    shots: int | None = None,
    seed: int | None = None,
    noise: NoiseConfig = NO_NOISE,
) -> QuantumLayer:
    """Return a new layer for `function` and `weights`. Other options default to those of `layer`.

    The layer's noise is replaced only by the channels of `noise`, which may be empty, or by a
    `backend` in place of its simulated device. Otherwise `noise` multiplies its scale, and
    `layer.simulator` is retained.

    Raises:
        InputError: `layer` overrides `forward`, `backend` is not a simulator, or the layer's noise
            model would not act on the same gates and qubits of the new layer.
    """
    if type(layer).forward is not QuantumLayer.forward or "forward" in vars(layer):
        raise InputError(
            f"This {type(layer).__name__} overrides `forward`, which would be lost when the layer "
            "is rebuilt for another backend, shots or control. Move that code to a torch module "
            "that wraps an unmodified QuantumLayer."
        )
    is_same_circuit = function.circuit is layer.function.circuit
    function, options = apply_noise_config(function, noise)
    spec = (
        NoiseSource.from_backend(backend, NoiseOptions()).backend if backend else layer.backend_spec
    )
    new_backend = backend or spec.name
    if noise.channels is not None:
        if not backend and has_simulated_noise(layer):
            spec = BackendSpec.from_simulator_name(new_backend := DEFAULT_BACKEND)
    elif spec.is_device == layer.backend_spec.is_device or layer.noise_model is not None:
        options["noise_scale"] *= layer.noise_scale
        options["idle_decay"] |= layer.idle_decay
        # An engine's name selects no noise, so it does not replace a simulator with a noise model.
        is_engine_name = isinstance(backend, str) and not spec.is_device
        keeps_simulator = layer.simulator is not None and (
            not backend or (is_engine_name and layer.noise_model is not None)
        )
        if keeps_simulator:
            new_backend = layer.simulator
        if layer.noise_model is not None:
            if not is_same_circuit:
                _require_trivial_layout(layer)
            if not keeps_simulator or find_noise_model(layer.simulator) is None:
                options["noise_model"] = layer.noise_model
    new_layer = QuantumLayer(
        function,
        initial_weights=weights,
        backend=new_backend,
        shots=shots or layer.shots,
        gradient="adjoint" if spec.is_simulated_device else layer.gradient,
        seed=layer.seed if seed is None else seed,
        **options,
    )
    return new_layer.requires_grad_(layer.weight.requires_grad)


def _require_trivial_layout(layer: QuantumLayer) -> None:
    """Raise `InputError` if `layer.noise_model` refers to a layout that a new circuit lacks."""
    wires = layer.function.get_written_circuit().wire_indices
    if any(qubit != wire for qubit, wire in wires.items()):
        raise InputError(
            "Cannot rebuild this layer with another circuit: its noise model refers to the "
            "physical qubits of a transpiled circuit, so the noise would be lost. Construct the "
            "layer from the untranspiled circuit, with the simulator as its backend."
        )
