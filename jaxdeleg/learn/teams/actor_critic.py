"""IPPO, MAPPO and COMA: one compiled loop on any team's pure `reset`/`step` pair."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxdeleg.checks import check_choice
from jaxdeleg.errors import InputError
from jaxdeleg.learn.rl.networks import QNetwork
from jaxdeleg.learn.rl.policy_gradient import CLIP, clipped_loss
from jaxdeleg.learn.rl.qlearning import History, Observation, Task
from jaxdeleg.learn.teams.advantages import (
    counterfactual_advantage,
    generalised_advantage,
    masked_mean,
    standardised,
    value_loss,
)
from jaxdeleg.numerics.draws import drawn
from jaxdeleg.numerics.xla import batched_like

CRITICS = ("local", "central", "counterfactual", "exact")
ILLEGAL = -1e9
"""The logit of an illegal action. Minus infinity would make the entropy's gradient NaN."""
MEMORY = 0.99
"""The share of the running statistics of returns that outlasts an update."""

Actor = Callable[[Any, Any], Float[Array, "*batch member action"]]
"""Maps weights and features, which may have batch axes, to every member's logits."""


class TeamTask(Task, Protocol):
    """A task whose features, legal actions and actions have a leading axis of members.

    The parts of its reward are added up, and shared by all.
    """

    @property
    def horizon(self) -> int:
        """The most steps in an episode. Whatever would follow a cut-off counts as nothing."""

    def overview(self, state: Any, observation: Observation) -> Float[Array, "member feature"]:
        """Returns what the critic is shown for each member. A local critic needs none."""


class ActorCritic(struct.PyTreeNode):
    """The settings of the loop. The defaults are MAPPO.

    Attributes:
        critic: It values a member's own observation ("local", IPPO), the task's overview
            ("central", MAPPO), or each action of a member given the overview and the others'
            actions ("counterfactual", COMA). "exact" takes the step again with each action in
            turn, and needs the central critic only for what follows that step.
        updates: Each plays `episodes` new episodes, and goes over them `epochs` times.
        hidden: The widths of the critic's hidden layers.
        standardise: Standardise advantages over the "team", for each "member", or "never".
        entropy: The first weight of the entropy bonus. It decays to 0, as the rates do.
        clip: How far a probability ratio or a value may move in one update. None: plain losses.
        huber: The threshold of the critic's Huber loss. None: squared errors.
        trace: The lambda of GAE and TD(lambda).
        averaging: The critic behind the targets moves this far towards the trained one at each
            update. At 1 there is no separate target network.
    """

    critic: str = struct.field(pytree_node=False, default="central")
    updates: int = struct.field(pytree_node=False, default=300)
    episodes: int = struct.field(pytree_node=False, default=64)
    epochs: int = struct.field(pytree_node=False, default=2)
    minibatches: int = struct.field(pytree_node=False, default=1)
    hidden: tuple[int, ...] = struct.field(pytree_node=False, default=(32,))
    standardise: str = struct.field(pytree_node=False, default="team")
    snapshot_every: int = struct.field(pytree_node=False, default=50)
    learning_rate: float = 0.01
    critic_learning_rate: float = 0.01
    entropy: float = 0.1
    clip: float | None = CLIP
    huber: float | None = None
    discount: float = 1.0
    trace: float = 0.8
    max_norm: float = 10.0
    averaging: float = 1.0

    def check(self) -> None:
        """Raises `InputError` if an option is unknown, or the episodes cannot be shared out."""
        check_choice("critic", self.critic, *CRITICS)
        check_choice("standardise", self.standardise, "team", "member", "never")
        if self.minibatches < 1 or self.episodes % self.minibatches:
            raise InputError(
                f"{self.minibatches} minibatches cannot share {self.episodes} episodes."
            )


class Steps(NamedTuple):
    """What was played. The leading axes are `[step, episode]`, or none for a single step.

    Attributes:
        shown: The critic's input.
        running: Whether the episode had not ended before this step.
        swapped: For the exact critic: the return if a member had taken each action instead.
    """

    seen: Observation
    shown: Float[Array, "*batch member feature"]
    log_chances: Float[Array, "*batch member action"]
    taken: Bool[Array, "*batch member action"]
    reward: Float[Array, "*batch 1"]
    running: Bool[Array, "*batch 1"]
    done: Bool[Array, "*batch 1"]
    swapped: Float[Array, "*batch member action"] | None

    @property
    def choosing(self) -> Bool[Array, "*batch member"]:
        """Marks the members that had a choice."""
        return self.running & (self.seen.legal.sum(-1) > 1)

    def of_taken(self, values: Array) -> Float[Array, "*batch member"]:
        """Picks the taken action's value. A last axis of length 1 serves every action."""
        return values[..., 0] if values.shape[-1] == 1 else (values * self.taken).sum(-1)


