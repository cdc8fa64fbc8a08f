"""Inference of black and white levels, and conversion of pixels between scales."""

from dataclasses import dataclass

import numpy as np

type Interval = tuple[float, float]

_BIT_DEPTHS = (10, 12, 14, 16)
_SAMPLED_VALUE_COUNT = 2**18
_MIN_LEVEL_COUNT = 8


@dataclass(frozen=True)
class ValueRange:
    """The minimum and maximum of an array of pixels, and whether all its values are integers."""

    minimum: float
    maximum: float
    is_integer: bool

    @classmethod
    def from_pixels(cls, pixels: np.ndarray) -> ValueRange:
        """Return the range of `pixels`. `is_integer` is estimated from a sample for floats."""
        is_integer = pixels.dtype.kind != "f" or not (_sample_values(pixels) % 1).any()
        return cls(float(pixels.min()), float(pixels.max()), is_integer)

    def merge(self, other: ValueRange) -> ValueRange:
        """Return the smallest range that contains this one and `other`."""
        return ValueRange(
            min(self.minimum, other.minimum),
            max(self.maximum, other.maximum),
            self.is_integer and other.is_integer,
        )

    def find_standard_scale(self) -> Interval | None:
        """Return the (black, white) of the conventional scale that the range spans, or None."""
        minimum, maximum = self.minimum, self.maximum
        if minimum < 0:
            return (-1, 1) if -1 <= minimum <= -0.9 and 0.9 <= maximum <= 1 else None
        if 0.25 < maximum <= 1:
            return 0, 1
        if self.is_integer and maximum == 16:  # scikit-learn's digits
            return 0, 16
        for bit_count in (8, *_BIT_DEPTHS) if self.is_integer else (8,):
            if 2 ** (bit_count - 1) <= maximum <= 2**bit_count - 1:
                return 0, 2**bit_count - 1
        return None

    def __str__(self) -> str:
        return f"{self.minimum:g} to {self.maximum:g}"


def infer_scale(pixels: np.ndarray) -> Interval | None:
    """Return the (black, white) of the images `pixels`, or None if they are ambiguous."""
    value_range = ValueRange.from_pixels(pixels)
    standard_scale = value_range.find_standard_scale()
    if pixels.dtype == np.uint8:
        return standard_scale or (0, 255)
    if _has_eight_bit_levels(pixels, value_range):
        return value_range.minimum, value_range.maximum
    return standard_scale


def _has_eight_bit_levels(pixels: np.ndarray, value_range: ValueRange) -> bool:
    """Whether `pixels` are an affine function of 8-bit values that include both 0 and 255."""
    distinct_values = np.unique(_sample_values(pixels)).astype(float)
    if not _MIN_LEVEL_COUNT <= len(distinct_values) <= 256:
        return False
    levels = (distinct_values - value_range.minimum) * (
        255 / (value_range.maximum - value_range.minimum)
    )
    rounded_levels = np.rint(levels).astype(int)
    # With a common divisor, the values also fit a coarser grid, whose endpoints are unknown.
    return bool(
        np.abs(levels - rounded_levels).max() < 0.01 and np.gcd.reduce([255, *rounded_levels]) == 1
    )


def _sample_values(pixels: np.ndarray) -> np.ndarray:
    """Return evenly spaced images, so that the cost is independent of the image count."""
    return pixels[:: pixels.size // _SAMPLED_VALUE_COUNT + 1]


def convert_scale(pixels: np.ndarray, source: Interval, target: Interval) -> np.ndarray:
    """Map the (black, white) of `source` to that of `target`, as float32."""
    factor = (target[1] - target[0]) / (source[1] - source[0])
    offset = np.float32(target[0] - source[0] * factor)
    return pixels.astype(np.float32, copy=False) * np.float32(factor) + offset
