"""Train, validation and test splits that keep duplicate items together."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxdeleg.errors import InputError
from jaxdeleg.tables.table import AnswerTable

HELD_OUT_SHARE, MAX_HELD_OUT = 0.2, 25_000
"""The validation and the test part each hold this share of the items, up to so many."""
MIN_ITEMS = 10


class Split(NamedTuple):
    """The positions of the items in each part, in random order."""

    train: Int[np.ndarray, "*seed train"]
    validation: Int[np.ndarray, "*seed validation"]
    test: Int[np.ndarray, "*seed test"]

    def part(self, name: str) -> Int[np.ndarray, "*seed item"]:
        """Returns the positions of the "train", "validation" or "test" items."""
        return self[self._fields.index(name)]


def split(table: AnswerTable, seed: int) -> Split:
    """Deals a table's scored items into three parts of about 60, 20 and 20 percent.

    The last two stop growing at `MAX_HELD_OUT` items, and the rest train.

    Families of duplicates are dealt whole, and those of each size in fixed numbers. The parts
    therefore have the same sizes for every seed, which lets seeds share one compiled program.

    Raises:
        InputError: If there are fewer than `MIN_ITEMS` distinct scored items.
    """
    return splitter(table)(seed)


def splitter(table: AnswerTable) -> Callable[[int], Split]:
    """Does the work of `split` that all seeds share, and returns the rest as a function of one."""
    scored = np.flatnonzero(table.scored).astype(np.int32)
    family = table.family[scored]
    sizes = np.bincount(family, minlength=1)
    distinct = np.count_nonzero(sizes)
    if distinct < MIN_ITEMS:
        raise InputError(
            f"{table.name}: too small to split into train, validation and test items: it has "
            f"{distinct} distinct items with a label or score, and needs {MIN_ITEMS}"
            + (
                "; without labels, name an agent to agree with in --reference"
                * table.has_answers
                * (not distinct)
            )
        )
    hands = []
    dealt, held_out = np.zeros(3), min(HELD_OUT_SHARE, MAX_HELD_OUT / len(scored))
    shares = np.array([1 - 2 * held_out, held_out, held_out])
    for size in np.flatnonzero(np.bincount(sizes))[::-1]:
        if size:
            families = np.flatnonzero(sizes == size)
            counts = _apportion(len(families), size, dealt, shares)
            hands.append((families, np.repeat(np.arange(3, dtype=np.int8), counts)))
            dealt += counts * size

    def deal(seed: int) -> Split:
        random = np.random.default_rng(seed)
        part_of_family = np.zeros(len(sizes), np.int8)
        for families, parts in hands:
            part_of_family[random.permutation(families)] = parts
        order = random.permutation(len(scored))
        items, part = scored[order], part_of_family[family[order]]
        return Split(*(items.compress(part == index) for index in range(3)))

    return deal


def folds(table: AnswerTable, count: int, seed: int = 0) -> list[Int[np.ndarray, " item"]]:
    """Deals the scored items into folds of about one size, shuffled and by whole families."""
    random = np.random.default_rng(count + seed)
    scored = random.permutation(np.flatnonzero(table.scored))
    _, family, sizes = np.unique(table.family[scored], return_inverse=True, return_counts=True)
    largest_first = np.lexsort((random.random(len(sizes)), -sizes))
    fold = np.argsort(largest_first) % count
    return [scored[fold[family] == index].astype(np.int32) for index in range(count)]


def _apportion(families: int, size: int, dealt: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Returns how many families of one size each part gets, to bring it closest to its share."""
    wanted = shares * (dealt.sum() + families * size)
    lacking = np.maximum(wanted - dealt, 0)
    exact = families * lacking / lacking.sum()
    counts = np.floor(exact).astype(int)
    counts[np.argsort(counts - exact, kind="stable")[: families - counts.sum()]] += 1
    return counts
