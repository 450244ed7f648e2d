"""Index tables for exhaustive search, built on the host."""

import itertools

import numpy as np
from jaxtyping import Bool, Float


def subset_members(players: int) -> Bool[np.ndarray, "subsets players"]:
    """Returns who is in each subset. Row `s` is the bitmask `s`, with bit `i` for player `i`."""
    return (np.arange(2**players)[:, None] >> np.arange(players) & 1).astype(bool)


def simplex_grid(size: int, resolution: int) -> Float[np.ndarray, "points size"]:
    """Returns every distribution over `size` outcomes in multiples of `1 / resolution`."""
    slots = resolution + size - 1
    dividers = np.array(list(itertools.combinations(range(slots), size - 1)), dtype=int)
    return (np.diff(dividers, prepend=-1, append=slots) - 1) / resolution
