"""The best fixed panel of agents."""

from dataclasses import dataclass
from itertools import combinations
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxdeleg.env import EnvParams, Items, Metrics, Need, mean_utility
from jaxdeleg.judges import VoteJudge
from jaxdeleg.policies.panel import Panel
from jaxdeleg.policies.ranking import shortlist, solo_utility
from jaxdeleg.policies.routers.by_accuracy import vote_weight
from jaxdeleg.policies.shortlisted import OnShortlist

SCREENING_ITEMS = 8192
MAX_ITEMS = 50_000


@dataclass(frozen=True)
class BestSubset(OnShortlist):
    """Asks the same agents on every item, and lets the calibrated judge decide.

    A quick weighted vote screens all subsets of the shortlist. The best `per_size` of each size
    are then played with the judge on up to `MAX_ITEMS` train and validation items, and the best one
    is kept. A member without a row is replaced by the best agent outside the panel.
    """

    max_size: int = 6
    per_size: int = 2
    needs: ClassVar[tuple[Need, ...]] = ("answers",)

    def fit_shortlist(
        self, train: Items, validation: Items, params: EnvParams, key: PRNGKeyArray
    ) -> tuple[Panel, Metrics]:
        known = (train + validation).fold_samples(1)
        judge = VoteJudge.fit(known, key, max_asks=self.max_size, steps=500)
        alone = solo_utility(known, params)
        members = self._finalists(known, params)

        def panel(members: Bool[Array, " agent"]) -> Panel:
            return Panel(jnp.lexsort((-alone, ~members)), members.sum(), judge)

        def utility(members: Bool[Array, " agent"]) -> Array:
            return mean_utility(panel(members), known[:MAX_ITEMS], params, key)

        best = panel(members[jax.lax.map(utility, members).argmax()])
        return best, {"size": jnp.asarray(best.size)}

    def _finalists(self, items: Items, params: EnvParams) -> Bool[Array, "finalist agent"]:
        agents = shortlist(items, params, self.max_agents)
        sizes = range(1, min(self.max_size, len(agents)) + 1)
        chosen = [each for size in sizes for each in combinations(range(len(agents)), size)]
        subsets = np.array([np.isin(range(len(agents)), each) for each in chosen])
        utility = _vote_accuracy(items[:SCREENING_ITEMS].of_agents(agents), subsets)
        utility -= params.penalty((subsets * params.expected_cost[agents]).sum(-1))
        of_size = subsets.sum(-1) == np.array(sizes)[:, None]
        _, best = jax.lax.top_k(
            jnp.where(of_size, utility, -jnp.inf), min(self.per_size, len(chosen))
        )
        finalists = jnp.asarray(subsets)[best.ravel()]
        return jnp.zeros((best.size, items.num_agents), bool).at[:, agents].set(finalists)


def _vote_accuracy(
    items: Items, subsets: Bool[np.ndarray, "subset agent"]
) -> Float[Array, " subset"]:
    """Returns the accuracy of each subset's vote, weighted by accuracy."""
    weight = vote_weight(items.accuracy())
    answer, score = items.answer[..., 0].T, items.score[..., 0].T
    # Each agent's answer is an option, backed by all who gave the same one.
    backing = (answer[:, None] == answer) & (answer >= 0)

    def accuracy(members: Array) -> Array:
        support = (backing * (members * weight)[:, None, None]).sum(0)
        winners = (support == support.max(0)) & (support > 0)
        return ((winners * score).sum(0) / jnp.maximum(winners.sum(0), 1)).mean()

    return jax.lax.map(accuracy, jnp.asarray(subsets))
