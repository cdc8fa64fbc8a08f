"""A table of strings, and its export as CSV, Markdown and LaTeX."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from qhybrid.utils.csv_export import format_csv

_LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "−": "$-$",
    "–": "--",
    "†": r"\dag{}",
}


@dataclass(frozen=True)
class Table:
    """A table whose cells are already formatted as strings.

    Attributes:
        title: The heading, from which the file names are derived.
        header: The column names.
        rows: The cells of each row.
        note: The caption.
        label_column_count: The number of leading, left-aligned columns that identify a row.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    label_column_count: int = 1

    def render_files(self) -> dict[str, str]:
        """Return the contents of the CSV, Markdown and LaTeX files, keyed by file extension."""
        csv = format_csv(self.header, self.rows)
        return {"csv": csv, "md": self.to_markdown(), "tex": self.to_latex()}

    def to_markdown(self, *, escape: bool = True) -> str:
        """Return a Markdown table with padded columns. For a terminal, pass `escape=False`."""

        def format_cell(cell: str) -> str:
            text = " ".join(cell.split())
            return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", text) if escape else text

        header, *body = rows = [list(map(format_cell, row)) for row in (self.header, *self.rows)]
        widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
        alignments = "<" * self.label_column_count + ">" * (len(widths) - self.label_column_count)
        columns = list(zip(alignments, widths, strict=True))
        delimiters = [
            (":" if alignment == ">" else "").rjust(width, "-") for alignment, width in columns
        ]
        format_specs = [f"{alignment}{width}" for alignment, width in columns]
        return "".join(
            f"| {' | '.join(map(format, row, format_specs, strict=True))} |\n"
            for row in (header, delimiters, *body)
        )

    def to_latex(self) -> str:
        """Return a `tabular` environment that requires no LaTeX package."""
        escapes = str.maketrans(_LATEX_ESCAPES)
        header, *rows = (
            " & ".join(" ".join(cell.split()).translate(escapes) for cell in row) + r" \\"
            for row in (self.header, *self.rows)
        )
        columns = "l" * self.label_column_count + "r" * (len(self.header) - self.label_column_count)
        lines = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *rows, r"\hline"]
        return "\n".join([*lines, r"\end{tabular}", ""])


def format_percent(fraction: float | None) -> str:
    """Format `fraction` as a percentage without the % sign, or as a dash if it is None."""
    return "–" if fraction is None else f"{100 * fraction:.2f}"
