"""How figures are written in sentences and tables."""

import math

import numpy as np


def amount(value: float) -> str:
    """Returns a cost or a latency to three significant digits, or whole if it is large."""
    if abs(value) >= 1000:
        return f"{value:,.0f}"
    if 0 < abs(value) < 1e-7:
        return f"{value:.3g}"
    return np.format_float_positional(value, 3, unique=False, fractional=False, trim="-")


def points(share: float) -> str:
    """Returns a difference of two shares in signed percentage points."""
    return f"{round(100 * share, 1) or 0.0:+.1f}"


def percent(share: float) -> str:
    """Returns a whole percentage, or one decimal where that would read as none or all."""
    if 0.9995 <= share < 1:
        return "99.9%"
    return f"{share:.1%}" if 0 < abs(share) < 0.01 or 0.99 < share < 1 else f"{share:.0%}"


def counted_points(margin: float) -> str:
    """Returns "1 point" or "0.5 points"."""
    return f"{100 * margin:g} point{'' if math.isclose(margin, 0.01) else 's'}"
