"""The training, validation and test samples of one run."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qhybrid.data.samples import Dataset, LabeledSamples, SourceFormat

DATA_VERSION = 2
"""The version of the readers and the splitter. A saved run stores and reuses its version."""


class SplitIndices(NamedTuple):
    """Ascending int64 indices into a dataset's samples, for each split of a run.

    The samples are indexed in file order: the dataset's predefined training split, then its
    validation and test splits, if it has them.
    """

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


@dataclass(frozen=True, eq=False)
class Splits:
    """The samples of one run. Label i denotes `classes[i]`.

    `indices` is None only for a format-1 run of arrays. `warnings` describe what makes a score on
    these splits misleading, such as test samples that are also training samples.
    """

    classes: tuple[str, ...]
    train: LabeledSamples
    validation: LabeledSamples
    test: LabeledSamples
    origin: SourceFormat
    indices: SplitIndices | None
    data_version: int = DATA_VERSION
    warnings: tuple[str, ...] = ()

    def compute_sha256(self) -> str:
        """Return a hexadecimal hash of the samples and labels, independent of file formats."""
        return Dataset(self.classes, self.train, self.test, self.validation).compute_sha256()
