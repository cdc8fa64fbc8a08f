"""The saved formats of a submission, and their conversion to and from the internal classes.

Field names and string keys in this module are the file format, so they never change. A new field
needs a default. Increment `FORMAT` when an older release could misread a newer file.
"""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import AwareDatetime, BaseModel, Field, JsonValue, computed_field, field_validator

from qhybrid.devices.calibration import Device, Operation, Qubit
from qhybrid.devices.measurement import Measurement, Parity, count_calibration_sets
from qhybrid.devices.packing import Packing
from qhybrid.jobs.records import (
    Attempt,
    Forecast,
    ForecastPoint,
    Instance,
    Job,
    JobState,
    Submission,
)
from qhybrid.utils.statistics import compute_wilson_interval

FORMAT = 2

# Keys of `arrays.npz`. The last three are present only in the submission of a run.
INPUTS_KEY, ANGLES_KEY, EXACT_OUTPUTS_KEY = "inputs", "angles", "exact"
FEATURES_KEY, LABELS_KEY, SOURCES_KEY = "features", "labels", "sources"
# `bits-N.npz` has one array for each PUB name, and their parameter set counts under this key.
_SET_COUNTS_KEY = "sets"

# Omitted at their defaults.
_NoiseScale = Annotated[float, Field(ge=0, exclude_if=lambda scale: scale == 1)]
_IdleDecay = Annotated[bool, Field(exclude_if=lambda is_enabled: not is_enabled)]


class _SavedModel(BaseModel):
    """A JSON object. `attribute_names` maps a key to its internal name where the two differ."""

    attribute_names: ClassVar[dict[str, str | None]] = {}  # None: there is no internal attribute.


class SavedQubit(_SavedModel):
    t1: float | None
    t2: float | None


class SavedOperation(_SavedModel):
    name: str
    qubits: tuple[int, ...]
    error: float
    duration: float


class SavedDevice(_SavedModel):
    attribute_names = {"calibrated": "calibrated_at", "width": "qubit_count"}

    name: str
    calibrated: str
    repetition_delay: float
    max_shots: int | None
    dt: float | None
    qubits: dict[int, SavedQubit]
    operations: tuple[SavedOperation, ...]
    width: int
    couplers: tuple[tuple[int, int], ...] = ()
    coordinates: tuple[tuple[float, float], ...] = ()


class SavedPacking(_SavedModel):
    regions: tuple[tuple[int, ...], ...]


class SavedParity(_SavedModel):
    setting: int
    bits: tuple[int, ...]
    output: int
    coefficient: float


class SavedMeasurement(_SavedModel):
    qubits: tuple[int, ...]
    settings: tuple[str, ...]
    shape: tuple[int, ...]
    parities: tuple[SavedParity, ...] = ()
    bins: tuple[int, ...] = ()


class SavedInstance(_SavedModel):
    attribute_names = {"free": "is_free"}

    crn: str
    name: str
    plan: str
    free: bool


class SavedForecastPoint(_SavedModel):
    shots: int
    accuracy: float
    qpu_seconds: float | None


class SavedForecast(_SavedModel):
    shots: int
    accuracy: float
    exact_accuracy: float
    samples: int
    curve: list[SavedForecastPoint]
    noise_scale: _NoiseScale = 1.0
    idle_decay: _IdleDecay = False

    @computed_field
    def accuracy_interval(self) -> tuple[float, float]:
        return compute_wilson_interval(self.accuracy, self.samples)


class SavedAttempt(_SavedModel):
    attribute_names = {"requested": "requested_at", "instance_seconds_left": "remaining_seconds"}

    state: JobState
    requested: AwareDatetime
    instance: SavedInstance | None
    time_limit: int
    calibration: SavedDevice
    job_id: str | None = None
    throttled: bool = False
    reason: str | None = None
    instance_seconds_left: float | None = None
    usage_seconds: float | None = None
    unrounded_usage_seconds: float | None = None

    @field_validator("state")
    @classmethod
    def _reject_derived_state(cls, state: JobState) -> JobState:
        if state in (JobState.UNSENT, JobState.COLLECTED):
            raise ValueError(f"an attempt cannot have the state {state}")
        return state


class SavedJob(_SavedModel):
    start: int
    stop: int
    estimated_seconds: float
    formula_seconds: float | None = None
    calibration_set_count: int
    parent_index: int | None = None
    row_indices: list[int] | None = None
    region_indices: list[int] | None = None
    attempts: list[SavedAttempt] = []


class SavedSubmission(_SavedModel):
    """The content of `ledger.json`."""

    attribute_names = {
        "format": None,
        "other_keys": "retry_keys",
        "repeat": "repeat_index",
        "again": "is_explicit_repeat",
        "created": "created_at",
        "asked": "requested_at",
        "closed": "closed_at",
        "samples": "sample_count",
    }

    format: int = FORMAT
    key: str
    key_without_budget: str | None = None
    other_keys: list[str] = []
    repeat: int
    again: bool = False
    nonce: str
    created: AwareDatetime
    asked: AwareDatetime
    closed: AwareDatetime | None = None
    backend: str
    samples: int
    rows_per_sample: int
    shots: int
    seed: int
    charge_ratio: float = 1.0
    forecast: SavedForecast | None
    details: dict[str, JsonValue]
    jobs: list[SavedJob]
    packing: SavedPacking
    measured_qubits: list[int]
    calibration: SavedDevice
    measurement: SavedMeasurement
    extra_mitigators: tuple[str, ...] = Field(default=(), exclude_if=lambda names: not names)
    noise_scale: _NoiseScale = 1.0
    idle_decay: _IdleDecay = False


