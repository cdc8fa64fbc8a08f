"""Detection of a text file's character encoding."""

from pathlib import Path

from qhybrid.errors import InputError

_SAMPLE_BYTES = 2**20
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")


def detect_encoding(path: Path) -> str:
    """Detect the encoding from the first non-ASCII block, which may be gigabytes into a table.

    Raises:
        InputError: If the file is not text.
    """
    import chardet  # Imported lazily, so that `--help` does not load it.

    with path.open("rb") as file:
        blocks = iter(lambda: file.read(_SAMPLE_BYTES), b"")
        sample = next((block for block in blocks if not block.isascii()), b"")
        sample += file.read(_SAMPLE_BYTES)
    detection = chardet.detect(sample, max_bytes=2 * _SAMPLE_BYTES, include_encodings=_ENCODINGS)
    if detection["encoding"] is None:
        raise InputError(f"{path} is not text. Save it as UTF-8.")
    return detection["encoding"]
