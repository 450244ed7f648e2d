"""Stochastic gradient descent as one compiled loop."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray

from jaxdeleg.numerics.draws import quick_keys
from jaxdeleg.numerics.xla import batched_like, stored


def minimise(
    loss: Callable[[Any, Any], Array],
    draw: Callable[[Any, PRNGKeyArray], Any],
    weights: Any,
    key: PRNGKeyArray,
    *,
    batches: Int[ArrayLike, ""],
    learning_rate: float,
    epochs: int = 1,
) -> Any:
    """Runs Adam with a cosine decay of its learning rate.

    Args:
        loss: Of the weights and a batch.
        draw: Makes a batch from the current weights and a key.
        weights: Where to start, as any pytree.
        key: Fixes the batches.
        batches: How many to draw. It may be traced.
        learning_rate: That of the first step.
        epochs: Steps on each batch.

    Returns:
        The last weights.
    """
    learn, start = _adam(loss, draw, weights, key, batches, learning_rate, epochs)
    return jax.lax.fori_loop(0, batches, learn, start)[0]


def descent_path(
    loss: Callable[[Any, Any], Array],
    draw: Callable[[Any, PRNGKeyArray], Any],
    weights: Any,
    key: PRNGKeyArray,
    *,
    batches: int,
    learning_rate: float,
    epochs: int = 1,
    snapshots: int = 6,
) -> tuple[Any, Int[Array, " snapshot"]]:
    """Takes the steps of `minimise`, and keeps the weights at up to `snapshots` even intervals.

    Returns:
        The snapshots, stacked with the result last, and the batches drawn before each.
    """
    learn, start = _adam(loss, draw, weights, key, batches, learning_rate, epochs)
    marks = jnp.asarray(np.unique(np.linspace(0, batches, snapshots + 1).round().astype(int)))

    def segment(carry: tuple[Any, Any], span: tuple[Array, Array]) -> tuple[Any, Any]:
        carry = jax.lax.fori_loop(*span, learn, carry)
        return carry, carry[0]

    return jax.lax.scan(segment, start, (marks[:-1], marks[1:]))[1], marks[1:]


def _adam(
    loss: Callable[[Any, Any], Array],
    draw: Callable[[Any, PRNGKeyArray], Any],
    weights: Any,
    key: PRNGKeyArray,
    batches: Any,
    learning_rate: float,
    epochs: int,
) -> tuple[Callable[[Array, Any], Any], Any]:
    """Returns the update on one batch, and the weights and moments that it starts from."""
    decay = optax.cosine_decay_schedule(learning_rate, 1)
    optimizer = optax.adam(lambda steps: decay(steps / (batches * epochs)), b2=0.95)

    def learn(index: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        batch = stored(draw(carry[0], quick_keys(key, (), index)))

        def step(_: int, carry: tuple[Any, Any]) -> tuple[Any, Any]:
            weights, moments = carry
            change, moments = optimizer.update(jax.grad(loss)(weights, batch), moments)
            return optax.apply_updates(weights, stored(change)), moments

        return step(0, carry) if epochs == 1 else jax.lax.fori_loop(0, epochs, step, carry)

    return learn, batched_like(key, (weights, optimizer.init(weights)))
