"""Validation of settings from a TOML file or a mapping, with single-line error messages."""

import difflib
import reprlib
import stat
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, overload

from pydantic import ValidationError

from qhybrid.errors import InputError
from qhybrid.recipe.backend import normalize_setting
from qhybrid.recipe.settings import Recipe
from qhybrid.recipe.values import MAX_INTEGER_BITS, expand_home, is_dataset_name
from qhybrid.utils.encoding import detect_encoding

_MAX_RECIPE_BYTES, _MAX_NESTING_DEPTH = 10 * 2**20, 16
_format_value = reprlib.Repr(maxstring=200, maxother=200).repr


@overload
def make_recipe(settings: Mapping[str, object]) -> Recipe: ...
@overload
def make_recipe[R: Recipe](settings: Mapping[str, object], recipe_type: type[R]) -> R: ...
def make_recipe(settings: Mapping[str, object], recipe_type: type[Recipe] = Recipe) -> Recipe:
    """Validate each of `settings`, and apply the defaults.

    Returns:
        An instance of `recipe_type`. Call its `require_consistent` before training with it.

    Raises:
        InputError: A setting is unknown, or its value is invalid.
    """
    try:
        return recipe_type.model_validate(settings)
    except ValidationError as error:
        # Skip the secondary errors of defaults that depend on an invalid setting.
        details = [item for item in error.errors() if item["type"] != "default_factory_not_called"]
        raise InputError(" ".join(_format_error(item, recipe_type) for item in details)) from None


def require_same_settings(
    directory: Path,
    saved: Mapping[str, object],
    requested: Mapping[str, object],
    mutable: Collection[str],
) -> None:
    """Check that the run or search in `directory` can resume with the `requested` settings.

    Raises:
        InputError: A setting that is not in `mutable` differs from its `saved` value.
    """
    for name, value in requested.items():
        if name in mutable:
            continue
        if normalize_setting(name, value) != normalize_setting(name, saved[name]):
            raise InputError(
                f"{directory} was started with {name} = {saved[name]}, so it cannot resume with "
                f"{value}. Omit that setting, or start again with another --out."
            )


def _format_error(details: Mapping[str, Any], recipe_type: type[Recipe]) -> str:
    name = str(details["loc"][0]) if details["loc"] else "settings"
    if details["type"] == "extra_forbidden":
        matches = difflib.get_close_matches(name.lower(), recipe_type.model_fields, n=1)
        valid_names = ", ".join(recipe_type.model_fields)
        hint = f"Did you mean {matches[0]!r}?" if matches else f"The settings are {valid_names}."
        return f"Unknown setting {_format_value(name)}. {hint}"
    expected = details["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
    if details["type"] == "missing":  # an item of a fixed-length tuple
        expected = "expected more values, separated by commas"
    return f"Invalid {name}: {expected}; got {_format_value(details['input'])}."


def read_settings(path: Path, recipe_type: type[Recipe] = Recipe) -> dict[str, object]:
    """Read the recipe file `path`, and validate it against `recipe_type`.

    Returns:
        The settings that the file contains, without defaults for the others.

    Raises:
        InputError: The file is unreadable or is not valid TOML, or a setting is invalid.
    """
    settings = read_toml(path)
    try:
        return make_recipe(settings, recipe_type).model_dump(exclude_unset=True)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def read_toml(path: Path) -> dict[str, Any]:
    """Parse the recipe file `path`, without validating its settings.

    Returns:
        The table, with keys such as `Batch-Size` normalized to `batch_size`, and with relative
        paths resolved against the file's directory.

    Raises:
        InputError: The file is unreadable, empty, too large or not valid TOML.
    """
    try:
        table = tomllib.loads(_read_recipe_text(path))
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read the recipe {path}: {error.strerror}.") from None
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    except RecursionError:
        raise _make_nesting_error(path) from None
    except ValueError as error:  # such as an integer with more digits than `int` parses
        raise InputError(f"Cannot read the recipe {path}: {str(error).split(';')[0]}.") from None
    if not table:
        raise InputError(f"{path} contains no settings.")
    return _normalize_value(table, "", path)


def _read_recipe_text(path: Path) -> str:
    file_status = path.stat()
    if not stat.S_ISREG(file_status.st_mode):
        raise InputError(f"Cannot read the recipe {path}: it is not a regular file.")
    if file_status.st_size > _MAX_RECIPE_BYTES:
        raise InputError(
            f"{path} has {file_status.st_size:,} bytes, and the limit for a recipe is "
            f"{_MAX_RECIPE_BYTES >> 20} MiB. If it is a dataset, pass it as --dataset."
        )
    return path.read_text(encoding=detect_encoding(path))


def _make_nesting_error(path: Path) -> InputError:
    return InputError(f"{path} nests arrays or tables over {_MAX_NESTING_DEPTH} levels deep.")


def _normalize_value(value: Any, name: str, path: Path, depth: int = 0) -> Any:
    """Normalize keys and paths in `value`, the value of the key `name` in the file `path`."""
    if depth > _MAX_NESTING_DEPTH:
        raise _make_nesting_error(path)
    if isinstance(value, list):
        return [_normalize_value(item, name, path, depth + 1) for item in value]
    if isinstance(value, dict):
        table = {}
        for key, item in value.items():
            if (name := key.lower().replace("-", "_")) in table:
                raise InputError(f"{path} sets {name} twice.")
            table[name] = _normalize_value(item, name, path, depth + 1)
        return table
    if isinstance(value, int) and value.bit_length() > MAX_INTEGER_BITS:
        raise InputError(f"{path}: Invalid {name}: expected a number below 2**{MAX_INTEGER_BITS}.")
    is_path = name in ("data_dir", "circuit") or (name == "dataset" and not is_dataset_name(value))
    if not (is_path and isinstance(value, str)):
        return value
    if not value or "\0" in value:
        raise InputError(f"{path}: Invalid {name}: expected a path; got {_format_value(value)}.")
    return path.parent / expand_home(value)
