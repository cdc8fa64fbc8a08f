"""Reading of prediction inputs, with the same conversions as a run's training data."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from qhybrid.data.format1.images import decode_format1_images, find_format1_images
from qhybrid.data.images.decoding import decode_images
from qhybrid.data.images.files import find_images, format_path, summarize_skipped_files
from qhybrid.data.images.scaling import scale_images
from qhybrid.data.labels import normalize_class_name
from qhybrid.data.samples import SourceFormat
from qhybrid.data.tables.prediction import read_prediction_rows
from qhybrid.data.tables.reader import TABLE_SUFFIXES
from qhybrid.errors import InputError


@dataclass(frozen=True, eq=False)
class InputSamples:
    """Samples to predict on, with their sources.

    Attributes:
        samples: Shape (n, ...). Images are float32, as are features unless they were read as
            float64.
        sources: Each sample's file, or file:row for a table.
        labels: Each sample's label, or "". An image's label is the name of its directory.
        notes: Messages about skipped or converted inputs.
    """

    samples: Tensor
    sources: list[str]
    labels: list[str]
    notes: tuple[str, ...] = ()

    def compute_sha256(self) -> str:
        """Return the hexadecimal SHA-256 hash of `samples`."""
        return hashlib.sha256(self.samples.numpy().data).hexdigest()


def read_inputs(
    paths: Iterable[str | os.PathLike[str]], shape: Sequence[int], origin: SourceFormat
) -> InputSamples:
    """Read image files, directories of them and tables as samples of `shape`, in `paths` order.

    Raises:
        InputError: If a path cannot be read, or cannot be converted to the scale of `origin`.
    """
    tables: list[np.ndarray] = []
    files: list[str] = []
    is_image: list[bool] = []
    sources, labels, skipped_files = list[str](), list[str](), list[str]()
    for path in dict.fromkeys(map(Path, paths)):
        if path.suffix.lower() in TABLE_SUFFIXES and path.is_file():
            cells = read_prediction_rows(path, origin, int(np.prod(shape)))
            tables.append(cells.values.reshape(-1, *shape))
            sources += [f"{path}:{line}" for line in cells.lines]
            labels += cells.labels
            is_image += [False] * len(cells.lines)
        else:
            images = _list_images(path, shape, origin, skipped_files)
            files += images
            sources += images
            labels += [Path(file).absolute().parent.name for file in images]
            is_image += [True] * len(images)
    if not sources:
        raise InputError("Expected at least one image, directory or table.")
    dtype = np.float32 if len(shape) == 3 else np.result_type(np.float32, *tables)
    samples, image_mask = np.empty((len(sources), *shape), dtype), np.array(is_image)
    notes = summarize_skipped_files(skipped_files)
    if tables:
        samples[~image_mask] = np.concatenate(tables)
    if files:
        samples[image_mask], scale_notes = _read_images(files, shape, origin)
        notes += scale_notes
    return InputSamples(
        torch.from_numpy(samples),
        list(map(format_path, sources)),
        list(map(normalize_class_name, labels)),
        notes,
    )


def _list_images(
    path: Path, shape: Sequence[int], origin: SourceFormat, skipped_files: list[str]
) -> list[str]:
    if not path.exists():
        raise InputError(f"There is no file or directory {path}.")
    if (origin.white_level is None and origin.pixel_type is None) or shape[0] not in (1, 3):
        raise InputError(
            f"Cannot read {path} for this run, which was not trained on grayscale or RGB images "
            "on a known scale. Pass a .csv or .tsv table."
        )
    if not path.is_dir():
        return [str(path)]
    return (find_images if origin.pixel_type else find_format1_images)(path, skipped_files)


def _read_images(
    files: Sequence[str], shape: Sequence[int], origin: SourceFormat
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return the pixels of `files` on the scale of `origin`, and a note if it was inferred."""
    if origin.pixel_type is None:
        assert origin.white_level is not None
        pixels = decode_format1_images(files, shape[0], shape[1:])
        return pixels * np.float32(origin.white_level / 255), ()
    decoded = decode_images(files, shape[0], shape[1:])
    pixels = scale_images(decoded, files, origin)
    if "uint8" in decoded.groups and origin.white_level not in (1, 16, 255, 65535):
        scale = f"{origin.black_level:g} to {origin.white_level:g}"
        return pixels, (f"Converted 8-bit images to the scale of the training images, {scale}.",)
    return pixels, ()
