"""Cheap random numbers, and sampling by the inverse CDF from uniform ones that are drawn in bulk.

On a CPU, each call of `jax.random` is a loop of its own, which is slow to compile and to run.
"""

import math
from itertools import accumulate

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, UInt32

from jaxdeleg.numerics.xla import uniform_bits, unrolled


def quick_bits(
    key: PRNGKeyArray, shape: tuple[int, ...], block: Int[ArrayLike, ""] = 0
) -> UInt32[Array, "*shape"]:
    """Returns random words, as hashes of a counter, in a few operations that fuse with others.

    Args:
        key: Names a stream of 2**32 words.
        shape: That of the result.
        block: The stream is cut into blocks of that shape, such as one for each step of a loop.
    """
    size, (offset, mask) = np.uint32(math.prod(shape)), uniform_bits(key, slice(-2, None))
    counter = jnp.uint32(block) * size + jnp.arange(size, dtype=jnp.uint32).reshape(shape)
    return _mixed(_mixed(counter + offset) ^ mask)


def quick_keys(
    key: PRNGKeyArray, shape: tuple[int, ...], block: Int[ArrayLike, ""] = 0
) -> PRNGKeyArray:
    """Does as `jax.random.split`, with `quick_bits`."""
    bits = quick_bits(key, (*shape, jax.random.key_data(key).size), block)
    return jax.random.wrap_key_data(bits, impl=jax.random.key_impl(key))


def quick_uniform(
    key: PRNGKeyArray, shape: tuple[int, ...], block: Int[ArrayLike, ""] = 0
) -> Float[Array, "*shape"]:
    """Returns uniform draws from [0, 1), made of `quick_bits`."""
    return _as_uniform(quick_bits(key, shape, block))


def uniforms_and_key(key: PRNGKeyArray) -> tuple[Float[Array, " 2"], PRNGKeyArray]:
    """Returns two uniform draws from [0, 1) and a new key, for the cost of one key split."""
    own, other = jax.random.split(key)
    return _as_uniform(uniform_bits(own, slice(-2, None))), other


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


def _as_uniform(words: UInt32[Array, "*shape"]) -> Float[Array, "*shape"]:
    return (words >> 8).astype(float) / (1 << 24)


def _mixed(words: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    """Applies MurmurHash3's finaliser, a bijection in which each bit flips half of the others."""
    words = (words ^ words >> 16) * np.uint32(0x85EBCA6B)
    words = (words ^ words >> 13) * np.uint32(0xC2B2AE35)
    return words ^ words >> 16
