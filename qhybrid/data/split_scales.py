"""Detection of a validation or test split whose scale differs from the training split's."""

import numpy as np

from qhybrid.data.pixel_scale import ValueRange, convert_scale, infer_scale
from qhybrid.errors import InputError

# A smaller split may randomly contain only dark images, or only one class.
_MIN_SAMPLE_COUNT = 10
_MAX_MAGNITUDE_RATIO, _SMALL_SPLIT_MAGNITUDE_RATIO = 8, 100


def align_image_scales(
    images: dict[str, np.ndarray], source: object
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Convert each split of `images` to the scale of "train", and return them with notes.

    Raises:
        InputError: If two scales differ, and their values do not determine the conversion.
    """
    train, aligned_images, notes = images["train"], dict(images), []
    for split, pixels in images.items():
        if split == "train" or not _have_different_scales(train, pixels, is_image=True):
            continue
        split_scale, train_scale = infer_scale(pixels), infer_scale(train)
        if split_scale is None or train_scale is None:
            raise _build_scale_error(source, split, train, pixels)
        aligned_images[split] = convert_scale(pixels, split_scale, train_scale)
        if _have_different_scales(train, aligned_images[split], is_image=True):
            raise _build_scale_error(source, split, train, pixels)
        notes.append(
            f"Converted the {split} images from the scale {split_scale[0]:g} to {split_scale[1]:g} "
            f"to that of the training images, {train_scale[0]:g} to {train_scale[1]:g}."
        )
    return aligned_images, notes


def require_same_scale(
    samples: dict[str, np.ndarray], source: object, *, is_image: bool = False
) -> None:
    """Raise `InputError` if a split of `samples` has a different scale from "train"."""
    for split, values in samples.items():
        if split != "train" and _have_different_scales(samples["train"], values, is_image):
            raise _build_scale_error(source, split, samples["train"], values)


def _build_scale_error(
    source: object, split: str, train: np.ndarray, values: np.ndarray
) -> InputError:
    return InputError(
        f"{source}: the {split} split has a different scale from the training split. Its "
        f"values are {ValueRange.from_pixels(values)}, and the training values are "
        f"{ValueRange.from_pixels(train)}. Apply the same scaling to every split."
    )


def _have_different_scales(first: np.ndarray, second: np.ndarray, is_image: bool) -> bool:
    if first.ndim == 2 and _have_different_column_scales(first, second):
        return True
    first_extremes, second_extremes = _compute_extremes(first), _compute_extremes(second)
    return _exceeds_range(first_extremes, second_extremes, is_image) or _exceeds_range(
        second_extremes, first_extremes, is_image
    )


def _compute_extremes(samples: np.ndarray) -> np.ndarray:
    """Return the minimum and maximum of each sample, of shape (n, 2)."""
    axes = tuple(range(1, samples.ndim))
    return np.stack([samples.min(axes), samples.max(axes)], axis=1).astype(float)


def _exceeds_range(extremes: np.ndarray, reference: np.ndarray, is_image: bool) -> bool:
    """Whether the median sample of `extremes` lies far outside the range of `reference`."""
    minimum, maximum = reference.min(), reference.max()
    if minimum == maximum:
        return False
    is_small = len(reference) < _MIN_SAMPLE_COUNT
    if is_image and not is_small:
        median_minimum, median_maximum = np.median(extremes, axis=0)
        margin = (maximum - minimum) / 2
        return bool(median_minimum < minimum - margin or median_maximum > maximum + margin)
    ratio = _SMALL_SPLIT_MAGNITUDE_RATIO if is_small else _MAX_MAGNITUDE_RATIO
    return bool(np.median(np.abs(extremes).max(axis=1)) > ratio * np.abs(reference).max())


def _have_different_column_scales(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether most columns differ in scale. Some, such as timestamps, always differ."""
    if min(len(first), len(second)) < _MIN_SAMPLE_COUNT or first.shape[1] < 3:
        return False
    is_different = (first.min(0) > second.max(0)) | (second.min(0) > first.max(0))
    means = first.mean(0, float), second.mean(0, float)
    for samples, sample_means, other_means in ((first, *means), (second, *means[::-1])):
        if np.abs(sample_means).max() < 0.25:  # The samples may be standardized.
            is_different |= (np.abs(samples.std(0) - 1) < 0.25) & (np.abs(other_means) > 2)
    return bool(is_different.mean() > 0.5)
