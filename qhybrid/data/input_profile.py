"""Statistics of a run's training images, for detecting new images that are out of distribution."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from qhybrid.data.inputs import InputSamples
from qhybrid.data.samples import SourceFormat

type Interval = tuple[float, float]

_OUTLIER_FRACTION = 0.002
_INVERSION_HINT = "If foreground and background intensities are inverted, invert them first."
_SCALE_HINT = "They may be on a different scale: save them with the range of the training images."


@dataclass(frozen=True)
class InputProfile:
    """Per-image statistics of a training set, in the units of its samples.

    Attributes:
        brightness_range: The range of the images' means.
        background_range: The range of the median of an image's four corners, without outliers.
        value_range: The minimum and maximum over all pixels.
        min_contrast: The smallest difference between an image's extremes, without outliers.

    Runs of format 1 stored only `brightness_range`.
    """

    brightness_range: Interval
    background_range: Interval | None = None
    value_range: Interval | None = None
    min_contrast: float | None = None

    @classmethod
    def from_samples(cls, train_pixels: Tensor, origin: SourceFormat) -> InputProfile | None:
        """Profile images (n, channels, height, width).

        Returns:
            None for features, and for samples that a user's module receives unprocessed.
        """
        if train_pixels.ndim != 4 or (origin.white_level is None and origin.pixel_type is None):
            return None
        pixels = train_pixels.numpy()
        means, minima, maxima = _compute_statistics(pixels)
        lower_bound, upper_bound = np.quantile(
            _compute_backgrounds(pixels), [_OUTLIER_FRACTION, 1 - _OUTLIER_FRACTION]
        )
        return cls(
            brightness_range=(float(means.min()), float(means.max())),
            background_range=(float(lower_bound), float(upper_bound)),
            value_range=(float(minima.min()), float(maxima.max())),
            min_contrast=float(np.quantile(maxima - minima, _OUTLIER_FRACTION)),
        )

    @classmethod
    def from_brightness_range(cls, brightness: Interval) -> InputProfile:
        """Return the profile of a format-1 run, from the range of its training images' means."""
        return cls((float(brightness[0]), float(brightness[1])))

    def find_mismatches(self, inputs: InputSamples) -> list[str]:
        """Return a warning for each kind of mismatch. No image is counted in two of them."""
        warnings, is_unreported = [], np.ones(len(inputs.samples), bool)
        for mismatched, description, hint in self._compare_images(inputs.samples.numpy()):
            if (selected := mismatched & is_unreported).any():
                warnings.append(
                    f"{selected.sum()} of {len(selected)} images, such as "
                    f"{inputs.sources[selected.argmax()]}, {description}, so their predictions "
                    f"are unreliable. {hint}"
                )
                is_unreported &= ~selected
        return warnings

    def _compare_images(self, pixels: np.ndarray) -> Iterator[tuple[np.ndarray, str, str]]:
        """Yield a mask of the images that fail each check, its description and its hint."""
        means, minima, maxima = _compute_statistics(pixels)
        span = 0.0
        if self.value_range:
            lower_bound, upper_bound = self.value_range
            span = upper_bound - lower_bound
            yield (
                (minima < lower_bound - span / 2) | (maxima > upper_bound + span),
                f"have values far outside the training range of {lower_bound:g} to {upper_bound:g}",
                _SCALE_HINT,
            )
        min_mean, max_mean = self.brightness_range
        # Without the other statistics, brightness is the only evidence and needs a tighter bound.
        margin = (max_mean - min_mean) / (2 if self.background_range else 4)
        yield means > max_mean + margin, "are far lighter than any training image", _INVERSION_HINT
        if self.background_range:
            lower_bound, upper_bound = self.background_range
            tolerance = max(0.3 * span, upper_bound - lower_bound)
            backgrounds = _compute_backgrounds(pixels)
            for direction, mismatched in (
                ("lighter", backgrounds > upper_bound + tolerance),
                ("darker", backgrounds < lower_bound - tolerance),
            ):
                description = f"have a far {direction} background than the training images"
                yield mismatched, description, _INVERSION_HINT
        if self.min_contrast:
            yield (
                maxima - minima < self.min_contrast / 3,
                "have far less contrast than the training images",
                _SCALE_HINT,
            )
        yield means < min_mean - margin, "are far darker than any training image", _INVERSION_HINT


def _compute_statistics(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean, minimum and maximum of each image, as float64."""
    rows = pixels.reshape(len(pixels), -1)
    return rows.mean(1, np.float64), rows.min(1).astype(float), rows.max(1).astype(float)


def _compute_backgrounds(pixels: np.ndarray) -> np.ndarray:
    """Return the median of each image's corners, which a centered object rarely covers."""
    corners = pixels[:, :, [0, 0, -1, -1], [0, -1, 0, -1]]
    return np.median(corners.mean(1, np.float64), axis=1)
