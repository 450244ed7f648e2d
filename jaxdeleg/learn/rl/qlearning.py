"""Deep Q-learning on any pure `reset`/`step` pair, as one compiled loop."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import chex
import jax
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxdeleg.learn.rl.replay_buffer import Replay
from jaxdeleg.numerics.descent import batched_like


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
        updates: Gradient steps. Each follows one step of every environment.
        lookahead: How many legal actions to try from each state, the one taken among them. A pure
            `step` allows this, and every one of them gives a target.
        double: Let the online network choose the next action that the target network values.
        snapshot_every: Keep the averaged weights after every so many updates.
        averaging: The target weights move this far towards the online ones at each update.
        advantage: The share of an action's shortfall from the best that is added to its target,
            which widens small gaps. The shortfall counts up to `max_shortfall`.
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


class _Learning(struct.PyTreeNode):
    online: Any
    target: Any
    moments: Any
    replay: Replay
    states: Any
    observations: Observation
    loss: Float[Array, ""]


class Method(NamedTuple):
    """What differs between kinds of Q-learning.

    Attributes:
        propose: From the weights, an observation, an objective and `Dice` to the actions to try,
            and the place among them of the one to take.
        loss: Of the online weights, the target weights and a batch of transitions.
    """

    propose: Callable[..., tuple[Array, Array]]
    loss: Callable[[Any, Any, Transition], Array]


def one_action(q_function: QFunction, config: QLearning) -> Method:
    """Returns DQN's method: epsilon-greedy actions and squared errors."""

    def loss(online: Any, target: Any, batch: Transition) -> Array:
        return jax.vmap(partial(td_loss, q_function, online, target, config))(batch).mean()

    return Method(partial(epsilon_greedy, q_function, config), loss)


def train(
    task: Task, method: QFunction | Method, weights: Any, config: QLearning, key: PRNGKeyArray
) -> History:
    """Trains `weights`. With several objectives, the environments take turns to follow each."""
    propose, batch_loss = method if isinstance(method, Method) else one_action(method, config)
    schedule = optax.cosine_decay_schedule(config.learning_rate, config.updates)
    optimizer = optax.adamw(schedule, weight_decay=config.weight_decay)
    reset_key, loop_key = jax.random.split(key)
    update_keys = jax.random.split(loop_key, config.updates)
    states, observations = jax.vmap(task.reset)(jax.random.split(reset_key, config.environments))

    @jax.jit  # Traced once, for the buffer's shapes and for the loop.
    def experience(weights: Any, states: Any, observations: Observation, key: PRNGKeyArray) -> Any:
        dice, replay_draws = _roll(key, config)
        objective = jnp.arange(config.environments)
        act = jax.vmap(lambda *each: explore(task, propose, weights, *each))
        return *act(states, observations, objective, dice), replay_draws

    def update(index: Array, now: _Learning) -> _Learning:
        states, observations, transitions, draws = experience(
            now.online, now.states, now.observations, update_keys[index]
        )
        replay = now.replay.add(transitions)
        loss, gradient = jax.value_and_grad(batch_loss)(
            now.online, now.target, replay.sample(draws)
        )
        change, moments = optimizer.update(gradient, now.moments, now.online)
        online = optax.apply_updates(now.online, change)
        target = optax.incremental_update(online, now.target, config.averaging)
        return _Learning(online, target, moments, replay, states, observations, now.loss + loss)

    def segment(now: _Learning, first: Array) -> tuple[_Learning, History]:
        last = jnp.minimum(first + config.snapshot_every, config.updates)
        now = jax.lax.fori_loop(first, last, update, now.replace(loss=start.loss))
        return now, History(last, now.target, now.loss / (last - first))

    write = jax.eval_shape(experience, weights, states, observations, update_keys[0])[2]
    replay = Replay.empty(write, config.capacity)
    start = _Learning(
        weights, weights, optimizer.init(weights), replay, states, observations, jnp.zeros(())
    )
    start = batched_like((task, weights, config, key), start)
    return jax.lax.scan(segment, start, jnp.arange(0, config.updates, config.snapshot_every))[1]


