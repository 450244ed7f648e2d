"""The best fixed panel of agents."""

from dataclasses import dataclass
from itertools import combinations
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxdeleg import env
from jaxdeleg.env import EnvParams, Items, Metrics, Need
from jaxdeleg.env.batches import map_items
from jaxdeleg.env.core import score_verdict
from jaxdeleg.env.grounding import grounded
from jaxdeleg.env.protocols import StagedLearner
from jaxdeleg.numerics.solving import matmul
from jaxdeleg.policies.judged_pool import JudgedPool, PoolStage, known_items
from jaxdeleg.policies.panel import Panel, SoloRecord
from jaxdeleg.policies.ranking import WEIGHT_LADDER, shortlist, shortlist_size, solo_utility
from jaxdeleg.policies.routers.by_accuracy import vote_weight
from jaxdeleg.policies.shortlisted import Shortlisted

SCREENING_ITEMS = 8192
MAX_ITEMS = 50_000
FINALISTS_PER_PLACE = 3
"""The finalists serve all cost weights, so there are this many for each of `per_size`."""


class Finalists(NamedTuple):
    """The panels that passed the screening, and how each did with the judge."""

    pool: JudgedPool
    backup: SoloRecord | None
    order: Array
    size: Array
    score: Float[Array, " finalist"]
    cost: Float[Array, " finalist"]


@dataclass(frozen=True)
class BestSubset(StagedLearner):
    """Asks the same agents on every item, and lets the calibrated judge decide.

    A quick weighted vote screens all subsets of the shortlist. Those that come closest to the best
    of their size, at any cost weight, are played with the judge on up to `MAX_ITEMS` train and
    validation items. A member without a row is replaced by the best agent outside the panel.

    Attributes:
        max_size: The most agents on a panel.
        per_size: Three times this many finalists are played for each size.
        max_agents: With more agents than this on a typical item, a shortlist is used.
    """

    max_size: int = 6
    per_size: int = 2
    max_agents: int = 10
    needs: ClassVar[tuple[Need, ...]] = ("answers",)

    def shared_stage(self, items: Items) -> PoolStage:
        size = shortlist_size(items.schema, self.max_agents)
        return PoolStage.of(items, size, max_asks=self.max_size)

    def prepare(
        self,
        shared: JudgedPool,
        train: Items,
        validation: Items,
        params: EnvParams,
        key: PRNGKeyArray,
    ) -> Finalists:
        known = known_items(train, validation)
        backup = SoloRecord.of(known) if len(shared.agents) < known.num_agents else None
        items = shared.narrow(known).fold_samples(1)[:MAX_ITEMS]
        params = params.of_agents(shared.agents).replace(cost_weight=np.median(WEIGHT_LADDER))
        members = self._screen(items, params)
        by_merit = jnp.argsort(-solo_utility(items, params))
        if items.schema.sparsity > 1:
            # Screening knows no stand-ins, so it overlooks the best agent that has a row.
            members = jnp.vstack([jnp.arange(items.num_agents) == by_merit[0], members])
        order = by_merit[jnp.argsort(~members[:, by_merit], stable=True)]

        def play(panel: tuple[Array, Array]) -> Array:
            policy = Panel(*panel, shared.judge)
            return items.mean(map_items(lambda item, _: _outcome(policy, item, params), items))

        size = members.sum(-1)
        return Finalists(shared, backup, order, size, *jax.lax.map(play, (order, size)).T)

    def fit_shared(
        self,
        shared: Finalists,
        train: Items,
        validation: Items,
        params: EnvParams,
        key: PRNGKeyArray,
    ) -> tuple[Panel | Shortlisted, Metrics]:
        best = (shared.score - params.penalty(shared.cost)).argmax()
        panel = Panel(shared.order[best], shared.size[best], shared.pool.judge)
        metrics = {"size": shared.size[best]}
        if shared.backup is None:  # All agents are on the list, and ask-all's program can play.
            return panel, metrics
        return Shortlisted(panel, shared.pool.agents, shared.backup.best_single(params)), metrics

    def _screen(self, items: Items, params: EnvParams) -> Bool[Array, "finalist agent"]:
        """Returns the members of the panels that are worth playing with the judge."""
        agents = shortlist(items, params, self.max_agents)
        sizes = range(1, min(self.max_size, len(agents)) + 1)
        chosen = [panel for size in sizes for panel in combinations(range(len(agents)), size)]
        subsets = np.array([np.isin(range(len(agents)), panel) for panel in chosen])
        members = (subsets[..., None] & (agents[:, None] == jnp.arange(items.num_agents))).any(1)
        places = FINALISTS_PER_PLACE * self.per_size * len(sizes)
        if len(subsets) <= places:
            return members
        ladder = params.replace(cost_weight=jnp.array(WEIGHT_LADDER)[:, None])
        utility = _vote_accuracy(items[:SCREENING_ITEMS].of_agents(agents), subsets)
        utility -= ladder.penalty((subsets * params.expected_cost[agents]).sum(-1))
        same_size = subsets.sum(-1) == np.array(sizes)[:, None]
        best_of_size = jnp.where(same_size, utility[:, None], -jnp.inf).max(-1)
        closeness = (utility - best_of_size[:, subsets.sum(-1) - 1]).max(0)
        # In the order of `subsets`, so that of equal panels the smallest wins.
        return members[jnp.sort(jax.lax.top_k(closeness, places)[1])]


def _outcome(panel: Panel, item: Items, params: EnvParams) -> Float[Array, " 2"]:
    """Returns a panel's score and cost on an item. It asks only once, so no loop is needed."""
    state = env.reset(item, params)
    state, _, _ = env.step(state, panel.choose(state.view), env.Verdict.none(), params)
    verdict = grounded(panel.decide(state.view), state.view, item.schema)
    return jnp.stack([score_verdict(state, verdict), state.view.spent])


def _vote_accuracy(
    items: Items, subsets: Bool[np.ndarray, "subset agent"]
) -> Float[Array, " subset"]:
    """Returns the accuracy of each subset's vote, weighted by accuracy."""
    weight = vote_weight(items.accuracy())
    answer, score = items.answer[..., 0].T, items.score[..., 0].T
    # Each agent's answer is an option, backed by all who gave the same one.
    backing = ((answer[:, None] == answer) & (answer >= 0)).reshape(len(answer), -1) * 1.0

    def accuracy(members: Array) -> Array:
        support = matmul(members * weight, backing).reshape(answer.shape)
        winners = (support == support.max(0)) & (support > 0)
        return items.mean((winners * score).sum(0) / jnp.maximum(winners.sum(0), 1))

    return jax.lax.map(accuracy, jnp.asarray(subsets))
