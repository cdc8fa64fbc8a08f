"""A reader for the IDX format of MNIST and similar datasets."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np
import torch

from qhybrid.errors import InputError

_UINT8_MAGIC = b"\0\0\x08"


def read_idx(path: Path, dimension_count: int) -> torch.Tensor:
    """Return the uint8 array in an IDX file, which is gzipped if its name ends in `.gz`.

    Raises:
        InputError: If the file is unreadable or corrupt, or does not have `dimension_count` axes.
    """

    def build_corruption_error(reason: str) -> InputError:
        return InputError(f"{path} is corrupt: {reason}. Replace it, or delete it to download it.")

    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            content = file.read()
    except EOFError:
        raise build_corruption_error("it is truncated") from None
    except gzip.BadGzipFile, zlib.error:
        raise build_corruption_error("it is not valid gzip") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None

    header_size = 4 + 4 * dimension_count
    if len(content) < header_size or content[:4] != _UINT8_MAGIC + bytes([dimension_count]):
        raise build_corruption_error(
            f"it has no IDX header for {dimension_count}-dimensional bytes"
        )
    shape = struct.unpack_from(f">{dimension_count}I", content, 4)
    if len(content) - header_size != math.prod(shape):
        raise build_corruption_error(
            f"expected {math.prod(shape):,} values, got {len(content) - header_size:,}"
        )
    return torch.tensor(np.frombuffer(content, np.uint8, offset=header_size).reshape(shape))
