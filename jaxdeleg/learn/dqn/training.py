"""DQN's work from a fitted judge on: Q-learning, trying the candidates, and settling on one."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdeleg.env import EnvParams, Items, Metrics
from jaxdeleg.learn.dqn.critic import NO_OPENING, QPolicy, knot_shares
from jaxdeleg.learn.dqn.recipe import Recipe
from jaxdeleg.learn.dqn.selection import (
    Candidates,
    Tally,
    best_openings,
    best_single_tally,
    choose,
    try_candidates,
)
from jaxdeleg.learn.rl.qlearning import History, train
from jaxdeleg.numerics.draws import quick_keys
from jaxdeleg.policies import Shortlisted
from jaxdeleg.policies.judged_pool import JudgedPool
from jaxdeleg.policies.panel import SoloRecord
from jaxdeleg.tables.padding import padded_size

TIE = 1e-5
LARGE_TABLE, EFFORT_IF_LARGE = padded_size(20_000), 4
"""On more items the judge is so exact that the network's errors cost most, so it trains longer."""
MOST_EFFORT, ITEMS_PER_EFFORT = 4, 3000
"""Less is known of the gains in a user's own reward, so they get more and wider rounds, and more
items for selection. That grows with the table, as long training learns a small one by heart."""
GRAPH_WORK, LEAST_LOOKAHEAD, USUAL_NODES = 64, 3, 12
"""A graph's shortlist is long, as it holds ancestors, and judging takes time by its length. So the
actions tried from a state, times the number of all actions, are kept to about `GRAPH_WORK`. Past
the usual number of nodes, selection plays fewer items in proportion."""


class Trained(NamedTuple):
    """A network after Q-learning, and what its candidate policies earned on known items.

    Attributes:
        policy: With no cost weight, opening or cap chosen yet.
        candidates: None if nothing is to be chosen.
        single: What best-single earned at each knot on the same items, if it is a fallback.
    """

    policy: QPolicy
    history: History
    candidates: Candidates | None
    single: Tally | None


class Prepared(NamedTuple):
    """All of DQN's work that no cost weight has a part in."""

    pool: JudgedPool
    record: SoloRecord | None
    trained: Trained | None


class RawFeatures(struct.PyTreeNode):
    """Takes the place of a pool's projection where a user's `observation` reads the features."""

    def __call__(self, features: Array) -> Array:
        return features


def train_network(
    learner: Recipe,
    prepared: Prepared,
    known: Items,
    params: EnvParams,
    knots: Float[Array, " knot"],
    key: PRNGKeyArray,
) -> Trained:
    """Runs Q-learning at the knots, and plays the network's candidate policies."""
    pool, record = prepared.pool, prepared.record
    items, whole = (part.fold_samples(learner.max_samples) for part in (pool.narrow(known), known))
    learner = _sized_for(learner, items, params)
    accuracy = None if record is None else record.accuracy[pool.agents]
    task = learner.task(
        items, params.of_agents(pool.agents), knots, pool.judge, accuracy, whole.features
    )
    critic, method, policy_type = learner.algorithm(task.critic)
    task = task.replace(critic=critic)

    init_key, train_key = quick_keys(key, (4,))[2:]  # The first two are the judge's.
    inputs = jax.eval_shape(task.start, 0)[1].features.vector
    init = getattr(critic.network, "init_at_once", critic.network.init)
    start = init(init_key, jnp.zeros(inputs.shape, inputs.dtype))
    history = train(task, method, start, learner.loop, train_key)
    policy = policy_type(critic, history.final, knots[0], NO_OPENING, task.max_asks)
    if record is None or not (learner.openings or learner.fallback):
        return Trained(policy, history, None, None)

    # The lowest usual knot has the longest episodes, and is served by the next one's choice.
    played = knots[1:] if learner.serves_any_weight else knots
    alone = record.utility(params.replace(cost_weight=task.cost_factor * played[:, None]))
    opening = best_openings(task, policy, played, alone[:, pool.agents], learner.openings)
    count = jnp.minimum(items.count, learner.selection_items)
    candidates = try_candidates(task, policy, opening, learner.most_asks(items), count)
    single = None
    if learner.fallback and params.reward is None:
        single = best_single_tally(record, whole[: learner.selection_items], params, played)
    return Trained(policy, history, candidates, single)


def settle(
    learner: Recipe, prepared: Prepared, trained: Trained, params: EnvParams
) -> tuple[Shortlisted, Metrics]:
    """Settles the opening, the cap and the fallback for one cost weight."""
    pool, record, history = prepared.pool, prepared.record, trained.history
    policy = trained.policy.replace(cost_weight=params.cost_weight)
    needs_backup = record is not None and (
        trained.single is not None or len(pool.agents) < len(record.accuracy)
    )
    backup = record.best_single(params) if record is not None and needs_backup else None
    as_trained = Shortlisted(
        policy, pool.agents, backup, False, learner.max_samples, pool.projection
    )

    metrics: dict[str, Any] = {"updates": history.updates, "loss": history.loss}
    use_backup: Any = False
    if trained.candidates is not None:
        best = choose(trained.candidates, params, tune_cap=learner.openings > 0)
        if learner.openings:
            metrics["max_asks"] = jnp.minimum(best.max_asks, policy.max_asks)
            policy = policy.replace(opening=best.opening, max_asks=metrics["max_asks"])
        if trained.single is not None:
            near = knot_shares(trained.candidates.knots, params.cost_weight) > 0
            use_backup = (near & (trained.single.utility(params) > best.utility + TIE)).any()
        if learner.fallback:
            metrics["fallback"] = jnp.asarray(use_backup)
    settled = as_trained.replace(policy=policy, use_backup=use_backup)
    return settled, metrics | _learning_curve(as_trained, settled, history)


def _sized_for(learner: Recipe, items: Items, params: EnvParams) -> Recipe:
    """Returns the learner with the amount of work that suits the table and the reward."""
    loop, played = learner.loop, learner.selection_items
    length = EFFORT_IF_LARGE if learner.gains and len(items) > LARGE_TABLE else 1
    if items.schema.graph is not None:
        affordable = max(GRAPH_WORK // (items.num_agents + 1), LEAST_LOOKAHEAD)
        loop = loop.replace(lookahead=min(loop.lookahead, affordable))
        played = -(-played * USUAL_NODES // max(items.num_agents, USUAL_NODES))
    if learner.gains and params.reward is not None:
        width = min(max(len(items) // ITEMS_PER_EFFORT, 1), MOST_EFFORT)
        length, played = max(width, 2), played * width
        loop = loop.replace(
            environments=loop.environments * width,
            batch=loop.batch * min(width, 2),
            capacity=loop.capacity * length * width,
        )
    loop = loop.replace(updates=loop.updates * length, snapshot_every=loop.snapshot_every * length)
    return learner.replace(loop=loop, selection_items=played)


def _learning_curve(
    as_trained: Shortlisted, settled: Shortlisted, history: History
) -> dict[str, Any]:
    """Follows each snapshot as it is, but for the last, which is the settled policy."""
    steps, weights = history.from_start()
    is_last = jnp.arange(len(steps)) == len(steps) - 1
    policies = jax.tree.map(
        lambda early, last: last if early is last else jnp.where(is_last, last, early),
        as_trained,
        settled,
    )
    policies = policies.replace(policy=policies.policy.replace(weights=weights))
    return {"curve_steps": steps, "curve_policies": policies}
