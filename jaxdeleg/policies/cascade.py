"""A FrugalGPT-style cascade: ask agents in turn until one is confident enough."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxdeleg.env import EnvParams, Items, Metrics, Need, Verdict, View
from jaxdeleg.env.protocols import StagedLearner
from jaxdeleg.judges import ANY_AGENT, SoloJudge
from jaxdeleg.policies.shortlisted import OnShortlist
from jaxdeleg.policies.stop_loops.stopping import StopLoop
from jaxdeleg.tables.arrays import Schema
from jaxdeleg.tables.table import NO_ANSWER

STAGES = 3
MAX_ITEMS = 50_000
ByCascade = Float[Array, "first low second high third"]
"""Three agents in order, with the threshold of the first (low) and of the second (high)."""


class CascadePolicy(StopLoop, struct.PyTreeNode):
    """Asks agents in `order` until one's confidence reaches its threshold, and takes its word.

    An agent that cannot be asked is skipped, and an empty answer counts as no confidence. The last
    word was only tested after the stages before it, so if one was skipped, or the cascade ends
    without a confident reply, it takes the reply that is likeliest to be right.

    Attributes:
        order: Every agent. Those past the last stage only stand in for absent ones, the best first.
        threshold: By place in the order.
        accuracy: By place in the order, on the training items that end there.
        judge: Gives each reply's chance off the fitted path. Without one, that is the place's
            accuracy or, below its threshold, at most the agent's own confidence.
    """

    order: Int[Array, " agent"]
    threshold: Float[Array, " agent"]
    accuracy: Float[Array, " agent"]
    schema: Schema
    judge: SoloJudge | None = None
    stages, draws = np.inf, 1

    def settled(self, view: View) -> Bool[Array, ""]:
        confidence = _confidence(view.answer, view.confidence, self.schema)[self.order]
        return (view.asked[self.order, 0] & (confidence >= self.threshold)).any()

    def decide(self, view: View) -> Verdict:
        asked = view.asked[self.order, 0]
        confidence = _confidence(view.answer, view.confidence, self.schema)[self.order]
        replied, passes = asked & (confidence >= 0), confidence >= self.threshold
        if self.judge is None:
            chance = jnp.where(passes, self.accuracy, jnp.minimum(self.accuracy, confidence))
            merit = chance
        else:
            chance = self.judge(view).probability[self.order]
            # The judge takes each reply alone, and so overrates a weak agent on an item found hard.
            # To overrule a stronger agent, it must lead by as much as it usually trails.
            merit = chance + jax.nn.sigmoid(self.judge.log_odds)[self.order]
        last = jnp.argmax(asked * jnp.arange(1, len(asked) + 1))
        as_fitted = (asked.sum() == last + 1) & replied[last] & passes[last]
        place = jnp.where(as_fitted, last, jnp.where(replied, merit, -1).argmax())
        chance = jnp.where(as_fitted, self.accuracy, chance)[place] * replied[place]
        agent = self.order[place]
        return Verdict(view.answer[agent, 0], chance, jnp.where(replied[place], agent, ANY_AGENT))


@dataclass(frozen=True)
class Cascade(OnShortlist, StagedLearner):
    """Tries every order of up to three shortlisted agents with every pair of thresholds.

    The thresholds are quantiles of each agent's confidence. The best cascade on the train and
    validation items is kept. Cached confidences stand in for the trained scorer of FrugalGPT
    (Chen, Zaharia and Zou 2023).

    Attributes:
        thresholds: How many quantiles to try for each agent.
    """

    max_agents: int = 6
    thresholds: int = 32
    enumerates: ClassVar[bool] = True
    needs: ClassVar[tuple[Need, ...]] = ("confidence",)

    def fit_shortlist(
        self, train: Items, validation: Items, params: EnvParams, key: PRNGKeyArray
    ) -> tuple[CascadePolicy, Metrics]:
        items = (train + validation).fold_samples(1)[:MAX_ITEMS]
        assert items.confidence is not None
        present, score = items.available[..., 0].T, items.score[..., 0].T
        confidence = _confidence(items.answer, items.confidence, items.schema).T
        levels = jnp.linspace(0, 1, self.thresholds, endpoint=False)[1:]
        quantiles = jnp.nanquantile(jnp.where(present, confidence, jnp.nan), levels, axis=1).T
        # The first threshold is always reached, so shorter cascades are among those tried.
        thresholds = jnp.pad(jnp.nan_to_num(quantiles), ((0, 0), (1, 0)), constant_values=-jnp.inf)
        # Thresholds rise, so an answer passes the first so many of them.
        passed = present * (confidence[:, None] >= thresholds[..., None]).sum(1)

        total_score, total_cost = _totals(score, items.cost[..., 0].T, passed, self.thresholds)
        utility = total_score - params.penalty(total_cost)
        utility = jnp.where(_distinct_stages(*thresholds.shape), utility, -jnp.inf)
        first, low, second, high, third = jnp.unravel_index(utility.argmax(), utility.shape)

        agent = jnp.arange(items.num_agents)
        stage = jnp.select([agent == first, agent == second, agent == third], [0, 1, 2], STAGES)
        level = jnp.select([agent == first, agent == second], [low, high], 0)
        order = jnp.lexsort((-items.accuracy(), stage))
        passes = (passed > level[:, None])[order]
        ends = passes & (jnp.cumsum(passes, 0) == 1)
        accuracy = ((ends * score[order]).sum(1) + items.mean(score[order].T)) / (ends.sum(1) + 1)
        threshold = thresholds[agent, level][order]
        return CascadePolicy(order, threshold, accuracy, items.schema, SoloJudge.fit(items)), {}


def exit_chances(
    confidence: Float[Array, "*item stage"], threshold: Array, temperature: float
) -> Float[Array, "*item stage"]:
    """Returns where a cascade with sigmoid gates ends; the last stage has no threshold.

    Expected accuracy and cost under these chances are differentiable in the thresholds.

    Args:
        confidence: The confidence of each stage's answer.
        threshold: One for each stage but the last.
        temperature: The width of each gate, in units of confidence.

    Returns:
        The probability that an item ends at each stage.
    """
    gate = jax.nn.sigmoid((confidence[..., :-1] - threshold) / temperature)
    always = jnp.ones_like(confidence[..., :1])
    reached = jnp.concatenate([always, jnp.cumprod(1 - gate, -1)], -1)
    return reached * jnp.concatenate([gate, always], -1)


def _confidence(answer: Array, confidence: Array, schema: Schema) -> Array:
    """Returns the confidence of each first sample, or -1 for an empty answer."""
    return jnp.where(schema.has_answers & (answer[..., 0] == NO_ANSWER), -1, confidence[..., 0])


def _totals(
    score: Float[Array, "agent item"],
    cost: Float[Array, "agent item"],
    passed: Int[Array, "agent item"],
    thresholds: int,
) -> tuple[ByCascade, ByCascade]:
    """Returns the summed score and cost of every cascade, in time linear in the items.

    For each pair of agents, the items go into a histogram by how many thresholds each agent
    passes. Its running sums are the totals of the items that get past both.
    """
    agents, bins = len(passed), thresholds + 1
    values = jnp.concatenate([score, cost]).T

    def histogram(bin_of_item: Int[Array, " item"]) -> Array:
        return jax.ops.segment_sum(values, bin_of_item, bins * bins)

    pairs = (passed[:, None] * bins + passed).reshape(agents * agents, -1)
    counts = jax.vmap(histogram)(pairs).reshape(agents, agents, bins, bins, 2, agents)
    up_to = jnp.tri(bins, dtype=values.dtype)
    beyond = jnp.einsum("lp,hq,abpqvc->valbhc", up_to, up_to, counts, precision="highest")

    # The last bin of a stage takes in all items, as if no threshold were ever passed.
    at_first, at_second = (jnp.eye(agents)[:, None, None, None], jnp.eye(agents)[:, None])
    first, second = ((beyond * own).sum(-1, keepdims=True) for own in (at_first, at_second))
    everything = first[:, :, -1:, :1, -1:]
    reach_second, reach_third = second[:, :, :-1, :, -1:], beyond[:, :, :-1, :, :-1]
    handed_on = first[0, :, :-1, :1, -1:] + second[0, :, :-1, :, :-1]
    total_score, total_cost = everything + reach_second + reach_third
    return total_score - handed_on, total_cost


def _distinct_stages(agents: int, thresholds: int) -> Bool[Array, "first low second high third"]:
    """Marks the cascades in which no stage that can be reached repeats an agent."""
    first, low, second, high, third = jnp.ix_(*map(jnp.arange, [agents, thresholds] * 2 + [agents]))
    rest = (high == 0) | ((third != first) & (third != second))
    return (low == 0) | ((second != first) & rest)
