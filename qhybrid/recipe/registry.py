"""The tables of models and encoders, which `qhybrid.models.register_model` extends.

A built-in entry names its builder by import path, so that validating a recipe imports no torch.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

DEFAULT_MODEL, DEFAULT_ENCODER = "sim-hvqc", "mlp"
USER_MODULE = "module"
"""The value of `model` in the recipe of a user-defined torch module."""

BASE_DEFAULTS: Mapping[str, object] = {
    "epochs": 25,
    "lr": 1e-3,
    "simam": False,
    "channels": (16, 16),
    "filters": 1,
    "qubits": 8,
    "layers": 6,
    "ansatz": "strongly-entangling",
}
"""The settings whose defaults a model may override."""
ENCODER_SETTINGS = ("channels", "dropout")
"""The settings that apply only if the model or its encoder lists them."""
FILTER_SETTINGS = ("window", "stride", "padding", "filters")
MODEL_SETTINGS = ("encoder", "head", "reupload", "features", *FILTER_SETTINGS, "simam")
"""The settings that apply only if the model lists them."""

type FunctionReference = str | Callable[..., object]
"""A function, or its import path in the form "module:name"."""


@dataclass(frozen=True, kw_only=True)
class ModelEntry:
    """A registered model. `qhybrid.models.register_model` describes the fields."""

    builder: FunctionReference | None
    defaults: Mapping[str, object] = field(default_factory=dict)
    settings: frozenset[str] = frozenset()
    has_circuit: bool = True
    freezes_circuit: bool = False
    requires_images: bool = False
    input_validator: FunctionReference | None = None

    @property
    def has_sliding_filter(self) -> bool:
        """Whether the circuit is a sliding filter, with one qubit for each value in a window."""
        return "window" in self.settings

    @property
    def uses_encoder(self) -> bool:
        """Whether the `encoder` setting selects the model's encoder."""
        return "encoder" in self.settings


@dataclass(frozen=True, kw_only=True)
class EncoderEntry:
    """A registered encoder. `qhybrid.models.register_encoder` describes the fields."""

    builder: FunctionReference
    defaults: Mapping[str, object] = field(default_factory=dict)
    settings: frozenset[str] = frozenset()
    is_trainable: bool = True
    requires_images: bool = False


_HQCC_TRAINING_DEFAULTS = {"epochs": 30, "lr": 5e-3}
_HQCC = ModelEntry(
    builder="qhybrid.models.sliding:build_hqcc",
    defaults=_HQCC_TRAINING_DEFAULTS | {"layers": 5, "ansatz": "searched"},
    settings=frozenset({"simam", *FILTER_SETTINGS, *ENCODER_SETTINGS}),
    requires_images=True,
    input_validator="qhybrid.models.sliding:compute_hqcc_grid",
)

# Each model's defaults are those of its paper.
MODELS: dict[str, ModelEntry] = {
    "sim-hvqc": ModelEntry(
        builder="qhybrid.models.sim_hvqc:build_sim_hvqc",
        defaults={"simam": True},
        settings=frozenset({"simam", "encoder", "head", "reupload", "features"}),
    ),
    "hqcc": _HQCC,
    "vcnn": replace(_HQCC, defaults=_HQCC_TRAINING_DEFAULTS | {"layers": 1, "filters": 4}),
    "quanvnn": replace(
        _HQCC,
        builder="qhybrid.models.sliding:build_quanvnn",
        defaults=_HQCC_TRAINING_DEFAULTS | {"layers": 2, "filters": 4, "ansatz": "random"},
        freezes_circuit=True,
        input_validator="qhybrid.models.sliding:compute_quanvnn_grid",
    ),
    "cnn": replace(
        _HQCC,
        builder="qhybrid.models.sliding:build_cnn",
        defaults=_HQCC_TRAINING_DEFAULTS | {"layers": 5},
        has_circuit=False,
    ),
}

ENCODERS: dict[str, EncoderEntry] = {
    "mlp": EncoderEntry(builder="qhybrid.models.encoders.mlp:build_mlp_encoder"),
    "cnn": EncoderEntry(
        builder="qhybrid.models.encoders.cnn:build_cnn_encoder",
        defaults={"channels": (32, 64)},
        settings=frozenset(ENCODER_SETTINGS),
        requires_images=True,
    ),
    "pca": EncoderEntry(
        builder="qhybrid.models.encoders.pca:build_pca_encoder", is_trainable=False
    ),
}

# A module ignores `simam` and `qubits`. These are the values that format 1 saved for it.
_USER_MODULE_ENTRY = ModelEntry(builder=None, defaults={"simam": True, "qubits": 9})


def get_model_entry(name: str) -> ModelEntry:
    """Return the entry of a registered model, or of `USER_MODULE`, which has no builder.

    Raises:
        KeyError: `name` is not registered.
    """
    return _USER_MODULE_ENTRY if name == USER_MODULE else MODELS[name]


def get_default(name: str, settings: Mapping[str, Any]) -> Any:
    """Return the default of `name`, a key of `BASE_DEFAULTS`.

    Args:
        name: The setting.
        settings: The validated settings that `Recipe` declares before `name`.
    """
    model = get_model_entry(settings.get("model", DEFAULT_MODEL))
    if name == "qubits" and model.has_sliding_filter:
        return settings["window"] ** 2
    encoder = ENCODERS[settings.get("encoder", DEFAULT_ENCODER)]
    return {**BASE_DEFAULTS, **model.defaults, **encoder.defaults}[name]
