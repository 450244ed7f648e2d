"""Random draws for one step of a task, where making them is most of the work on a CPU."""

from itertools import accumulate

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

FEW = 8


def luck_and_key(key: PRNGKeyArray) -> tuple[Float[Array, " 2"], PRNGKeyArray]:
    """Returns two uniform draws from [0, 1) and a key to hand on, for the price of one split."""
    own, other = jax.random.split(key)
    return (jax.random.key_data(own)[-2:] >> 8) / (1 << 24), other


def draw(chances: Float[Array, " option"], luck: Float[Array, ""]) -> Int[Array, ""]:
    """Returns the option on which a uniform draw from [0, 1) falls, in proportion to `chances`."""
    totals = running_sum(chances)
    return (luck * totals[-1] >= totals[:-1]).sum()


def running_sum(chances: Float[Array, " option"]) -> Float[Array, " option"]:
    """Returns `cumsum`. For a few options, plain additions fuse with their neighbours."""
    if len(chances) > FEW:
        return chances.cumsum()
    return jnp.stack(list(accumulate(chances[at] for at in range(len(chances)))))
