"""From uniform numbers to choices. On a CPU, making the numbers is most of the work."""

from itertools import accumulate

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdeleg.numerics.xla import uniform_bits, unrolled


def luck_and_key(key: PRNGKeyArray) -> tuple[Float[Array, " 2"], PRNGKeyArray]:
    """Returns two uniform draws from [0, 1) and a key to hand on, for the price of one split."""
    own, other = jax.random.split(key)
    return (uniform_bits(own, slice(-2, None)) >> 8) / (1 << 24), other


def drawn(thresholds: Float[Array, "*#draw step"], luck: Float[Array, "*#draw"]) -> Array:
    """Turns uniform numbers into choices, given the running sums of all chances but the last."""
    return (luck[..., None] >= thresholds).sum(-1)


def draw(chances: Float[Array, " option"], luck: Float[Array, ""]) -> Int[Array, ""]:
    """Returns the option on which a uniform draw from [0, 1) falls, in proportion to `chances`."""
    totals = running_sum(chances)
    return drawn(totals[:-1], luck * totals[-1])


def running_sum(chances: Float[Array, " option"]) -> Float[Array, " option"]:
    """Returns `cumsum`. For a few options, plain additions fuse with their neighbours."""
    if not unrolled(len(chances)):
        return chances.cumsum()
    return jnp.stack(list(accumulate(chances[at] for at in range(len(chances)))))
