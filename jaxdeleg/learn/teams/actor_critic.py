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
from jaxdeleg.learn.rl.snapshots import run_with_snapshots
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
STATISTICS_DECAY = 0.99
"""The decay of the running mean and variance that normalise the critic's targets."""

Actor = Callable[[Any, Any], Float[Array, "*batch member action"]]
"""Maps weights and features, which may have batch axes, to every member's logits."""


class TeamTask(Task, Protocol):
    """A task whose features, legal actions and actions have a leading axis of members.

    The parts of its reward are added up, and shared by all.
    """

    @property
    def horizon(self) -> int:
        """The most steps in an episode. Nothing is bootstrapped beyond it."""

    def overview(self, state: Any, observation: Observation) -> Float[Array, "member feature"]:
        """Returns the global state for each member's critic. A local critic needs none."""


class ActorCritic(struct.PyTreeNode):
    """The settings of the actor-critic loop. The defaults are MAPPO.

    Attributes:
        critic: "local" (IPPO) values a member's own observation, and "central" (MAPPO) the task's
            overview. "counterfactual" (COMA) values each of a member's actions, given the overview
            and the others' actions. "exact" simulates the step again with each action, and uses the
            central critic only for the state that follows.
        updates: The number of updates. Each plays `episodes` new episodes, and trains on them for
            `epochs` epochs of `minibatches` steps.
        hidden: The widths of the critic's hidden layers.
        standardise: Standardise advantages over the "team", for each "member", or "never".
        snapshot_every: The number of updates between snapshots of the actor.
        entropy: The initial coefficient of the entropy bonus. It decays to 0, as the rates do.
        clip: PPO's clipping range, for probability ratios and for values. None turns it off.
        huber: The threshold of the critic's Huber loss. None gives squared errors.
        trace: The lambda of GAE and TD(lambda).
        max_norm: Gradients are clipped to this global norm.
        averaging: The Polyak step of the target critic. At 1 there is no separate target network.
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


class Rollouts(NamedTuple):
    """The steps of some episodes. The leading axes are `[step, episode]`, or none for one step.

    Attributes:
        taken: The actions, one-hot.
        running: Whether the episode had not ended before this step.
        counterfactuals: For the exact critic: the return had a member taken each action instead.
    """

    obs: Observation
    critic_input: Float[Array, "*batch member feature"]
    log_probs: Float[Array, "*batch member action"]
    taken: Bool[Array, "*batch member action"]
    reward: Float[Array, "*batch 1"]
    running: Bool[Array, "*batch 1"]
    done: Bool[Array, "*batch 1"]
    counterfactuals: Float[Array, "*batch member action"] | None

    @property
    def choosing(self) -> Bool[Array, "*batch member"]:
        """Marks the members that had a choice."""
        return self.running & (self.obs.legal.sum(-1) > 1)

    def of_taken(self, values: Array) -> Float[Array, "*batch member"]:
        """Picks the taken action's value. A last axis of length 1 serves every action."""
        return values[..., 0] if values.shape[-1] == 1 else (values * self.taken).sum(-1)


class _TrainState(NamedTuple):
    """The actor's and critic's `weights`, and running sums of the targets' powers 0, 1 and 2."""

    weights: tuple[Any, Any]
    target_critic: Any
    opt_state: Any
    returns: Float[Array, "3"]


