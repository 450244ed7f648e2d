"""Exact dynamic programming over agreement patterns."""

from dataclasses import dataclass
from itertools import product
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxdeleg.env import (
    Action,
    EnvParams,
    Items,
    Memoryless,
    Metrics,
    Need,
    Verdict,
    View,
)
from jaxdeleg.env.protocols import StagedLearner
from jaxdeleg.judges import ANY_AGENT
from jaxdeleg.judges.lineage import checks_as_answers, handed_on
from jaxdeleg.numerics.xla import batched_like
from jaxdeleg.policies.panel import SoloRecord
from jaxdeleg.policies.patterns import Patterns, patterns
from jaxdeleg.policies.ranking import within_budget
from jaxdeleg.policies.shortlisted import OnAnyTerms, Shortlisted
from jaxdeleg.tables.table import NO_ANSWER
from jaxdeleg.tables.wiring import Wiring

MAX_ITEMS = 100_000


class PlannerPolicy(Memoryless, struct.PyTreeNode):
    """Looks up what to do by who has been asked and who agrees with whom.

    Attributes:
        gain: What asking each agent is worth over stopping, in each state.
        trusted: The agent whose answer to take in each state.
        probability: How often that answer is right.
        wiring: The graph, if there is one. A check then agrees with the reply that it read if its
            verdict reaches its `pass_mark`, and is otherwise silent.
    """

    gain: Float[Array, "state agent"]
    trusted: Int[Array, " state"]
    probability: Float[Array, " state"]
    max_depth: int = struct.field(pytree_node=False)
    wiring: Wiring | None = None
    pass_mark: Float[Array, " agent"] | None = None

    def choose(self, view: View) -> Action:
        gain = jnp.where(view.legal, self.gain[self._state(view)], -jnp.inf)
        return Action.one(jnp.where(gain.max() > 0, gain.argmax(), -1), view)

    def decide(self, view: View) -> Verdict:
        state = self._state(view)
        answer = _said(view, self.wiring, self.pass_mark)[self.trusted[state]]
        return Verdict(answer, self.probability[state], jnp.array(ANY_AGENT))

    def _state(self, view: View) -> Int[Array, ""]:
        states = patterns(len(view.legal), self.max_depth)
        return states.state(
            states.subset(view.asked[:, 0]), _said(view, self.wiring, self.pass_mark)
        )


def _said(
    cells: View | Items, wiring: Wiring | None, pass_mark: Array | None
) -> Int[Array, "*item agent"]:
    """Returns the first answers, as `PlannerPolicy` compares them."""
    if wiring is None or pass_mark is None or cells.confidence is None:
        return cells.answer[..., 0]
    rejects = ~wiring.votes & (cells.confidence[..., 0] < pass_mark)
    return jnp.where(rejects, NO_ANSWER, handed_on(cells.answer, wiring)[..., 0])


