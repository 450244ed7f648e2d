"""The few sizes to which tables are padded, so that a table that has grown reuses its programs."""

from itertools import count

import numpy as np

SMALL_STEPS, LARGE_STEPS = (10, 20, 50), (10, 15, 20, 30, 50, 70)
"""Each power of ten has these round sizes. Large tables get more, as padding costs them more."""
HEADROOM = 1.12
"""Tables often have a round size, and should be able to grow from it."""


def padded_size(items: int) -> int:
    """Returns the smallest of the sizes 112, 224, 560, 1,120, ... that holds so many items."""
    sizes = (
        round(HEADROOM * step * 10**power)
        for power in count(1)
        for step in (SMALL_STEPS if power < 3 else LARGE_STEPS)
    )
    return next(size for size in sizes if size >= items)


def pad(array: np.ndarray, size: int, filler: float = 0, axis: int = 0) -> np.ndarray:
    """Returns an array that is filled up to a size along one axis."""
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, size - array.shape[axis])
    return np.pad(array, widths, constant_values=filler)
