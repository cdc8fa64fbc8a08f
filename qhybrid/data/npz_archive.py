"""Loading the arrays of an `.npz` archive in MedMNIST's or Keras's layout."""

import math
import zipfile
import zlib
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from qhybrid.errors import InputError
from qhybrid.utils.memory import require_memory

MAX_UNPACKED_BYTES = 8 * 2**30
_SPLIT_WORDS = {"train": ["train"], "validation": ["val", "valid", "validation"], "test": ["test"]}
_KEY_PATTERNS = (("{}_images", "{}_labels"), ("x_{}", "y_{}"))
_CORRUPTION_ERRORS = (ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


def load_npz_splits(path: Path) -> tuple[dict[str, tuple[np.ndarray, np.ndarray]], tuple[str, ...]]:
    """Return each split's samples and labels, and a note of the arrays that were not loaded.

    Raises:
        InputError: If the archive is corrupt, too large, of another layout or contains pickles.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked_bytes = sum(entry.file_size for entry in archive.infolist())
            if unpacked_bytes > MAX_UNPACKED_BYTES:
                raise InputError(
                    f"{path} unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB, which is the limit."
                )
            require_memory(2 * unpacked_bytes, f"Reading {path}", "Use fewer or smaller images.")
            entries = {entry.filename.removesuffix(".npy"): entry for entry in archive.infolist()}
            keys = _find_keys(list(entries), path)
            arrays = {key: _load_array(archive, entries[key]) for key in chain(*keys.values())}
    except InputError:
        raise
    except (*_CORRUPTION_ERRORS, MemoryError) as error:
        raise InputError(f"{path} is corrupt, or is not an .npz archive: {error}.") from None
    unused_names = ", ".join(sorted(entries.keys() - arrays.keys()))
    splits = {
        split: (arrays[samples_key], arrays[labels_key])
        for split, (samples_key, labels_key) in keys.items()
    }
    return splits, (f"Skipped the arrays {unused_names}.",) * bool(unused_names)


def _load_array(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> np.ndarray:
    """Load `entry` after validating its header, since NumPy allocates the declared shape."""
    with archive.open(entry) as file:
        if np.lib.format.read_magic(file) == (1, 0):
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        else:
            shape, _, dtype = np.lib.format.read_array_header_2_0(file)
        if dtype.hasobject:
            raise InputError(
                f"{archive.filename} contains pickled objects, which could execute code. Save "
                "numeric or string arrays instead."
            )
        if math.prod(shape) * max(dtype.itemsize, 1) > entry.file_size:
            raise ValueError(
                f"{entry.filename} declares {dtype} of {shape}, but has {entry.file_size:,} bytes"
            )
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)


def _find_keys(names: Sequence[str], path: Path) -> dict[str, tuple[str, str]]:
    spellings = {name.lower(): name for name in names}
    for patterns in _KEY_PATTERNS:
        keys = {}
        for split, words in _SPLIT_WORDS.items():
            for samples_key, labels_key in (
                [pattern.format(word) for pattern in patterns] for word in words
            ):
                if (samples_key in spellings) != (labels_key in spellings):
                    raise InputError(f"{path} has only one of {samples_key} and {labels_key}.")
                if samples_key in spellings:
                    keys[split] = spellings[samples_key], spellings[labels_key]
        if "train" in keys:
            return keys
    raise InputError(
        f"{path}: expected the arrays train_images and train_labels, or x_train and y_train; "
        f"got {', '.join(names) or 'none'}."
    )
