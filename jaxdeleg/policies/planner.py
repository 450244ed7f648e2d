"""Exact dynamic programming over agreement patterns."""

from dataclasses import dataclass
from itertools import product
from typing import ClassVar

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdeleg.env import (
    Action,
    EnvParams,
    Items,
    Memoryless,
    Metrics,
    Need,
    Verdict,
    View,
    mean_utility,
)
from jaxdeleg.env.protocols import StagedLearner
from jaxdeleg.judges import ANY_AGENT
from jaxdeleg.policies.patterns import Patterns, patterns
from jaxdeleg.policies.shortlisted import OnShortlist

MAX_ITEMS = 100_000


class PlannerPolicy(Memoryless, struct.PyTreeNode):
    """Looks up what to do by who has been asked and who agrees with whom.

    Attributes:
        gain: What asking each agent is worth over stopping, in each state.
        trusted: The agent whose answer to take in each state.
        probability: How often that answer is right.
    """

    gain: Float[Array, "state agent"]
    trusted: Int[Array, " state"]
    probability: Float[Array, " state"]
    max_depth: int = struct.field(pytree_node=False)

    def choose(self, view: View) -> Action:
        gain = jnp.where(view.legal, self.gain[self._state(view)], -jnp.inf)
        return Action.one(jnp.where(gain.max() > 0, gain.argmax(), -1), view)

    def decide(self, view: View) -> Verdict:
        state = self._state(view)
        answer = view.answer[self.trusted[state], 0]
        return Verdict(answer, self.probability[state], jnp.array(ANY_AGENT))

    def _state(self, view: View) -> Int[Array, ""]:
        states = patterns(len(view.legal), self.max_depth)
        return states.state(states.subset(view.asked[:, 0]), view.answer[:, 0])


@dataclass(frozen=True)
class Planner(OnShortlist, StagedLearner):
    """Solves the ask-or-stop problem exactly on the training items' agreement patterns.

    It sees neither classes nor confidences. Counts in deep states are small, so two things are
    chosen on validation: the depth, and how many standard errors a change of answer must gain
    before the plan counts on it.
    """

    max_depth: int = 4
    cautions: tuple[float, ...] = (0.0, 1.0)
    enumerates: ClassVar[bool] = True
    needs: ClassVar[tuple[Need, ...]] = ("answers", "dense")

    def fit_shortlist(
        self, train: Items, validation: Items, params: EnvParams, key: PRNGKeyArray
    ) -> tuple[PlannerPolicy, Metrics]:
        max_depth = min(self.max_depth, train.num_agents)
        states = patterns(train.num_agents, max_depth)
        counts = _Counts.of(states, train.fold_samples(1)[:MAX_ITEMS])
        validation = validation.first_samples(1)[: MAX_ITEMS // 2]

        def plan(setting: Array) -> PlannerPolicy:
            gain = _solve(states, counts, params.penalty(params.expected_cost), *setting)
            return PlannerPolicy(gain, counts.trusted, counts.probability, max_depth)

        # Simpler settings come first, and so win ties.
        settings = jnp.array(list(product(range(1, max_depth + 1), self.cautions[::-1])), float)
        plans = jax.lax.map(plan, settings)

        def utility(policy: PlannerPolicy) -> Array:
            return mean_utility(policy, validation, params, key)

        best = jax.lax.map(utility, plans).argmax()
        policy = jax.tree.map(lambda leaf: leaf[best], plans)
        return policy, {"depth": settings[best, 0]}


class _Counts(struct.PyTreeNode):
    """What the training items say of each state.

    Attributes:
        items: How many have rows for all the state's members and show its pattern.
        improvement: The score that the state's answer gains on them over that of the state
            without the member in each place.
    """

    items: Float[Array, " state"]
    trusted: Int[Array, " state"]
    probability: Float[Array, " state"]
    improvement: Float[Array, "state place"]

    @classmethod
    def of(cls, states: Patterns, train: Items) -> "_Counts":
        answer, score = train.answer[..., 0].T, train.score[..., 0].T
        available = train.available[..., 0].T
        real = True if train.real is None else train.real
        size, places = states.members.shape

        def count(totals: Array, subset: Array) -> tuple[Array, None]:
            members = jnp.asarray(states.subsets)[subset]
            present = (available[members] | (members < 0)[:, None]).all(0) & real
            values = jnp.vstack([present, present * score[members]]).T
            return totals.at[states.state(subset, answer)].add(values), None

        start = jnp.zeros((size, 1 + places), score.dtype)
        totals, _ = jax.lax.scan(count, start, jnp.arange(len(states.subsets)))
        items, voted = totals[:, 0], states.digits > 0
        hits = totals[:, 1:] * voted

        # One more item, split by a vote weighted by accuracy, decides where counts cannot.
        weight = train.accuracy()[states.members] * voted + 1e-6
        agree = states.digits[:, :, None] == states.digits[:, None]
        prior = (agree * weight[:, None]).sum(-1) / (weight.sum(-1, keepdims=True) + 0.5)
        merit = jnp.where(voted, hits + prior, -1)
        best = merit.argmax(-1)
        trusted = jnp.asarray(states.members)[jnp.arange(size), best]
        kept = (states.members[:, None] == trusted[states.parents][..., None]) * hits[:, None]
        improvement = hits[jnp.arange(size), best][:, None] - kept.sum(-1)
        return cls(items, trusted, jnp.maximum(merit.max(-1), 0) / (items + 1), improvement)


def _solve(
    states: Patterns, counts: _Counts, price: Float[Array, " agent"], depth: Array, caution: Array
) -> Float[Array, "state agent"]:
    """Returns the gain of each ask over stopping, by backward induction."""
    size, places = states.members.shape
    child, place = (states.members >= 0).nonzero()
    edge = states.parents[child, place] * len(price) + states.members[child, place]

    def by_ask(values: Float[Array, " edge"]) -> Float[Array, "state agent"]:
        return jax.ops.segment_sum(values, edge, size * len(price)).reshape(size, -1)

    items, improvement = counts.items[child], counts.improvement[child, place]
    noise = caution * 0.5 * jnp.sqrt(items) * (states.parents[child, place] > 0)
    improvement = jnp.where(improvement > 0, jnp.maximum(improvement - noise, 0), improvement)
    seen = by_ask(items)
    allowed = (seen > 0) & ((states.members >= 0).sum(-1) < depth)[:, None]

    def back_up(_: int, gain: Array) -> Array:
        later = jnp.maximum(gain.max(-1), 0)
        mean = by_ask(improvement + items * later[child]) / jnp.maximum(seen, 1)
        return jnp.where(allowed, mean - price, -1)

    return jax.lax.fori_loop(0, places, back_up, jnp.zeros_like(seen))
