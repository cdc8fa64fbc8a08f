"""Reduction of the import time of torch and Qiskit."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def pause_gc_for_imports() -> Iterator[None]:
    """Disable garbage collection in the block, and freeze the objects that it allocates.

    Imported modules live until the process exits, and repeatedly traversing them costs over 0.5 s.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
