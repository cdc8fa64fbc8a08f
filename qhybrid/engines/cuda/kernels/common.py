"""The kernel decorator, table access, and parities."""

import inspect
from collections import namedtuple
from collections.abc import Callable
from typing import Any

import numpy as np
import triton
import triton.language as tl


def define_kernel(function: Callable[..., None]) -> Any:
    """Like `triton.jit`, but never recompile for an integer's value or a pointer's alignment."""
    names = [name for name in inspect.signature(function).parameters if not name.isupper()]
    return triton.jit(function, do_not_specialize=names)


def define_constants(values: dict[str, int]) -> Any:
    """Return a global whose attributes kernels can read. Triton's cache key includes its values."""
    constants = tl.constexpr(namedtuple("Constants", values)(**values))
    vars(constants).update(values)
    return constants


def get_offsets(columns: np.dtype) -> Any:
    """Return a constant with the offset of each of `columns`, and the `width` of a row."""
    offsets = {name: field[1] // 8 for name, field in (columns.fields or {}).items()}
    offsets["width"] = columns.itemsize // 8
    return define_constants(offsets)


@triton.jit
def compute_parity(bits):
    """Return the parity of each integer as an int32."""
    if bits.dtype == tl.int64:
        bits = (bits ^ (bits >> 32)).to(tl.int32)
    bits ^= bits >> 1
    bits ^= bits >> 2
    # The product sums the parities of the eight nibbles in its highest nibble.
    return ((bits & 0x11111111) * 0x11111111 >> 28) & 1
