"""Checks of inputs: those that raise, and those that work on traced values and feed a status."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxdeleg.errors import InputError
from jaxdeleg.numerics.arrays import check_shape
from jaxdeleg.numerics.checks import check_range


def check_scalars(**values: Any) -> None:
    """Requires that none of the named values, which may be traced, is an array."""
    for name, value in values.items():
        if np.ndim(value):
            raise InputError(f"{name} must be one number, not an array.")


def check_number(name: str, value: float, least: float = -np.inf, most: float = np.inf) -> None:
    """Requires one finite number from `least` to `most`."""
    check_scalars(**{name: value})
    check_range(name, value, least, most)


def check_array(name: str, value: Any, **axes: int | None) -> None:
    """Requires an array with these axes, as `check_shape` takes them."""
    if not hasattr(value, "shape"):
        raise InputError(f"{name} must be an array or nested lists, not a {type(value).__name__}.")
    check_shape(name, value, **axes)


def is_share(values: ArrayLike) -> Bool[Array, ""]:
    """Returns whether all values, which may be traced, lie from 0 to 1."""
    return jnp.all(jnp.greater_equal(values, 0) & jnp.less_equal(values, 1))


def are_chances(values: Float[Array, "*batch option"], may_end: bool = False) -> Bool[Array, ""]:
    """Returns whether each row is a distribution or, if it `may_end`, part of one."""
    excess = values.sum(-1) - 1
    return (values >= 0).all() & ((excess if may_end else jnp.abs(excess)) <= 1e-4).all()
