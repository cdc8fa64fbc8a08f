"""Selection of a model's circuit, and construction of the module that runs it."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import nn

from qhybrid.circuits import (
    CircuitFunction,
    angle_embedding,
    build_expectation_function,
    build_layered_ansatz,
    build_measurement_function,
    build_reuploading_circuit,
    read_circuit,
)
from qhybrid.circuits.design import READOUT_QUBIT
from qhybrid.errors import InputError
from qhybrid.models.controls import ClassicalControl, remove_entanglement
from qhybrid.models.filters import build_filter_circuit, is_input_independent
from qhybrid.models.noise import apply_noise_config
from qhybrid.nn import QuantumLayer
from qhybrid.recipe import ModelConfig
from qhybrid.recipe.consistency import make_inapplicable_error
from qhybrid.recipe.registry import get_default

_REUPLOADING_WEIGHT_STD = 0.1


def choose_circuit(config: ModelConfig) -> CircuitFunction:
    """Read the file `config.circuit` if it is set, and otherwise build the built-in circuit.

    Returns:
        The circuit, with Z on each measured qubit as its outputs. Without measurements, the outputs
        are Z on every qubit, or on qubit 0 for a filter. The no-entanglement control is applied.

    Raises:
        InputError: The file is invalid, or the circuit is incompatible with another setting.
    """
    if config.circuit is not None:
        function = _read_circuit_file(config, config.circuit)
    elif config.model_entry.has_sliding_filter:
        function = build_filter_circuit(config)
    else:
        function = _build_layered_circuit(config)
    if config.control == "no-entanglement":
        return remove_entanglement(function, read_all_qubits=True)
    return function


def _build_layered_circuit(config: ModelConfig) -> CircuitFunction:
    qubit_count, layer_count = config.qubits, config.layers
    if config.reupload:
        input_count = config.features or qubit_count
        circuit = build_reuploading_circuit(config.ansatz, qubit_count, layer_count, input_count)
    else:
        embedding = angle_embedding(qubit_count, "y" if config.ansatz == "brickwork" else "x")
        circuit = embedding.compose(build_layered_ansatz(config.ansatz, qubit_count, layer_count))
    inputs = [parameter for parameter in circuit.parameters if parameter.vector.name == "x"]
    weights = [parameter for parameter in circuit.parameters if parameter.vector.name != "x"]
    return build_expectation_function(circuit, inputs, weights)


def _read_circuit_file(config: ModelConfig, path: Path) -> CircuitFunction:
    circuit, inputs, weights = read_circuit(path)
    if not inputs:
        raise InputError(f"{path} has no inputs: expected parameters named x0, x[0] or _x_0_.")
    if not config.model_entry.has_sliding_filter:
        if config.qubits not in (circuit.num_qubits, get_default("qubits", vars(config))):
            context = f"to {path}, which has {circuit.num_qubits}"
            raise make_inapplicable_error("qubits", config.qubits, context)
        return build_measurement_function(circuit, inputs, weights)
    if len(inputs) != config.window**2:
        raise InputError(
            f"Expected a circuit with {config.window**2} inputs for a {config.window}×"
            f"{config.window} window, and {path} has {len(inputs)}. Change it or --window."
        )
    function = build_measurement_function(circuit, inputs, weights, default_qubits=[READOUT_QUBIT])
    if is_input_independent(function):
        raise InputError(
            f"A filter outputs Z on the measured qubits, or on qubit {READOUT_QUBIT} if there "
            f"are none, and in {path} that output does not depend on any input."
        )
    return function


def generate_shot_seeds(first_seed: int | None) -> Iterator[int | None]:
    """Return one seed for each quantum layer of a model, so that their shots are independent."""
    return itertools.repeat(None) if first_seed is None else itertools.count(first_seed)


def build_quantum_layer(
    config: ModelConfig, function: CircuitFunction, shots: int | None, seed: int | None
) -> nn.Module:
    """Return a `QuantumLayer` for `function` with random weights, or its classical control."""
    if config.control == "classical":
        return ClassicalControl(function)

    weight_count = len(function.weights)
    if config.reupload:  # With uniformly random angles, a deep circuit's gradient vanishes.
        weights = _REUPLOADING_WEIGHT_STD * torch.randn(weight_count)
    else:
        weights = 2 * math.pi * torch.rand(weight_count)
    function, noise_options = apply_noise_config(function, config.noise)
    layer = QuantumLayer(
        function,
        initial_weights=weights,
        backend=config.backend.name,
        shots=shots,
        seed=seed,
        **noise_options,
    )
    is_frozen = config.control == "frozen" or config.model_entry.freezes_circuit
    return layer.requires_grad_(not is_frozen)
