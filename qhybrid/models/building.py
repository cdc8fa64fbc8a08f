"""Construction of a registered model or encoder from a `ModelConfig`."""

import pkgutil
from collections.abc import Callable
from typing import Any

from torch import nn

from qhybrid.circuits import CircuitFunction
from qhybrid.errors import InputError
from qhybrid.models.circuit import build_quantum_layer, generate_shot_seeds
from qhybrid.models.hybrid import Encoder, HybridModel
from qhybrid.models.preprocessing import InputStatistics
from qhybrid.models.registry import ModelContext
from qhybrid.nn import seeded_context
from qhybrid.recipe import ModelConfig
from qhybrid.recipe.registry import DEFAULT_MODEL, ENCODERS, FunctionReference


def require_compatible_inputs(config: ModelConfig, statistics: InputStatistics) -> None:
    """Check that the model accepts samples of `statistics.shape`, without building its circuit.

    Raises:
        InputError: The model or its encoder requires images, or the images are too small.
    """
    model, encoder = config.model_entry, config.encoder_entry
    if not statistics.is_image and (model.requires_images or (encoder and encoder.requires_images)):
        component = config.model if model.requires_images else f"--encoder {config.encoder}"
        alternatives = [name for name, entry in ENCODERS.items() if not entry.requires_images]
        raise InputError(
            f"{component} needs images, and the data has {statistics.shape[0]} tabular features. "
            f"Use {DEFAULT_MODEL} with --encoder {' or '.join(alternatives)}."
        )
    if model.input_validator:
        _resolve_function(model.input_validator)(config, statistics)


def build_model(
    config: ModelConfig,
    function: CircuitFunction,
    statistics: InputStatistics,
    class_count: int,
    *,
    shots: int | None = None,
    shot_seed: int | None = None,
) -> HybridModel:
    """Build the untrained model `config.model` on the CPU, with weights seeded by `config.seed`.

    Args:
        config: The architecture settings.
        function: The circuit, usually from `choose_circuit`.
        statistics: The shape, mean and standard deviation of the raw samples.
        class_count: The number of logits.
        shots: The shots per circuit evaluation, or None for exact expectation values.
        shot_seed: The seed of the first quantum layer, incremented for each further layer.

    Returns:
        A model from raw samples (n, *statistics.shape) to logits (n, class_count).

    Raises:
        InputError: The settings are incompatible with the circuit, the classes or the memory limit.
    """
    shot_seeds, builder = generate_shot_seeds(shot_seed), config.model_entry.builder
    if builder is None:
        raise InputError("A user-defined module has no builder. Pass it to wrap_user_module.")

    def build_next_layer() -> nn.Module:
        return build_quantum_layer(config, function, shots, next(shot_seeds))

    builder_function = _resolve_function(builder)
    with seeded_context(config.seed):
        return builder_function(
            ModelContext(config, function, statistics, class_count, build_next_layer)
        )


def build_encoder(config: ModelConfig, statistics: InputStatistics, angle_count: int) -> Encoder:
    """Build the untrained encoder `config.encoder`.

    Returns:
        An encoder from raw samples (n, *statistics.shape) to angles (n, angle_count).

    Raises:
        InputError: The encoder would exceed the memory limit.
    """
    return _resolve_function(ENCODERS[config.encoder].builder)(config, statistics, angle_count)


def _resolve_function(reference: FunctionReference) -> Callable[..., Any]:
    return pkgutil.resolve_name(reference) if isinstance(reference, str) else reference
