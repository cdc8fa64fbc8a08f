"""Readers of image directories and `.npz` archives that reproduce run format 1.

Those runs stored a hash of their samples instead of their split, so the results must not change.
This module contains only the behavior that differs from that of the current readers.
"""

import os
import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image

from qhybrid.data.arrays import list_labels, resize_images, validate_samples
from qhybrid.data.images.decoding import (
    choose_training_size,
    decode_images,
    has_image_suffix,
    probe_sizes,
)
from qhybrid.data.images.files import (
    find_output_names,
    is_system_name,
    require_file_limit,
    require_images,
    scan_directory,
    summarize_skipped_files,
)
from qhybrid.data.images.reader import partition_pixels
from qhybrid.data.labels import encode_labels, find_classes, normalize_class_name
from qhybrid.data.npz_archive import load_npz_splits
from qhybrid.data.samples import Dataset, LabeledSamples, SourceFormat
from qhybrid.errors import InputError

_SPLIT_WORDS = {
    "train": "train|training",
    "validation": "val|valid|validation",
    "test": "test|testing",
}


def read_format1_directory(root: Path, side: int | None, *, skip_output: bool = True) -> Dataset:
    """Read a directory of class directories as format 1 did.

    Format 1 read the figures of a report inside `root` as samples. With `skip_output`, runs,
    searches, studies and reports are ignored, as if they had not been written yet.
    """
    skipped_files: list[str] = []
    files: dict[str, list[str]] = {}
    labels: dict[str, list[str]] = {}
    for split, parent in _find_split_directories(root, skip_output).items():
        files[split], labels[split] = [], []
        for directory in _list_subdirectories(parent, skip_output):
            images = find_format1_images(directory, skipped_files, skip_output=skip_output)
            files[split] += images
            labels[split] += [directory.name] * len(images)
    all_files = list(chain(*files.values()))
    size = choose_training_size(probe_sizes(all_files), side)
    pixels = partition_pixels(decode_format1_images(all_files, None, size), files)
    origin = SourceFormat(white_level=255, notes=summarize_skipped_files(skipped_files))
    return _build_dataset(pixels, labels, origin, root)


def read_format1_npz(path: Path, side: int | None) -> Dataset:
    """Read an `.npz` archive as format 1 did."""
    split_arrays, notes = load_npz_splits(path)
    samples, labels = {}, {}
    for split, (x, y) in split_arrays.items():
        x = validate_samples(x, location := f"{path} ({split})")
        labels[split] = list_labels(y, len(x), location)
        x = np.ascontiguousarray(x, np.uint8 if x.dtype == np.uint8 else np.float32)
        if x.ndim > 4:
            raise InputError(f"{location}: expected features or images; got {x.shape}.")
        if x.ndim > 2:
            x = x[:, None] if x.ndim == 3 else x
            x = resize_images(x.transpose(0, 3, 1, 2) if x.shape[3] < x.shape[1] else x, side)
        samples[split] = x
    white_level = (
        infer_format1_white_level(samples["train"]) if samples["train"].ndim == 4 else None
    )
    return _build_dataset(samples, labels, SourceFormat(white_level=white_level, notes=notes), path)


def infer_format1_white_level(pixels: np.ndarray) -> float:
    """Return the smallest conventional white level that is at least the maximum of `pixels`."""
    maximum = float(pixels.max())
    return next(
        (white_level for white_level in (1, 16, 255, 65535) if maximum <= white_level), maximum
    )


def decode_format1_images(
    files: Sequence[str], channel_count: int | None, size: Sequence[int]
) -> np.ndarray:
    """Return uint8 pixels (files, channels, height, width), for `files` of any bit depth."""
    return decode_images(files, channel_count, size, _reduce_to_eight_bits).pixels


def find_format1_images(
    root: Path, skipped_files: list[str], *, skip_output: bool = False
) -> list[str]:
    """Return the images under `root`, once for each path, including paths through links."""

    def raise_input_error(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.")

    images: list[str] = []
    for parent, directories, names in os.walk(root, onerror=raise_input_error, followlinks=True):
        output_names = find_output_names(parent, directories + names) if skip_output else set()
        directories[:] = _sort_non_system_names(set(directories) - output_names)
        for name in _sort_non_system_names(set(names) - output_names):
            (images if has_image_suffix(name) else skipped_files).append(f"{parent}{os.sep}{name}")
        require_file_limit(len(images), root)
    require_images(len(images), root)
    return images


def _sort_non_system_names(names: set[str]) -> list[str]:
    return sorted(name for name in names if not is_system_name(name))


def _build_dataset(
    samples: dict[str, np.ndarray], labels: dict[str, list[str]], origin: SourceFormat, source: Path
) -> Dataset:
    class_names = {split: list(map(normalize_class_name, texts)) for split, texts in labels.items()}
    classes = find_classes(
        class_names["train"], source, lambda index: f"{source}, sample {index}", 1
    )
    splits = {
        split: LabeledSamples.from_numpy(x, encode_labels(class_names[split], classes, source))
        for split, x in samples.items()
    }
    return Dataset(classes, origin=origin, **splits)


def _reduce_to_eight_bits(image: Image.Image, file: str) -> Image.Image:
    if not image.mode.startswith(("I", "F")):
        return image
    values, white_level = np.asarray(image, float), 1 if image.mode == "F" else 65535
    if not (values.min() >= 0 and values.max() <= white_level):
        raise InputError(
            f"{file} has values outside 0 to {white_level}. Save it with 8 or 16 bits."
        )
    return Image.fromarray(np.rint(values * (255 / white_level)).astype(np.uint8))


def _list_subdirectories(parent: Path, skip_output: bool) -> list[Path]:
    names = [entry.name for entry in parent.iterdir()]
    output_names = find_output_names(str(parent), names) if skip_output else set()
    paths = (parent / name for name in _sort_non_system_names(set(names) - output_names))
    directories = [
        path
        for path in paths
        if path.is_dir() and not (skip_output and _contains_only_output(path))
    ]
    if not directories:
        raise InputError(f"{parent} has no class directories. Expected one for each class.")
    return directories


def _contains_only_output(directory: Path) -> bool:
    return (
        any(
            find_output_names(parent, directories + names)
            for parent, directories, names in os.walk(directory)
        )
        and not scan_directory(directory).contains_images()
    )


def _find_split(directory: Path) -> str | None:
    for split, words in _SPLIT_WORDS.items():
        if re.search(rf"(?<![a-z])({words})(set|data)?(?![a-z])", directory.name.lower()):
            return split
    return None


def _find_split_directories(root: Path, skip_output: bool) -> dict[str, Path]:
    splits = {_find_split(path): path for path in _list_subdirectories(root, skip_output)}
    if "train" not in splits or (
        None in splits and any(has_image_suffix(path.name) for path in splits["train"].iterdir())
    ):
        return {"train": root}
    return {split: splits[split] for split in _SPLIT_WORDS if split in splits}
