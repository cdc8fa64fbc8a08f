"""Offline models of IBM's devices: calibration, transpilation, noise, readout and cost."""

from qhybrid.devices.calibration import Device
from qhybrid.devices.damping import estimate_damping
from qhybrid.devices.measurement import Measurement
from qhybrid.devices.packing import Packing
from qhybrid.devices.routing import Router, TranspiledCircuit
from qhybrid.devices.snapshots import load_snapshot

__all__ = [
    "Device",
    "Measurement",
    "Packing",
    "Router",
    "TranspiledCircuit",
    "estimate_damping",
    "load_snapshot",
]
