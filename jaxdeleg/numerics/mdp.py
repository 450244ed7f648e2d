"""Value iteration on a finite decision process: hard or soft, optimal or for a given policy."""

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Float

from jaxdeleg.numerics.precision import first_best, tie_tolerance


class Values(struct.PyTreeNode):
    """The state values, action values and policy at the first step of a finite horizon.

    Attributes:
        residual: The largest change of a state's value in the last step. With a discount, the
            values are within `residual * discount / (1 - discount)` of the infinite-horizon values.
    """

    state: Float[Array, " state"]
    action: Float[Array, "state action"]
    policy: Float[Array, "state action"]
    residual: Float[Array, ""]


def value_iteration(
    transitions: Float[Array, "state action state"],
    rewards: Float[Array, "state action"],
    discount: ArrayLike,
    steps: int,
    *,
    temperature: ArrayLike | None = None,
    policy: Float[Array, "state action"] | None = None,
    final: Float[Array, " state"] | None = None,
) -> Values:
    """Returns the values over `steps` steps. Gradients pass through all of them.

    Args:
        transitions: If a row sums to less than 1, the rest is the chance that the episode ends.
        temperature: Take a softmax over actions, with its entropy bonus, in place of the best.
        policy: Follow this policy in place of the best. Otherwise ties go to the lowest action.
        final: What each state is worth after the last step, in place of 0.
    """

    def action_values(later: Array) -> Array:
        return rewards + discount * (transitions * later).sum(-1)

    def state_values(action: Array) -> Array:
        if policy is not None:
            return (policy * action).sum(-1)
        if temperature is not None:
            return jax.nn.logsumexp(action / temperature, -1) * temperature
        return action.max(-1)

    start = jnp.zeros_like(rewards[:, 0]) if final is None else final
    later = jax.lax.fori_loop(0, steps - 1, lambda _, v: state_values(action_values(v)), start)
    action = action_values(later)
    state = state_values(action)
    if policy is None and temperature is not None:
        policy = jax.nn.softmax(action / temperature)
    elif policy is None:
        best = first_best(action, tie_tolerance(action) * jnp.abs(state)[:, None])
        policy = jax.nn.one_hot(best, action.shape[1], dtype=action.dtype)
    return Values(state, action, policy, jnp.abs(state - later).max())
