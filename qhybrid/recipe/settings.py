"""The settings of a run, which define the recipe keys, the command options and the saved keys."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import fields
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    model_serializer,
)

from qhybrid.errors import InputError
from qhybrid.recipe.backend import DEFAULT_BACKEND, BackendSpec, normalize_setting
from qhybrid.recipe.configs import DataConfig, DatasetSource, ModelConfig, TrainingConfig
from qhybrid.recipe.consistency import make_inapplicable_error, require_no_ignored_settings
from qhybrid.recipe.format1 import FORMAT_1_SETTINGS
from qhybrid.recipe.noise import NOISE_DEFAULTS, NoiseConfig, describe_device_noise
from qhybrid.recipe.registry import (
    DEFAULT_ENCODER,
    DEFAULT_MODEL,
    USER_MODULE,
    get_default,
    get_model_entry,
)
from qhybrid.recipe.values import (
    CASE_INSENSITIVE,
    AbsolutePath,
    Channels,
    DatasetName,
    Dimension,
    EncoderName,
    Integer,
    ModelName,
    Names,
    NoiseChannels,
    QuantumDeviceName,
    Real,
    SimulatorName,
    TorchDevice,
)


def _make_default_factory(name: str) -> Callable[[Mapping[str, Any]], Any]:
    return lambda settings: get_default(name, settings)


def _get_default_keep(settings: Mapping[str, Any]) -> Literal["best", "last"]:
    """Return "last" with `shots`, since validation accuracy excludes shot noise."""
    return "last" if settings.get("shots") else "best"


class Recipe(BaseModel):
    """All settings that determine the result of a training run.

    Each field has a description. The registry entries of the model and the encoder supply the
    defaults that depend on them.
    """

    model_config = ConfigDict(
        defer_build=True,
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
    )

    model: ModelName = Field(default=DEFAULT_MODEL, description="The architecture.")
    dataset: DatasetName = Field(
        default="digits",
        description="digits (no download), mnist, fashion-mnist, kmnist, emnist, or the path of a "
        "directory with one subdirectory per class, an .npz file or a table.",
    )
    data_dir: AbsolutePath | None = Field(
        default=None,
        description="The directory for reading and downloading datasets. "
        "Default: your cache directory.",
    )
    label_column: str | None = Field(
        default=None, description="A table's label column, by name or by 1-based index."
    )
    ignore_columns: Names = Field(
        default=None, description="Table columns to exclude from the features."
    )
    feature_columns: Names = Field(
        default=None, description="Table columns to use as features even if detected as IDs."
    )
    image_size: Dimension | None = Field(
        default=None,
        description="Resize images to this side length, in pixels. "
        "Default: the original size if at most 64, otherwise 28.",
    )
    classes: Names = Field(
        default=None, description="Use only these classes, by index or name, as in 0,5."
    )
    train_size: Integer | None = Field(
        default=None, gt=0, description="The number of training and validation samples to use."
    )
    train_share: Real = Field(
        default=1, gt=0, le=1, description="The fraction of the training samples to use."
    )
    validation_share: Real = Field(
        default=0.15, gt=0, le=0.5, description="The fraction to hold out for validation."
    )

    epochs: Integer = Field(
        default_factory=_make_default_factory("epochs"),
        gt=0,
        description="The number of passes over the training samples.",
    )
    batch_size: Integer = Field(
        default=64, gt=0, lt=2**31, description="The number of samples per optimizer step."
    )
    lr: Real = Field(
        default_factory=_make_default_factory("lr"), gt=0, description="Adam's learning rate."
    )
    schedule: Annotated[Literal["constant", "cosine"], CASE_INSENSITIVE] = Field(
        default="constant",
        description="The learning rate schedule. cosine is a linear warmup and a decay to zero.",
    )
    weight_decay: Real = Field(
        default=0,
        ge=0,
        le=10,
        description="AdamW's weight decay, on classical matrices and kernels.",
    )
    label_smoothing: Real = Field(
        default=0,
        ge=0,
        lt=1,
        description="The fraction of each target distributed uniformly over all classes.",
    )
    shift: Real = Field(
        default=0, ge=0, le=1000, description="Translate training images by up to this many pixels."
    )
    rotate: Real = Field(
        default=0, ge=0, le=180, description="Rotate training images by up to this many degrees."
    )
    zoom: Real = Field(
        default=0, ge=0, lt=1, description="Scale training images by up to this fraction."
    )
    flip: bool = Field(
        default=False, description="Flip training images horizontally with probability 0.5."
    )
    clip_norm: Real = Field(default=1.0, gt=0, description="Clip the gradient to this norm.")
    seed: Integer = Field(
        default=42,
        ge=0,
        lt=2**32,
        description="The seed of the split, the initial weights and the batch order.",
    )
    test_seed: Integer | None = Field(
        default=None,
        ge=0,
        lt=2**32,
        description="The seed of the test split, if the dataset has none. Default: the seed.",
    )

    device: TorchDevice = Field(
        default="cpu", description="The torch device: cpu, cuda, cuda:N or mps."
    )
    backend: SimulatorName = Field(
        default=DEFAULT_BACKEND,
        description="The circuit simulator: auto, numba, triton, aer, or a simulated device such "
        "as fake_fez. auto is numba; triton needs --device cuda.",
    )
    noise: NoiseChannels = Field(
        default=None,
        description="Train and score under simulated noise: any of depolarizing, "
        "amplitude-damping, phase-damping and readout, as in depolarizing=0.01,readout=0.02.",
    )
    noise_scale: Real = Field(
        default=1.0,
        ge=0,
        description="Multiply the strengths of --noise, or the gate error rates of a simulated "
        "device or of --target.",
    )
    idle_decay: bool = Field(
        default=False, description="Simulate the relaxation of a simulated device's idle qubits."
    )
    target: QuantumDeviceName | None = Field(
        default=None, description="Train with the noise of this device, such as fake_fez."
    )
    shots: Integer | None = Field(
        default=None,
        gt=0,
        lt=2**31,
        description="Train with the sampling noise of this many shots, which submit then uses.",
    )
    keep: Annotated[Literal["best", "last"], CASE_INSENSITIVE] = Field(
        default_factory=_get_default_keep,
        description="The epoch whose weights are saved. "
        "Default: best, by validation accuracy; last with --shots.",
    )

    simam: bool = Field(
        default_factory=_make_default_factory("simam"),
        description="Weight the pixels by SimAM attention.",
    )
    encoder: EncoderName = Field(
        default=DEFAULT_ENCODER,
        description="The network that computes the inputs of sim-hvqc's circuit. "
        "pca has no trainable weights.",
    )
    head: Annotated[Literal["mlp", "scale"], CASE_INSENSITIVE] = Field(
        default="mlp",
        description="The network that maps the outputs of sim-hvqc's circuit to logits. "
        "scale is one scale and one offset per class.",
    )
    channels: Channels = Field(
        default_factory=_make_default_factory("channels"),
        description="The output channels of the convolutions. "
        "Default: 16,16; 32,64 for --encoder cnn.",
    )
    dropout: Real = Field(
        default=0, ge=0, lt=1, description="The dropout probability after the convolutions."
    )
    window: Integer = Field(
        default=3, gt=0, le=31, description="The side length of a filter's window."
    )
    stride: Dimension = Field(default=2, description="The stride between a filter's windows.")
    padding: Integer = Field(
        default=0, ge=0, le=31, description="The zero padding on each side of a filter's input."
    )
    filters: Dimension = Field(
        default_factory=_make_default_factory("filters"),
        description="The number of parallel filters.",
    )

    qubits: Integer = Field(
        default_factory=_make_default_factory("qubits"),
        gt=0,
        le=1000,
        description="The number of qubits in the built-in circuit. "
        "Default: 8, or a filter's window squared.",
    )
    layers: Integer = Field(
        default_factory=_make_default_factory("layers"),
        gt=0,
        le=1000,
        description="The number of layers in the built-in circuit.",
    )
    ansatz: Annotated[
        Literal["strongly-entangling", "brickwork", "searched", "random"], CASE_INSENSITIVE
    ] = Field(
        default_factory=_make_default_factory("ansatz"),
        description="The gate pattern of each layer. searched and random apply only to filters.",
    )
    reupload: bool = Field(
        default=False,
        description="Re-upload the inputs before each layer, with a trainable scale and offset.",
    )
    features: Dimension | None = Field(
        default=None, description="The number of inputs to re-upload. Default: one per qubit."
    )
    circuit: AbsolutePath | None = Field(
        default=None,
        description="A .qasm or .qpy file to use instead of the built-in circuit. "
        "Parameters named x0, x[0] or _x_0_ are inputs, and all others are weights.",
    )
    control: Annotated[
        Literal["classical", "frozen", "no-entanglement"] | None, CASE_INSENSITIVE
    ] = Field(
        default=None,
        description="Train an ablation of the model: with a classical function instead of the "
        "circuit, with frozen circuit weights, or without entangling gates.",
    )

    @property
    def data_config(self) -> DataConfig:
        """The settings that select and split the data."""
        return self._build_config(DataConfig, source=self._build_config(DatasetSource))

    @property
    def architecture_config(self) -> ModelConfig:
        """The settings that determine the model and its initial weights."""
        return self._build_config(ModelConfig, backend=self.backend_spec, noise=self.noise_config)

    @property
    def noise_config(self) -> NoiseConfig:
        """The noise of the quantum layers. That of `target` is added to their outputs instead."""
        scales_only_target = self.target and not (self.noise or self.backend_spec.is_device)
        return NoiseConfig(
            self.noise, 1.0 if scales_only_target else self.noise_scale, self.idle_decay
        )

    def describe_noise(self) -> str | None:
        """Return the simulated noise of the validation and test scores, or None without any."""
        if self.has_circuit and self.backend_spec.is_simulated_device:
            return describe_device_noise(self.backend, self.noise_scale, self.idle_decay)
        return self.noise_config.describe_channels()

    @property
    def training_config(self) -> TrainingConfig:
        """The settings of the training loop."""
        target = self.target if self.trains_with_noise else None
        return self._build_config(
            TrainingConfig,
            target=target,
            noise_scale=self.noise_scale if target else 1.0,
            merge_single_sample_batch=self.is_user_module,
        )

    def _build_config[C: (DataConfig, DatasetSource, ModelConfig, TrainingConfig)](
        self, config_type: type[C], **overrides: Any
    ) -> C:
        names = {field.name for field in fields(config_type)} - overrides.keys()
        return config_type(**{name: getattr(self, name) for name in names}, **overrides)

    @property
    def is_user_module(self) -> bool:
        """Whether the model is a user-defined torch module, and not a registered model."""
        return self.model == USER_MODULE

    @property
    def has_circuit(self) -> bool:
        """False for a classical model, and for the classical control of any model."""
        return get_model_entry(self.model).has_circuit and self.control != "classical"

    @property
    def backend_spec(self) -> BackendSpec:
        """The parsed `backend`."""
        return BackendSpec.from_simulator_name(self.backend)

    @property
    def trains_with_noise(self) -> bool:
        """Whether training adds device noise or shot noise."""
        return bool(self.target or self.shots)

    def find_changed_settings(self) -> dict[str, object]:
        """Return the settings whose values differ from the defaults of this recipe's model."""
        default_recipe = type(self)(model=self.model)
        return {
            name: value
            for name, value in self
            if normalize_setting(name, value)
            != normalize_setting(name, getattr(default_recipe, name))
        }

    def require_consistent(self) -> None:
        """Check the combination of settings.

        This is separate from validation, since a file or a command may contain only some of them.

        Raises:
            InputError: Two settings conflict, or the model would ignore a setting.
        """
        require_no_ignored_settings(self)
        self.noise_config.require_probabilities()
        if get_model_entry(self.model).has_sliding_filter and self.qubits != self.window**2:
            raise InputError(
                f"A {self.window}×{self.window} window requires {self.window**2} qubits, not "
                f"{self.qubits}. Set --window, and omit --qubits."
            )

    def require_defaults(self, names: Iterable[str], context: str) -> None:
        """Check that the settings `names`, which do not apply in `context`, have their defaults.

        Raises:
            InputError: One of them has another value.
        """
        changed_settings = self.find_changed_settings()
        for name in names:
            if name in changed_settings:
                raise make_inapplicable_error(name, changed_settings[name], context)

    def dump_for_key(self, exclude: Collection[str]) -> dict[str, object]:
        """Return the settings as JSON data for a cache key, without those in `exclude`.

        A setting added after format 1 is omitted at its default, so adding one changes no key.
        """
        included_names = FORMAT_1_SETTINGS | self.find_changed_settings().keys()
        settings = self.model_dump(mode="json", include=set(included_names), exclude=set(exclude))
        return {name: normalize_setting(name, value) for name, value in settings.items()}

    def _list_unused_settings(self) -> set[str]:
        return set()

    @model_serializer(mode="wrap")
    def _omit_unused_settings(
        self, serialize: SerializerFunctionWrapHandler, info: SerializationInfo
    ) -> dict[str, Any]:
        """Omit the unused settings, and in JSON also the noise settings at their defaults."""
        unused_names = self._list_unused_settings()
        if info.mode_is_json():
            unused_names |= {
                name for name, default in NOISE_DEFAULTS.items() if getattr(self, name) == default
            }
        return {name: value for name, value in serialize(self).items() if name not in unused_names}


_SETTING_NAMES = list(Recipe.model_fields)  # The architecture settings are declared consecutively.
_ARCHITECTURE_SETTINGS = _SETTING_NAMES[
    _SETTING_NAMES.index("simam") : _SETTING_NAMES.index("control")
]


class ModuleRecipe(Recipe):
    """The settings for a user-defined torch module, whose code defines the architecture."""

    model: Literal["module"] = "module"

    def require_consistent(self) -> None:
        """Check the combination of settings.

        Raises:
            InputError: An architecture setting is not at its default.
        """
        self.require_defaults(_ARCHITECTURE_SETTINGS, "to a user-defined module")
        super().require_consistent()

    def _list_unused_settings(self) -> set[str]:
        """Return the architecture, and the backend unless it overrides those of the layers."""
        return {*_ARCHITECTURE_SETTINGS, *(["backend"] if self.backend_spec.is_default else [])}
