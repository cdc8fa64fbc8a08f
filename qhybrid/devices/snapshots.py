"""The calibration snapshots that qiskit-ibm-runtime bundles, read without importing it."""

import json
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from qhybrid.devices.calibration import Device
from qhybrid.errors import InputError
from qhybrid.recipe.backend import BackendSpec

# The devices that IBM still operates. The client also bundles snapshots of retired devices.
_LIVE_DEVICES = (
    "aachen",
    "berlin",
    "boston",
    "fez",
    "kingston",
    "marrakesh",
    "miami",
    "pittsburgh",
)


@cache
def load_snapshot(name: str) -> Device:
    """Return the bundled calibration of the backend `name`, such as "fake_fez" or "ibm_fez".

    Raises:
        InputError: There is no snapshot of that device.
    """
    spec = BackendSpec.from_name(name)
    if spec and spec.device_name and (documents := _read_documents(spec.device_name)):
        return Device.from_ibm(name, *documents)
    choices = _format_live_devices("ibm" if spec and spec.is_hardware else "fake")
    raise InputError(f"No calibration is bundled for {name!r}. Choose one of {choices}.")


def load_live_snapshot(name: str) -> Device:
    """Return `load_snapshot(name)`. Raise `InputError` for the `ibm_*` name of a retired device."""
    device, spec = load_snapshot(name), BackendSpec.from_device_name(name)
    if spec.is_hardware and spec.device_name not in _LIVE_DEVICES:
        raise InputError(
            f"IBM has retired {name}. Choose one of {_format_live_devices('ibm')}, or simulate it "
            f"with fake_{spec.device_name}."
        )
    return device


def _format_live_devices(prefix: str) -> str:
    return ", ".join(f"{prefix}_{device_name}" for device_name in _LIVE_DEVICES)


@cache
def _find_snapshot_directories() -> dict[str, Path]:
    client_spec = find_spec("qiskit_ibm_runtime")
    assert client_spec is not None and client_spec.origin is not None
    backends_directory = Path(client_spec.origin).parent / "fake_provider" / "backends"
    return {path.parent.name: path.parent for path in backends_directory.glob("*/props_*.json")}


def _read_documents(device_name: str) -> tuple[dict, dict] | None:
    """Return the configuration and properties, or None if absent or the device has no SX gate."""
    if (directory := _find_snapshot_directories().get(device_name)) is None:
        return None
    configuration, properties = (
        json.loads(next(directory.glob(f"{kind}_*.json")).read_bytes())
        for kind in ("conf", "props")
    )
    return (configuration, properties) if "sx" in configuration["basis_gates"] else None
