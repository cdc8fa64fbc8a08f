"""Datasets as tensors, with their class names and splits."""

from qhybrid.data.arrays import build_array_dataset
from qhybrid.data.loading import (
    load_dataset,
    load_splits,
    locate_dataset,
    restore_splits,
)
from qhybrid.data.samples import Dataset, LabeledSamples, SourceFormat
from qhybrid.data.sampling import choose_stratified_subset
from qhybrid.data.splits import DATA_VERSION, SplitIndices, Splits
from qhybrid.data.splitting import select_splits, split_dataset

__all__ = [
    "DATA_VERSION",
    "Dataset",
    "LabeledSamples",
    "SourceFormat",
    "SplitIndices",
    "Splits",
    "build_array_dataset",
    "choose_stratified_subset",
    "load_dataset",
    "load_splits",
    "locate_dataset",
    "restore_splits",
    "select_splits",
    "split_dataset",
]
