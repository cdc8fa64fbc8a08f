"""Natural sort order, in which runs of digits compare as integers."""

import re

_DIGITS = re.compile(r"(\d{1,18})")


def compute_natural_sort_key(name: str) -> list[str | int]:
    """Return the alternating text and integer tokens of `name`, so that item2 precedes item10."""
    return [int(token) if index % 2 else token for index, token in enumerate(_DIGITS.split(name))]
