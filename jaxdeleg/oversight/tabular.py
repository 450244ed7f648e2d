"""Tables of action values, as the simplest functions that the Q-learning loop can train."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxdeleg.env import Record
from jaxdeleg.learn import QLearning
from jaxdeleg.oversight.process import Process

TABULAR = QLearning(
    updates=1000,
    environments=16,
    snapshot_every=50,
    learning_rate=0.05,
    exploration=0.5,
    averaging=0.2,
)
"""Settings for tabular Q-learning. The learning rate is a fraction of the largest reward."""


def lookup(
    table: Float[Array, "state action"], state: Float[Array, " state"]
) -> Float[Array, "1 action"]:
    """Returns the row of a one-hot state, as the action values of a single objective."""
    return (state[:, None] * table).sum(0, keepdims=True)


def loop_for(process: Process, loop: QLearning) -> QLearning:
    """Returns the settings with the process's discount, and a learning rate in its reward units."""
    rate: Any = loop.learning_rate * jnp.abs(process.rewards).max()
    return loop.replace(discount=process.discount, learning_rate=rate)


def graded(
    process: Process, preferences: Float[Array, "snapshot state action"], **marks: ArrayLike
) -> Record:
    """Returns the exact value of each snapshot's greedy policy, and the last one's rates."""
    actions = preferences.argmax(-1)
    policies = jax.nn.one_hot(actions, preferences.shape[-1])
    values = jax.vmap(process.value)(policies)
    rates = {name: process.rate(policies[-1], mask) for name, mask in marks.items()}
    figures = {"value": values[-1], "optimum": process.value()} | rates
    return Record(figures, {"value": values}, actions[-1])
