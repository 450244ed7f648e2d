"""How a solver ended, and the checks of traced inputs that decide it."""

import enum

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int


class Status(enum.IntEnum):
    """The codes in a result's `status` array: compare with `result.status == Status.SOLVED`."""

    SOLVED = 0  # The gap, computed afresh from the inputs, is within tolerance.
    INFEASIBLE = 1  # No solution exists.
    FAILED = 2  # Nothing is proven: too few steps, too little precision or non-finite input.
    UNBOUNDED = 3  # A linear program's objective has no bound.


def status_of(
    solved: Bool[Array, "*batch"], infeasible: Bool[Array, "*#batch"] | bool = False
) -> Int[Array, "*batch"]:
    """Returns the code for a result that is solved, else infeasible, else failed."""
    unsolved = jnp.where(infeasible, Status.INFEASIBLE.value, Status.FAILED.value)
    return jnp.where(solved, Status.SOLVED.value, unsolved).astype(jnp.int32)


def all_finite(*arrays: Array) -> Bool[Array, ""]:
    """Returns whether the arrays hold no NaN and no infinity."""
    return jnp.isfinite(jnp.concatenate([array.ravel() for array in arrays])).all()


def is_share(values: ArrayLike) -> Bool[Array, ""]:
    """Returns whether all values, which may be traced, lie from 0 to 1."""
    return jnp.all(jnp.greater_equal(values, 0) & jnp.less_equal(values, 1))


def are_chances(values: Float[Array, "*batch option"], may_end: bool = False) -> Bool[Array, ""]:
    """Returns whether each row is a distribution or, if it `may_end`, part of one."""
    excess = values.sum(-1) - 1
    return (values >= 0).all() & ((excess if may_end else jnp.abs(excess)) <= 1e-4).all()
