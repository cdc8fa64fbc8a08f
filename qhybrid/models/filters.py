"""The built-in circuits of a sliding filter."""

import numpy as np
import torch

from qhybrid.circuits import (
    DECISIONS,
    CircuitFunction,
    Design,
    build_filter_embedding,
    build_filter_function,
    build_layered_ansatz,
    load_searched_design,
)
from qhybrid.errors import InputError
from qhybrid.nn import QuantumLayer
from qhybrid.recipe import ModelConfig


def build_filter_circuit(config: ModelConfig) -> CircuitFunction:
    """Return the circuit of `config.ansatz`, with one qubit for each value in a window.

    Raises:
        InputError: The ansatz does not support `config.window` or `config.layers`.
    """
    embedding = build_filter_embedding(config.qubits)
    if not config.model_entry.has_circuit:  # The run record still lists the window's inputs.
        return build_filter_function(embedding, embedding.parameters, ())
    if config.ansatz == "random":
        return _sample_design(config).function()
    if config.ansatz == "searched":
        design = load_searched_design()
        if (config.qubits, config.layers) != (design.qubit_count, len(design.layers)):
            raise InputError(
                f"The searched filter has {design.qubit_count} qubits and "
                f"{len(design.layers)} layers, "
                f"not {config.qubits} and {config.layers}. Add --ansatz strongly-entangling, or "
                "a --circuit from qhybrid search with these settings."
            )
        return design.function()
    ansatz = build_layered_ansatz(config.ansatz, config.qubits, config.layers)
    return build_filter_function(embedding.compose(ansatz), embedding.parameters, ansatz.parameters)


def is_input_independent(function: CircuitFunction) -> bool:
    """Return whether the outputs of `function` are independent of its inputs, for all weights.

    The outputs are analytic in the weights, so testing one random weight vector suffices.
    """
    generator = np.random.default_rng(0)
    weights = torch.from_numpy(generator.uniform(0, 2 * np.pi, len(function.weights)))
    inputs = torch.from_numpy(generator.uniform(0, np.pi, (8, len(function.inputs))))
    with torch.no_grad():
        return bool(QuantumLayer(function, initial_weights=weights)(inputs).std(0).max() < 1e-10)


def _sample_design(config: ModelConfig) -> Design:
    """Sample designs uniformly until the output of one depends on its inputs."""
    if config.window < 2:
        raise InputError("Invalid window: a random filter requires a window of at least 2; got 1.")
    generator = np.random.default_rng(config.seed)
    option_counts = [len(options) for options in DECISIONS]
    while True:
        choices = generator.integers(
            option_counts, size=(config.qubits * config.layers, len(option_counts))
        )
        design = Design.from_choices(choices.tolist(), config.qubits)
        if not is_input_independent(design.function()):
            return design
