"""Subsets of a recipe's settings, so that each package receives only those that it reads."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from qhybrid.recipe.backend import BackendSpec
from qhybrid.recipe.noise import NO_NOISE, NoiseConfig
from qhybrid.recipe.registry import ENCODERS, EncoderEntry, ModelEntry, get_model_entry
from qhybrid.recipe.values import NAMED_DATASETS

_MIN_SHOTS_WITHOUT_WARMUP = 16


@dataclass(frozen=True, kw_only=True)
class DatasetSource:
    """A dataset's location and read options. Each field is the `Recipe` setting of its name."""

    dataset: str
    data_dir: Path | None = None
    label_column: str | None = None
    ignore_columns: tuple[str, ...] | None = None
    feature_columns: tuple[str, ...] | None = None
    image_size: int | None = None

    @property
    def is_named(self) -> bool:
        """Whether `dataset` is the name of a built-in dataset, and not a path."""
        return self.dataset in NAMED_DATASETS


@dataclass(frozen=True, kw_only=True)
class DataConfig:
    """A dataset and how to split it. The other fields are the `Recipe` settings of their names."""

    source: DatasetSource
    classes: tuple[str, ...] | None
    train_size: int | None
    train_share: float
    validation_share: float
    seed: int
    test_seed: int | None


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """A model's architecture. Each field is the `Recipe` setting of its name.

    `Recipe.architecture_config` builds it, since pydantic reserves the name `model_config`.
    """

    model: str
    seed: int
    backend: BackendSpec
    control: str | None
    simam: bool
    encoder: str
    head: str
    channels: tuple[int, int]
    dropout: float
    window: int
    stride: int
    padding: int
    filters: int
    qubits: int
    layers: int
    ansatz: str
    reupload: bool
    features: int | None
    circuit: Path | None
    noise: NoiseConfig = NO_NOISE

    @property
    def model_entry(self) -> ModelEntry:
        """The registry entry of `model`."""
        return get_model_entry(self.model)

    @property
    def encoder_entry(self) -> EncoderEntry | None:
        """The registry entry of `encoder`, or None if that setting does not apply to the model."""
        return ENCODERS[self.encoder] if self.model_entry.uses_encoder else None


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """The optimizer, augmentation and noise settings of a training run.

    Attributes:
        merge_single_sample_batch: Whether a final batch of size 1 joins the preceding batch.

    Each other field is the `Recipe` setting of its name.
    """

    epochs: int
    batch_size: int
    lr: float
    schedule: Literal["constant", "cosine"]
    weight_decay: float
    label_smoothing: float
    shift: float
    rotate: float
    zoom: float
    flip: bool
    clip_norm: float
    seed: int
    device: str
    target: str | None
    shots: int | None
    keep: Literal["best", "last"]
    noise_scale: float = 1.0
    merge_single_sample_batch: bool = False

    @property
    def active_augmentations(self) -> dict[str, float]:
        """The augmentation settings that are enabled, by name."""
        values = {"shift": self.shift, "rotate": self.rotate, "zoom": self.zoom, "flip": self.flip}
        return {name: value for name, value in values.items() if value}

    @property
    def has_noise(self) -> bool:
        """Whether training adds device noise or shot noise to the circuit's outputs."""
        return bool(self.target or self.shots)

    @property
    def has_noise_warmup(self) -> bool:
        """Whether shot noise is disabled for the first half of the epochs.

        With very few shots, noise from the first epoch collapses classes onto the same outputs.
        """
        return self.shots is not None and self.shots < _MIN_SHOTS_WITHOUT_WARMUP

    @property
    def is_extensible(self) -> bool:
        """Whether `epochs` can be raised on resume, because no epoch depends on its value."""
        return self.schedule == "constant" and not self.has_noise_warmup
