"""Datasets from arrays, in memory or in an `.npz` archive."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from qhybrid.data.images.decoding import (
    MAX_UNRESIZED_SIDE,
    choose_training_size,
    require_image_memory,
)
from qhybrid.data.labels import (
    encode_labels,
    find_classes,
    find_missing_label,
    match_classes,
    normalize_class_name,
    normalize_labels,
)
from qhybrid.data.npz_archive import load_npz_splits
from qhybrid.data.pixel_scale import ValueRange, infer_scale
from qhybrid.data.samples import Dataset, LabeledSamples, PixelType, SourceFormat
from qhybrid.data.split_scales import align_image_scales, require_same_scale
from qhybrid.errors import InputError

_MAX_CHANNEL_COUNT = 4
_MAX_FLOAT32 = float(np.finfo(np.float32).max)


def read_npz(path: Path, side: int | None) -> Dataset:
    """Read an archive with predefined splits, without unpickling. Images are resized to `side`.

    Raises:
        InputError: If the archive is corrupt, or its arrays are invalid or inconsistent.
    """
    split_arrays, notes = load_npz_splits(path)
    return build_array_dataset(split_arrays, path, side=side, notes=notes)


def build_array_dataset(
    split_arrays: Mapping[str, tuple[Any, Any]],
    source: object = "The data",
    *,
    preserve_shape: bool = False,
    side: int | None = None,
    notes: tuple[str, ...] = (),
) -> Dataset:
    """Build a dataset from arrays, converting all splits to one dtype and one scale.

    Args:
        split_arrays: Maps "train", and optionally "validation" and "test", to samples and labels.
        source: The name of the data in error messages.
        preserve_shape: Preserve the shape of the samples, for a user's module.
        side: The height and width to resize images to, or None to choose them automatically.
        notes: Messages to store in the dataset's `origin`.

    Returns:
        A dataset of features (n, columns) or images (n, channels, height, width), unless
        `preserve_shape`.

    Raises:
        InputError: If the shapes, labels or scales of the splits are invalid or inconsistent.
    """
    samples, labels = {}, {}
    for split, (x, y) in split_arrays.items():
        location = f"{source} ({split})"
        samples[split] = validate_samples(x, location)
        labels[split] = _parse_labels(y, len(samples[split]), location)
        if samples[split].shape[1:] != (expected := samples["train"].shape[1:]):
            raise InputError(
                f"{location}: expected samples of {expected}, as in training; got "
                f"{samples[split].shape[1:]}."
            )
    labels["train"], label_notes = normalize_labels(labels["train"])
    notes += tuple(label_notes)
    classes = find_classes(
        labels["train"], source, lambda index: f"{source}, sample {index}", 4 - len(split_arrays)
    )
    labels = {split: match_classes(split_labels, classes) for split, split_labels in labels.items()}
    column_names = getattr(split_arrays["train"][0], "columns", None)  # Defined for a data frame.
    origin = SourceFormat(
        columns=None if column_names is None else tuple(map(str, column_names)), notes=notes
    )
    if not preserve_shape:
        samples = {split: _arrange_axes(x, source) for split, x in samples.items()}
    if preserve_shape or samples["train"].ndim == 2:
        require_same_scale(samples, source)
        samples = {split: _convert_features(x) for split, x in samples.items()}
    else:
        samples, scale_notes = align_image_scales(samples, source)
        origin = _add_pixel_scale(samples["train"], replace(origin, notes=(*notes, *scale_notes)))
        samples = {split: resize_images(x, side) for split, x in samples.items()}
    dtype = np.result_type(*samples.values())
    splits = {
        split: LabeledSamples.from_numpy(
            x.astype(dtype, copy=False),
            encode_labels(labels[split], classes, f"{source} ({split})"),
        )
        for split, x in samples.items()
    }
    return Dataset(classes, origin=origin, **splits)


def reshape_samples(x: np.ndarray, source: object, side: int | None = None) -> np.ndarray:
    """Return `x` as features (n, columns), or as images (n, channels, height, width) of `side`.

    Raises:
        InputError: If the channel axis is missing or ambiguous, or the images exceed memory.
    """
    x = _arrange_axes(x, source)
    return _convert_features(x) if x.ndim == 2 else resize_images(x, side)


def _to_numpy(values: Any) -> np.ndarray:
    return values.numpy(force=True) if isinstance(values, torch.Tensor) else np.asarray(values)


def convert_samples(values: Any, location: str) -> np.ndarray:
    """Validate `values`, and return them as a contiguous uint8, float32 or float64 array."""
    return _convert_features(validate_samples(values, location))


def validate_samples(values: Any, location: str) -> np.ndarray:
    """Return `values` as an array of finite numbers with a row for each sample.

    Raises:
        InputError: If `values` is empty, not numeric or not finite, or has fewer than 2 axes.
    """
    x = _to_numpy(values)
    if x.dtype.kind not in "biuf" or x.ndim < 2 or x.size == 0:
        raise InputError(
            f"{location}: expected numbers with a row for each sample; got {x.dtype} of {x.shape}."
        )
    if (
        x.dtype.kind == "f"
        and not (is_finite := np.isfinite(x).reshape(len(x), -1).all(axis=1)).all()
    ):
        raise InputError(
            f"{location}: sample {is_finite.argmin()} (0-based) contains NaN or infinity."
        )
    return x


def list_labels(values: Any, sample_count: int, location: str) -> list[str]:
    """Return each label in `values`, a vector, a single column or one-hot rows, as a string.

    Raises:
        InputError: If `values` does not contain `sample_count` labels.
    """
    y = _to_numpy(values)
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    elif y.ndim == 2 and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():
        y = y.argmax(axis=1)
    if y.shape != (sample_count,):
        raise InputError(
            f"{location}: expected one label for each of {sample_count:,} samples; got an array "
            f"of {y.shape}."
        )
    labels = [label.decode(errors="replace") if isinstance(label, bytes) else label for label in y]
    return ["" if label is None else str(label) for label in labels]


def _parse_labels(values: Any, sample_count: int, location: str) -> list[str]:
    labels = list(map(normalize_class_name, list_labels(values, sample_count, location)))
    if (missing_index := find_missing_label(labels)) is not None:
        raise InputError(f"{location}: sample {missing_index} (0-based) has no label.")
    return labels


def _convert_features(x: np.ndarray) -> np.ndarray:
    """Return `x` writable and contiguous, as uint8, or else float32 if that is lossless.

    Any other dtype becomes float64.
    """
    dtype = np.float32 if np.can_cast(x.dtype, np.float32) else np.float64
    return np.require(x, np.uint8 if x.dtype == np.uint8 else dtype, ["C", "W"])


def _arrange_axes(x: np.ndarray, source: object) -> np.ndarray:
    """Return features (n, columns), or images (n, channels, height, width)."""
    if x.ndim == 2:
        return x
    x = x[:, None] if x.ndim == 3 else x
    if x.ndim != 4 or min(x.shape[1], x.shape[3]) > _MAX_CHANNEL_COUNT:
        raise InputError(
            f"{source}: expected rows of features, or images with up to {_MAX_CHANNEL_COUNT} "
            f"channels; got an array of {x.shape}."
        )
    if x[0].size == max(x.shape[1:]) > MAX_UNRESIZED_SIDE:  # A vector with singleton axes.
        return x.reshape(len(x), -1)
    if x.dtype.kind == "f" and x.itemsize > 4 and max(x.max(), -x.min()) > _MAX_FLOAT32:
        raise InputError(f"{source}: pixels of {ValueRange.from_pixels(x)} do not fit float32.")
    return x.transpose(0, 3, 1, 2) if _has_channels_last(x.shape, source) else x


def _has_channels_last(shape: tuple[int, ...], source: object) -> bool:
    _, first_size, middle_size, last_size = shape
    if max(first_size, last_size) > _MAX_CHANNEL_COUNT or 1 in (first_size, last_size):
        return last_size < first_size
    if (first_size == middle_size) != (
        middle_size == last_size
    ):  # Only one axis order yields square images.
        return first_size == middle_size
    raise InputError(
        f"{source}: in an array of {shape}, either axis 1 or axis 3 could be the channels. Reshape "
        f"it to ({shape[0]}, {first_size * middle_size * last_size}) to train on its "
        "values as features."
    )


def _add_pixel_scale(pixels: np.ndarray, origin: SourceFormat) -> SourceFormat:
    """Add the scale and pixel type of the training images, before they are resized."""
    black_level, white_level = infer_scale(pixels) or (0, None)
    is_float = pixels.dtype.kind == "f"
    pixel_type: PixelType = "float" if is_float else "integer"
    # NumPy's default int64 does not indicate the bit depth of the original files.
    if (
        not is_float
        and pixels.itemsize != 2
        and white_level is not None
        and 0 <= black_level < white_level <= 255
    ):
        pixel_type = "uint8"
    return replace(origin, black_level=black_level, white_level=white_level, pixel_type=pixel_type)


def resize_images(x: np.ndarray, side: int | None) -> np.ndarray:
    """Resize (n, channels, height, width) as image files would be. Returns uint8 or float32."""
    size = choose_training_size({x.shape[2:]}, side)
    dtype = np.dtype(np.uint8 if x.dtype == np.uint8 else np.float32)
    require_image_memory((*x.shape[:2], *size), dtype.itemsize)
    if size == x.shape[2:]:
        return np.require(x, dtype, ["C", "W"])
    resized = np.empty((*x.shape[:2], *size), dtype)
    for start in range(0, len(x), 256):
        chunk = torch.from_numpy(x[start : start + 256].astype(dtype))
        chunk = torch.nn.functional.interpolate(chunk, size, mode="bilinear", antialias=True)
        resized[start : start + 256] = chunk.numpy()
    return resized
