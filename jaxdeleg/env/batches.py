"""Applies a function of one item to many items, in batches that suit the device."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxdeleg.tables.arrays import Items

T = TypeVar("T")
BATCH_CELLS = 8192
"""Items are played in batches of about this many cells, which stay in a CPU's cache."""
VECTOR = 32
"""On a CPU, XLA vectorises a batch only if its size is a multiple of the vector width."""
DEVICE_BATCH = 1 << 16


def map_items(
    function: Callable[[Items, Array], T], items: Items, *, max_batch: int = DEVICE_BATCH
) -> T:
    """Applies a function of an item and its position to all items, a batch at a time.

    The results for padding have no meaning, as batches that hold nothing else are skipped.
    """
    count, size = len(items), _batch_size(items, max_batch)

    @jax.jit  # Traced once, for the results' shapes and for the loop.
    def apply(start: Array) -> T:
        batch = jax.tree.map(lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, start, size), items)
        return jax.vmap(function)(batch, start + jnp.arange(size))

    def fill(batch: Array, results: T) -> T:
        # The last batch overlaps the one before, as a remainder would be compiled a second time.
        start = jnp.minimum(batch * size, count - size)
        write = partial(jax.lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
        return jax.tree.map(write, results, apply(start))

    shapes = apply.eval_shape(0)
    empty = jax.tree.map(lambda leaf: jnp.zeros((count, *leaf.shape[1:]), leaf.dtype), shapes)
    return jax.lax.fori_loop(0, -(-items.count // size), fill, empty)


def _batch_size(items: Items, max_batch: int) -> int:
    """Returns a size that covers the items with little overlap."""
    count = len(items)
    if jax.default_backend() != "cpu":
        return -(-count // -(-count // max_batch))
    batches = max(-(-count // max(BATCH_CELLS // items.num_agents, 64)), 2)
    return min(-(-count // (batches * VECTOR)) * VECTOR, count, max_batch)
