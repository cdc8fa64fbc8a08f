"""Exclusive use of an output directory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from qhybrid.errors import InputError, QhybridError
from qhybrid.utils.durable_writes import create_directory


def require_empty_directory(directory: Path) -> None:
    """Raise `InputError` if the output `directory` is a file or has a non-hidden entry."""
    if directory.is_file() or any(directory.glob("[!.]*")):
        raise InputError(f"{directory} is not an empty directory. Choose another --out.")


@contextmanager
def lock_directory(
    directory: Path, lock_name: str, activity: str, on_wait: Callable[[], None] | None = None
) -> Iterator[None]:
    """Create `directory`, and hold an exclusive lock on it until the block or the process ends.

    Args:
        directory: The directory to lock. Temporary files of interrupted writes are deleted from it.
        lock_name: The name of the lock file in `directory`.
        activity: The lock holder's operation, such as "training", for the error message.
        on_wait: If set, block instead of raising, and call this once after waiting for a second.

    Raises:
        InputError: If `directory` is not writable, or it is locked and `on_wait` is None.
        QhybridError: For any other file system error.
    """
    lock = filelock.FileLock(directory / lock_name)
    try:
        create_directory(directory)
        acquired_lock = lock.acquire(timeout=1 if on_wait else 0)
    except filelock.Timeout:
        if on_wait is None:
            raise InputError(f"Another process is {activity} in {directory}.") from None
        on_wait()
        acquired_lock = lock.acquire()
    except (NotADirectoryError, FileNotFoundError, PermissionError) as error:
        raise InputError(f"Cannot write in {directory}: {error.strerror}.") from None
    except OSError as error:
        raise QhybridError(f"Cannot write in {directory}: {error.strerror}.") from error
    with acquired_lock:
        for temporary_file in directory.glob(f".*.{'[0-9a-f]' * 8}.tmp"):
            temporary_file.unlink()
        yield
