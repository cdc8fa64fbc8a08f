"""Conversion of labels to class names and class indices."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from functools import lru_cache

import numpy as np

from qhybrid.errors import InputError

MAX_CLASS_COUNT = 1000
_MISSING_LABELS = ("", "nan", "n/a", "#n/a", "<na>", "null")
_INTEGER = re.compile(r"([+-]?\d+)[.,]0{1,2}")
_NUMBER = re.compile(r"[+-]?\d+(\.\d*([eE][+-]?\d{1,2})?|[eE][+-]\d{1,2})?")
_SURROGATE = re.compile("[\ud800-\udfff]")
_MAX_NUMERIC_CLASSES = 20


@lru_cache(4 * MAX_CLASS_COUNT)
def normalize_class_name(label: str) -> str:
    """Return one spelling for 3, 3.0 and " 3", in Unicode NFC.

    Each undecodable byte of a directory name becomes a printable hexadecimal escape.
    """
    text = _SURROGATE.sub(lambda match: f"\\x{ord(match[0]) & 0xFF:02x}", label.strip())
    text = unicodedata.normalize("NFC", text)
    return integer[1] if (integer := _INTEGER.fullmatch(text)) else text


def normalize_labels(labels: Sequence[str]) -> tuple[list[str], list[str]]:
    """Map the spellings of each class in `labels` to one name.

    Equal numbers are one class, as is text that differs only in whitespace or letter case. Case is
    preserved where it may be significant, as in the letters A and a or the genotypes Aa and aa.

    Returns:
        The class name of each label, and notes on which spellings were merged.
    """
    counts = Counter(labels)
    names = {label: " ".join(normalize_class_name(label).split()) for label in counts}
    if all(map(_NUMBER.fullmatch, names.values())):
        names = {label: _format_number(name) for label, name in names.items()}
    groups: dict[Decimal | str, Counter[str]] = {}
    for label, name in names.items():
        groups.setdefault(_compute_label_key(name), Counter())[name] += counts[label]
    variants = [group for group in groups.values() if len(group) > 1]
    is_case_sensitive = any(map(_is_case_significant, variants))
    canonical_names, notes = dict[str, str](), []
    for group in variants:
        spellings = " and ".join(map(repr, sorted(group)))
        if is_case_sensitive:
            notes.append(f"Read the labels {spellings} as separate classes.")
        else:
            name = min(group, key=lambda name: (-group[name], name))
            canonical_names |= dict.fromkeys(group, name)
            notes.append(f"Read the labels {spellings} as one class, {name!r}.")
    return [canonical_names.get(names[label], names[label]) for label in labels], notes


def match_classes(labels: Sequence[str], classes: Sequence[str]) -> list[str]:
    """Replace each label by the class with the same normalized spelling, if that is unique."""
    classes_by_key: dict[Decimal | str, list[str]] = {}
    for name in classes:
        classes_by_key.setdefault(_compute_label_key(name), []).append(name)
    matches = {label: classes_by_key.get(_compute_label_key(label), []) for label in set(labels)}
    return [matches[label][0] if len(matches[label]) == 1 else label for label in labels]


def _compute_label_key(label: str) -> Decimal | str:
    name = " ".join(normalize_class_name(label).split())
    return Decimal(name) if _NUMBER.fullmatch(name) else name.casefold()


def _format_number(name: str) -> str:
    """Remove an exponent and a zero fraction. Codes such as 007, +1 and 2.50 are unchanged."""
    if "e" in name.lower() or ("." in name and float(name).is_integer()):
        return np.format_float_positional(float(name) + 0.0, trim="-")  # + 0.0 turns -0 into 0
    return name


def _is_case_significant(spellings: Iterable[str]) -> bool:
    return any(
        (sum(map(str.isalpha, name)) < 3 and name.lower() not in ("no", "ok"))
        or name not in (name.lower(), name.upper(), name.title(), name.capitalize())
        for name in spellings
        if not _NUMBER.fullmatch(name)
    )


def find_missing_label(labels: Sequence[str]) -> int | None:
    """Return the index of the first missing label, or None. NA and None can be valid classes."""
    missing_labels = [label for label in set(labels) if label.lower() in _MISSING_LABELS]
    return min(map(labels.index, missing_labels), default=None)


def find_classes(
    labels: Sequence[str], source: object, locate_sample: Callable[[int], str], split_count: int
) -> tuple[str, ...]:
    """Return the classes of the training `labels`, in numeric order or else in string order.

    Args:
        labels: The class name of each sample.
        source: The name of the data in error messages.
        locate_sample: Returns the location of the sample at an index, for error messages.
        split_count: The minimum number of samples of each class.

    Raises:
        InputError: If there are too few or too many classes, or a class has too few samples.
    """
    counts = Counter(labels)
    if len(counts) < 2:
        description = f"only the class {labels[0]!r}" if labels else "no samples"
        raise InputError(f"{source} has {description} to train on. A classifier needs two classes.")
    if (len(counts) > MAX_CLASS_COUNT or min(counts.values()) < split_count) and _is_continuous(
        counts
    ):
        raise InputError(
            f"{source}: the labels are {len(counts):,} distinct numbers, such as {labels[0]}, in "
            f"{len(labels):,} samples. This indicates regression, and qhybrid trains classifiers. "
            "Choose other labels, or bin the values into classes."
        )
    if len(counts) > MAX_CLASS_COUNT:
        raise InputError(
            f"{source} has {len(counts):,} different labels, and the limit is {MAX_CLASS_COUNT:,}. "
            "Expected classes, not measurements."
        )
    if counts[rarest_class := min(counts, key=counts.__getitem__)] < split_count:
        raise InputError(
            f"{locate_sample(labels.index(rarest_class))}: the class {rarest_class!r} is too "
            f"small to split. It has {counts[rarest_class]} of the {split_count} required samples. "
            "Add more, or remove it."
        )
    is_numeric = all(re.fullmatch(r"[+-]?\d+(\.\d+)?", label) for label in counts)
    return tuple(sorted(counts, key=float) if is_numeric else sorted(counts))


def _is_continuous(counts: Counter[str]) -> bool:
    """Whether the labels are numbers, of which most are unique or many are rare."""
    try:
        values = [float(label.replace(",", ".")) for label in counts]
    except ValueError:
        return False
    rare_count = sum(count < 3 for count in counts.values())
    if len(values) > _MAX_NUMERIC_CLASSES:
        return len(values) > MAX_CLASS_COUNT or 10 * rare_count > len(values)
    return 2 * rare_count > len(values) and not all(value.is_integer() for value in values)


def encode_labels(labels: Iterable[str], classes: Sequence[str], source: object) -> np.ndarray:
    """Return the int64 index in `classes` of each label.

    Raises:
        InputError: If a label is not in `classes`. The message names `source`.
    """
    indices = {name: index for index, name in enumerate(classes)}
    try:
        return np.array([indices[label] for label in labels], np.int64)
    except KeyError as error:
        raise InputError(f"{source} has the class {error}, which no training sample has.") from None
