"""A ring buffer of transitions, of any pytree form."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int


class Replay(struct.PyTreeNode):
    """Keeps the latest writes. Every write has the same number of rows, so none wraps around."""

    rows: Any
    written: Int[Array, ""]

    @classmethod
    def empty(cls, write: Any, capacity: int) -> Self:
        """Returns a buffer for writes shaped like `write`, with `capacity` rounded up to fit."""

        def allocate(like: Any) -> Array:
            count, *shape = like.shape
            return jnp.zeros((-(-capacity // count) * count, *shape), like.dtype)

        return cls(jax.tree.map(allocate, write), jnp.array(0))

    def add(self, write: Any) -> Self:
        """Returns the buffer with a batch of rows in place of its oldest ones."""
        start = self.written % _length(self.rows)
        rows = jax.tree.map(
            lambda old, new: jax.lax.dynamic_update_slice_in_dim(old, new, start, 0),
            self.rows,
            write,
        )
        return self.replace(rows=rows, written=self.written + _length(write))

    def sample(self, draws: Float[Array, "*batch"]) -> Any:
        """Returns a written row for each uniform draw from [0, 1)."""
        filled = jnp.minimum(self.written, _length(self.rows))
        index = jnp.minimum((draws * filled).astype(int), filled - 1)
        return jax.tree.map(lambda rows: rows.at[index].get(mode="promise_in_bounds"), self.rows)


def _length(rows: Any) -> int:
    return len(jax.tree.leaves(rows)[0])
