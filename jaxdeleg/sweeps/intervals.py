"""Intervals for means over overlapping splits of one table."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Float, Int
from scipy.special import stdtrit

from jaxdeleg.tables import AnswerTable
from jaxdeleg.tables.splits import Split

LEVEL = 0.95


@dataclass(frozen=True)
class Interval:
    """A mean with its 95% interval.

    Attributes:
        seeds: The number of splits.
        items: The number of distinct test items in them.
        varied: Which sources of chance the interval covers.
    """

    mean: float
    low: float
    high: float
    seeds: int
    items: int
    varied: Literal["seeds and items", "items", "seeds"]


def interval(
    values: Float[np.ndarray, "_ _"],
    ids: Int[np.ndarray, "_ _"],
    *,
    axes: tuple[str, str],
    rest: int,
    span: float = 1.0,
) -> Interval:
    """Returns the mean of per-item values, such as paired differences, over several splits.

    Splits of one table overlap, so seeds are not independent, and still less are pairs of a seed
    and an item. With `J` seeds whose means have variance `s2`, and `n` distinct items whose values
    have variance `v`, the variance of the mean is taken to be
    `max(s2 * (1/J + n_test/rest), v/n + s2/J)`, with Student's t on `J - 1` degrees of freedom.
    The first term is Nadeau and Bengio's correction. One seed leaves only `v/n`.

    Args:
        values: One for each test item of each seed.
        ids: Which item each value belongs to. Duplicates share an id.
        axes: The order of the axes of both arrays: "seed" and "item".
        rest: How many items of a split are not test items.
        span: How far one item could move a value. The interval is wide enough for a share of
            such items that `n` draws could have missed, so it is never of width zero.
    """
    if sorted(axes) != ["item", "seed"] or values.shape != ids.shape:
        raise ValueError(
            f"expected values and ids of one shape with the axes 'seed' and 'item', "
            f"got {values.shape}, {ids.shape} and {axes}"
        )
    by_seed = np.moveaxis(values, axes.index("seed"), 0)
    seeds, per_seed = by_seed.shape
    items = int(np.count_nonzero(np.bincount(ids.ravel())))
    means = by_seed.mean(1, dtype=float)
    between = means.var(ddof=1) if seeds > 1 else 0.0
    within = by_seed.var(1, ddof=1, dtype=float).mean() if per_seed > 1 else 0.0
    variance = max(between * (1 / seeds + per_seed / rest), within / items + between / seeds)
    tail = (1 - LEVEL) / 2
    quantile = stdtrit(seeds - 1 if seeds > 1 else max(items - 1, 1), 1 - tail)
    half = float(max(quantile * np.sqrt(variance), span * (1 - tail ** (1 / items))))
    mean = float(means.mean())
    varied: Literal["seeds and items", "items"] = "seeds and items" if seeds > 1 else "items"
    return Interval(mean, mean - half, mean + half, seeds, items, varied)


def split_interval(
    values: Float[np.ndarray, "seed item"], table: AnswerTable, splits: Split, span: float = 1.0
) -> Interval:
    """Returns the `interval` of values on the test items of each seed's split."""
    rest = splits.train.shape[1] + splits.validation.shape[1]
    return interval(values, table.family[splits.test], axes=("seed", "item"), rest=rest, span=span)


def seed_interval(
    values: Float[np.ndarray, "seed *rest"], overlap: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the means over seeds and half the width of their t intervals; NaN for one seed.

    Args:
        overlap: Test items over the rest, if the seeds are splits of one table.
    """
    seeds, mean = len(values), values.mean(0, dtype=float)
    if seeds == 1:
        return mean, np.full_like(mean, np.nan)
    variance = values.var(0, ddof=1, dtype=float) * (1 / seeds + overlap)
    return mean, stdtrit(seeds - 1, (1 + LEVEL) / 2) * np.sqrt(variance)


def columns(
    name: str, found: Interval, least: float = -np.inf, most: float = np.inf
) -> dict[str, float]:
    """Returns an interval as three columns of a summary, kept within what is possible."""
    return {
        name: found.mean,
        f"{name}_low": max(found.low, least),
        f"{name}_high": min(found.high, most),
    }
