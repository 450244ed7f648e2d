"""The Lagrange multiplier on a budget, which rises with overspending and falls otherwise."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike


def repriced(
    multiplier: ArrayLike,
    overspend: ArrayLike,
    step: ArrayLike,
    *,
    multiplicative: bool = False,
    cap: ArrayLike | None = None,
) -> Array:
    """Returns the multiplier after one step of dual ascent, from 0 up to `cap`."""
    change = jnp.multiply(step, overspend)
    moved = multiplier * jnp.exp(change) if multiplicative else multiplier + change
    return jnp.clip(moved, 0, cap)
