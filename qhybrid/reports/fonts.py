"""Fonts for users' text in figures, and escapes for the characters that no installed font has."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache

DEFAULT_FAMILY = "DejaVu Sans"
"""The font that is bundled with Matplotlib, and so is always installed."""
_JOINERS = "\u200c\u200d"  # Invisible, and part of the spelling of Persian and Indic words.


def escape_missing_glyphs(text: str) -> str:
    """Replace each character that a figure cannot draw with its code point, as in `<U+732B>`."""
    return "".join(
        character if _find_family(character) else f"<U+{ord(character):04X}>" for character in text
    )


def find_fallback_families(text: str) -> list[str]:
    """Return the installed font families that `text` needs besides `DEFAULT_FAMILY`."""
    families = map(_find_family, dict.fromkeys(text))
    return [family for family in dict.fromkeys(families) if family and family != DEFAULT_FAMILY]


@cache
def _find_family(character: str) -> str | None:
    if not character.isprintable() and character not in _JOINERS:
        return None
    if character.isascii():
        return DEFAULT_FAMILY
    from matplotlib import font_manager  # slow to import

    for path in _iterate_font_paths():
        if ord(character) in _read_code_points(path):
            # Matplotlib's cached list of fonts lacks those that were installed after its first use.
            if all(entry.fname != path for entry in font_manager.fontManager.ttflist):
                font_manager.fontManager.addfont(path)
            return font_manager.get_font(path).family_name
    return None


def _iterate_font_paths() -> Iterator[str]:
    from matplotlib import font_manager

    yield font_manager.findfont(DEFAULT_FAMILY)
    yield from _list_system_fonts()


@cache
def _list_system_fonts() -> list[str]:
    """Return the paths of the system's fonts, with sans-serif and regular ones first."""
    from matplotlib import font_manager

    def rank_path(path: str) -> tuple[bool, bool, str]:
        return "sans" not in path.lower(), "regular" not in path.lower(), path

    return sorted(font_manager.findSystemFonts(), key=rank_path)


@cache
def _read_code_points(path: str) -> frozenset[int]:
    """Return the code points of a font that Matplotlib can draw as upright outlines."""
    from matplotlib import font_manager, ft2font

    with suppress(OSError, RuntimeError):  # a corrupt file, or a bitmap font
        font = font_manager.get_font(path)
        is_outline = ft2font.FaceFlags.SCALABLE in font.face_flags
        is_color = ft2font.FaceFlags.COLOR in font.face_flags
        is_upright = font_manager.ttfFontProperty(font).style == "normal"
        # The Last Resort font has one placeholder glyph for all the characters of a script.
        is_placeholder = "lastresort" in font.family_name.lower().replace(" ", "")
        if is_outline and is_upright and not is_color and not is_placeholder:
            return frozenset(font.get_charmap())
    return frozenset()
