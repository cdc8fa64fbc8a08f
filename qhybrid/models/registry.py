"""Registration of models and encoders.

The tables are in `qhybrid.recipe.registry`, where a recipe can validate a name without torch.
"""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from torch import nn

from qhybrid.circuits import CircuitFunction
from qhybrid.errors import InputError
from qhybrid.models.hybrid import Encoder, HybridModel
from qhybrid.models.preprocessing import InputStatistics
from qhybrid.recipe import ModelConfig
from qhybrid.recipe.registry import (
    BASE_DEFAULTS,
    ENCODER_SETTINGS,
    ENCODERS,
    MODEL_SETTINGS,
    MODELS,
    USER_MODULE,
    EncoderEntry,
    ModelEntry,
)


@dataclass(frozen=True)
class ModelContext:
    """The argument of a model's builder.

    Attributes:
        config: The architecture settings.
        function: The circuit. It maps `len(function.inputs)` angles to `function.readout.size`
            outputs.
        statistics: The shape, mean and standard deviation of the raw samples.
        class_count: The number of logits.
        build_quantum_layer: Returns a new module that runs `function` on the configured backend,
            or its control. Call it after building the classical layers, so that a model and its
            controls have the same initial classical weights.
    """

    config: ModelConfig
    function: CircuitFunction
    statistics: InputStatistics
    class_count: int
    build_quantum_layer: Callable[[], nn.Module]


type ModelBuilder = Callable[[ModelContext], HybridModel]
type EncoderBuilder = Callable[[ModelConfig, InputStatistics, int], Encoder]


def register_model(
    name: str,
    builder: ModelBuilder,
    *,
    defaults: Mapping[str, object] | None = None,
    settings: Collection[str] = (),
    has_circuit: bool = True,
    freezes_circuit: bool = False,
    requires_images: bool = False,
    input_validator: Callable[[ModelConfig, InputStatistics], object] | None = None,
) -> None:
    """Make `name` a value of the `model` setting, in this process.

    Args:
        name: Lowercase letters, digits, hyphens and underscores.
        builder: Builds the untrained model. It runs with torch's generator seeded.
        defaults: The model's defaults for any of epochs, lr, simam, channels, filters, qubits,
            layers and ansatz.
        settings: The applicable settings, a subset of simam, encoder, head, reupload, features,
            channels, dropout, window, stride, padding and filters. A recipe that changes another
            of these is rejected. With window, the circuit is a filter with window² inputs.
        has_circuit: False for a classical model, to which no circuit setting or control applies.
        freezes_circuit: Whether the circuit's weights are never trained.
        requires_images: Whether to reject tabular features.
        input_validator: Raises `InputError` for a sample shape that the model does not support.

    Raises:
        InputError: `name` is invalid or already registered, or `defaults` or `settings` contains
            an unsupported setting.
    """
    _require_new_name(name, (*MODELS, USER_MODULE))
    _require_subset("defaults", defaults or (), BASE_DEFAULTS)
    _require_subset("settings", settings, (*MODEL_SETTINGS, *ENCODER_SETTINGS))
    MODELS[name] = ModelEntry(
        builder=builder,
        defaults=dict(defaults or {}),
        settings=frozenset(settings),
        has_circuit=has_circuit,
        freezes_circuit=freezes_circuit,
        requires_images=requires_images,
        input_validator=input_validator,
    )


def register_encoder(
    name: str,
    builder: EncoderBuilder,
    *,
    defaults: Mapping[str, object] | None = None,
    settings: Collection[str] = (),
    is_trainable: bool = True,
    requires_images: bool = False,
) -> None:
    """Make `name` a value of the `encoder` setting, in this process.

    Args:
        name: Lowercase letters, digits, hyphens and underscores.
        builder: Maps `(config, statistics, angle_count)` to an `Encoder` from raw samples
            (n, *statistics.shape) to angles (n, angle_count), including its preprocessing.
        defaults: The encoder's default for channels, if `settings` contains it.
        settings: The applicable settings, a subset of channels and dropout.
        is_trainable: Whether the encoder has trainable weights.
        requires_images: Whether to reject tabular features.

    Raises:
        InputError: `name` is invalid or already registered, or `defaults` or `settings` contains
            an unsupported setting.
    """
    _require_new_name(name, ENCODERS)
    _require_subset("settings", settings, ENCODER_SETTINGS)
    _require_subset("defaults", defaults or (), BASE_DEFAULTS.keys() & settings)
    ENCODERS[name] = EncoderEntry(
        builder=builder,
        defaults=dict(defaults or {}),
        settings=frozenset(settings),
        is_trainable=is_trainable,
        requires_images=requires_images,
    )


def unregister_model(name: str) -> None:
    """Remove the model `name` from the registry.

    Raises:
        KeyError: `name` is not registered.
    """
    del MODELS[name]


def unregister_encoder(name: str) -> None:
    """Remove the encoder `name` from the registry.

    Raises:
        KeyError: `name` is not registered.
    """
    del ENCODERS[name]


def _require_new_name(name: str, existing_names: Collection[str]) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9_-]*", name):
        raise InputError(f"Expected name to be a lowercase identifier, got {name!r}.")
    if name in existing_names:
        raise InputError(f"The name {name!r} is already registered. Choose another name.")


def _require_subset(parameter: str, names: Collection[str], supported: Collection[str]) -> None:
    if unsupported := set(names).difference(supported):
        raise InputError(
            f"Expected {parameter} to be among {sorted(supported)}, got {sorted(unsupported)}."
        )