def train_team(
    task: TeamTask, actor: Actor, weights: Any, config: ActorCritic, key: PRNGKeyArray
) -> History:
    """Trains a team's policy by IPPO, MAPPO or COMA, in one compiled loop.

    Args:
        task: The team's environment.
        actor: Maps weights and features to every member's logits.
        weights: The actor's initial weights.
        config: The settings, whose `critic` selects the method.
        key: The randomness of training.

    Returns:
        The actor's weights at each snapshot, the last being final, and the critic's mean loss.
    """
    config.check()
    init_key, loop_key = jax.random.split(key)
    update_keys = jax.random.split(loop_key, config.updates)
    state, obs = jax.eval_shape(task.reset, key)
    outputs = obs.legal.shape[-1] if config.critic == "counterfactual" else 1
    network = QNetwork(1, outputs, config.hidden, output_scale=1.0)
    passes = config.epochs * config.minibatches
    decay = optax.cosine_decay_schedule(1.0, config.updates * passes)
    optimizer = optax.chain(optax.clip_by_global_norm(config.max_norm), optax.adam(decay))
    rates = config.learning_rate, config.critic_learning_rate

    def critic(weights: Any, critic_input: Array) -> Array:
        return jnp.asarray(network.apply(weights, critic_input))[..., 0, :]

    def loss(weights: Any, entropy: Array, steps: Rollouts, *targets: Array) -> tuple[Array, Array]:
        advantage, old_value, target = targets
        log_probs = log_policy(actor(weights[0], steps.obs.features), steps.obs.legal)
        log_ratio = steps.of_taken(log_probs - steps.log_probs)
        actor_loss = -log_ratio * advantage
        if config.clip is not None:
            actor_loss = clipped_loss(log_ratio, advantage, config.clip)
        actor_loss += entropy * (jnp.exp(log_probs) * log_probs).sum(-1)
        value = steps.of_taken(critic(weights[1], steps.critic_input))
        critic_loss = value_loss(value, old_value, target, config.clip, config.huber)
        critic_loss = masked_mean(critic_loss, steps.running)
        return masked_mean(actor_loss, steps.choosing) + critic_loss, critic_loss

    def update(index: Array, now: _TrainState) -> tuple[_TrainState, Array]:
        mean, std = _statistics(now.returns)

        def value(critic_input: Array) -> Array:
            return mean + std * critic(now.target_critic, critic_input)

        steps = play(task, partial(actor, now.weights[0]), value, config, update_keys[index])
        advantage, old_value, target = _targets(steps, value(steps.critic_input), config)
        powers = jnp.stack([masked_mean(target**power, steps.running) for power in range(3)])
        returns = STATISTICS_DECAY * now.returns + powers
        new_mean, new_std = _statistics(returns)
        batch = steps, advantage, (old_value - mean) / std, (target - new_mean) / new_std
        entropy = config.entropy * decay(index * passes)

        def descend(count: Array, carry: tuple[Any, Any, Array]) -> tuple[Any, Any, Array]:
            weights, opt_state, _ = carry
            part = jax.tree.map(partial(_minibatch, count, config.minibatches), batch)
            gradient, critic_loss = jax.grad(loss, has_aux=True)(weights, entropy, *part)
            change, opt_state = optimizer.update(gradient, opt_state)
            change = tuple(map(optax.tree.scale, rates, change))
            return optax.apply_updates(weights, change), opt_state, critic_loss

        weights, opt_state, critic_loss = jax.lax.fori_loop(
            0, passes, descend, (now.weights, now.opt_state, jnp.zeros(()))
        )
        target_critic = optax.incremental_update(weights[1], now.target_critic, config.averaging)
        return _TrainState(weights, target_critic, opt_state, returns), critic_loss

    critic_input = jax.eval_shape(partial(_critic_input, task, config), state, obs, obs.legal)
    both = weights, network.init(init_key, jnp.zeros(critic_input.shape))
    start = _TrainState(both, both[1], optimizer.init(both), jnp.zeros(3))
    run = partial(run_with_snapshots, updates=config.updates, every=config.snapshot_every)
    inputs = task, weights, config, key
    return History(*run(update, start, lambda now: now.weights[0], inputs=inputs))


def log_policy(logits: Array, legal: Array) -> Array:
    """Returns the log probability of each action, with illegal ones masked."""
    return jax.nn.log_softmax(jnp.where(legal, logits, ILLEGAL))


