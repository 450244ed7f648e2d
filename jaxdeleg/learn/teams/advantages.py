"""What an actor-critic loop makes of its values: advantages, and the critic's loss."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Bool, Float


def generalised_advantage(
    reward: Float[Array, "step *batch"],
    value: Float[Array, "step *batch"],
    done: Bool[Array, "step *batch"],
    discount: ArrayLike,
    trace: ArrayLike,
) -> Float[Array, "step *batch"]:
    """Returns GAE. Plus the values, it is the TD(lambda) target. The last step ends an episode."""
    following = jnp.concatenate([value[1:], jnp.zeros_like(value[:1])])
    kept = jnp.where(done, 0, discount)

    def back(later: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        advantage = now[0] + trace * now[1] * later
        return advantage, advantage

    error = reward + kept * following - value
    return jax.lax.scan(back, jnp.zeros_like(error[0]), (error, kept), reverse=True)[1]


def counterfactual_advantage(
    values: Float[Array, "*batch action"], chances: Float[Array, "*batch action"]
) -> Float[Array, "*batch action"]:
    """Returns how much better each of a member's actions is than its policy, the others' fixed."""
    return values - (chances * values).sum(-1, keepdims=True)


def masked_mean(values: Array, active: Array, axis: tuple[int, ...] | None = None) -> Array:
    """Returns the mean of the active entries, or 0 if there are none."""
    active = jnp.broadcast_to(active, values.shape)
    return jnp.where(active, values, 0).sum(axis) / jnp.maximum(active.sum(axis), 1)


def standardised(values: Array, active: Array, axis: tuple[int, ...] | None = None) -> Array:
    """Gives the active entries a mean of 0 and a deviation of 1 along the leading `axis`."""
    centred = values - masked_mean(values, active, axis)
    return centred / (jnp.sqrt(masked_mean(centred**2, active, axis)) + 1e-5)


def value_loss(
    value: Array, before: Array, goal: Array, clip: ArrayLike | None, huber: float | None
) -> Array:
    """Returns the larger of the losses of a value, and of the value kept within `clip` of before.

    A loss is half the squared error or, given its threshold, Huber's.
    """

    def loss(estimate: Array) -> Array:
        error = estimate - goal
        return optax.l2_loss(error) if huber is None else optax.huber_loss(error, delta=huber)

    if clip is None:
        return loss(value)
    return jnp.maximum(loss(value), loss(jnp.clip(value, before - clip, before + clip)))
