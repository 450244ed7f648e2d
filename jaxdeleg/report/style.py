"""The look of every figure. None uses pyplot, so no global state or window is touched."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import matplotlib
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
    "svg.hashsalt": "jaxdeleg",
}


@contextmanager
def styled() -> Iterator[None]:
    """Sets the look of what is drawn inside it, and keeps names from being read as formulas."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


@styled()
def image(figure: Figure, format: Literal["png", "svg"]) -> bytes:
    """Returns the bytes of a figure's file."""
    file = io.BytesIO()
    figure.savefig(file, format=format, dpi=160, metadata={"Date": None})
    return file.getvalue()


def short(name: object, most: int = 28) -> str:
    """Returns a name as one printable line that fits a legend."""
    text = "".join(each if each.isprintable() else " " for each in str(name))
    return text if len(text) <= most else text[: most - 1] + "…"
