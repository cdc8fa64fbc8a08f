"""Containers for labeled samples and datasets."""

import hashlib
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from qhybrid.data.pixel_scale import infer_scale

type PixelType = Literal["uint8", "integer", "float"]
"""How pixels are stored. "integer" is any integer type except uint8."""


@dataclass(frozen=True, eq=False)
class LabeledSamples:
    """Unnormalized samples and their labels. Indexing by a tensor or a slice copies a subset.

    Attributes:
        pixels: Images (n, channels, height, width), or a table's features (n, columns).
        labels: The int64 class indices from 0, of shape (n,).
    """

    pixels: Tensor
    labels: Tensor

    @classmethod
    def from_numpy(cls, pixels: np.ndarray, labels: np.ndarray) -> LabeledSamples:
        """Return samples whose tensors share memory with `pixels` and `labels`."""
        return cls(torch.from_numpy(pixels), torch.from_numpy(labels))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: Tensor | slice) -> LabeledSamples:
        # `index_select` copies contiguous rows, whereas tensor indexing copies each element.
        rows = torch.arange(len(self))[index]
        return LabeledSamples(self.pixels.index_select(0, rows), self.labels[rows])

    def __reduce__(self) -> tuple[Any, ...]:
        # Arrays are pickled by value, whereas tensors would use shared memory.
        return LabeledSamples.from_numpy, (self.pixels.numpy(), self.labels.numpy())


@dataclass(frozen=True)
class SourceFormat:
    """The format of a run's training files, which is needed to read prediction inputs.

    Attributes:
        white_level: The value of a white pixel. None for features, or if the scale is unknown.
        columns: The names of a table's feature columns, in the order of the values.
        label_column: The name of a table's label column.
        notes: Messages about inputs that were skipped or converted.
        decimal_mark: A table's decimal mark, if its cells determine one.
        black_level: The value of a black pixel.
        pixel_type: The type of the training images. If None, as in format 1, every new image file
            is reduced to 8 bits.
        table_width: The column count of a table without a header.
    """

    white_level: float | None = None
    columns: tuple[str, ...] | None = None
    label_column: str | None = None
    notes: tuple[str, ...] = ()
    decimal_mark: str | None = None
    black_level: float = 0.0
    pixel_type: PixelType | None = None
    table_width: int | None = None


@dataclass(frozen=True, eq=False)
class Dataset:
    """All samples of a dataset, in its predefined splits.

    Label i denotes `classes[i]`. A split that the dataset does not define is None.
    """

    classes: tuple[str, ...]
    train: LabeledSamples
    test: LabeledSamples | None = None
    validation: LabeledSamples | None = None
    origin: SourceFormat = SourceFormat()

    @property
    def nbytes(self) -> int:
        """The size of all samples in bytes, without the labels."""
        return sum(
            split.pixels.nbytes for split in (self.train, self.validation, self.test) if split
        )

    def compute_sha256(self) -> str:
        """Return a hexadecimal hash of the samples and labels, independent of file formats."""
        digest = hashlib.sha256()
        for split in filter(None, (self.train, self.validation, self.test)):
            digest.update(split.pixels.contiguous().numpy().data)
            digest.update(split.labels.contiguous().numpy().data)
        return digest.hexdigest()


def infer_white_level(pixels: np.ndarray) -> float | None:
    """Return the white level of `pixels`, or None if it is unknown or the black level is not 0."""
    black_level, white_level = infer_scale(pixels) or (None, None)
    return white_level if black_level == 0 else None
