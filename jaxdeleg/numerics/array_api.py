"""Lets one formula run on NumPy arrays, with nothing to compile, and on JAX arrays under `jit`.

Importing this module does not import JAX.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Float

AnyArray: TypeAlias = Any
"""A NumPy or JAX array. The left side of a `product` may also be a SciPy sparse array."""

TINY = 1e-30


def namespace(*arrays: AnyArray) -> Any:
    """Returns `jax.numpy` if any of the arrays is JAX's, and otherwise `numpy`."""
    spaces = (arg.__array_namespace__() for arg in arrays if hasattr(arg, "__array_namespace__"))
    return next((space for space in spaces if space is not np), np)


def product(left: AnyArray, right: AnyArray) -> AnyArray:
    """Returns the matrix product at full precision."""
    xp = namespace(left, right)
    return left @ right if xp is np else xp.matmul(left, right, precision="highest")


def repeat(step: Callable[[AnyArray], AnyArray], state: AnyArray, times: int) -> AnyArray:
    """Applies a step a fixed number of times. JAX traces it once, and can differentiate it."""
    if namespace(state) is np:
        for _ in range(times):
            state = step(state)
        return state
    import jax

    return jax.lax.fori_loop(0, times, lambda _, state: step(state), state)


def ratio(part: AnyArray, whole: AnyArray) -> AnyArray:
    """Returns `part / whole`, or 0 where the whole is 0."""
    return part * (whole != 0) / namespace(part, whole).where(whole != 0, whole, 1)


def positive_or_one(values: AnyArray) -> AnyArray:
    """Returns a divisor that keeps results and gradients finite where the values are 0."""
    return namespace(values).where(values > 0, values, 1)


def shares(amounts: AnyArray, axis: int = -1) -> AnyArray:
    """Scales amounts to add up to 1 along an axis, unless all are 0."""
    return amounts / positive_or_one(amounts.sum(axis, keepdims=True))


def safe_log(values: AnyArray) -> AnyArray:
    """Returns a logarithm that is finite at 0, with its gradient, so that `0 log 0` is 0."""
    xp = namespace(values)
    return xp.log(xp.maximum(values, TINY))


def softmax(score: Float[AnyArray, "*batch option"]) -> Float[AnyArray, "*batch option"]:
    """Returns probabilities in proportion to `exp(score)`."""
    xp = namespace(score)
    if xp is np:  # NumPy reduces a short axis many times faster if it is the outermost in memory.
        score = np.asfortranarray(score)
    odds = xp.exp(score - score.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


def entropy(amounts: Float[AnyArray, "*batch outcome"]) -> Float[AnyArray, "*batch"]:
    """Returns the entropy, in bits, of counts or probabilities."""
    chance = shares(amounts)
    return -(chance * safe_log(chance)).sum(-1) / float(np.log(2))
