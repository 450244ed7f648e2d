"""Whose advice to buy for a person, and when to pass it on, from a table of cached answers."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from scipy.special import ndtri

from jaxdeleg.checks import check_count, check_number
from jaxdeleg.env import EnvParams, Items, Parts, Record
from jaxdeleg.judges import Evidence
from jaxdeleg.judges.confidence import ConfidenceScale
from jaxdeleg.tables.arrays import PRIOR_ITEMS
from jaxdeleg.tables.table import NO_ANSWER

MAX_LEVELS = 16


class AdviceRule(struct.PyTreeNode):
    """The advice policy for each level of the person's confidence, from the lowest up.

    Attributes:
        worth: The expected gain of buying each agent's answer, less its price. The best one that
            has a row is bought, if it is above 0.
        speak: Whether to pass on an answer. A signal is the adviser's level of confidence, plus the
            number of levels if half of the person's samples or more give that answer.
    """

    worth: Float[Array, "level agent"]
    speak: Bool[Array, "level agent signal"]


class _Observations(struct.PyTreeNode):
    """What the rule observes of each item. It never depends on a label or a score.

    Attributes:
        differs: Whether the agent gave an answer that the person might not give.
    """

    level: Int[Array, " item"]
    signal: Int[Array, "item agent"]
    offered: Bool[Array, "item agent"]
    differs: Bool[Array, "item agent"]


class AdvisedPerson(struct.PyTreeNode):
    """Simulates buying one agent's answer as advice for a person, whom another agent plays.

    The rule sees the person's draft and confidence before it buys, and the adviser's before it
    speaks. The person takes advice with the chance `adherence`, and else answers as they would
    have. Figures are exact expectations over that choice and the person's samples.

    Attributes:
        person: The index of the person in `table.agents`. Their answers cost nothing here.
        adherence: The chance that the person takes the advice.
        advice_cost: What it costs to interrupt the person, in accuracy.
        assumed: The adherence that the rule is planned for, if not the true one.
        levels: The number of bins for each agent's confidence.
    """

    person: int = struct.field(pytree_node=False)
    adherence: float = 0.7
    advice_cost: float = 0.0
    assumed: float | None = None
    levels: int = struct.field(pytree_node=False, default=4)

    needs = ("dense",)

    def check(self) -> None:
        check_count("person", self.person, 0)
        check_count("levels", self.levels, most=MAX_LEVELS)
        check_number("adherence", self.adherence, 0, 1)
        check_number("advice_cost", self.advice_cost, 0)
        if self.assumed is not None:
            check_number("assumed", self.assumed, 0, 1)

    def run_on(self, parts: Parts, key: PRNGKeyArray) -> Record:
        known, test = parts.train + parts.validation, parts.test
        check_count("person", self.person, 0, test.num_agents - 1)
        scale = ConfidenceScale.fit(known.first_samples(1))
        rule = self._fit(self._observe(known, scale), self._gains(known), parts.params)

        seen, agents = self._observe(test, scale), jnp.arange(test.num_agents)
        worth = jnp.where(seen.offered, rule.worth[seen.level], 0)
        bought = (agents == worth.argmax(1, keepdims=True)) & (worth > 0)
        spoken = bought & seen.differs & rule.speak[seen.level[:, None], agents, seen.signal]
        lift = self.adherence * (spoken * self._gains(test)).sum(1)
        cost, advised = (bought * test.cost[..., 0]).sum(1), 1.0 * spoken.any(1)
        gain = lift - parts.params.penalty(cost) - self.advice_cost * advised
        alone = test.mean_score()[:, self.person]
        figures = {"accuracy": alone + lift, "cost": cost, "utility": alone + gain, "gain": gain}
        return Record(figures | {"asks": 1.0 * bought.any(1), "advice_rate": advised}, {}, rule)

    def _gains(self, items: Items) -> Float[Array, "item agent"]:
        """Returns what the person would gain by taking each agent's first answer."""
        return items.score[..., 0] - items.mean_score()[:, self.person, None]

    def _observe(self, items: Items, scale: ConfidenceScale | None) -> _Observations:
        first = items.first_samples(1)
        offered = first.available[..., 0] & (jnp.arange(items.num_agents) != self.person)
        level = jnp.zeros(offered.shape, int)
        if scale is not None:
            assert first.confidence is not None
            evidence = Evidence(first.available, first.answer, first.confidence)
            edges = ndtri(np.arange(1, self.levels) / self.levels)
            level = (jax.vmap(scale)(evidence)[:, 1] > edges).sum(-1)
        drafts = items.answer[:, self.person, None]
        said = first.answer != NO_ANSWER
        matches = (said & (drafts == first.answer)).sum(-1)
        samples = jnp.maximum(items.available[:, self.person].sum(-1, keepdims=True), 1)
        differs = offered & (matches < samples) & (said[..., 0] | (not items.schema.has_answers))
        signal = level + self.levels * (2 * matches >= samples)
        return _Observations(level[:, self.person], signal, offered, differs)

    def _fit(
        self, seen: _Observations, gains: Float[Array, "item agent"], params: EnvParams
    ) -> AdviceRule:
        """Plans by backward induction from each signal's mean gain, which is shrunk towards 0."""
        agents = jnp.arange(gains.shape[1])
        added = jnp.stack([seen.offered, seen.differs, seen.differs * gains], -1)
        empty = jnp.zeros((self.levels, len(agents), 2 * self.levels, 3))
        sums = empty.at[seen.level[:, None], agents, seen.signal].add(added)
        offered, counts, totals = jnp.moveaxis(sums, -1, 0)
        mean_gain = totals / (counts + PRIOR_ITEMS)
        assumed = self.adherence if self.assumed is None else self.assumed
        net_gain = jnp.maximum(assumed * mean_gain - self.advice_cost, 0)
        expected = (counts * net_gain).sum(-1) / jnp.maximum(offered.sum(-1), 1)
        return AdviceRule(expected - params.penalty(params.expected_cost), net_gain > 0)
