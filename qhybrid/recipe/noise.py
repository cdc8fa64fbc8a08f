"""The noise settings: parsing of `noise`, and descriptions. This module does not import Aer."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from qhybrid.errors import InputError

CHANNELS = ("depolarizing", "amplitude-damping", "phase-damping", "readout")
"""The channels of the `noise` setting, in the order in which they act."""
NO_CHANNELS = "none"
NOISE_DEFAULTS: dict[str, object] = {"noise": None, "noise_scale": 1.0, "idle_decay": False}
"""The noise settings of a recipe, with their defaults."""

_SYNTAX_ERROR_MESSAGE = (
    "expected none, or CHANNEL=PROBABILITY pairs such as depolarizing=0.01,readout=0.02"
)


def parse_channels(value: object) -> dict[str, float]:
    """Return the strength of each channel in `value`, a string or a mapping, in `CHANNELS` order.

    Raises:
        ValueError: A channel is unknown or repeated, or a strength is not a probability.
    """
    if isinstance(value, Mapping):
        pairs = list(value.items())
    elif not isinstance(value, str):
        raise ValueError(_SYNTAX_ERROR_MESSAGE)
    elif value.strip().lower() == NO_CHANNELS:
        pairs = []
    else:
        pairs = [item.partition("=")[::2] for item in value.split(",")]
    strengths: dict[str, float] = {}
    for key, text in pairs:
        if text == "":
            raise ValueError(_SYNTAX_ERROR_MESSAGE)
        if (name := str(key).strip().lower().replace("_", "-")) not in CHANNELS:
            raise ValueError(f"expected channels among {', '.join(CHANNELS)}")
        if name in strengths:
            raise ValueError(f"expected {name} only once")
        try:
            strengths[name] = float(str(text)) + 0.0  # Adding zero converts -0.0 to 0.0.
        except ValueError:
            strengths[name] = math.nan
        if not 0 <= strengths[name] <= 1:
            raise ValueError(f"expected a probability from 0 to 1 for {name}")
    return {name: strengths[name] for name in CHANNELS if name in strengths}


def normalize_channels(value: object) -> str | None:
    """Return `value` in the canonical form that cache keys hash, or None if it has no channel."""
    strengths = {} if value is None else parse_channels(value)
    return ",".join(f"{name}={strength:.15g}" for name, strength in strengths.items()) or None


def describe_device_noise(name: str, noise_scale: float, idle_decay: bool) -> str:
    """Return `name`, followed by the noise options that are not at their defaults."""
    options = [f"gate errors × {noise_scale:g}"] * (noise_scale != 1) + ["idle decay"] * idle_decay
    return f"{name} with {' and '.join(options)}" if options else name


@dataclass(frozen=True)
class NoiseConfig:
    """The noise of a model's quantum layers.

    Attributes:
        channels: The `noise` setting. For a user-defined module, None retains the noise of each
            layer, and "none" removes it.
        scale: Multiplies the strengths of `channels`, or else the layer's gate error rates.
        idle_decay: Whether the idle qubits of a simulated device relax.
    """

    channels: str | None = None
    scale: float = 1.0
    idle_decay: bool = False

    @property
    def strengths(self) -> dict[str, float]:
        """The probability of each channel after scaling, without those that are zero."""
        strengths = parse_channels(self.channels or NO_CHANNELS)
        return {
            name: strength * self.scale
            for name, strength in strengths.items()
            if strength * self.scale
        }

    def require_probabilities(self) -> None:
        """Raise `InputError` if a strength exceeds 1 after scaling."""
        for name, strength in self.strengths.items():
            if strength > 1:
                raise InputError(
                    f"noise_scale = {self.scale:g} gives {name} a probability of {strength:g}, "
                    "and the maximum is 1. Lower noise_scale or that strength."
                )

    def describe_channels(self) -> str | None:
        """Return `strengths` in the syntax of the `noise` setting, or None if it is empty."""
        return ",".join(f"{name}={strength:g}" for name, strength in self.strengths.items()) or None


NO_NOISE = NoiseConfig()
