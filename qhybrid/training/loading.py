"""`load_run`: rebuild a finished run's model from its directory."""

import os
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from pathlib import Path

from qiskit.providers import BackendV2
from torch import nn

from qhybrid.errors import InputError
from qhybrid.models import build_model, wrap_user_module
from qhybrid.models.circuit import generate_shot_seeds
from qhybrid.models.controls import rebuild_layer, replace_quantum_layers
from qhybrid.recipe import ModelConfig, Recipe, make_recipe
from qhybrid.recipe.backend import DEFAULT_BACKEND, normalize_setting
from qhybrid.recipe.consistency import find_ignored_settings, make_inapplicable_error
from qhybrid.recipe.noise import NO_CHANNELS, NOISE_DEFAULTS, NoiseConfig
from qhybrid.training.placement import move_to_cpu
from qhybrid.training.record import RunRecord
from qhybrid.training.run import Run
from qhybrid.training.run_directory import RunDirectory


def load_run(
    path: str | os.PathLike[str],
    *,
    model: nn.Module | None = None,
    backend: str | BackendV2 | None = None,
    shots: int | None = None,
    seed: int | None = None,
    noise: str | Mapping[str, float] | None = None,
    noise_scale: float | None = None,
    idle_decay: bool | None = None,
) -> Run:
    """Load a finished run. No code from its directory is executed.

    Args:
        path: The run directory.
        model: For a run of a user-defined module, a new instance that receives the weights.
        backend: The simulator for the circuit. By default, the one used in training. An
            `AerSimulator`, or another `BackendV2` that simulates, replaces the run's noise.
        shots: The shots per circuit evaluation. By default, expectation values are exact.
        seed: The seed of the shots. None draws them from torch's generator.
        noise: Channels such as "depolarizing=0.01,readout=0.02", or "none", to use instead of the
            run's noise or simulated device.
        noise_scale: Multiplies the strengths of the channels, or the gate error rates of a
            simulated device. By default, the run's under the run's own noise, and otherwise 1.
        idle_decay: Whether a simulated device's idle qubits relax. It defaults like `noise_scale`.

    Returns:
        The run, with its model on the CPU, in evaluation mode.

    Raises:
        InputError: `path` is not a finished run, a file is corrupt, or an argument is invalid or
            does not apply to the run.
    """
    directory = RunDirectory(Path(path))
    record = directory.read_finished_record()
    validate_module_argument(directory.path, record, model)
    recipe, data = record.recipe, record.data
    if not isinstance(backend, str | BackendV2 | None):
        raise InputError(
            "Expected backend to be a name such as aer or fake_fez, or a BackendV2 that simulates, "
            f"got {type(backend).__name__}."
        )
    for name, value, minimum in (("shots", shots, 1), ("seed", seed, 0)):
        if value is not None and not (isinstance(value, Integral) and value >= minimum):
            raise InputError(
                f"Expected {name} to be an integer of at least {minimum}, got {value!r}."
            )
    if isinstance(backend, BackendV2):
        if noise is not None:
            raise InputError(f"Expected noise or the backend object {backend.name}, got both.")
        scale = 1.0 if noise_scale is None else noise_scale
        run = load_run(path, model=model, noise=NO_CHANNELS if recipe.has_circuit else None)
        return _apply_simulator(
            run, backend, shots, seed, NoiseConfig(scale=scale, idle_decay=bool(idle_decay))
        )
    backend = backend and backend.lower()
    saved_backend = normalize_setting("backend", recipe.backend)
    changes_backend = normalize_setting("backend", backend) not in (None, saved_backend)
    if not recipe.has_circuit and (shots or changes_backend):
        raise InputError(f"{path} is classical: it has no circuit for a backend to run.")
    options = {
        "backend": backend,
        "noise": noise,
        "noise_scale": noise_scale,
        "idle_decay": idle_decay,
    }
    config = _override_settings(recipe, {k: v for k, v in options.items() if v is not None})
    if backend is not None and config.backend.is_simulated_device:
        shots = shots or recipe.shots

    if model is not None:
        model = wrap_user_module(
            model,
            config,
            data.pixels,
            backend=backend,
            shots=shots,
            shot_seed=seed,
            standardize=record.standardizes_module_inputs,
        )
    else:
        assert record.circuit is not None
        function = record.circuit.build_function(directory.read_circuit())
        class_count = len(data.classes)
        model = build_model(config, function, data.pixels, class_count, shots=shots, shot_seed=seed)
    directory.read_weights(model)
    model = move_to_cpu(model) if backend is None else model
    return Run(directory.path, record, model.eval(), config.noise)


def _apply_simulator(
    run: Run, simulator: BackendV2, shots: int | None, seed: int | None, noise: NoiseConfig
) -> Run:
    """Return `run`, which must be noiseless, with each quantum layer rebuilt on `simulator`."""
    seeds = generate_shot_seeds(seed)
    model = replace_quantum_layers(
        run.model,
        lambda layer: rebuild_layer(
            layer, layer.function, layer.weight, simulator, shots, next(seeds), noise
        ),
    )
    return replace(run, model=model.eval(), noise_config=noise)


def _override_settings(recipe: Recipe, overrides: Mapping[str, object]) -> ModelConfig:
    """Return the model's settings, with the backend and the noise in `overrides`."""
    # `target` and `shots` apply only to training, so the scale of `target` is not inherited.
    settings = recipe.model_dump() | {"target": None, "shots": None}
    settings["noise_scale"] = recipe.noise_config.scale
    backend = make_recipe(settings | dict(overrides), type(recipe)).backend_spec
    changes_device = backend.name != recipe.backend and (
        backend.is_device or recipe.backend_spec.is_device
    )
    if "noise" in overrides or changes_device:
        settings |= NOISE_DEFAULTS
    if "noise" in overrides and recipe.backend_spec.is_device:
        settings["backend"] = DEFAULT_BACKEND
    recipe = make_recipe(settings | dict(overrides), type(recipe))
    for name, context in find_ignored_settings(recipe).items():
        if name in NOISE_DEFAULTS:
            raise make_inapplicable_error(name, getattr(recipe, name), context)
    config = recipe.architecture_config
    config.noise.require_probabilities()
    if "noise" in overrides and recipe.noise is None:
        return replace(config, noise=replace(config.noise, channels=NO_CHANNELS))
    return config


def validate_module_argument(path: Path, record: RunRecord, module: nn.Module | None) -> None:
    """Raise `InputError` unless `module` is passed exactly if the run in `path` trained one."""
    if module is not None and not isinstance(module, nn.Module):
        raise InputError(f"Expected a torch module as model; got {module!r}.")
    if record.recipe.is_user_module and module is None:
        raise InputError(
            f"{path} was trained with a user-defined module, and a run stores no code. Load it "
            "from Python, with model=YourModule()."
        )
    if not record.recipe.is_user_module and module is not None:
        raise InputError(
            f"{path} is a run of {record.recipe.model}, which needs no module. Omit model."
        )