class _Learning(NamedTuple):
    """`returns` holds running sums of the targets' powers 0, 1 and 2."""

    weights: tuple[Any, Any]
    held: Any
    moments: Any
    returns: Float[Array, "3"]
    loss: Float[Array, ""]


def train_team(
    task: TeamTask, actor: Actor, weights: Any, config: ActorCritic, key: PRNGKeyArray
) -> History:
    """Trains the actor's `weights`. The history's loss is the critic's."""
    config.check()
    init_key, loop_key = jax.random.split(key)
    update_keys = jax.random.split(loop_key, config.updates)
    state, seen = jax.eval_shape(task.reset, key)
    outputs = seen.legal.shape[-1] if config.critic == "counterfactual" else 1
    network = QNetwork(1, outputs, config.hidden, output_scale=1.0)
    passes = config.epochs * config.minibatches
    decay = optax.cosine_decay_schedule(1.0, config.updates * passes)
    optimizer = optax.chain(optax.clip_by_global_norm(config.max_norm), optax.adam(decay))
    rates = config.learning_rate, config.critic_learning_rate

    def critic(weights: Any, shown: Array) -> Array:
        return jnp.asarray(network.apply(weights, shown))[..., 0, :]

    def loss(weights: Any, entropy: Array, steps: Steps, *targets: Array) -> tuple[Array, Array]:
        advantage, before, goal = targets
        logs = log_policy(actor(weights[0], steps.seen.features), steps.seen.legal)
        moved = steps.of_taken(logs - steps.log_chances)
        own = -moved * advantage
        if config.clip is not None:
            own = clipped_loss(moved, advantage, config.clip)
        own += entropy * (jnp.exp(logs) * logs).sum(-1)
        value = steps.of_taken(critic(weights[1], steps.shown))
        misfit = value_loss(value, before, goal, config.clip, config.huber)
        misfit = masked_mean(misfit, steps.running)
        return masked_mean(own, steps.choosing) + misfit, misfit

    def update(index: Array, now: _Learning) -> _Learning:
        mean, spread = _statistics(now.returns)

        def value(shown: Array) -> Array:
            return mean + spread * critic(now.held, shown)

        steps = play(task, partial(actor, now.weights[0]), value, config, update_keys[index])
        advantage, before, goal = _targets(steps, value(steps.shown), config)
        powers = jnp.stack([masked_mean(goal**power, steps.running) for power in range(3)])
        returns = MEMORY * now.returns + powers
        centre, scale = _statistics(returns)
        batch = steps, advantage, (before - mean) / spread, (goal - centre) / scale
        entropy = config.entropy * decay(index * passes)

        def descend(count: Array, carry: tuple[Any, Any, Array]) -> tuple[Any, Any, Array]:
            weights, moments, _ = carry
            part = jax.tree.map(partial(_minibatch, count, config.minibatches), batch)
            gradient, misfit = jax.grad(loss, has_aux=True)(weights, entropy, *part)
            change, moments = optimizer.update(gradient, moments)
            change = tuple(map(optax.tree.scale, rates, change))
            return optax.apply_updates(weights, change), moments, misfit

        weights, moments, misfit = jax.lax.fori_loop(
            0, passes, descend, (now.weights, now.moments, now.loss)
        )
        held = optax.incremental_update(weights[1], now.held, config.averaging)
        return _Learning(weights, held, moments, returns, now.loss + misfit)

    def segment(now: _Learning, first: Array) -> tuple[_Learning, History]:
        last = jnp.minimum(first + config.snapshot_every, config.updates)
        now = jax.lax.fori_loop(first, last, update, now._replace(loss=start.loss))
        return now, History(last, now.weights[0], now.loss / (last - first))

    shown = jax.eval_shape(partial(_shown, task, config), state, seen, seen.legal)
    both = weights, network.init(init_key, jnp.zeros(shown.shape))
    start = _Learning(both, both[1], optimizer.init(both), jnp.zeros(3), jnp.zeros(()))
    start = batched_like((task, weights, config, key), start)
    return jax.lax.scan(segment, start, jnp.arange(0, config.updates, config.snapshot_every))[1]


