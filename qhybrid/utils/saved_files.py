"""Reading saved files, with errors that name the file and distinguish corruption."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from qhybrid.errors import CorruptFileError, InputError


@contextmanager
def translate_read_errors(path: Path, *extra_error_types: type[Exception]) -> Iterator[Path]:
    """Convert the exceptions of a block that reads `path` to errors that name `path`.

    Args:
        path: The file, which is also the value of the context manager.
        extra_error_types: Further exception types that indicate corruption.

    Raises:
        InputError: If the file is unreadable.
        CorruptFileError: If its content is invalid.
    """
    corruption_errors: tuple[type[Exception], ...] = (
        ValueError,
        KeyError,
        TypeError,
        RuntimeError,
        *extra_error_types,
    )
    try:
        yield path
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except InputError as error:  # For example a newer version, which is not corruption.
        raise InputError(f"Cannot read {path}: {error}.") from None
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"]))
        raise CorruptFileError(f"{path} is corrupt, at {location}: {first_error['msg']}.") from None
    except json.JSONDecodeError as error:
        raise CorruptFileError(f"{path} is corrupt or truncated, at line {error.lineno}.") from None
    except corruption_errors as error:
        reason = " ".join(str(error).split())
        raise CorruptFileError(f"{path} is corrupt, or belongs to another run: {reason}") from None


def read_versioned_json[T](path: Path, kind: str, max_version: int, parse: Callable[[Any], T]) -> T:
    """Return `parse` of the content of a JSON file whose `format` is at most `max_version`.

    `kind` names the type of file in error messages, such as "run".

    Raises:
        InputError: If the file is unreadable or its format is newer.
        CorruptFileError: If its content is invalid.
    """
    with translate_read_errors(path):
        content = json.loads(path.read_bytes())
        if content["format"] <= max_version:
            return parse(content)
    raise InputError(
        f"{path} has {kind} format {content['format']}, and this qhybrid reads up to format "
        f"{max_version}. Upgrade qhybrid."
    )
