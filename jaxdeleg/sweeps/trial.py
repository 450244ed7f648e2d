"""One seed of a sweep: fit a learner at every cost weight, and play it on held-out items."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdeleg.env import EnvParams, Episode, Items, Learner, Metrics, Policy, evaluate, stream
from jaxdeleg.errors import InputError
from jaxdeleg.tables.splits import Split


class Outcomes(struct.PyTreeNode):
    """What a policy did on the items of one part, which are in the split's order.

    Attributes:
        probability: The policy's own chance that its verdict is right.
        latency: None if the table has none.
        asks_by_agent: The mean number of calls to each agent.
    """

    score: Float[Array, "*seed weight item"]
    cost: Float[Array, "*seed weight item"]
    probability: Float[Array, "*seed weight item"]
    latency: Float[Array, "*seed weight item"] | None
    asks_by_agent: Float[Array, "*seed weight agent"]


class Trial(struct.PyTreeNode):
    """A learner's results. Each leaf of `policy` and `metrics` has the axes `[*seed, weight]`.

    Attributes:
        online: Whether the policy learned from the labels of held-out items as it went.
    """

    policy: Any
    metrics: Metrics
    validation: Outcomes
    test: Outcomes
    cost_scale: Float[Array, "*seed"]
    online: bool = struct.field(pytree_node=False, default=False)


def trial(
    learner: Learner,
    items: Items,
    cost_weights: Float[Array, " weight"],
    split: Split,
    seed: Int[Array, ""],
) -> Trial:
    """Runs one seed. The learner is never handed a test item."""
    fit_key, play_key = jax.random.split(jax.random.key(seed))
    train = items[split.train]
    params = EnvParams.of(train)
    policies, metrics = fit_weights(
        learner, train, items[split.validation], params, cost_weights, fit_key
    )
    if not isinstance(metrics, Mapping):
        raise InputError("fit must return a policy and a dict of metrics, which may be empty")
    held_out = items[jnp.concatenate([split.validation, split.test])]
    parts = slice(len(split.validation)), slice(len(split.validation), None)

    def play(each: tuple[Policy, Array]) -> tuple[Outcomes, ...]:
        policy, cost_weight = each
        terms = params.replace(cost_weight=cost_weight)
        if is_online(learner):
            streams = (_stream(learner, policy, held_out[part], terms, play_key) for part in parts)
            episodes = jax.tree.map(lambda *each: jnp.concatenate(each), *streams)
        else:
            episodes = evaluate(policy, held_out, terms, play_key)
        return tuple(
            Outcomes(
                score=episodes.score[part],
                cost=episodes.cost[part],
                probability=episodes.verdict.probability[part],
                latency=None if items.latency is None else episodes.latency[part],
                asks_by_agent=(episodes.paid_at[part] >= 0).sum(-1).mean(0),
            )
            for part in parts
        )

    validation, test = jax.lax.map(play, (policies, cost_weights))
    return Trial(
        policies, metrics, validation, test, jnp.asarray(params.cost_scale), is_online(learner)
    )


def is_online(learner: object) -> bool:
    """Returns whether a learner's policy goes on learning from held-out items as it plays them."""
    return getattr(learner, "online", False)


def _stream(learner: Any, policy: Any, items: Items, params: EnvParams, key: Array) -> Episode:
    rate = getattr(getattr(policy, "policy", policy), "budget", None)
    budget = None if rate is None else rate * len(items)
    return stream(policy, items, params, key, delay=getattr(learner, "delay", 0), budget=budget)[1]


def fit_weights(
    learner: Learner,
    train: Items,
    validation: Items,
    params: EnvParams,
    cost_weights: Float[Array, " weight"],
    key: PRNGKeyArray,
) -> tuple[Policy, Metrics]:
    """Fits one policy for each cost weight, through the learner's own `fit_weights` if it has one.

    Otherwise `vmap` does it, and then what does not depend on the weight is still done only once.
    """
    if hasattr(learner, "fit_weights"):
        return learner.fit_weights(train, validation, params, cost_weights, key)

    def fit(cost_weight: Array) -> tuple[Policy, Metrics]:
        return learner.fit(train, validation, params.replace(cost_weight=cost_weight), key)

    return jax.vmap(fit)(cost_weights)
