"""A policy's expected utility on one item: exact, or a Monte Carlo estimate."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdeleg.env.core import legal_agents, reset, score_verdict, step
from jaxdeleg.env.histories import histories
from jaxdeleg.env.play import rollout
from jaxdeleg.env.protocols import Policy
from jaxdeleg.env.soft import SoftPolicy
from jaxdeleg.env.types import Action, EnvParams, State
from jaxdeleg.judges import Verdict
from jaxdeleg.tables.arrays import Items


class Trajectory(NamedTuple):
    """A sampled sequence of asks. Each possible stop is weighted by its probability.

    Attributes:
        ending: At each state, the probability of ending there times the utility of doing so.
        continuing: The probability of asking another agent.
        ratio: The likelihood ratio `p / stop_gradient(p)` of the next draw. It equals 1, and its
            gradient is the score function.
    """

    ending: Float[Array, "*draw state"]
    continuing: Float[Array, "*draw state"]
    ratio: Float[Array, "*draw state"]


def state_space(policy: SoftPolicy, item: Items) -> tuple[int, int, int, bool]:
    """Returns the arguments of `histories`. Free-form codes depend on the order of asks."""
    cells = item.num_agents * item.num_samples
    depth = cells if policy.max_asks is None else min(policy.max_asks, cells)
    return item.num_agents, item.num_samples, depth, item.schema.free_form


def exact_utility(policy: Policy, item: Items, params: EnvParams) -> Float[Array, ""]:
    """Returns the expected utility by backward induction over every state."""
    if not isinstance(policy, SoftPolicy):
        return _play(policy, item, params, jax.random.key(0))[0]
    graph = histories(*state_space(policy, item))
    assess = jax.vmap(lambda asks: _logits_and_ending(policy, _replay(item, asks, params), params))
    logits, ending = assess(graph.asks)
    ask_probs = jax.nn.softmax(logits)[:, : item.num_agents]
    stop = sum(map(len, graph.children))
    value = ending[stop:]
    for child in reversed(graph.children):
        level = slice(stop - len(child), stop)
        value, stop = ending[level] + (ask_probs[level] * value[child]).sum(-1), level.start
    return value[0]


def draw_path(
    policy: Policy,
    item: Items,
    cell_ratio: Float[Array, "agent sample"],
    params: EnvParams,
    key: PRNGKeyArray,
) -> Trajectory:
    """Samples one path. A drawn answer's likelihood ratio counts only once it is paid for."""
    if not isinstance(policy, SoftPolicy):
        utility, paid = _play(policy, item, params, key)
        ratio = jnp.where(paid, cell_ratio, 1).prod()
        return Trajectory(jnp.stack([0, utility]), jnp.array([1.0, 0.0]), jnp.stack([ratio, 1]))
    agents, _, depth, _ = state_space(policy, item)

    def advance(state: State, noise: Float[Array, " agent"]) -> tuple[State, Trajectory]:
        logits, ending = _logits_and_ending(policy, state, params)
        log_probs = jax.nn.log_softmax(logits[:agents])
        agent = jnp.argmax(log_probs + noise)
        after = _ask(state, agent, params)
        ratio = jnp.exp(log_probs[agent] - stop_gradient(log_probs[agent]))
        ratio *= 1 + jnp.where(after.view.asked & ~state.view.asked, cell_ratio - 1, 0).sum()
        return after, Trajectory(ending, jax.nn.softmax(logits)[:agents].sum(), ratio)

    noise = jax.random.gumbel(key, (depth + 1, agents))
    return jax.lax.scan(advance, reset(item, params), noise)[1]


def estimate_utility(paths: Trajectory) -> Float[Array, ""]:
    """Returns a score-function estimate from an item's paths, unbiased in value and gradient.

    Each draw is credited with the utility that follows it. The other paths give its baseline.
    """
    reached = jnp.cumprod(paths.continuing * paths.ratio, axis=1)
    terms = paths.ending.at[:, 1:].multiply(reached[:, :-1])
    later = jnp.cumsum(terms[:, ::-1], axis=1)[:, ::-1] - terms
    baseline = (later.sum(0) - later) / (reached.sum(0) - reached + 1e-3)
    return (terms + (1 - paths.ratio) * stop_gradient(reached * baseline)).sum(1).mean()


def _logits_and_ending(policy: SoftPolicy, state: State, params: EnvParams) -> tuple[Array, Array]:
    """Returns a state's action logits, and the probability of stopping times its utility."""
    view, agents = state.view, state.item.num_agents
    # A truncated episode has nothing left to ask, and earns nothing more.
    view = view.replace(legal=view.legal & ~state.truncated)
    belief = policy.judge(view)
    logits = policy.action_logits(view, belief)
    verdict_logits, verdicts = policy.verdicts(view, belief)
    scores = jax.vmap(score_verdict, (None, 0))(state, verdicts)
    score = (jax.nn.softmax(verdict_logits) * scores).sum()
    abstention = score if params.abstain_reward is None else params.abstain_reward
    rewards = jnp.where(state.truncated, 0, jnp.array([score, abstention])[: len(logits) - agents])
    return logits, (jax.nn.softmax(logits)[agents:] * (rewards - params.penalty(view.spent))).sum()


def _ask(state: State, agent: Int[Array, ""], params: EnvParams) -> State:
    return step(state, Action.one(agent, state.view), Verdict.none(), params)[0]


def _replay(item: Items, asks: Int[Array, " depth"], params: EnvParams) -> State:
    """Returns the state after some asks. A budget may allow them in another order only."""
    unlimited = params.replace(budget=None)

    def advance(state: State, agent: Array) -> tuple[State, None]:
        return _ask(state, agent, unlimited), None

    # The padding stops the episode, which changes nothing but the flag.
    state, _ = jax.lax.scan(advance, reset(item, unlimited), asks)
    legal = legal_agents(item, state.view.asked, state.view.spent, params)
    return state.replace(view=state.view.replace(legal=legal))


def _play(policy: Policy, item: Items, params: EnvParams, key: PRNGKeyArray) -> tuple[Array, Array]:
    """Returns an episode's utility and its paid cells. Its choices are constants to `grad`."""
    episode = rollout(*stop_gradient((policy, item, params)), key)
    paid = episode.paid_at >= 0
    abstention = 0 if params.abstain_reward is None else params.abstain_reward
    reward = jnp.where(episode.abstained, abstention, episode.score)
    return reward - params.penalty(jnp.where(paid, item.cost, 0).sum()), paid
