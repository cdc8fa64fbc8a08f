"""The keys of `run.json` and of the history, and their conversion to and from internal classes.

The field names in this module are the file format, so renaming an internal attribute changes only
a conversion method. Later releases must read every file that this one writes: give a new field a
default, and increment `FORMAT` if an older release could misread the new file.

The keys under `recipe` are the public names of the settings, so `Recipe` is their schema.
"""

from datetime import datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator

from qhybrid.data import SourceFormat
from qhybrid.data.input_profile import InputProfile
from qhybrid.errors import InputError
from qhybrid.models import InputStatistics
from qhybrid.recipe import ModuleRecipe, Recipe
from qhybrid.recipe.backend import DEFAULT_BACKEND
from qhybrid.recipe.registry import ENCODERS, MODELS, USER_MODULE
from qhybrid.training.metrics import Epoch, Scores
from qhybrid.training.record import CircuitRecord, DataRecord, RunRecord, TrainingResult

FORMAT = 2


class _Schema(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class _InputStatisticsSchema(_Schema):
    shape: tuple[int, ...]
    mean: float | tuple[float, ...]
    deviation: float | tuple[float, ...]

    @classmethod
    def from_record(cls, statistics: InputStatistics) -> Self:
        return cls(shape=statistics.shape, mean=statistics.mean, deviation=statistics.deviation)

    def to_record(self) -> InputStatistics:
        return InputStatistics(shape=self.shape, mean=self.mean, deviation=self.deviation)


class _SourceFormatSchema(_Schema):
    white: float | None = None
    columns: tuple[str, ...] | None = None
    label_column: str | None = None
    notes: tuple[str, ...] = ()
    decimal_mark: str | None = None
    black: float = 0.0
    pixel_type: Literal["uint8", "integer", "float"] | None = None
    table_width: int | None = None

    @classmethod
    def from_record(cls, origin: SourceFormat) -> Self:
        return cls(
            white=origin.white_level,
            columns=origin.columns,
            label_column=origin.label_column,
            notes=origin.notes,
            decimal_mark=origin.decimal_mark,
            black=origin.black_level,
            pixel_type=origin.pixel_type,
            table_width=origin.table_width,
        )

    def to_record(self) -> SourceFormat:
        return SourceFormat(
            white_level=self.white,
            columns=self.columns,
            label_column=self.label_column,
            notes=self.notes,
            decimal_mark=self.decimal_mark,
            black_level=self.black,
            pixel_type=self.pixel_type,
            table_width=self.table_width,
        )


class _InputProfileSchema(_Schema):
    brightness: tuple[float, float]
    background: tuple[float, float] | None = None
    value_range: tuple[float, float] | None = None
    min_contrast: float | None = None

    @classmethod
    def from_record(cls, profile: InputProfile) -> Self:
        return cls(
            brightness=profile.brightness_range,
            background=profile.background_range,
            value_range=profile.value_range,
            min_contrast=profile.min_contrast,
        )

    def to_record(self) -> InputProfile:
        return InputProfile(
            brightness_range=self.brightness,
            background_range=self.background,
            value_range=self.value_range,
            min_contrast=self.min_contrast,
        )


class DataSchema(_Schema):
    """The `data` object of `run.json` and `search.json`. `DataRecord` describes its keys."""

    classes: tuple[str, ...]
    train_samples: int
    validation_samples: int
    test_samples: int
    sha256: str
    pixels: _InputStatisticsSchema
    origin: _SourceFormatSchema
    profile: _InputProfileSchema | None
    version: int = 1
    warnings: tuple[str, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _migrate_format1(cls, content: object) -> object:
        """Move `brightness`, the only part of the profile that format 1 stored, into `profile`."""
        if isinstance(content, dict) and "brightness" in content:
            brightness = content["brightness"]
            return content | {"profile": brightness and {"brightness": brightness}}
        return content

    @classmethod
    def from_record(cls, data: DataRecord) -> Self:
        """Return the saved form of `data`."""
        return cls(
            classes=data.classes,
            train_samples=data.train_samples,
            validation_samples=data.validation_samples,
            test_samples=data.test_samples,
            sha256=data.sha256,
            pixels=_InputStatisticsSchema.from_record(data.pixels),
            origin=_SourceFormatSchema.from_record(data.origin),
            profile=_InputProfileSchema.from_record(data.profile) if data.profile else None,
            version=data.version,
            warnings=data.warnings,
        )

    def to_record(self) -> DataRecord:
        """Return the in-memory form of this object."""
        return DataRecord(
            classes=self.classes,
            train_samples=self.train_samples,
            validation_samples=self.validation_samples,
            test_samples=self.test_samples,
            sha256=self.sha256,
            pixels=self.pixels.to_record(),
            origin=self.origin.to_record(),
            profile=self.profile.to_record() if self.profile else None,
            version=self.version,
            warnings=self.warnings,
        )


class ScoresSchema(_Schema):
    """The scores in `run.json` and in a study's evaluations. `Scores` describes its keys."""

    accuracy: float
    loss: float
    samples: int
    auc: float | None = None
    recall: float | None = None
    f1: float | None = None
    majority: float | None = None
    confidence: float | None = None
    confusion: tuple[tuple[int, ...], ...] | None = None

    @classmethod
    def from_record(cls, scores: Scores) -> Self:
        """Return the saved form of `scores`."""
        return cls(
            accuracy=scores.accuracy,
            loss=scores.loss,
            samples=scores.samples,
            auc=scores.auc,
            recall=scores.recall,
            f1=scores.f1,
            majority=scores.majority,
            confidence=scores.confidence,
            confusion=scores.confusion,
        )

    def to_record(self) -> Scores:
        """Return the in-memory form of this object."""
        return Scores(
            accuracy=self.accuracy,
            loss=self.loss,
            samples=self.samples,
            auc=self.auc,
            recall=self.recall,
            f1=self.f1,
            majority=self.majority,
            confidence=self.confidence,
            confusion=self.confusion,
        )


class _ResultSchema(_Schema):
    best_epoch: int
    validation: ScoresSchema
    test: ScoresSchema
    train_seconds: float
    warnings: tuple[str, ...] = ()

    @classmethod
    def from_record(cls, result: TrainingResult) -> Self:
        return cls(
            best_epoch=result.best_epoch,
            validation=ScoresSchema.from_record(result.validation),
            test=ScoresSchema.from_record(result.test),
            train_seconds=result.train_seconds,
            warnings=result.warnings,
        )

    def to_record(self) -> TrainingResult:
        return TrainingResult(
            best_epoch=self.best_epoch,
            validation=self.validation.to_record(),
            test=self.test.to_record(),
            train_seconds=self.train_seconds,
            warnings=self.warnings,
        )


class _CircuitSchema(_Schema):
    qubits: int
    inputs: tuple[str, ...]
    weights: tuple[str, ...]
    observables: tuple[dict[str, float], ...]

    @classmethod
    def from_record(cls, circuit: CircuitRecord) -> Self:
        return cls(
            qubits=circuit.qubits,
            inputs=circuit.inputs,
            weights=circuit.weights,
            observables=circuit.observables,
        )

    def to_record(self) -> CircuitRecord:
        return CircuitRecord(
            qubits=self.qubits,
            inputs=self.inputs,
            weights=self.weights,
            observables=self.observables,
        )


class EpochSchema(_Schema):
    """A row of `history.csv` and of the checkpoint's history. `Epoch` describes its keys."""

    epoch: int
    train_loss: float
    validation_loss: float
    validation_accuracy: float
    seconds: float

    @classmethod
    def from_record(cls, epoch: Epoch) -> Self:
        """Return the saved form of `epoch`."""
        return cls(
            epoch=epoch.epoch,
            train_loss=epoch.train_loss,
            validation_loss=epoch.validation_loss,
            validation_accuracy=epoch.validation_accuracy,
            seconds=epoch.seconds,
        )

    def to_record(self) -> Epoch:
        """Return the in-memory form of this row."""
        return Epoch(
            epoch=self.epoch,
            train_loss=self.train_loss,
            validation_loss=self.validation_loss,
            validation_accuracy=self.validation_accuracy,
            seconds=self.seconds,
        )


class RunSchema(_Schema):
    """The content of `run.json`, in format 1 or 2. `RunRecord` describes its keys."""

    format: int
    created: datetime
    versions: dict[str, str]
    recipe: ModuleRecipe | Recipe
    data: DataSchema
    parameters: int
    quantum_parameters: int
    result: _ResultSchema | None
    circuit: _CircuitSchema | None
    extending_to: int | None = None
    standardized: bool = True

    @classmethod
    def from_record(cls, record: RunRecord) -> Self:
        """Return the saved form of `record`."""
        return cls(
            format=record.format,
            created=record.created,
            versions=record.versions,
            recipe=record.recipe,
            data=DataSchema.from_record(record.data),
            parameters=record.parameters,
            quantum_parameters=record.quantum_parameters,
            result=_ResultSchema.from_record(record.result) if record.result else None,
            circuit=_CircuitSchema.from_record(record.circuit) if record.circuit else None,
            extending_to=record.extending_to,
            standardized=record.standardized,
        )

    def to_record(self) -> RunRecord:
        """Return the in-memory form of this file."""
        return RunRecord(
            format=self.format,
            created=self.created,
            versions=self.versions,
            recipe=self.recipe,
            data=self.data.to_record(),
            parameters=self.parameters,
            quantum_parameters=self.quantum_parameters,
            result=self.result.to_record() if self.result else None,
            circuit=self.circuit.to_record() if self.circuit else None,
            extending_to=self.extending_to,
            standardized=self.standardized,
        )


def parse_run_record(content: dict[str, Any]) -> RunRecord:
    """Convert the decoded JSON of `run.json` to a record.

    Raises:
        InputError: The run's model or encoder is not registered in this process.
        pydantic.ValidationError: `content` does not match `RunSchema`.
    """
    settings = dict(content["recipe"]) if "recipe" in content else {}
    for key, registered_names in (("model", {*MODELS, USER_MODULE}), ("encoder", ENCODERS)):
        if key in settings and settings[key] not in registered_names:
            raise InputError(
                f"its {key} {settings[key]!r} is not registered. "
                f"Call qhybrid.models.register_{key} first, or upgrade qhybrid"
            )
    # In format 1, a module's backend "numba" meant that each layer's backend is unchanged.
    is_format1_module = content.get("format") == 1 and settings.get("model") == USER_MODULE
    if is_format1_module and settings.get("backend") == "numba":
        content = content | {"recipe": settings | {"backend": DEFAULT_BACKEND}}
    return RunSchema.model_validate(content).to_record()