def play(
    task: TeamTask,
    logits: Callable[[Any], Array],
    value: Callable[[Array], Array],
    config: ActorCritic,
    key: PRNGKeyArray,
) -> Rollouts:
    """Plays one update's episodes. Only the exact critic uses `value`."""
    keys = jax.random.split(key, (task.horizon + 2, config.episodes))
    states, obs = jax.vmap(task.reset)(keys[0])
    uniforms = jax.random.uniform(keys[1, 0], (task.horizon, *obs.legal.shape[:-1], 1))

    def advance(now: tuple[Any, Observation, Array], noise: tuple[Array, Array]) -> Any:
        (state, obs, running), (key, uniforms) = now, noise
        log_probs = log_policy(logits(obs.features), obs.legal)
        cumulative = jnp.exp(log_probs).cumsum(-1)
        action = drawn(cumulative[:, :-1], uniforms[:, 0] * cumulative[:, -1])
        taken = action[:, None] == jnp.arange(log_probs.shape[-1])
        after, reached, outcome = task.step(state, action, key)
        done = ~running | outcome.terminated | outcome.truncated
        exact = None
        if config.critic == "exact":
            exact = exact_values(task, state, taken, key, lambda x: config.discount * value(x))
        inputs = _critic_input(task, config, state, obs, taken)
        reward = outcome.reward.sum(keepdims=True)
        steps = Rollouts(obs, inputs, log_probs, taken, reward, running[None], done[None], exact)
        return (after, reached, ~done), steps

    start = batched_like((task, key, states), (states, obs, jnp.ones(config.episodes, bool)))
    return jax.lax.scan(jax.vmap(advance), start, (keys[2:], uniforms))[1]


def exact_values(
    task: TeamTask,
    state: Any,
    taken: Bool[Array, "member action"],
    key: PRNGKeyArray,
    later: Callable[[Array], Float[Array, "1"]],
) -> Float[Array, "member action"]:
    """Returns the team's return for each action of each member, with all else unchanged.

    It is exact where the step ends the episode. Otherwise `later` values the state that follows.
    """
    members, actions = map(jnp.arange, taken.shape)

    def return_if(member: Int[Array, ""], action: Int[Array, ""]) -> Array:
        joint = jnp.where(members == member, action, taken.argmax(-1))
        after, observation, outcome = task.step(state, joint, key)
        rest = later(task.overview(after, observation)[member])[0]
        return outcome.reward.sum() + jnp.where(outcome.terminated | outcome.truncated, 0, rest)

    return jax.vmap(jax.vmap(return_if, (None, 0)), (0, None))(members, actions)


def _critic_input(
    task: TeamTask, config: ActorCritic, state: Any, observation: Observation, taken: Array
) -> Float[Array, "member feature"]:
    """Returns the critic's input."""
    if config.critic == "local":
        return observation.features
    overview = task.overview(state, observation)
    if config.critic != "counterfactual":
        return overview
    others = taken & ~jnp.eye(len(taken), dtype=bool)[..., None]
    return jnp.hstack([overview, others.reshape(len(taken), -1)])


def _targets(steps: Rollouts, values: Array, config: ActorCritic) -> tuple[Array, Array, Array]:
    """Returns the actor's advantages, and the critic's values with their targets."""
    value = steps.of_taken(values)
    advantage = generalised_advantage(
        steps.reward, value, steps.done, config.discount, config.trace
    )
    target = value + advantage
    if config.critic in ("counterfactual", "exact"):
        by_action = values if steps.counterfactuals is None else steps.counterfactuals
        advantage = steps.of_taken(counterfactual_advantage(by_action, jnp.exp(steps.log_probs)))
    if config.standardise != "never":
        axis = (0, 1) if config.standardise == "member" else None
        advantage = standardised(advantage, steps.choosing, axis)
    return advantage, value, target


def _statistics(returns: Float[Array, "3"]) -> tuple[Array, Array]:
    """Returns the running mean and deviation of the critic's targets."""
    mean, square = returns[1:] / jnp.maximum(returns[0], 1)
    return mean, jnp.sqrt(jnp.maximum(square - mean**2, 1e-4))


def _minibatch(count: Array, parts: int, values: Array) -> Array:
    """Returns minibatch number `count`. Episodes are independent, so they are not shuffled."""
    size = values.shape[1] // parts
    return jax.lax.dynamic_slice_in_dim(values, count % parts * size, size, 1)
