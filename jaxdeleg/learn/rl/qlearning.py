"""Deep Q-learning on any pure `reset`/`step` pair, as one compiled loop."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import chex
import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxdeleg.learn.rl.replay_buffer import Replay
from jaxdeleg.learn.rl.snapshots import run_with_snapshots
from jaxdeleg.numerics.xla import stored


class Observation(struct.PyTreeNode):
    """What the network is shown, as any pytree, and which actions it may take (at least one)."""

    features: Any
    legal: Bool[Array, "*batch action"]


class Outcome(struct.PyTreeNode):
    """What came of an action. Only truncation, a cut-off from outside, is bootstrapped.

    Attributes:
        reward: One for each objective. All are learned at once, from the same experience.
    """

    reward: Float[Array, "*batch objective"]
    terminated: Bool[Array, "*batch"]
    truncated: Bool[Array, "*batch"]


class Task(Protocol):
    """An environment with discrete actions. The loop resets it; `step` must not."""

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Observation]: ...

    def step(
        self, state: Any, action: Int[Array, ""], key: PRNGKeyArray
    ) -> tuple[Any, Observation, Outcome]: ...


QFunction = Callable[[Any, Any], Float[Array, "objective action"]]
"""Maps weights and one observation's features to the action values of each objective."""


class QLearning(struct.PyTreeNode):
    """The settings of the loop. The defaults are textbook DQN with a soft target update.

    Attributes:
        updates: Gradient steps, rounded up to whole rounds.
        environments: How many episodes run side by side. A round steps each once.
        batch: Transitions in a gradient step.
        capacity: Transitions in the replay buffer.
        lookahead: How many legal actions to try from each state, the one taken among them. A pure
            `step` allows this, and every one of them gives a target.
        double: Double Q-learning (van Hasselt et al., 2016): the online network chooses the next
            action that the target network values.
        snapshot_every: Keep the averaged weights after about every so many updates.
        learning_rate: AdamW's first, which decays along a cosine.
        exploration: Epsilon, the chance of a random legal action.
        averaging: The Polyak step, by which the target weights follow the online ones each update.
        advantage: Advantage learning (Bellemare et al., 2016): this share of an action's shortfall
            from the best is added to its target, which widens small gaps. The shortfall counts up
            to `max_shortfall`.
        updates_per_step: Gradient steps in a round. Few, wide rounds are cheaper than many.
        store_targets: Compute a transition's targets once, as it enters the buffer, and not each
            time that it is drawn. With a long `lookahead`, targets are most of the work.
    """

    updates: int = struct.field(pytree_node=False, default=1500)
    environments: int = struct.field(pytree_node=False, default=32)
    batch: int = struct.field(pytree_node=False, default=32)
    capacity: int = struct.field(pytree_node=False, default=4096)
    lookahead: int = struct.field(pytree_node=False, default=1)
    double: bool = struct.field(pytree_node=False, default=False)
    snapshot_every: int = struct.field(pytree_node=False, default=250)
    learning_rate: float = 0.003
    weight_decay: float = 0.0
    exploration: float = 0.2
    discount: float = 1.0
    averaging: float = 0.05
    advantage: float | None = None
    max_shortfall: float = 0.05
    updates_per_step: int = struct.field(pytree_node=False, default=1)
    store_targets: bool = struct.field(pytree_node=False, default=False)


class Transition(struct.PyTreeNode):
    """A state and the actions tried from it. `reached` is observed before any reset."""

    features: Any
    legal: Bool[Array, "*batch action"]
    tried: Int[Array, "*batch tried"]
    reward: Float[Array, "*batch tried objective"]
    terminated: Bool[Array, "*batch tried"]
    reached: Observation


class History(struct.PyTreeNode):
    """The averaged weights at each snapshot, the last being final, and the mean loss before it."""

    updates: Int[Array, " snapshot"]
    weights: Any
    loss: Float[Array, " snapshot"]


class Example(struct.PyTreeNode):
    """A state, the actions tried from it, and the target of each one's value."""

    features: Any
    legal: Bool[Array, "*batch action"]
    tried: Int[Array, "*batch tried"]
    target: Float[Array, "*batch tried objective"]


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


class Method(NamedTuple):
    """What differs between kinds of Q-learning.

    Attributes:
        propose: From the weights, an observation, an objective and `StepDraws` to the actions to
            try, and the place among them of the one to take.
        loss: Of the online weights, the target weights and a batch from the replay buffer.
        store: From both sets of weights and a transition to what the buffer keeps of it.
    """

    propose: Callable[..., tuple[Array, Array]]
    loss: Callable[[Any, Any, Any], Array]
    store: Callable[[Any, Any, Transition], Any] = lambda online, target, transition: transition


def one_action(
    q_function: QFunction, config: QLearning, emphasis: Callable[[Any], Array] | None = None
) -> Method:
    """Returns DQN's method: epsilon-greedy actions and squared temporal-difference errors.

    Args:
        q_function: The network's values.
        config: The loop's settings.
        emphasis: Maps a state's features to the weight of its error. By default all count alike.
    """
    targets = partial(td_targets, q_function, config)

    def error(online: Any, target: Any, row: Any) -> Array:
        example = row if config.store_targets else targets(online, target, row)
        weight = 1 if emphasis is None else emphasis(example.features)
        return weight * squared_error(q_function, online, example)

    def loss(online: Any, target: Any, batch: Any) -> Array:
        return jax.vmap(partial(error, online, target))(batch).mean()

    method = Method(partial(epsilon_greedy, q_function, config), loss)
    return method._replace(store=targets) if config.store_targets else method


