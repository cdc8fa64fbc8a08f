"""CSV formatting that prevents formula injection in spreadsheets."""

import csv
import io
import re
from collections.abc import Iterable
from typing import Any

_SIGNED_NUMBER = re.compile(r"[+-][0-9.]+")


def format_csv(header: Iterable[Any], rows: Iterable[Iterable[Any]]) -> str:
    """Return CSV text, with an apostrophe before each cell that resembles a formula, like =1+1."""
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(map(_escape_formula, header))
    writer.writerows(map(_escape_formula, row) for row in rows)
    return text.getvalue()


def _escape_formula(cell: Any) -> Any:
    has_formula_prefix = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if has_formula_prefix and not _SIGNED_NUMBER.fullmatch(cell) else cell
