"""Cascade routing: plan over sets of agents, and ask the cheapest member of the best set."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxdeleg.env import Action, EnvParams, Items, Memoryless, Metrics, Need, Verdict, View
from jaxdeleg.env.play import map_items
from jaxdeleg.judges import Evidence, VoteJudge
from jaxdeleg.numerics.enumeration import subset_members
from jaxdeleg.numerics.solving import matmul
from jaxdeleg.policies.shortlisted import OnShortlist
from jaxdeleg.policies.tuning import best_setting, grid


def set_values(
    quality: Float[Array, "agent draw"], price: Float[Array, " agent"]
) -> Float[Array, " subset"]:
    """Returns each set's expected best quality less its price, by bit mask; -inf if empty."""
    best = jnp.full_like(quality[:1], -jnp.inf)
    for own in quality:
        best = jnp.concatenate([best, jnp.maximum(best, own)])
    return best.mean(1) - (subset_members(len(price)) * price).sum(1)


def next_agent(
    quality: Float[Array, "agent draw"], price: Array, asked: Bool[Array, " agent"], legal: Array
) -> Int[Array, ""]:
    """Returns the cheapest unasked member of the best set that holds those asked, or -1."""
    members = jnp.asarray(subset_members(len(price)))
    possible = ((members >= asked) & (members <= (asked | legal))).all(1)
    new = members[jnp.where(possible, set_values(quality, price), -jnp.inf).argmax()] & ~asked
    return jnp.where(new.any(), jnp.where(new, price, jnp.inf).argmin(), -1)


def judged_quality(judge: VoteJudge, evidence: Evidence) -> Float[Array, " agent"]:
    """Returns the judge's probability of each agent's answer."""
    belief = judge(evidence)
    return (belief.probability[:, None] * belief.votes).sum(0)


class CascadeRoutingPolicy(Memoryless, struct.PyTreeNode):
    """Models the agents' qualities as jointly normal, and conditions on those already judged.

    Attributes:
        draws: Fixed samples from the prior over the qualities.
    """

    draws: Float[Array, "agent draw"]
    covariance: Float[Array, "agent agent"]
    price: Float[Array, " agent"]
    judge: VoteJudge

    def choose(self, view: View) -> Action:
        asked = view.asked[:, 0]
        quality, covariance = self.draws, self.covariance
        for agent, judged in enumerate(judged_quality(self.judge, view)):
            slope = asked[agent] * covariance[:, agent, None] / covariance[agent, agent]
            quality += slope * (judged - quality[agent])
            covariance -= slope * covariance[agent]
        return Action.one(next_agent(quality.clip(0, 1), self.price, asked, view.legal), view)

    def decide(self, view: View) -> Verdict:
        return self.judge(view).verdict


@dataclass(frozen=True)
class CascadeRouting(OnShortlist):
    """Cascade routing, with the calibrated judge as the estimator of quality.

    From Dekoninck, Baader and Vechev, "A Unified Approach to Routing and Cascading for LLMs".

    Attributes:
        factors: The factors on prices to choose among, by utility on validation items.
        draws: The number of Monte Carlo samples of the agents' qualities.
    """

    factors: tuple[float, ...] = (1.0, 3.0, 10.0)
    draws: int = 32
    max_agents: int = 6
    enumerates: ClassVar[bool] = True
    needs: ClassVar[tuple[Need, ...]] = ("answers", "dense")

    def fit_shortlist(
        self, train: Items, validation: Items, params: EnvParams, key: PRNGKeyArray
    ) -> tuple[CascadeRoutingPolicy, Metrics]:
        judge_key, draw_key = jax.random.split(key)
        train = train.fold_samples(1)
        judge = VoteJudge.fit(train, judge_key, max_asks=train.num_agents, steps=500)
        items = train[:5000]
        quality = map_items(lambda item, _: judged_quality(judge, Evidence.complete(item)), items)
        mean = items.agent_means(quality[..., None])
        spread = jnp.where(items.available[..., 0], quality - mean, 0)
        covariance = matmul(spread.T, spread) / len(spread) + 1e-4 * jnp.eye(len(mean))
        noise = jax.random.normal(draw_key, (len(mean), self.draws // 2))
        noise = matmul(jnp.linalg.cholesky(covariance), jnp.hstack([noise, -noise]))

        def build(factor: Array) -> CascadeRoutingPolicy:
            price = factor * params.penalty(params.expected_cost)
            return CascadeRoutingPolicy(mean[:, None] + noise, covariance, price, judge)

        tried = validation[:1000].first_samples(1)
        return best_setting(build, grid(self.factors), tried, params, key), {}