_SAVED_CLASSES: dict[type, type[_SavedModel]] = {
    Qubit: SavedQubit,
    Operation: SavedOperation,
    Device: SavedDevice,
    Packing: SavedPacking,
    Parity: SavedParity,
    Measurement: SavedMeasurement,
    Instance: SavedInstance,
    ForecastPoint: SavedForecastPoint,
    Forecast: SavedForecast,
    Attempt: SavedAttempt,
    Job: SavedJob,
    Submission: SavedSubmission,
}
_INTERNAL_CLASSES = {saved: internal for internal, saved in _SAVED_CLASSES.items()}
_FIELD_PAIRS = {
    saved: [
        (key, name) for key in saved.model_fields if (name := saved.attribute_names.get(key, key))
    ]
    for saved in _INTERNAL_CLASSES
}


def _convert_value(value: Any) -> Any:
    """Convert internal objects to saved models or the reverse, recursing into containers."""
    value_type = type(value)
    if saved_class := _SAVED_CLASSES.get(value_type):
        pairs = _FIELD_PAIRS[saved_class]
        return saved_class(**{key: _convert_value(getattr(value, name)) for key, name in pairs})
    if internal_class := _INTERNAL_CLASSES.get(value_type):
        pairs = _FIELD_PAIRS[value_type]
        return internal_class(**{name: _convert_value(getattr(value, key)) for key, name in pairs})
    if value_type is dict:
        return {key: _convert_value(item) for key, item in value.items()}
    return value_type(map(_convert_value, value)) if value_type in (list, tuple) else value


def encode_record(record: Device | Forecast | Instance | Job) -> dict[str, Any]:
    """Return `record` as a JSON object with its saved keys."""
    return _convert_value(record).model_dump(mode="json")


def serialize_submission(record: Submission) -> str:
    """Return the text of `ledger.json`."""
    return _convert_value(record).model_dump_json(indent=1) + "\n"


def parse_submission(content: dict[str, Any]) -> Submission:
    """Validate the JSON of a ledger. In format 1, every job has a full readout calibration."""
    if content["format"] == 1:
        calibration = {"calibration_set_count": count_calibration_sets(max(content["shots"], 1))}
        content = content | {"format": 2, "jobs": [job | calibration for job in content["jobs"]]}
    return _convert_value(SavedSubmission.model_validate(content))


def encode_bits(bits_by_pub: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the arrays of `bits-N.npz` for booleans (parameter sets, shots, bits) by PUB name."""
    set_counts = np.array([len(bits) for bits in bits_by_pub.values()])
    arrays = {name: np.packbits(bits) for name, bits in bits_by_pub.items()}
    return arrays | {_SET_COUNTS_KEY: set_counts}


def decode_bits(
    arrays: Mapping[str, np.ndarray], pub_names: list[str], shots: int, bit_count: int
) -> dict[str, np.ndarray]:
    """Invert `encode_bits`."""
    return {
        name: np.unpackbits(arrays[name], count=set_count * shots * bit_count)
        .reshape(set_count, shots, bit_count)
        .view(bool)
        for name, set_count in zip(pub_names, arrays[_SET_COUNTS_KEY], strict=True)
    }


def summarize_submission(record: Submission) -> dict[str, Any]:
    """Return the keys that `results.json` and the `--json` output have in common."""
    return {
        "submission": record.name,
        "created": record.created_at.isoformat(timespec="seconds"),
        "backend": record.backend,
        "simulated": record.is_simulated,
        **({"noise_scale": record.noise_scale} if record.noise_scale != 1 else {}),
        **({"idle_decay": True} if record.idle_decay else {}),
        "samples": record.sample_count,
        "shots": record.shots,
        "parameter_sets": record.sample_count * record.sets_per_sample,
        "regions": len(record.packing),
        "physical_qubits": sorted(record.calibration.qubits),
        "calibrated": record.calibration.calibrated_at,
        "jobs": record.job_ids,
        "estimated_qpu_seconds": record.estimated_seconds,
        "formula_qpu_seconds": record.formula_seconds,
        "charge_ratio": record.charge_ratio,
        "used_qpu_seconds": record.usage_seconds,
        "unrounded_used_qpu_seconds": record.unrounded_usage_seconds,
        "forecast": record.forecast and encode_record(record.forecast),
    }


def encode_results(
    record: Submission,
    summary: Mapping[str, Any],
    readout_error_rates: Mapping[int, np.ndarray],
    columns: Mapping[str, Any],
) -> dict[str, Any]:
    """Return the content of `results.json`. Each of `columns` has one value for each sample."""
    rates = {index: array.tolist() for index, array in readout_error_rates.items()}
    return {
        "format": FORMAT,
        **summary,
        "region_qubits": record.packing.regions,
        "measured_qubits": record.measured_qubits,
        "calibration": encode_record(record.calibration),
        "job_details": [
            encode_record(job) | {"measured_flips": rates.get(index)}
            for index, job in enumerate(record.jobs)
        ],
        "results": [
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        ],
    }
