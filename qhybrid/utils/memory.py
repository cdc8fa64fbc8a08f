"""Checks of memory requirements, made before allocation."""

from decimal import Decimal
from functools import cache

import psutil

from qhybrid.errors import InputError

_UNITS = ("bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")


@cache
def get_total_memory() -> int:
    """Return the machine's physical memory, in bytes."""
    return int(psutil.virtual_memory().total)


def _format_byte_count(byte_count: int) -> str:
    exponent = (byte_count.bit_length() - 1) // 10
    if exponent >= len(_UNITS):
        return f"{Decimal(byte_count):.1e} bytes"
    return f"{byte_count / 1024**exponent:.4g} {_UNITS[exponent]}"


def require_memory(byte_count: int, subject: str, hint: str) -> None:
    """Raise `InputError` if `byte_count` exceeds the machine's physical memory.

    The message begins with `subject`, which names the allocation, and ends with `hint`.
    """
    if byte_count > get_total_memory():
        raise InputError(
            f"{subject} would need {_format_byte_count(byte_count)} of memory, and this machine "
            f"has {_format_byte_count(get_total_memory())}. {hint}"
        )
