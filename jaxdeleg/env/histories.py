"""Enumerates the states that asking one agent at a time can reach, as NumPy index tables."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

NO_ASK = -1


class Histories(NamedTuple):
    """States in order of their number of asks.

    Attributes:
        asks: A sequence of asks that reaches each state, padded with `NO_ASK`.
        children: For each depth but the last: the index, among the states one ask deeper, that
            asking each agent leads to. It is 0 for an agent with no sample left.
    """

    asks: Int[np.ndarray, "state depth"]
    children: tuple[Int[np.ndarray, "level agent"], ...]


def count_histories(agents: int, samples: int, depth: int, ordered: bool, limit: int) -> int:
    """Returns the number of states. It stops counting once that is over the limit."""
    ways = [1]  # By the number of asks.
    for _ in range(agents):
        grown = [0] * min(len(ways) + samples, depth + 1)
        for asks, count in enumerate(ways):
            for more in range(min(samples, depth - asks) + 1):
                grown[asks + more] += count * (math.comb(asks + more, more) if ordered else 1)
            if sum(grown) > limit:
                return sum(grown)
        ways = grown
    return sum(ways)


@lru_cache(maxsize=16)
def histories(agents: int, samples: int, depth: int, ordered: bool) -> Histories:
    """Returns the states up to `depth` asks. Unless `ordered`, the order of asks is forgotten."""
    levels: list[list[tuple[int, ...]]] = [[()]]
    children = []
    for _ in range(depth):
        found: dict[tuple[int, ...], int] = {}
        child = np.zeros((len(levels[-1]), agents), np.int32)
        for row, asks in enumerate(levels[-1]):
            for agent in range(agents):
                if asks.count(agent) < samples:
                    longer = (*asks, agent) if ordered else tuple(sorted((*asks, agent)))
                    child[row, agent] = found.setdefault(longer, len(found))
        levels.append(list(found))
        children.append(child)
    padded = [asks + (NO_ASK,) * (depth - len(asks)) for level in levels for asks in level]
    return Histories(np.array(padded, np.int32), tuple(children))