@dataclass(frozen=True)
class Planner(OnAnyTerms, StagedLearner):
    """Solves the ask-or-stop problem exactly on the training items' agreement patterns.

    It sees neither classes nor confidences. Counts in deep states are small, so two things are
    chosen on validation: the depth, and how many standard errors a change of answer must gain
    before the plan counts on it.

    In a graph it asks an agent only once its parents are paid, so its plans hold at most
    `max_depth` calls. Best-single takes over where that is better on validation.
    """

    max_depth: int = 4
    cautions: tuple[float, ...] = (0.0, 1.0)
    enumerates: ClassVar[bool] = True
    needs: ClassVar[tuple[Need, ...]] = ("answers", "dense")
    honours_reads: ClassVar[bool] = True

    def fit_usual(
        self, train: Items, validation: Items, params: EnvParams, key: PRNGKeyArray
    ) -> tuple[Shortlisted, Metrics]:
        policy, metrics = super().fit_usual(train, validation, params, key)
        if train.schema.graph is None:
            return policy, metrics
        backup = SoloRecord.of(train + validation).best_single(params)
        single = SoloRecord.of(validation).utility(params)[backup.order[0]]
        return policy.replace(backup=backup, use_backup=single > metrics["utility"]), metrics

    def fit_shortlist(
        self, train: Items, validation: Items, params: EnvParams, key: PRNGKeyArray
    ) -> tuple[PlannerPolicy, Metrics]:
        max_depth = min(self.max_depth, train.num_agents)
        states = patterns(train.num_agents, max_depth)
        train, wiring, pass_mark = train.fold_samples(1)[:MAX_ITEMS], train.wiring, None
        if wiring is not None and train.confidence is not None:
            pass_mark, said = train.agent_means(train.confidence), checks_as_answers(train)
            train = train.replace(
                answer=_said(train, wiring, pass_mark)[..., None], score=said.score
            )
        counts = _Counts.of(states, train, params)
        validation = validation.first_samples(1)[: MAX_ITEMS // 2]

        def plan(setting: Array) -> PlannerPolicy:
            gain = _solve(states, counts, params, wiring, *setting)
            return PlannerPolicy(
                gain, counts.trusted, counts.probability, max_depth, wiring, pass_mark
            )

        # Simpler settings come first, and so win ties.
        settings = jnp.array(list(product(range(1, max_depth + 1), self.cautions[::-1])), float)
        plans = jax.lax.map(plan, settings)

        utilities = jax.lax.map(lambda plan: _utility(plan, validation, params), plans)
        best = utilities.argmax()
        policy = jax.tree.map(lambda leaf: leaf[best], plans)
        metrics = {"depth": settings[best, 0]}
        return policy, metrics if wiring is None else metrics | {"utility": utilities.max()}


def _utility(plan: PlannerPolicy, items: Items, params: EnvParams) -> Float[Array, ""]:
    """Returns a plan's mean utility. It needs no environment, which would be dear to compile.

    A plan asks one agent at a time, whose parents are paid, and keeps to the limits by itself.
    """
    states, agents = patterns(items.num_agents, plan.max_depth), jnp.arange(items.num_agents)
    said = _said(items, plan.wiring, plan.pass_mark).T

    def state_of(asked: Bool[Array, "item agent"]) -> Int[Array, " item"]:
        return jax.vmap(states.state, (0, 1))(jax.vmap(states.subset)(asked), said)

    def ask(_: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        asked, state = carry
        gain = jnp.where(items.available[..., 0] & ~asked, plan.gain[state], -jnp.inf)
        asked |= (agents == gain.argmax(-1, keepdims=True)) & (gain > 0)
        return asked, state_of(asked)

    start = jnp.zeros(said.T.shape, bool), jnp.zeros(len(items), jnp.int32)
    asked, state = jax.lax.fori_loop(0, plan.max_depth, ask, batched_like(plan, start))
    taken = asked & (agents == plan.trusted[state][:, None])
    worth = (taken * checks_as_answers(items).score[..., 0]).sum(-1)
    if params.abstain_reward is not None:
        unsure = plan.probability[state] < params.abstain_reward
        worth = jnp.where(unsure, params.abstain_reward, worth)
    return items.mean(worth - params.penalty((asked * items.cost[..., 0]).sum(-1)))


class _Counts(struct.PyTreeNode):
    """What the training items say of each state.

    Attributes:
        items: How many have rows for all the state's members and show its pattern.
        improvement: What the state's answer, or abstaining, gains on them over the decision of the
            state without the member in each place.
        cost: What the member in each place cost on them. It is counted only in a graph, where a
            call's cost depends on what it has read.
    """

    items: Float[Array, " state"]
    trusted: Int[Array, " state"]
    probability: Float[Array, " state"]
    improvement: Float[Array, "state place"]
    cost: Float[Array, "state place"] | None

    @classmethod
    def of(cls, states: Patterns, train: Items, params: EnvParams) -> "_Counts":
        answer, score = train.answer[..., 0].T, train.score[..., 0].T
        available = train.available[..., 0].T
        real = True if train.real is None else train.real
        size, places = states.members.shape
        summed = [score] if train.schema.graph is None else [score, train.cost[..., 0].T]

        def count(totals: Array, subset: Array) -> tuple[Array, None]:
            members = jnp.asarray(states.subsets)[subset]
            present = (available[members] | (members < 0)[:, None]).all(0) & real
            rows = [cells[member] for cells in summed for member in members]
            values = jnp.stack([present, *(present * row for row in rows)], -1)
            return totals.at[states.state(subset, answer)].add(values), None

        start = jnp.zeros((size, 1 + places * len(summed)), score.dtype)
        totals, _ = jax.lax.scan(count, start, jnp.arange(len(states.subsets)))
        items, voted = totals[:, 0], states.digits > 0
        hits, cost = totals[:, 1 : 1 + places] * voted, totals[:, 1 + places :]

        # One more item, split by a vote weighted by accuracy, decides where counts cannot.
        weight = train.accuracy()[states.members] * voted + 1e-6
        agree = states.digits[:, :, None] == states.digits[:, None]
        prior = (agree * weight[:, None]).sum(-1) / (weight.sum(-1, keepdims=True) + 0.5)
        merit = jnp.where(voted, hits + prior, -1)
        best = merit.argmax(-1)
        trusted = jnp.asarray(states.members)[jnp.arange(size), best]
        kept = (states.members[:, None] == trusted[states.parents][..., None]) * hits[:, None]
        new, old = hits[jnp.arange(size), best], kept.sum(-1)
        probability = jnp.maximum(merit.max(-1), 0) / (items + 1)
        if params.abstain_reward is not None:
            unsure, unanswered = probability < params.abstain_reward, items * params.abstain_reward
            new = jnp.where(unsure, unanswered, new)
            old = jnp.where(unsure[states.parents], unanswered[:, None], old)
        return cls(items, trusted, probability, new[:, None] - old, cost if cost.size else None)


def _solve(
    states: Patterns,
    counts: _Counts,
    params: EnvParams,
    wiring: Wiring | None,
    depth: Array,
    caution: Array,
) -> Float[Array, "state agent"]:
    """Returns the gain of each ask over stopping, by backward induction."""
    size, places = states.members.shape
    agents, price = len(params.expected_cost), params.penalty(params.expected_cost)
    child, place = (states.members >= 0).nonzero()
    edge = states.parents[child, place] * agents + states.members[child, place]

    def by_ask(values: Float[Array, " edge"]) -> Float[Array, "state agent"]:
        return jax.ops.segment_sum(values, edge, size * agents).reshape(size, -1)

    items, improvement = counts.items[child], counts.improvement[child, place]
    noise = caution * 0.5 * jnp.sqrt(items) * (states.parents[child, place] > 0)
    improvement = jnp.where(improvement > 0, jnp.maximum(improvement - noise, 0), improvement)
    seen = by_ask(items)
    allowed = (seen > 0) & _within_limits(states, params, wiring, depth)
    if counts.cost is not None:
        price = params.penalty(by_ask(counts.cost[child, place]) / jnp.maximum(seen, 1))

    def back_up(_: int, gain: Array) -> Array:
        later = jnp.maximum(gain.max(-1), 0)
        mean = by_ask(improvement + items * later[child]) / jnp.maximum(seen, 1)
        return jnp.where(allowed, mean - price, -1)

    return jax.lax.fori_loop(0, places, back_up, jnp.zeros_like(seen))


def _within_limits(
    states: Patterns, params: EnvParams, wiring: Wiring | None, depth: Array
) -> Bool[Array, "state #agent"]:
    """Marks the asks that keep to the depth and the terms, of agents whose parents are paid."""
    paid = (states.members[..., None] == np.arange(len(params.expected_cost))).any(1)
    if params.max_steps is not None:  # Stopping takes a step too.
        depth = jnp.minimum(depth, params.max_steps - 1)
    allowed = paid.sum(-1, keepdims=True) < depth
    if params.budget is not None:
        spent = (paid * params.expected_cost).sum(-1, keepdims=True)
        allowed &= within_budget(spent + params.expected_cost, params)
    return allowed if wiring is None else allowed & ~(wiring.parents & ~paid[:, None]).any(-1)
