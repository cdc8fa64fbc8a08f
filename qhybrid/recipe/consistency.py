"""Detection of settings that a recipe's model would ignore."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from qhybrid.errors import InputError
from qhybrid.recipe.configs import ModelConfig, TrainingConfig
from qhybrid.recipe.noise import NOISE_DEFAULTS
from qhybrid.recipe.registry import ENCODER_SETTINGS, ENCODERS, MODEL_SETTINGS
from qhybrid.utils.run_directories import SEARCH_FILE

_CIRCUIT_SETTINGS = ("ansatz", "layers", "circuit", "control", "backend", "target", "shots")
_FILTER_ANSATZES = ("searched", "random")


class _RecipeView(Protocol):
    """The members of `Recipe` that this module reads."""

    @property
    def architecture_config(self) -> ModelConfig: ...
    @property
    def training_config(self) -> TrainingConfig: ...
    @property
    def is_user_module(self) -> bool: ...
    def find_changed_settings(self) -> dict[str, object]: ...


def make_inapplicable_error(name: str, value: object, context: str) -> InputError:
    """Return the error for a setting that has no effect in `context`, such as "to cnn"."""
    return InputError(f"{name} = {value} does not apply {context}. Omit it.")


def require_no_ignored_settings(recipe: _RecipeView) -> None:
    """Raise `InputError` if `recipe` changes a setting that has no effect on its model."""
    for name, context in find_ignored_settings(recipe).items():
        raise make_inapplicable_error(name, recipe.find_changed_settings()[name], context)


def find_ignored_settings(recipe: _RecipeView) -> dict[str, str]:
    """Map each setting that is not at its default and has no effect to a phrase such as "to cnn".

    A control accepts all settings of the model that it is compared with, except for the noise of a
    circuit that it lacks. `ModuleRecipe` checks the architecture of a user-defined module.
    """
    config, changed_settings = recipe.architecture_config, recipe.find_changed_settings()
    inapplicable_settings = list(_list_inapplicable_noise_settings(recipe))
    if not recipe.is_user_module:
        inapplicable_settings += _list_inapplicable_classical_settings(config)
        inapplicable_settings += _list_inapplicable_circuit_settings(config, recipe.training_config)
    return {
        name: context
        for names, context in inapplicable_settings
        for name in names
        if name in changed_settings
    }


def _list_inapplicable_noise_settings(recipe: _RecipeView) -> Iterator[tuple[tuple[str, ...], str]]:
    config, target = recipe.architecture_config, recipe.training_config.target
    if not config.model_entry.has_circuit:
        yield tuple(NOISE_DEFAULTS), f"to {config.model}, which has no circuit"
    elif config.control == "classical":
        names = ("noise", "idle_decay") if target else tuple(NOISE_DEFAULTS)
        yield names, "to the classical control, which has no circuit"
    elif config.backend.is_simulated_device:
        yield ("noise",), f"to {config.backend.name}, which already simulates noise"
    # The layers of a user-defined module may define their noise, and then validate it.
    elif config.noise.channels or not recipe.is_user_module:
        yield ("idle_decay",), "without a simulated device, such as --backend fake_fez"
        if not (config.noise.channels or target):
            yield ("noise_scale",), "without --noise, --target or a backend such as fake_fez"


def _list_inapplicable_classical_settings(
    config: ModelConfig,
) -> Iterator[tuple[tuple[str, ...], str]]:
    model, encoder = config.model_entry, config.encoder_entry
    model_context = f"to {config.model}"
    yield tuple(name for name in MODEL_SETTINGS if name not in model.settings), model_context
    for name in ENCODER_SETTINGS:
        if name in model.settings or (encoder and name in encoder.settings):
            continue
        alternatives = " or ".join(key for key, entry in ENCODERS.items() if name in entry.settings)
        yield (name,), model_context + (f" without --encoder {alternatives}" if encoder else "")
    has_no_matrix = encoder and not encoder.is_trainable and config.head == "scale"
    if has_no_matrix and config.control != "classical":
        context = f"to --encoder {config.encoder} with --head scale, which train no matrix"
        yield ("weight_decay",), context


def _list_inapplicable_circuit_settings(
    config: ModelConfig, training_config: TrainingConfig
) -> Iterator[tuple[tuple[str, ...], str]]:
    model = config.model_entry
    if config.ansatz in _FILTER_ANSATZES and not model.has_sliding_filter:
        yield ("ansatz",), f"to {config.model}"
    if "features" in model.settings and not config.reupload:
        yield ("features",), "without --reupload"
    if not model.has_circuit:
        yield _CIRCUIT_SETTINGS, f"to {config.model}"
    elif config.circuit:
        yield ("ansatz", "reupload"), "to a --circuit file"
        # Accept the search's `layers`, which a study's row passes to its cells.
        if config.layers != _read_searched_layer_count(config.circuit):
            yield ("layers",), "to a --circuit file"
    if model.freezes_circuit and config.control == "frozen":
        yield ("control",), f"to {config.model}, whose circuits are always frozen"
    if config.backend.is_simulated_device and training_config.has_noise:
        yield ("target", "shots"), f"to {config.backend.name}, which already simulates noise"


def _read_searched_layer_count(circuit_path: Path) -> int | None:
    """Return `layers` of the search whose directory contains `circuit_path`, or None."""
    for directory in circuit_path.parents[:2]:  # best.qasm, or front/trial-N.qasm
        with suppress(OSError, ValueError, LookupError, TypeError):
            return json.loads((directory / SEARCH_FILE).read_bytes())["recipe"]["layers"]
    return None
