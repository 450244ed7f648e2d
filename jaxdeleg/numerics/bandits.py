"""Running means with upper confidence bounds, for every learner that explores by optimism."""

from typing import Self

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Float


class Arms(struct.PyTreeNode):
    """The pull count and the total reward of each arm of a bandit."""

    counts: Float[Array, "*arm"]
    totals: Float[Array, "*arm"]

    @classmethod
    def untried(cls, *shape: int) -> Self:
        """Returns arms that have never been pulled."""
        return cls(jnp.zeros(shape), jnp.zeros(shape))

    @property
    def means(self) -> Float[Array, "*arm"]:
        """Each arm's mean reward, or 0 if it was never pulled."""
        return self.totals / jnp.maximum(self.counts, 1)

    def record(self, tried: ArrayLike, reward: ArrayLike) -> Self:
        """Adds a reward where the mask `tried` holds. A mask is far quicker than a scatter."""
        return self.replace(
            counts=self.counts + tried, totals=self.totals + jnp.where(tried, reward, 0)
        )

    def upper(self, time: ArrayLike, scale: ArrayLike = 1.0) -> Float[Array, "*arm"]:
        """Returns UCB1's index for rewards that span `scale`. An untried arm's is infinite."""
        return self.means + confidence_radius(self.counts, time, scale)


def confidence_radius(
    counts: Float[Array, "*arm"], time: ArrayLike, scale: ArrayLike = 1.0
) -> Float[Array, "*arm"]:
    """Returns `scale * sqrt(2 ln(time) / counts)`, with time counted from 1."""
    radius = scale * jnp.sqrt(2 * jnp.log(jnp.maximum(time, 1)) / jnp.maximum(counts, 1))
    return jnp.where(counts > 0, radius, jnp.inf)
