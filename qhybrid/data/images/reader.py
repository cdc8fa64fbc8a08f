"""Datasets from a directory of class directories, optionally nested in split directories."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from qhybrid.data.images.decoding import choose_training_size, decode_images, probe_sizes
from qhybrid.data.images.directory_layout import DirectoryLayout, find_layout
from qhybrid.data.images.files import require_images, scan_directory, summarize_skipped_files
from qhybrid.data.images.scaling import choose_origin, scale_images
from qhybrid.data.labels import encode_labels, find_classes
from qhybrid.data.samples import Dataset, LabeledSamples
from qhybrid.data.split_scales import require_same_scale
from qhybrid.errors import InputError


def read_image_directory(root: Path, side: int | None) -> Dataset:
    """Read the images at any depth in each class directory. Predefined splits are preserved.

    Pixels are uint8 if all files have 8 bits, and otherwise float32 in the units of the files.

    Raises:
        InputError: If a file cannot be read, or the classes, splits or scale are ambiguous.
    """
    layout = find_layout(scan_directory(root))
    files, labels, duplicates = _collect_files(layout)
    classes = find_classes(labels["train"], root, files["train"].__getitem__, 4 - len(files))
    indices = {split: encode_labels(labels[split], classes, f"{root} ({split})") for split in files}

    all_files = list(chain(*files.values()))
    decoded = decode_images(all_files, None, choose_training_size(probe_sizes(all_files), side))
    origin = choose_origin(decoded, all_files)
    pixels = partition_pixels(scale_images(decoded, all_files, origin), files)
    if origin.pixel_type != "uint8":
        require_same_scale(pixels, root)
    notes = (
        *summarize_skipped_files(layout.skipped_files),
        *summarize_skipped_files(layout.annotation_files, "masks or annotations"),
        *summarize_skipped_files(duplicates, "links to images that were already read"),
        *layout.notes,
    )
    splits = {split: LabeledSamples.from_numpy(pixels[split], indices[split]) for split in files}
    return Dataset(classes, origin=replace(origin, notes=notes), **splits)


def partition_pixels(
    pixels: np.ndarray, files: Mapping[str, Sequence[str]]
) -> dict[str, np.ndarray]:
    """Return a view of `pixels` for each split of `files`, which were decoded in order."""
    boundaries = np.cumsum([len(split_files) for split_files in files.values()])[:-1]
    return dict(zip(files, np.split(pixels, boundaries), strict=True))


def _collect_files(
    layout: DirectoryLayout,
) -> tuple[dict[str, list[str]], dict[str, list[str]], list[str]]:
    """Return each split's files, their labels, and the paths that duplicate a file in a split."""
    files: dict[str, list[str]] = {split: [] for split in layout.splits}
    labels: dict[str, list[str]] = {split: [] for split in layout.splits}
    duplicates: list[str] = []
    first_occurrences: dict[str, tuple[str, str]] = {}
    for split, class_directories in layout.splits.items():
        visited_paths: set[str] = set()
        for label, class_directory in class_directories:
            require_images(class_directory.contains_images(), class_directory.path)
            for directory in class_directory.walk(layout.select_children):
                layout.skipped_files += directory.other_files
                for file in layout.select_images(directory):
                    real_path = directory.resolve_image(file)
                    first_label, first_file = first_occurrences.setdefault(real_path, (label, file))
                    if first_label != label:
                        raise InputError(
                            f"{first_file} and {file} are the same file, in the classes "
                            f"{first_label!r} and {label!r}. Remove the symbolic link."
                        )
                    (duplicates if real_path in visited_paths else files[split]).append(file)
                    visited_paths.add(real_path)
            labels[split] += [label] * (len(files[split]) - len(labels[split]))
    return files, labels, duplicates
