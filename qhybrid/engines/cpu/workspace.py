"""The scratch memory of the kernels."""

import math
import threading

import numpy as np

from qhybrid.engines.cpu.kernels.numba_adapter import VECTOR_BYTES

# Final states are saved for the backward sweep up to this size. Larger ones are recomputed, which
# takes a third more time and keeps memory independent of the batch size.
MAX_SAVED_BYTES = 32 * 2**20

_CACHE_LINE_BYTES = 64
_MAX_REUSED_BYTES = 128 * 2**20


class _Scratch(threading.local):
    """One thread's aligned memory, and its latest view, whose arguments are `key`."""

    memory = buffers = np.empty(0, np.uint8)
    key: tuple[int, int, np.dtype] | None = None


_scratch = _Scratch()


def allocate_aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Return zeros that start at a cache line, which is at least as long as a vector."""
    memory = np.zeros(math.prod(shape) * dtype.itemsize + _CACHE_LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _CACHE_LINE_BYTES)


def get_scratch_buffers(thread_count: int, row_count: int, dtype: np.dtype) -> np.ndarray:
    """Return an uninitialized, aligned array (threads, rows, 2, lanes).

    It is valid until the calling thread's next call.
    """
    key = thread_count, row_count, dtype
    if _scratch.key == key:
        return _scratch.buffers
    byte_count = thread_count * row_count * 2 * VECTOR_BYTES
    if len(memory := _scratch.memory) < byte_count:
        memory = allocate_aligned((byte_count,), np.dtype(np.uint8))
    shape = thread_count, row_count, 2, VECTOR_BYTES // dtype.itemsize
    buffers = np.ndarray(shape, dtype, memory)
    if byte_count <= _MAX_REUSED_BYTES:
        _scratch.memory, _scratch.buffers, _scratch.key = memory, buffers, key
    return buffers
