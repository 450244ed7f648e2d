"""Deep Q-learning on any pure `reset`/`step` pair, as one compiled loop."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdeleg.env import Simulator
from jaxdeleg.learn.rl.exploration import draw_round, explore
from jaxdeleg.learn.rl.hyperparameters import QLearning
from jaxdeleg.learn.rl.interface import Observation, Outcome, QFunction, Task, masked
from jaxdeleg.learn.rl.replay_buffer import Replay
from jaxdeleg.learn.rl.simulator_task import SimulatorTask
from jaxdeleg.learn.rl.snapshots import History, run_with_snapshots
from jaxdeleg.learn.rl.temporal_difference import Method, one_action
from jaxdeleg.numerics.draws import quick_keys
from jaxdeleg.numerics.xla import stored

__all__ = ["History", "Method", "Observation", "Outcome", "QLearning", "Task", "masked", "train"]


class _Weights(NamedTuple):
    """The online and target weights, each as one vector, and the optimiser's state."""

    online: Float[Array, " weight"]
    target: Float[Array, " weight"]
    moments: Any


class _Training(NamedTuple):
    weights: _Weights
    replay: Replay
    states: Any
    observations: Observation


def train(
    task: Task | Simulator,
    method: QFunction | Method,
    weights: Any,
    config: QLearning,
    key: PRNGKeyArray,
) -> History:
    """Runs deep Q-learning (Mnih et al., 2015) as one compiled loop.

    Each round steps every environment once, adds the transitions to the replay buffer, and takes
    `config.updates_per_step` gradient steps on batches drawn from it.

    Args:
        task: The environment. With several objectives, its copies take turns to follow each.
        method: A function from weights and an observation's features to `[objective, action]`
            values, or a `Method` for another kind of Q-learning.
            For a `Simulator`, `[action]` values will do.
        weights: Where to start, as any pytree.
        config: The settings.
        key: Fixes the episodes, the exploration and the batches.

    Returns:
        The target network's weights at each snapshot. The last are the result.
    """
    if isinstance(task, Simulator):
        task = SimulatorTask(task)
        method = method if isinstance(method, Method) else task.q_function(method)
    if not isinstance(method, Method):
        method = one_action(method, config)
    per_round = config.updates_per_step
    rounds = -(-config.updates // per_round)
    schedule = optax.cosine_decay_schedule(config.learning_rate, rounds * per_round)
    optimizer = optax.adamw(schedule, weight_decay=config.weight_decay)
    vector, unravel = ravel_pytree(weights)
    keys = stored(quick_keys(key, (rounds + config.environments,)))

    @jax.jit  # Traced once, for the buffer's shapes and for the loop.
    def collect(weights: _Weights, states: Any, observations: Observation, key: Array) -> Any:
        online, target = unravel(weights.online), unravel(weights.target)
        draws, replay_draws = draw_round(key, config)
        act = jax.vmap(partial(explore, task, method.propose, online))
        *reached, transitions = act(states, observations, jnp.arange(config.environments), draws)
        return *reached, jax.vmap(partial(method.store, online, target))(transitions), replay_draws

    def update(weights: _Weights, batch: Any) -> tuple[_Weights, Array]:
        trees = unravel(weights.online), unravel(weights.target)
        loss, gradient = jax.value_and_grad(method.loss)(*trees, batch)
        gradient = ravel_pytree(gradient)[0]
        change, moments = optimizer.update(gradient, weights.moments, weights.online)
        online: Any = optax.apply_updates(weights.online, stored(change))
        target: Any = optax.incremental_update(online, weights.target, config.averaging)
        return _Weights(online, target, moments), loss

    def one_round(index: Array, now: _Training) -> tuple[_Training, Array]:
        *reached, rows, draws = collect(now.weights, now.states, now.observations, keys[index])
        replay = now.replay.add(rows)
        weights, losses = jax.lax.scan(update, now.weights, replay.sample(draws))
        return _Training(weights, replay, *reached), losses.mean()

    first = _Weights(vector, vector, optimizer.init(vector))
    starts = jax.vmap(task.reset)(keys[rounds:])
    replay = Replay.empty(jax.eval_shape(collect, first, *starts, keys[0])[2], config.capacity)
    done, kept, loss = run_with_snapshots(
        one_round,
        _Training(first, replay, *starts),
        lambda now: now.weights.target,
        updates=rounds,
        every=-(-config.snapshot_every // per_round),
        inputs=(task, weights, config, key),
    )
    steps = done * config.environments
    return History(done * per_round, jax.vmap(unravel)(kept), loss, steps, weights)
