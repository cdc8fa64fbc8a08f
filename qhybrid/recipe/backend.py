"""Backend names, parsed once. This module imports no torch or Qiskit, so `--help` stays fast."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Self

from qhybrid.errors import InputError

AUTO_BACKEND = "auto"
"""The CPU engine on every device, until the `triton` engine has been tested on a GPU."""
DEFAULT_BACKEND = AUTO_BACKEND
"""The default of recipes."""
_CPU_BACKEND = "numba"

ENGINE_FACTORIES: dict[str, str | Callable[..., Any]] = {
    _CPU_BACKEND: "qhybrid.engines.cpu:CpuEngine",
    "aer": "qhybrid.engines.aer:AerEngine",
    "triton": "qhybrid.engines.triton_factory:build_triton_engine",
    AUTO_BACKEND: "qhybrid.engines.cpu:CpuEngine",
}
"""The engine registry. A built-in engine is an import path, so that listing it imports nothing."""


class BackendKind(Enum):
    """The kinds of backend: an engine, a simulation of an IBM device, or the device itself."""

    ENGINE = auto()
    SIMULATED_DEVICE = auto()
    HARDWARE = auto()


_DEVICE_KINDS = {"fake": BackendKind.SIMULATED_DEVICE, "ibm": BackendKind.HARDWARE}


@dataclass(frozen=True)
class BackendSpec:
    """A parsed backend name.

    Attributes:
        name: The name as users write it, such as "numba", "fake_fez" or "ibm_fez".
        kind: An engine, a simulated device or hardware.
        device_name: A device's name without its prefix, such as "fez". None for an engine.
    """

    name: str
    kind: BackendKind
    device_name: str | None = None

    @classmethod
    def from_name(cls, name: object) -> Self | None:
        """Parse any backend name. Whether a device of that name exists is not checked.

        Returns:
            The specification, or None if `name` is neither a registered engine nor a device name.
        """
        if not isinstance(name, str):
            return None
        if name in ENGINE_FACTORIES:
            return cls(name, BackendKind.ENGINE)
        if (match := re.fullmatch(r"(\w+?)_(\w+)", name)) and match[1] in _DEVICE_KINDS:
            return cls(name, _DEVICE_KINDS[match[1]], match[2])
        return None

    @classmethod
    def from_simulator_name(cls, name: object) -> Self:
        """Parse the name of an engine or of a simulated device.

        Raises:
            InputError: `name` is unknown, or names real hardware.
        """
        spec = cls.from_name(name)
        if spec is not None and not spec.is_hardware:
            return spec
        message = f"Expected the backend {describe_simulators()}, got {name!r}."
        if spec is not None:
            message += " Only `submit` runs on a real device."
            message += f" To simulate it, use fake_{spec.device_name}."
        raise InputError(message)

    @classmethod
    def from_device_name(cls, name: object) -> Self:
        """Parse the name of a real or a simulated device.

        Raises:
            InputError: `name` is not a device name.
        """
        spec = cls.from_name(name)
        if spec is None or not spec.is_device:
            raise InputError(
                f"Unknown backend {name!r}. Name a device such as ibm_fez, or its simulation, "
                "fake_fez."
            )
        return spec

    @property
    def is_device(self) -> bool:
        """Whether this is a real or a simulated device."""
        return self.kind is not BackendKind.ENGINE

    @property
    def is_simulated_device(self) -> bool:
        """Whether this is a `fake_*` backend."""
        return self.kind is BackendKind.SIMULATED_DEVICE

    @property
    def is_hardware(self) -> bool:
        """Whether this is an `ibm_*` backend, which consumes QPU time."""
        return self.kind is BackendKind.HARDWARE

    @property
    def is_default(self) -> bool:
        """Whether this is `DEFAULT_BACKEND`."""
        return self.name == DEFAULT_BACKEND


def normalize_setting(name: str, value: object) -> object:
    """Return the `value` of the setting `name` as comparisons and cache keys use it.

    The backends "auto" and "numba" differ only in the device that runs the circuit, which no key
    contains. Both become "numba", the value in saved keys.
    """
    return _CPU_BACKEND if name == "backend" and value == AUTO_BACKEND else value


def describe_simulators() -> str:
    """Return the accepted simulator names as a phrase for an error message."""
    return f"{', '.join(ENGINE_FACTORIES)} or a simulated device such as fake_fez"
