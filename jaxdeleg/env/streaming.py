"""Plays items in order with a policy that learns as it goes."""

from typing import Any, Protocol, Self, runtime_checkable

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxdeleg.env.play import rollout
from jaxdeleg.env.protocols import Policy
from jaxdeleg.env.types import EnvParams, Episode
from jaxdeleg.tables.arrays import Items


class Feedback(struct.PyTreeNode):
    """What an online policy is told of a past item: means over paid cells, and 0 elsewhere.

    Attributes:
        labelled: Whether the item was audited. If not, all scores are 0.
        memo: What the policy's `begin` returned for that item.
    """

    asked: Bool[Array, " agent"]
    score: Float[Array, " agent"]
    cost: Float[Array, " agent"]
    latency: Float[Array, " agent"]
    labelled: Bool[Array, ""]
    features: Float[Array, " feature"] | None
    memo: Any

    @property
    def graded(self) -> Bool[Array, " agent"]:
        """The agents whose score is known."""
        return self.asked & self.labelled


@runtime_checkable
class OnlinePolicy(Policy, Protocol):
    """A policy that changes between items."""

    def begin(self, key: PRNGKeyArray) -> tuple[Self, Any]:
        """Returns the policy for the next item, and a memo that comes back with its feedback."""

    def learn(self, feedback: Feedback) -> Self:
        """Returns the policy after one item's feedback."""


def stream(
    policy: OnlinePolicy,
    items: Items,
    params: EnvParams,
    key: PRNGKeyArray,
    *,
    delay: Int[ArrayLike, "#item"] = 0,
    audited: Bool[ArrayLike, "#item"] = True,
    budget: Float[ArrayLike, ""] | None = None,
) -> tuple[Any, Episode]:
    """Plays each item through `rollout`, and hands out feedback as it falls due.

    Args:
        delay: Item `s` is heard of before item `t` if `s + delay[s] < t`.
        audited: The items whose label is ever revealed.
        budget: For all items together. An agent is legal while its expected cost fits the rest.

    Returns:
        The policy after all feedback due by the end, and the episodes.
    """
    count = len(items)
    due = jnp.arange(count) + delay
    queue, audited = jnp.argsort(due), jnp.broadcast_to(audited, (count,))

    def feedback(index: Array, paid: Array, memo: Any) -> Feedback:
        item = items[index]
        latency = jnp.zeros_like(item.cost) if item.latency is None else item.latency
        score, cost, latency = (
            (each * paid).sum(-1) / paid.sum(-1).clip(1)
            for each in (item.score * audited[index], item.cost, latency)
        )
        return Feedback(paid.any(-1), score, cost, latency, audited[index], item.features, memo)

    def play(carry: tuple[Any, ...], now: Array) -> tuple[tuple[Any, ...], Episode]:
        policy, heard, log, spent = carry
        begin_key, play_key = jax.random.split(jax.random.fold_in(key, now))
        policy, memo = policy.begin(begin_key)
        terms = params
        if budget is not None:
            most = jnp.inf if params.budget is None else params.budget
            terms = params.replace(budget=jnp.minimum(budget - spent, most))
        episode = rollout(policy, items[now], terms, play_key)
        log = jax.tree.map(
            lambda all_, new: all_.at[now].set(new), log, (episode.paid_at >= 0, memo)
        )

        def hear(carry: tuple[Any, Array]) -> tuple[Any, Array]:
            index = queue[carry[1]]
            entry = jax.tree.map(lambda each: each[index], log)
            return carry[0].learn(feedback(index, *entry)), carry[1] + 1

        policy, heard = jax.lax.while_loop(
            lambda carry: (carry[1] < count) & (due[queue[carry[1]]] <= now), hear, (policy, heard)
        )
        return (policy, heard, log, spent + episode.cost), episode

    policy, memo = jax.tree.map(jnp.asarray, policy.begin(key))
    entry = items.available[0], memo
    log = jax.tree.map(lambda each: jnp.zeros((count, *each.shape), each.dtype), entry)
    start = policy, jnp.array(0), log, jnp.zeros((), items.cost.dtype)
    (policy, *_), episodes = jax.lax.scan(play, start, jnp.arange(count))
    return policy, episodes
