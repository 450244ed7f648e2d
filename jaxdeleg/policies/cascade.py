"""A FrugalGPT-style cascade: ask agents in turn until one is confident enough."""

from dataclasses import dataclass
from functools import partial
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
    validation items is kept. Cached confidences stand in for FrugalGPT's trained scorer.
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
        stops = present[:, None] & (confidence[:, None] >= thresholds[..., None])

        utility = _totals(score, stops, pay_all=False)
        utility -= params.penalty(_totals(items.cost[..., 0].T, stops, pay_all=True))
        utility = jnp.where(_distinct_stages(*stops.shape[:2]), utility, -jnp.inf)
        first, low, second, high, third = jnp.unravel_index(utility.argmax(), utility.shape)

        agent = jnp.arange(items.num_agents)
        stage = jnp.select([agent == first, agent == second, agent == third], [0, 1, 2], STAGES)
        level = jnp.select([agent == first, agent == second], [low, high], 0)
        order = jnp.lexsort((-items.accuracy(), stage))
        passes = stops[agent, level][order]
        ends = passes & (jnp.cumsum(passes, 0) == 1)
        accuracy = ((ends * score[order]).sum(1) + items.mean(score[order].T)) / (ends.sum(1) + 1)
        threshold = thresholds[agent, level][order]
        return CascadePolicy(order, threshold, accuracy, items.schema, SoloJudge.fit(items)), {}


def exit_chances(
    confidence: Float[Array, "*item stage"], threshold: Array, temperature: float
) -> Float[Array, "*item stage"]:
    """Returns where a cascade with sigmoid gates ends; the last stage has no threshold.

    Expected accuracy and cost under these chances are differentiable in the thresholds.
    """
    gate = jax.nn.sigmoid((confidence[..., :-1] - threshold) / temperature)
    always = jnp.ones_like(confidence[..., :1])
    reached = jnp.concatenate([always, jnp.cumprod(1 - gate, -1)], -1)
    return reached * jnp.concatenate([gate, always], -1)


def _confidence(answer: Array, confidence: Array, schema: Schema) -> Array:
    """Returns the confidence of each first sample, or -1 for an empty answer."""
    return jnp.where(schema.has_answers & (answer[..., 0] == NO_ANSWER), -1, confidence[..., 0])


def _totals(
    value: Float[Array, "agent item"], stops: Array, *, pay_all: bool
) -> Float[Array, "first low second high third"]:
    """Sums a value over the items, for every cascade at once.

    The value counts at every stage reached if `pay_all`, and otherwise only at the last.
    """
    einsum = partial(jnp.einsum, precision="highest")
    goes_on = (~stops).astype(value.dtype)
    counted = value[:, None] * (jnp.ones_like(goes_on) if pay_all else stops)
    second = einsum("ali,bhi->albh", goes_on, counted)
    third = jax.lax.map(lambda last: einsum("ali,bhi->albh", goes_on, goes_on * last), value)
    return (counted.sum(-1)[:, :, None, None] + second)[..., None] + jnp.moveaxis(third, 0, -1)


def _distinct_stages(agents: int, thresholds: int) -> np.ndarray:
    """Marks the cascades in which no stage that can be reached repeats an agent."""
    first, low, second, high, third = np.ix_(*map(range, [agents, thresholds] * 2 + [agents]))
    rest = (high == 0) | ((third != first) & (third != second))
    return (low == 0) | ((second != first) & rest)
