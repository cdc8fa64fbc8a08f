"""Downloading a file from the first mirror whose copy has the expected checksum."""

import hashlib
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path
from typing import IO
from urllib.request import Request, urlopen

from qhybrid.utils.events import DownloadProgress, EventCallback

_TIMEOUT_SECONDS = 30


@contextmanager
def download_file(
    name: str, md5: str, mirrors: Sequence[str], temporary_directory: Path, observer: EventCallback
) -> Iterator[IO[bytes]]:
    """Yield the verified content of `name`, as an anonymous file in `temporary_directory`.

    Raises:
        ConnectionError: If every mirror fails. The message lists each failure.
    """
    failures = []
    for mirror in mirrors:
        with tempfile.TemporaryFile(dir=temporary_directory) as file:
            try:
                _copy_from_mirror(mirror, name, file, observer)
            except (OSError, HTTPException) as error:
                failures.append(f"{mirror}{name}: {error}")
                continue
            file.seek(0)
            if hashlib.file_digest(file, _create_md5_hash).hexdigest() != md5:
                failures.append(f"{mirror}{name}: MD5 checksum mismatch")
                continue
            file.seek(0)
            yield file
            return
    raise ConnectionError("; ".join(failures))


def _create_md5_hash() -> hashlib._Hash:
    return hashlib.md5(usedforsecurity=False)


def _copy_from_mirror(mirror: str, name: str, file: IO[bytes], observer: EventCallback) -> None:
    request = Request(mirror + name, headers={"User-Agent": "qhybrid"})
    with urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
        total_bytes = response.length
        while chunk := response.read(1 << 18):
            file.write(chunk)
            observer(DownloadProgress(name, file.tell(), total_bytes))
