import pytest
import torch
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import font_manager
from matplotlib.figure import Figure

from qhybrid.reports import fonts
from qhybrid.reports.class_labels import build_label_table, format_class_labels
from qhybrid.reports.score_figures import plot_confusion_matrix, plot_roc_curves
from qhybrid.training import Scores

pytestmark = pytest.mark.filterwarnings("error:Glyph .* missing")


@pytest.fixture
def system_fonts(monkeypatch):
    paths = []
    monkeypatch.setattr(fonts, "_list_system_fonts", lambda: paths)
    monkeypatch.setattr(font_manager.fontManager, "ttflist", [*font_manager.fontManager.ttflist])
    fonts._find_family.cache_clear()
    yield paths
    fonts._find_family.cache_clear()


def write_font(path, characters):
    """Write a font in which character k is a triangle of height 200 (k + 1)."""
    glyphs = {}
    for index, name in enumerate(
        [".notdef", *(f"uni{ord(character):X}" for character in characters)]
    ):
        pen = TTGlyphPen(None)
        pen.moveTo((0, 0))
        pen.lineTo((400, 200 * (index + 1)))
        pen.lineTo((800, 0))
        pen.closePath()
        glyphs[name] = pen.glyph()
    builder = FontBuilder(1000)
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap(
        {ord(character): f"uni{ord(character):X}" for character in characters}
    )
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (800, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "Triangles", "styleName": "Regular", "psName": "Tri"})
    builder.setupOS2(usWeightClass=400)
    builder.setupPost()
    builder.save(path)
    return str(path)


@pytest.mark.parametrize("has_font", [False, True])
def test_non_latin_class_names_render_as_distinct_glyphs_or_code_points(
    tmp_path, system_fonts, has_font
):
    (corrupt_path := tmp_path / "corrupt.ttf").write_text("not a font")
    system_fonts += [
        str(corrupt_path),
        write_font(tmp_path / "a.ttf", "猫犬" if has_font else "鳥"),
    ]
    expected = ["猫", "犬"] if has_font else ["<U+732B>", "<U+72AC>"]
    assert format_class_labels(["猫", "犬", "Ёж"]) == [*expected, "Ёж"]
    label_rows = [row for table in build_label_table(["猫", "Ёж"]) for row in table.rows]
    assert label_rows == ([] if has_font else [["<U+732B>", "猫"]])
    scores = Scores(1, 0, 2, confusion=((1, 0), (0, 1)))
    original_png, swapped_png = (
        plot_confusion_matrix(scores, names).render_files()["png"] for names in ("猫犬", "犬猫")
    )
    assert original_png != swapped_png


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.text(max_size=30), st.lists(st.text(max_size=3), min_size=2, max_size=6, unique=True))
def test_distinct_classes_get_distinct_short_single_line_labels(prefix, suffixes):
    labels = format_class_labels([prefix + suffix for suffix in suffixes])
    assert len({label.strip() for label in labels}) == len(labels)
    assert all(len(label) <= 21 and "\n" not in label for label in labels)


@pytest.mark.parametrize(("separation", "panel_count"), [(0, 1), (0.5, 1), (1.2, 2), (9, 2)])
def test_each_roc_panel_contains_points_of_every_curve(separation, panel_count):
    labels = torch.arange(400) % 2
    noise = torch.randn(400, 2, generator=torch.Generator().manual_seed(0))
    plot = plot_roc_curves(noise + separation * torch.eye(2)[labels], labels, ["a", "b"])
    plot.draw(figure := Figure())
    assert len(figure.axes) == panel_count
    for axes in figure.axes:
        for line in axes.lines[:2]:
            assert any(axes.viewLim.contains(*point) for point in line.get_xydata())
