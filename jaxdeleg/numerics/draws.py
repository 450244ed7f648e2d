"""Sampling by the inverse CDF, from uniform numbers that are drawn in bulk.

On a CPU, generating the random numbers is most of the work.
"""

from itertools import accumulate

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdeleg.numerics.xla import uniform_bits, unrolled


def uniforms_and_key(key: PRNGKeyArray) -> tuple[Float[Array, " 2"], PRNGKeyArray]:
    """Returns two uniform draws from [0, 1) and a new key, for the cost of one key split."""
    own, other = jax.random.split(key)
    return (uniform_bits(own, slice(-2, None)) >> 8) / (1 << 24), other


def drawn(thresholds: Float[Array, "*#draw step"], uniform: Float[Array, "*#draw"]) -> Array:
    """Returns the sampled index for each uniform number, given a CDF without its last entry."""
    return (uniform[..., None] >= thresholds).sum(-1)


def draw(chances: Float[Array, " option"], uniform: Float[Array, ""]) -> Int[Array, ""]:
    """Returns the option on which a uniform draw from [0, 1) falls, in proportion to `chances`."""
    totals = running_sum(chances)
    return drawn(totals[:-1], uniform * totals[-1])


def running_sum(chances: Float[Array, " option"]) -> Float[Array, " option"]:
    """Returns `cumsum`. For a few options, plain additions fuse with their neighbours."""
    if not unrolled(len(chances)):
        return chances.cumsum()
    return jnp.stack(list(accumulate(chances[index] for index in range(len(chances)))))
