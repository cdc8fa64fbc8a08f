"""A self-contained HTML page, whose tables and figures are also written as separate files."""

import base64
import io
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from qhybrid.reports.fonts import DEFAULT_FAMILY, find_fallback_families
from qhybrid.reports.table import Table
from qhybrid.utils.durable_writes import write_atomically
from qhybrid.utils.templates import render_template

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_FILE_STEM_LENGTH = 80
_MATPLOTLIB_STYLE = {
    "font.family": [DEFAULT_FAMILY],
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # Class names are user input, and may contain "$".
    "pdf.fonttype": 42,  # Embed TrueType fonts, since journals reject Type 3 fonts.
    "savefig.dpi": 170,
}


@dataclass(frozen=True)
class Plot:
    """A figure that is rendered when its page is written.

    Attributes:
        title: The heading, from which the file names are derived.
        draw: Draws on an empty figure. It must pass user input through `escape_missing_glyphs`.
        size: The width and height in inches.
        note: The caption.
    """

    title: str
    draw: Callable[[Figure], object]
    size: tuple[float, float] = (5.5, 3.4)
    note: str = ""

    def render_files(self) -> dict[str, bytes]:
        """Return the contents of the PNG and the PDF file, keyed by file extension."""
        import matplotlib  # slow to import
        from matplotlib.figure import Figure
        from matplotlib.text import Text

        files = {}
        with matplotlib.rc_context(_MATPLOTLIB_STYLE):
            self.draw(figure := Figure(self.size, layout="constrained"))
            text = "".join(artist.get_text() for artist in figure.findobj(Text))
            if families := find_fallback_families(text):
                # A `Text` reads `font.family` when it is created, so the figure is drawn again.
                matplotlib.rcParams["font.family"] = [DEFAULT_FAMILY, *families]
                self.draw(figure := Figure(self.size, layout="constrained"))
            for extension in ("png", "pdf"):
                figure.savefig(buffer := io.BytesIO(), format=extension)
                figure.set_layout_engine("none")  # Reuse the layout, which is the slowest step.
                files[extension] = buffer.getvalue()
        return files


PageSection = Table | Plot | str
"""A string is rendered as a paragraph, such as a warning."""


@dataclass(frozen=True)
class Page:
    """A report page, with its sections in display order."""

    title: str
    sections: Sequence[PageSection]

    def write(self, output_directory: Path) -> Path:
        """Write `report.html`, and the sections' files in `tables/` and `figures/`.

        Returns:
            The path of `report.html` in `output_directory`.
        """
        template_sections: list[dict[str, object]] = []
        stem_counts = Counter[str]()
        for section in self.sections:
            if isinstance(section, str):
                template_sections.append({"paragraph": section})
                continue
            stem = _derive_file_stem(section.title)
            stem_counts[stem] += 1
            if stem_counts[stem] > 1:
                stem += f"_{stem_counts[stem]}"  # Unique, since no derived stem has an underscore.
            if isinstance(section, Table):
                file_names = _write_files(output_directory, "tables", stem, section.render_files())
                template_sections.append({"table": section, "file_names": file_names})
            else:
                files = section.render_files()
                file_names = _write_files(output_directory, "figures", stem, files)
                png = base64.b64encode(files["png"]).decode()
                template_sections.append({"plot": section, "png": png, "file_names": file_names})
        html = render_template(
            "qhybrid.reports", "page.html", page=self, sections=template_sections
        )
        write_atomically(path := output_directory / "report.html", html)
        return path


def _derive_file_stem(title: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", title.lower()))[:_MAX_FILE_STEM_LENGTH] or "untitled"


def _write_files(
    output_directory: Path, subdirectory: str, stem: str, files: Mapping[str, str | bytes]
) -> str:
    """Write `files`, which are keyed by extension, and return their names for display."""
    (output_directory / subdirectory).mkdir(parents=True, exist_ok=True)
    for extension, content in files.items():
        write_atomically(output_directory / subdirectory / f"{stem}.{extension}", content)
    return f"{subdirectory}/{stem}.{', .'.join(files)}"
