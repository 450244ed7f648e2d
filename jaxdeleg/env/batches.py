"""Applies a function of one item to many items, in batches that suit the device."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxdeleg.numerics.batching import by_chunks, chunk_at
from jaxdeleg.numerics.xla import VECTOR_WIDTH, unrolled
from jaxdeleg.tables.arrays import Items

T = TypeVar("T")
BATCH_CELLS = 8192
"""Items are played in batches of about this many cells, which stay in a CPU's cache."""
DEVICE_BATCH = 1 << 16
PADDED_BATCHES, WORTH_SKIPPING = 8, 1024
"""Over half of the items may be padding. If they are many, small batches skip most of it."""


def map_items(
    function: Callable[[Items, Array], T], items: Items, *, max_batch: int = DEVICE_BATCH
) -> T:
    """Applies a function of an item and its position to all items, a batch at a time.

    The results for padding have no meaning, as batches that hold nothing else are skipped.
    """
    size = _batch_size(items, max_batch)

    if size == len(items):
        return jax.vmap(function)(items, jnp.arange(size))

    def apply(start: Array) -> T:
        return jax.vmap(function)(chunk_at(items, start, size), start + jnp.arange(size))

    return by_chunks(apply, len(items), size, needed=items.count)


def _batch_size(items: Items, max_batch: int) -> int:
    """Returns a size that covers the items with little overlap."""
    count = len(items)
    if jax.default_backend() != "cpu":
        return -(-count // -(-count // max_batch))
    gains_from_rounding = unrolled(items.num_agents) and count % VECTOR_WIDTH
    skips = items.real is not None and count > WORTH_SKIPPING
    if count * items.num_agents <= 2 * BATCH_CELLS and not (gains_from_rounding or skips):
        return min(count, max_batch)
    least = PADDED_BATCHES if skips else 2
    batches = max(-(-count // max(BATCH_CELLS // items.num_agents, 64)), least)
    return min(-(-count // (batches * VECTOR_WIDTH)) * VECTOR_WIDTH, count, max_batch)
