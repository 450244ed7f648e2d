"""Grid search over the settings of a policy."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxdeleg.env import EnvParams, Items, Policy, evaluate

P = TypeVar("P", bound=Policy)
MAX_ITEMS = 5000


def grid(*axes: Sequence[float]) -> list[Array]:
    """Returns every combination of the values, as an array for each axis."""
    return [jnp.array(values) for values in zip(*product(*axes), strict=True)]


def best_setting(
    build: Callable[..., P],
    settings: Sequence[Any],
    items: Items,
    params: EnvParams,
    key: PRNGKeyArray,
) -> P:
    """Returns the policy with the best utility on up to `MAX_ITEMS` items. Ties go to the first.

    Args:
        build: Makes a policy from one row of `settings`. If that does not depend on the cost
            weight, a sweep evaluates it only once for all weights.
        settings: An array for each argument of `build`, as from `grid`.
    """

    def play(setting: Sequence[Any]) -> tuple[Array, Array]:
        free = params.replace(cost_weight=0.0)
        episodes = evaluate(build(*setting), items[:MAX_ITEMS], free, key)
        return episodes.utility.mean(), episodes.cost.mean()

    reward, cost = jax.lax.map(play, settings)
    best = (reward - params.penalty(cost)).argmax()
    return build(*(values[best] for values in settings))
