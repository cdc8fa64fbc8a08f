"""Torch modules: quantum layers and filters, device noise, attention and augmentation."""

from qhybrid.nn.augmentation import RandomAugmentation
from qhybrid.nn.executors import override_executors
from qhybrid.nn.filter import QuantumFilter, compute_window_grid
from qhybrid.nn.layer import QuantumLayer, separate_shot_streams
from qhybrid.nn.noise import DeviceNoise
from qhybrid.nn.randomness import seeded_context
from qhybrid.nn.simam import SimAM

__all__ = [
    "DeviceNoise",
    "QuantumFilter",
    "QuantumLayer",
    "RandomAugmentation",
    "SimAM",
    "compute_window_grid",
    "override_executors",
    "seeded_context",
    "separate_shot_streams",
]
