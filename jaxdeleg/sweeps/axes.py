"""The axes of a sweep or a simulation: cost weights, seeds, and the split that each seed fixes."""

import math
from collections.abc import Iterable
from itertools import islice
from numbers import Integral

import numpy as np

from jaxdeleg.errors import InputError
from jaxdeleg.messages import listed, quoted
from jaxdeleg.tables import AnswerTable
from jaxdeleg.tables.splits import Split, splitter
from jaxdeleg.tables.table import check_table

MAX_SEEDS = 10_000
MAX_COST_WEIGHTS = 100


def checked_weights(cost_weights: Iterable[float]) -> tuple[float, ...]:
    """Returns the distinct cost weights."""
    try:
        weights = tuple(dict.fromkeys(map(float, cost_weights)))
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"cost_weights must list numbers, not {quoted(cost_weights)}") from None
    if not 1 <= len(weights) <= MAX_COST_WEIGHTS:
        raise InputError(f"a sweep takes 1 to {MAX_COST_WEIGHTS} cost weights, not {len(weights)}")
    for weight in weights:
        if not (math.isfinite(weight) and weight >= 0):
            raise InputError(f"a cost weight must be a finite number, 0 or more, not {weight}")
    return weights


def checked_seeds(seeds: int | Iterable[int]) -> tuple[int, ...]:
    """Returns the distinct seeds, given as themselves or by their number."""
    chosen = tuple(islice(seeds, MAX_SEEDS + 1)) if isinstance(seeds, Iterable) else None
    count = seeds if chosen is None else len(chosen)
    if not (isinstance(count, Integral) and 1 <= int(count) <= MAX_SEEDS):
        more = " or more" if chosen else ""
        raise InputError(f"a sweep takes 1 to {MAX_SEEDS:,} seeds, not {count}{more}")
    for seed in chosen or ():
        if not (isinstance(seed, Integral) and 0 <= seed < 2**32):
            raise InputError(f"a seed must be a whole number from 0 to 2**32 - 1, not {seed}")
    return tuple(dict.fromkeys(map(int, chosen or range(int(count)))))


def splits_of(table: AnswerTable, seeds: Iterable[int]) -> Split:
    """Returns each seed's split, along a leading axis."""
    check_table(table)
    return Split(*map(np.stack, zip(*map(splitter(table), seeds), strict=True)))


def position(noun: str, value: object, values: tuple[object, ...]) -> int:
    """Returns where a value is on an axis."""
    if value not in values:
        raise InputError(f"the sweep has no {noun} {quoted(value)}; it has {listed(values)}")
    return values.index(value)
