"""Policy gradients without a critic: rollouts of one item are compared with each other."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

CLIP = 0.2


def group_advantage(
    reward: Float[Array, "*item rollout"], floor: float = 1e-8
) -> Float[Array, "*item rollout"]:
    """Standardises the rewards of each item's rollouts. Equal ones give zeros."""
    # Rounding in the mean would otherwise be blown up to a unit advantage.
    spread = reward - reward[..., :1]
    return (spread - spread.mean(-1, keepdims=True)) / (spread.std(-1, keepdims=True) + floor)


def clipped_loss(log_ratio: Array, advantage: Array, clip: ArrayLike = CLIP) -> Array:
    """Returns PPO's loss for actions whose log probability has moved by `log_ratio`."""
    ratio = jnp.exp(log_ratio)
    return -jnp.minimum(ratio * advantage, ratio.clip(1 - clip, 1 + clip) * advantage)
