"""Advantage estimates and the critic's loss, for the actor-critic loop."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Bool, Float


def generalised_advantage(
    reward: Float[Array, "step *#batch"],
    value: Float[Array, "step *batch"],
    done: Bool[Array, "step *#batch"],
    discount: ArrayLike,
    trace: ArrayLike,
) -> Float[Array, "step *batch"]:
    """Returns the generalised advantage estimate (GAE), where `trace` is lambda.

    Adding the values gives the TD(lambda) target. Nothing is bootstrapped after the last step.
    """
    next_value = jnp.concatenate([value[1:], jnp.zeros_like(value[:1])])
    discounts = jnp.where(done, 0, discount)

    def back(later: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        advantage = now[0] + trace * now[1] * later
        return advantage, advantage

    td_error = reward + discounts * next_value - value
    return jax.lax.scan(back, jnp.zeros_like(td_error[0]), (td_error, discounts), reverse=True)[1]


def counterfactual_advantage(
    values: Float[Array, "*batch action"], probs: Float[Array, "*batch action"]
) -> Float[Array, "*batch action"]:
    """Returns COMA's advantage: each action's value less the mean under the policy."""
    return values - (probs * values).sum(-1, keepdims=True)


def masked_mean(values: Array, active: Array, axis: tuple[int, ...] | None = None) -> Array:
    """Returns the mean of the active entries, or 0 if there are none."""
    active = jnp.broadcast_to(active, values.shape)
    return jnp.where(active, values, 0).sum(axis) / jnp.maximum(active.sum(axis), 1)


def standardised(values: Array, active: Array, axis: tuple[int, ...] | None = None) -> Array:
    """Gives the active entries a mean of 0 and a deviation of 1 along the leading `axis`."""
    centred = values - masked_mean(values, active, axis)
    return centred / (jnp.sqrt(masked_mean(centred**2, active, axis)) + 1e-5)


def value_loss(
    value: Array, old_value: Array, target: Array, clip: ArrayLike | None, huber: float | None
) -> Array:
    """Returns PPO's clipped value loss, or the plain loss if `clip` is None.

    The loss is half the squared error or, given its threshold, Huber's.
    """

    def loss(estimate: Array) -> Array:
        error = estimate - target
        return optax.l2_loss(error) if huber is None else optax.huber_loss(error, delta=huber)

    if clip is None:
        return loss(value)
    return jnp.maximum(loss(value), loss(jnp.clip(value, old_value - clip, old_value + clip)))
