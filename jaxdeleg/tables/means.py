"""Each agent's mean over the items, on NumPy or JAX arrays."""

import numpy as np
from jaxtyping import Bool, Float

from jaxdeleg.numerics.array_api import AnyArray, namespace, product

PRIOR_ITEMS = 5.0
"""An agent's accuracy starts as the pool's, with the weight of this many items."""
MAX_STACKED = 10_000
"""Up to so many items, two sums as one save more in compiling than stacking them costs."""


def agent_means(
    values: Float[AnyArray, "item agent sample"],
    available: Bool[AnyArray, "item agent sample"],
    prior_items: float = 0.0,
    among: Bool[AnyArray, "*subset item"] | None = None,
) -> Float[AnyArray, "*subset agent"]:
    """Returns each agent's mean over the items that it has rows for. Samples are averaged first.

    Args:
        values: A number for each cell.
        available: The cells that count.
        prior_items: The mean of the whole pool counts as this many more items. It is also the
            result for an agent without rows.
        among: Marks the items that count, for one or several subsets. By default, all do.
    """
    xp = namespace(values, available)
    samples = available.sum(-1, dtype=values.dtype)
    mean = xp.where(available, values, 0).sum(-1) / xp.maximum(samples, 1)
    by_item = mean, xp.minimum(samples, 1)
    if among is not None:
        totals, counts = (product(among.astype(part.dtype), part) for part in by_item)
    elif xp is np or len(values) > MAX_STACKED:
        totals, counts = (part.sum(0) for part in by_item)
    else:
        totals, counts = xp.stack(by_item).sum(1)
    pooled = totals.sum(-1, keepdims=True) / xp.maximum(counts.sum(-1, keepdims=True), 1)
    prior = xp.where(counts > 0, prior_items, 1)
    return (totals + prior * pooled) / (counts + prior)
