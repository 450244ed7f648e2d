"""Tolerances, exact rescaling, and maxima that treat rounding errors as ties."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int


def tie_tolerance(like: Array) -> float:
    """Returns the relative difference below which two computed numbers count as equal."""
    return 1e-11 if like.dtype == jnp.float64 else 2e-6


def gap_tolerance(like: Array) -> float:
    """Returns the largest relative gap that counts as solved."""
    return 1e-8 if like.dtype == jnp.float64 else 1e-4


def binary_scale(size: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Returns the largest power of two up to `size`, or 1 for 0. Dividing by it is exact."""
    info = jnp.finfo(size.dtype)
    bits = jax.lax.bitcast_convert_type(jax.lax.stop_gradient(size), f"int{info.bits}")
    power = jax.lax.bitcast_convert_type(bits >> info.nmant << info.nmant, size.dtype)
    return jnp.where(power > 0, power, 1)


def normalised(values: Float[Array, "*shape"], axis: int | None = None) -> Float[Array, "*shape"]:
    """Returns values in (-2, 0]: less their maximum along an axis, over one power of two.

    The shift and the scale are constants to `grad`, so use this only where they have no effect.
    """
    shifted = values - jax.lax.stop_gradient(values).max(axis, keepdims=True)
    return shifted / binary_scale(-shifted.min())


def near_best(
    values: Float[Array, "*shape"], tolerance: ArrayLike, axis: int = -1
) -> Bool[Array, "*shape"]:
    """Marks the values within the tolerance of the largest along an axis."""
    return values >= values.max(axis, keepdims=True) - tolerance


def favoured_best(
    values: Float[Array, "*shape"], preference: Float[Array, "*shape"], tolerance: ArrayLike = 0
) -> Int[Array, "..."]:
    """Returns a follower's best response, with ties broken by the leader's preference."""
    return jnp.argmax(jnp.where(near_best(values, tolerance), preference, -jnp.inf), -1)


def first_best(
    values: Float[Array, "*shape"], tolerance: ArrayLike, axis: int = -1
) -> Int[Array, "..."]:
    """Returns the lowest index whose value is within the tolerance of the largest."""
    return jnp.argmax(near_best(values, tolerance, axis), axis)
