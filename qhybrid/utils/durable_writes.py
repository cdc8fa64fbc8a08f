"""Atomic file writes and directory creation that are durable across a crash or power loss."""

import errno
import os
import secrets
from pathlib import Path

from qhybrid.errors import QhybridError


def sync_directory(directory: Path) -> None:
    """Flush the entries of `directory`, without which a power loss can undo a rename or mkdir."""
    if os.name == "nt":  # Windows cannot open a directory.
        return
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # as on some network file systems
            raise
    finally:
        os.close(descriptor)


def create_directory(directory: Path) -> None:
    """Create `directory` and its missing parents, which are all on disk when this returns."""
    missing_directories = [path for path in (directory, *directory.parents) if not path.exists()]
    directory.mkdir(parents=True, exist_ok=True)
    for path in missing_directories:
        sync_directory(path.parent)


def write_atomically(path: Path, content: bytes | str) -> None:
    """Replace `path` with `content` (text as UTF-8), which is on disk when this returns.

    Raises:
        QhybridError: If the file cannot be written.
    """
    temporary_path = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        with temporary_path.open("xb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
        sync_directory(path.parent)
    except OSError as error:
        raise QhybridError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        temporary_path.unlink(missing_ok=True)
