"""Short, distinct labels for classes in figures."""

from collections import Counter
from collections.abc import Iterator, Sequence

from qhybrid.reports.fonts import escape_missing_glyphs
from qhybrid.reports.table import Table

_MAX_LABEL_LENGTH = 18


def format_class_labels(classes: Sequence[str]) -> list[str]:
    """Return a drawable label for each class. On a collision, append every class index."""
    labels = [_shorten_name(name) for name in classes]
    if max(Counter(label.strip() for label in labels).values()) == 1:
        return labels
    return [f"{label} #{index}" for index, label in enumerate(labels)]


def build_label_table(classes: Sequence[str], title_suffix: str = "") -> Iterator[Table]:
    """Yield a table of the labels that differ from their class names, if there are any."""
    pairs = zip(format_class_labels(classes), classes, strict=True)
    if rows := [[label, name] for label, name in pairs if label != name]:
        note = (
            "Figures shorten long names, and show a character that no installed font has as its "
            "code point. To draw it, install a font for its script and write the report again."
        )
        yield Table(
            f"Class labels in the figures{title_suffix}",
            ["label", "class"],
            rows,
            note,
            label_column_count=2,
        )


def _shorten_name(name: str) -> str:
    label = ""
    for index, escaped_character in enumerate(map(escape_missing_glyphs, name), 1):
        if len(label + escaped_character) + (index < len(name)) > _MAX_LABEL_LENGTH:
            return f"{label}…"
        label += escaped_character
    return label