class Dice(struct.PyTreeNode):
    """The randomness of one environment's step."""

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
    dice: Dice,
) -> tuple[Int[Array, " tried"], Int[Array, ""]]:
    """Returns `config.lookahead` actions to try, and the place of the one to take."""
    legal = observation.legal
    values = q_function(weights, observation.features)
    chex.assert_shape(values, (None, len(legal)))
    greedy = masked(values[objective % len(values)], legal).argmax()
    drawn = (dice.pick * legal.sum()).astype(int)
    action = jnp.where(dice.explore < config.exploration, _nth_legal(legal, drawn), greedy)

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
    dice: Dice,
) -> tuple[Any, Observation, Transition]:
    """Takes one step in one environment, and resets it if its episode ends."""
    tried, taken = propose(weights, observation, objective, dice)
    states, reached, outcome = jax.vmap(lambda each: task.step(state, each, dice.step_key))(tried)
    transition = Transition(
        observation.features, observation.legal, tried, outcome.reward, outcome.terminated, reached
    )
    ended = (outcome.terminated | outcome.truncated)[taken]
    state, observation = jax.tree.map(
        lambda fresh, going: jnp.where(ended, fresh, going[taken]),
        task.reset(dice.reset_key),
        (states, reached),
    )
    return state, observation, transition


def td_loss(
    q_function: QFunction, online: Any, target: Any, config: QLearning, step: Transition
) -> Float[Array, ""]:
    """Returns half the squared error of the tried actions' values, in one transition."""

    def next_values(weights: Any) -> Float[Array, "tried objective action"]:
        values = jax.vmap(q_function, (None, 0))(weights, step.reached.features)
        return masked(values, step.reached.legal[:, None])

    if config.double:
        chosen = next_values(online).argmax(-1, keepdims=True)
        later = jnp.take_along_axis(next_values(target), chosen, -1)[..., 0]
    else:
        later = next_values(target).max(-1)
    goal = step.reward + config.discount * jnp.where(step.terminated[:, None], 0, later)

    def of_tried(values: Float[Array, "objective action"]) -> Float[Array, "tried objective"]:
        if len(step.tried) == len(step.legal):
            return values.T
        return jnp.where(step.tried[:, None, None] == jnp.arange(len(step.legal)), values, 0).sum(
            -1
        )

    if config.advantage is not None:
        values = q_function(target, step.features)
        shortfall = of_tried(values) - masked(values, step.legal).max(-1)
        goal += config.advantage * jnp.maximum(shortfall, -config.max_shortfall)
    error = of_tried(q_function(online, step.features)) - jax.lax.stop_gradient(goal)
    return 0.5 * (jnp.where(step.legal[step.tried, None], error, 0) ** 2).mean()


def masked(values: Float[Array, "*batch action"], legal: Array) -> Float[Array, "*batch action"]:
    """Makes illegal actions lose every comparison."""
    return jnp.where(legal, values, -jnp.inf)


def _nth_legal(legal: Bool[Array, " action"], n: Int[Array, "*n"]) -> Int[Array, "*n"]:
    """Counts round and round the legal actions."""
    return (jnp.cumsum(legal) <= (n % legal.sum())[..., None]).sum(-1)


def _roll(key: PRNGKeyArray, config: QLearning) -> tuple[Dice, Float[Array, " batch"]]:
    """Draws all the randomness of one update in one call, as splitting keys is slow on a CPU."""
    count, width = config.environments, jax.random.key_data(key).size
    bits = jax.random.bits(key, (2 * count * (width + 1) + config.batch,), jnp.uint32)
    key_bits, rest = jnp.split(bits, [2 * count * width])
    keys = jax.random.wrap_key_data(
        key_bits.reshape(2, count, width), impl=jax.random.key_impl(key)
    )
    explore, pick, replay = jnp.split((rest >> 8) / (1 << 24), [count, 2 * count])
    return Dice(keys[0], keys[1], explore, pick), replay
