"""How Q-learning gathers experience: its random draws, its choice of actions, and one step."""

from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxdeleg.learn.rl.hyperparameters import QLearning
from jaxdeleg.learn.rl.interface import Observation, QFunction, Task, Transition, masked
from jaxdeleg.numerics.draws import quick_keys, quick_uniform


class StepDraws(struct.PyTreeNode):
    """The randomness of one environment's step.

    Attributes:
        explore: Uniform; the step is random if this is below epsilon.
        pick: Uniform; chooses the random action.
    """

    reset_key: PRNGKeyArray
    step_key: PRNGKeyArray
    explore: Float[Array, ""]
    pick: Float[Array, ""]


def draw_round(
    key: PRNGKeyArray, config: QLearning
) -> tuple[StepDraws, Float[Array, "update batch"]]:
    """Returns the randomness of one round: each environment's, and that of the batches."""
    count, (for_keys, for_steps, for_batches) = config.environments, quick_keys(key, (3,))
    steps = StepDraws(*quick_keys(for_keys, (2, count)), *quick_uniform(for_steps, (2, count)))
    return steps, quick_uniform(for_batches, (config.updates_per_step, config.batch))


def epsilon_greedy(
    q_function: QFunction,
    config: QLearning,
    weights: Any,
    observation: Observation,
    objective: Int[Array, ""],
    draws: StepDraws,
) -> tuple[Int[Array, " tried"], Int[Array, ""]]:
    """Returns `config.lookahead` actions to try, and the place of the one to take."""
    legal = observation.legal
    values = q_function(weights, observation.features)
    chex.assert_shape(values, (None, len(legal)))
    greedy = masked(values[objective % len(values)], legal).argmax()
    drawn = (draws.pick * legal.sum()).astype(int)
    action = jnp.where(draws.explore < config.exploration, _nth_legal(legal, drawn), greedy)

    if config.lookahead >= len(legal):
        return jnp.arange(len(legal)), action
    others = _nth_legal(legal, drawn + jnp.arange(1, config.lookahead))
    return jnp.append(action, others), jnp.array(0)


def explore(
    task: Task,
    propose: Callable[..., tuple[Array, Array]],
    weights: Any,
    state: Any,
    observation: Observation,
    objective: Int[Array, ""],
    draws: StepDraws,
) -> tuple[Any, Observation, Transition]:
    """Takes one step in one environment, and resets it if its episode ends."""
    tried, taken = propose(weights, observation, objective, draws)
    states, reached, outcome = jax.vmap(task.step, (None, 0, None))(state, tried, draws.step_key)
    transition = Transition(
        observation.features, observation.legal, tried, outcome.reward, outcome.terminated, reached
    )
    ended = (outcome.terminated | outcome.truncated)[taken]
    state, observation = jax.tree.map(
        lambda fresh, going: jnp.where(ended, fresh, going[taken]),
        task.reset(draws.reset_key),
        (states, reached),
    )
    return state, observation, transition


def _nth_legal(legal: Bool[Array, " action"], n: Int[Array, "*n"]) -> Int[Array, "*n"]:
    """Returns the index of the n-th legal action, wrapping past the last."""
    return (jnp.cumsum(legal) <= (n % legal.sum())[..., None]).sum(-1)