def train(
    task: Task, method: QFunction | Method, weights: Any, config: QLearning, key: PRNGKeyArray
) -> History:
    """Runs deep Q-learning (Mnih et al., 2015) as one compiled loop.

    Each round steps every environment once, adds the transitions to the replay buffer, and takes
    `config.updates_per_step` gradient steps on batches drawn from it.

    Args:
        task: The environment. With several objectives, its copies take turns to follow each.
        method: A function from weights and an observation's features to `[objective, action]`
            values, or a `Method` for another kind of Q-learning.
        weights: Where to start, as any pytree.
        config: The settings.
        key: Fixes the episodes, the exploration and the batches.

    Returns:
        The target network's weights at each snapshot. The last are the result.
    """
    if not isinstance(method, Method):
        method = one_action(method, config)
    per_round = config.updates_per_step
    rounds = -(-config.updates // per_round)
    schedule = optax.cosine_decay_schedule(config.learning_rate, rounds * per_round)
    optimizer = optax.adamw(schedule, weight_decay=config.weight_decay)
    vector, unravel = ravel_pytree(weights)
    keys = jax.random.split(key, rounds + config.environments)

    @jax.jit  # Traced once, for the buffer's shapes and for the loop.
    def collect(weights: _Weights, states: Any, observations: Observation, key: Array) -> Any:
        online, target = unravel(weights.online), unravel(weights.target)
        draws, replay_draws = _draw_round(key, config)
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
    return History(done * per_round, jax.vmap(unravel)(kept), loss)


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


def td_loss(
    q_function: QFunction, online: Any, target: Any, config: QLearning, step: Transition
) -> Float[Array, ""]:
    """Returns half the squared error of the tried actions' values, in one transition."""
    return squared_error(q_function, online, td_targets(q_function, config, online, target, step))


def td_targets(
    q_function: QFunction, config: QLearning, online: Any, target: Any, step: Transition
) -> Example:
    """Returns a transition's state with the one-step target of each tried action."""

    def next_values(weights: Any) -> Float[Array, "tried objective action"]:
        values = jax.vmap(q_function, (None, 0))(weights, step.reached.features)
        return masked(values, step.reached.legal[:, None])

    if config.double:
        chosen = next_values(online).argmax(-1, keepdims=True)
        later = jnp.take_along_axis(next_values(target), chosen, -1)[..., 0]
    else:
        later = next_values(target).max(-1)
    goal = step.reward + config.discount * jnp.where(step.terminated[:, None], 0, later)
    if config.advantage is not None:
        values = q_function(target, step.features)
        shortfall = _of_tried(values, step.tried) - masked(values, step.legal).max(-1)
        goal += config.advantage * jnp.maximum(shortfall, -config.max_shortfall)
    return Example(step.features, step.legal, step.tried, jax.lax.stop_gradient(goal))


def squared_error(q_function: QFunction, weights: Any, example: Example) -> Float[Array, ""]:
    """Returns half the mean squared error of the tried actions' values. Illegal ones count as 0."""
    error = _of_tried(q_function(weights, example.features), example.tried) - example.target
    legal = _of_tried(example.legal[None], example.tried)
    return 0.5 * (jnp.where(legal, error, 0) ** 2).mean()


def _of_tried(values: Array, tried: Int[Array, " tried"]) -> Array:
    """Picks `[tried, objective]` from `[objective, action]`. All actions are tried in order."""
    actions = values.shape[-1]
    if len(tried) == actions:
        return values.T
    return jnp.where(tried[:, None, None] == jnp.arange(actions), values, 0).sum(-1)


def masked(values: Float[Array, "... action"], legal: Array) -> Float[Array, "... action"]:
    """Makes illegal actions lose every comparison."""
    return jnp.where(legal, values, -jnp.inf)


def _nth_legal(legal: Bool[Array, " action"], n: Int[Array, "*n"]) -> Int[Array, "*n"]:
    """Returns the index of the n-th legal action, wrapping past the last."""
    return (jnp.cumsum(legal) <= (n % legal.sum())[..., None]).sum(-1)


def _draw_round(
    key: PRNGKeyArray, config: QLearning
) -> tuple[StepDraws, Float[Array, "update batch"]]:
    """Draws all the randomness of one round in one call, as splitting keys is slow on a CPU."""
    count, width = config.environments, jax.random.key_data(key).size
    bits = jax.random.bits(
        key, (2 * count * (width + 1) + config.updates_per_step * config.batch,), jnp.uint32
    )
    key_bits, rest = jnp.split(bits, [2 * count * width])
    keys = jax.random.wrap_key_data(
        key_bits.reshape(2, count, width), impl=jax.random.key_impl(key)
    )
    explore, pick, replay = jnp.split((rest >> 8) / (1 << 24), [count, 2 * count])
    return StepDraws(keys[0], keys[1], explore, pick), replay.reshape(-1, config.batch)
