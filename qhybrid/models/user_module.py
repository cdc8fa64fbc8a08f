"""Adaptation of a user-defined torch module to the settings of a run."""

import torch
from torch import nn

from qhybrid.models.circuit import generate_shot_seeds
from qhybrid.models.controls import (
    apply_control,
    find_quantum_layers,
    rebuild_layer,
    replace_quantum_layers,
)
from qhybrid.models.preprocessing import InputStatistics, Standardize
from qhybrid.nn import QuantumLayer, seeded_context
from qhybrid.recipe import ModelConfig
from qhybrid.recipe.noise import NO_CHANNELS, NO_NOISE


def wrap_user_module(
    module: nn.Module,
    config: ModelConfig,
    statistics: InputStatistics,
    *,
    backend: str | None = None,
    shots: int | None = None,
    shot_seed: int | None = None,
    standardize: bool,
) -> nn.Module:
    """Apply a control, a backend, noise and shots to the quantum layers of `module`.

    Args:
        module: The user-defined module. It is copied if any of its layers must change.
        config: Supplies the control, the seed, the noise and the backend. With the default backend,
            each layer's backend is unchanged.
        statistics: The statistics of the raw samples, for `standardize`.
        backend: A backend for every layer, which overrides `config.backend`.
        shots: A shot count for every layer.
        shot_seed: The seed of the first rebuilt layer, incremented for each further layer.
        standardize: Whether to insert a `Standardize` stage before the module.

    Returns:
        The run's model.

    Raises:
        InputError: A layer must change, and the module has none or it cannot be rebuilt.
    """
    if control := config.control:
        with seeded_context(config.seed):
            module = replace_quantum_layers(module, lambda layer: apply_control(layer, control))
    backend = backend or (None if config.backend.is_default else config.backend.name)
    removes_noise = config.noise.channels == NO_CHANNELS
    if (
        backend
        or shots
        or (find_quantum_layers(module) if removes_noise else config.noise != NO_NOISE)
    ):
        shot_seeds = generate_shot_seeds(shot_seed)

        def build_replacement(layer: QuantumLayer) -> QuantumLayer:
            return rebuild_layer(
                layer, layer.function, layer.weight, backend, shots, next(shot_seeds), config.noise
            )

        module = replace_quantum_layers(module, build_replacement)
    if not standardize:
        return module
    return nn.Sequential(Standardize(statistics).to(get_input_dtype(module)), module)


def has_standardization(module: nn.Module) -> bool:
    """Return whether `module` contains a `Standardize` stage, as a loaded run's model does."""
    return any(isinstance(submodule, Standardize) for submodule in module.modules())


def get_input_dtype(module: nn.Module) -> torch.dtype:
    """Return the dtype of the first parameter of `module`, or torch's default if it has none."""
    return next(module.parameters(), torch.empty(0)).dtype
