"""Read-only arrays with named columns."""

from collections.abc import Callable

import numpy as np


def define_columns(*names: str) -> np.dtype:
    """Return a structured dtype with one int64 field for each of `names`."""
    return np.dtype([(name, np.int64) for name in names], align=True)


def freeze_arrays[T](container_type: Callable[..., T], *arrays: np.ndarray) -> T:
    """Make `arrays` read-only, and return `container_type(*arrays)`.

    Containers also name this function in `__reduce__`, since a copied array is writable.
    """
    for array in arrays:
        array.setflags(write=False)
    return container_type(*arrays)
