"""The types of settings, which validate values from files, options and keywords identically."""

import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TypeGuard

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator

from qhybrid.recipe.backend import BackendSpec, describe_simulators
from qhybrid.recipe.noise import normalize_channels
from qhybrid.recipe.registry import ENCODERS, MODELS

NAMED_DATASETS = ("digits", "mnist", "fashion-mnist", "kmnist", "emnist")
"""The names of the built-in datasets."""
ARRAYS = "<arrays>"
"""The value of `dataset` for a run that was trained on arrays, which its directory stores."""
MAX_INTEGER_BITS = 63


def expand_home(path: str | Path) -> Path:
    """Expand a leading `~` or `~user`. As in a shell, an unknown `~user` is not expanded."""
    return Path(os.path.expanduser(path))  # noqa: PTH111, since Path.expanduser raises for it


def is_dataset_name(dataset: object) -> TypeGuard[str]:
    """Return whether `dataset` is a built-in dataset's name or `ARRAYS`, in any letter case."""
    return isinstance(dataset, str) and dataset.lower() in (*NAMED_DATASETS, ARRAYS)


def _require_nonempty_path(value: object) -> object:
    if value == "":
        raise ValueError("expected a path")
    return value


def _reject_bool_and_overflow(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    if isinstance(value, int) and value.bit_length() > MAX_INTEGER_BITS:
        raise ValueError(f"expected a number below 2**{MAX_INTEGER_BITS}")
    return value


def _convert_to_lowercase(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


def _split_at_commas(value: object) -> object:
    return [item.strip() for item in value.split(",")] if isinstance(value, str) else value


def _normalize_dataset(value: object) -> str:
    if not isinstance(value, str | Path) or value == "":
        raise ValueError(f"expected a path, or one of {', '.join(NAMED_DATASETS)}")
    return value.lower() if is_dataset_name(value) else str(expand_home(value).resolve())


def _require_torch_device(name: str) -> str:
    if not re.fullmatch(r"cpu|cuda(:\d+)?|mps", name):
        raise ValueError("expected cpu, cuda, cuda:N or mps")
    return name


def _require_simulator(name: str) -> str:
    if (spec := BackendSpec.from_name(name)) is None or spec.is_hardware:
        raise ValueError(f"expected a simulator: {describe_simulators()}")
    return name


def _require_quantum_device(name: str) -> str:
    if (spec := BackendSpec.from_name(name)) is None or not spec.is_device:
        raise ValueError("expected a device such as fake_fez")
    return name


def _make_registry_validator(registry: Collection[str]) -> PlainValidator:
    def require_registered(name: object) -> str:
        if not isinstance(name, str) or name not in registry:
            *leading_names, last_name = map(repr, registry)
            raise ValueError(f"expected {', '.join(leading_names)} or {last_name}")
        return name

    return PlainValidator(require_registered)


CASE_INSENSITIVE = BeforeValidator(_convert_to_lowercase)
_COMMA_SEPARATED = BeforeValidator(_split_at_commas)

Integer = Annotated[int, BeforeValidator(_reject_bool_and_overflow)]
Real = Annotated[float, BeforeValidator(_reject_bool_and_overflow)]
# Absolute, so that a saved path does not depend on the working directory.
AbsolutePath = Annotated[
    Path,
    BeforeValidator(_require_nonempty_path),
    AfterValidator(lambda path: expand_home(path).resolve()),
]
DatasetName = Annotated[str, BeforeValidator(_normalize_dataset)]
Names = Annotated[tuple[str, ...] | None, _COMMA_SEPARATED]
Dimension = Annotated[Integer, Field(gt=0, le=1024)]
Channels = Annotated[tuple[Dimension, Dimension], _COMMA_SEPARATED]
NoiseChannels = Annotated[str | None, BeforeValidator(normalize_channels)]
TorchDevice = Annotated[str, CASE_INSENSITIVE, AfterValidator(_require_torch_device)]
SimulatorName = Annotated[str, CASE_INSENSITIVE, AfterValidator(_require_simulator)]
QuantumDeviceName = Annotated[str, CASE_INSENSITIVE, AfterValidator(_require_quantum_device)]

if TYPE_CHECKING:
    ModelName = str
    EncoderName = str
else:
    # `--help` lists the `Literal` of built-in names. The validator accepts every registered name.
    ModelName = Annotated[Literal[*MODELS], _make_registry_validator(MODELS), CASE_INSENSITIVE]
    EncoderName = Annotated[
        Literal[*ENCODERS], _make_registry_validator(ENCODERS), CASE_INSENSITIVE
    ]
