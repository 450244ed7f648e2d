"""The look of every figure. None uses pyplot, so no global state or window is touched."""

import io
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import matplotlib
from anyascii import anyascii
from matplotlib import font_manager
from matplotlib.figure import Figure

INK, GREY = "#1c2430", "#8a93a0"
COLOURS = ("#1f63d6", "#d9730d", "#0f9273", "#a04fc4", "#c9405a", "#6b7a16", "#1899b8")
MARKERS = "os^Dv<>"
STYLE = {
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9.5,
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": "#c9ced6",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#edeff3",
    "xtick.color": "#5b6675",
    "ytick.color": "#5b6675",
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "legend.frameon": False,
}
FONTS = (
    "DejaVu Sans",
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "Source Han Sans SC", "WenQuanYi Zen Hei"),
    *("PingFang SC", "Hiragino Sans GB", "Apple SD Gothic Neo", "Arial Unicode MS"),
    *("Microsoft YaHei", "Yu Gothic", "Malgun Gothic"),
)
"""Matplotlib's own font, then those for Chinese, Japanese and Korean on Linux, macOS, Windows."""


@contextmanager
def styled() -> Iterator[None]:
    """Sets the look of what is drawn inside it, and keeps names from being read as formulas."""
    settings = STYLE | {"font.family": [*_installed_fonts()]}
    with matplotlib.rc_context(settings):  # type: ignore[arg-type]
        yield


@styled()
def image(figure: Figure) -> bytes:
    """Returns the bytes of a figure's PNG file."""
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=160, pil_kwargs={"compress_level": 3})
    return file.getvalue()


def short(name: object, most: int = 28) -> str:
    """Returns a name as one line that fits a legend, in Latin letters where no font can draw it."""
    text = "".join(map(_drawable, unicodedata.normalize("NFC", str(name))))
    if width(text) <= most:
        return text
    text = text[:most]
    while width(text) >= most:
        text = text[:-1]
    return text + "…"


def width(text: str) -> int:
    """Returns how many Latin letters a text is as wide as. A Chinese character counts as two."""
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)


def _drawable(character: str) -> str:
    if not character.isprintable():
        return " "
    if any(ord(character) in characters for characters in _installed_fonts().values()):
        return character
    return anyascii(character)


@cache
def _installed_fonts() -> dict[str, frozenset[int]]:
    """Returns the characters of each of `FONTS` that this machine has."""
    installed = font_manager.fontManager.get_font_names()
    paths = {name: font_manager.findfont(name) for name in FONTS if name in installed}
    return {
        name: frozenset(font_manager.get_font(path).get_charmap()) for name, path in paths.items()
    }