def log_policy(logits: Array, legal: Array) -> Array:
    """Returns the log chance of each action."""
    return jax.nn.log_softmax(jnp.where(legal, logits, ILLEGAL))


def play(
    task: TeamTask,
    logits: Callable[[Any], Array],
    value: Callable[[Array], Array],
    config: ActorCritic,
    key: PRNGKeyArray,
) -> Steps:
    """Plays one update's episodes. Only the exact critic uses `value`."""
    keys = jax.random.split(key, (task.horizon + 2, config.episodes))
    states, seen = jax.vmap(task.reset)(keys[0])
    luck = jax.random.uniform(keys[1, 0], (task.horizon, *seen.legal.shape[:-1], 1))

    def advance(now: tuple[Any, Observation, Array], dice: tuple[Array, Array]) -> Any:
        (state, seen, running), (key, luck) = now, dice
        logs = log_policy(logits(seen.features), seen.legal)
        reach = jnp.exp(logs).cumsum(-1)
        action = drawn(reach[:, :-1], luck[:, 0] * reach[:, -1])
        taken = action[:, None] == jnp.arange(logs.shape[-1])
        after, reached, outcome = task.step(state, action, key)
        done = ~running | outcome.terminated | outcome.truncated
        swapped = None
        if config.critic == "exact":
            swapped = exact_values(task, state, taken, key, lambda x: config.discount * value(x))
        shown, reward = _shown(task, config, state, seen, taken), outcome.reward.sum(keepdims=True)
        steps = Steps(seen, shown, logs, taken, reward, running[None], done[None], swapped)
        return (after, reached, ~done), steps

    start = batched_like((task, key, states), (states, seen, jnp.ones(config.episodes, bool)))
    return jax.lax.scan(jax.vmap(advance), start, (keys[2:], luck))[1]


def exact_values(
    task: TeamTask,
    state: Any,
    taken: Bool[Array, "member action"],
    key: PRNGKeyArray,
    later: Callable[[Array], Float[Array, "1"]],
) -> Float[Array, "member action"]:
    """Returns the team's return had one member acted otherwise, with the same luck.

    It is exact where the step ends the episode. Elsewhere `later` values the member's overview.
    """
    members, actions = map(jnp.arange, taken.shape)

    def swapped(member: Int[Array, ""], action: Int[Array, ""]) -> Array:
        joint = jnp.where(members == member, action, taken.argmax(-1))
        after, seen, outcome = task.step(state, joint, key)
        rest = later(task.overview(after, seen)[member])[0]
        return outcome.reward.sum() + jnp.where(outcome.terminated | outcome.truncated, 0, rest)

    return jax.vmap(jax.vmap(swapped, (None, 0)), (0, None))(members, actions)


def _shown(
    task: TeamTask, config: ActorCritic, state: Any, seen: Observation, taken: Array
) -> Float[Array, "member feature"]:
    """Returns the critic's input."""
    if config.critic == "local":
        return seen.features
    overview = task.overview(state, seen)
    if config.critic != "counterfactual":
        return overview
    others = taken & ~jnp.eye(len(taken), dtype=bool)[..., None]
    return jnp.hstack([overview, others.reshape(len(taken), -1)])


def _targets(steps: Steps, values: Array, config: ActorCritic) -> tuple[Array, Array, Array]:
    """Returns the actor's advantages, and the critic's values with their targets."""
    value = steps.of_taken(values)
    advantage = generalised_advantage(
        steps.reward, value, steps.done, config.discount, config.trace
    )
    goal = value + advantage
    if config.critic in ("counterfactual", "exact"):
        by_action = values if steps.swapped is None else steps.swapped
        advantage = steps.of_taken(counterfactual_advantage(by_action, jnp.exp(steps.log_chances)))
    if config.standardise != "never":
        axis = (0, 1) if config.standardise == "member" else None
        advantage = standardised(advantage, steps.choosing, axis)
    return advantage, value, goal


def _statistics(returns: Float[Array, "3"]) -> tuple[Array, Array]:
    """Returns the running mean and deviation of the critic's targets."""
    mean, square = returns[1:] / jnp.maximum(returns[0], 1)
    return mean, jnp.sqrt(jnp.maximum(square - mean**2, 1e-4))


def _minibatch(count: Array, parts: int, values: Array) -> Array:
    """Takes the next share of the episodes. They are independent, so they need no shuffle."""
    size = values.shape[1] // parts
    return jax.lax.dynamic_slice_in_dim(values, count % parts * size, size, 1)
