"""EvoRoute-style routing: Thompson sampling over what happened on similar items."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxdeleg.env import EnvParams, Feedback, Items, Need, View
from jaxdeleg.judges import SoloJudge
from jaxdeleg.policies.online.selectors import Online, OnlineRouter
from jaxdeleg.policies.projection import Projection, components, einsum
from jaxdeleg.policies.routers.routing import Ranking

LEAST_VARIANCE = (0.05, 0.0, 0.0)
SIGNS = (1, -1, -1)


def dominated(means: Float[Array, "agent 3"], rivals: Array) -> Bool[Array, " agent"]:
    """Marks the agents that a rival matches in success, cost and delay, and beats in one."""
    lead = (means - means[:, None]) * jnp.array(SIGNS)
    rounding = 1e-5 * jnp.abs(means).max(0)
    return (rivals & (lead >= -rounding).all(-1) & (lead > rounding).any(-1)).any(-1)


class EvoRoutePolicy(OnlineRouter, struct.PyTreeNode):
    """Keeps the latest records of (features, agent, success, cost, delay).

    Attributes:
        agents: A one-hot row for each record; zeros for an empty one.
        worth: Of success, cost and delay.
        dice: A row of uniform draws for each metric and one for exploring, anew for each item.
    """

    features: Float[Array, "record feature"]
    agents: Float[Array, "record agent"]
    metrics: Float[Array, "record 3"]
    written: Int[Array, ""]
    worth: Float[Array, " 3"]
    similarity: Float[ArrayLike, ""]
    exploration: Float[ArrayLike, ""]
    dice: Float[Array, "2 agent 4"]
    solo: SoloJudge

    def begin(self, key: PRNGKeyArray) -> tuple[Self, Any]:
        return self.replace(dice=jax.random.uniform(key, self.dice.shape, minval=1e-6)), None

    def rank(self, view: View) -> Ranking:
        similar = einsum("rf,f->r", self.features, _unit(view.features)) >= self.similarity
        records = similar[:, None] * self.agents
        count = records.sum(0)[:, None]
        mean, square = (
            einsum("ra,rm->am", records, self.metrics**p) / count.clip(1) for p in (1, 2)
        )
        variance = jnp.maximum(square - mean**2, jnp.array(LEAST_VARIANCE))
        # A normal mean under an inverse-gamma variance is Student's t: Bailey's polar draw.
        (radius, angle), freedom = self.dice[..., :3], count.clip(1)
        t = jnp.cos(2 * jnp.pi * angle) * jnp.sqrt(freedom * (radius ** (-2 / freedom) - 1))
        utility = ((mean + t * jnp.sqrt(variance / freedom)) * self.worth).sum(-1)
        tried, lottery = count[:, 0] >= 2, self.dice[0, :, 3]
        merit = jnp.where(tried, jnp.tanh(utility) - 2 * dominated(mean, tried), 2 + lottery)
        return Ranking(jnp.where(self.dice[1, 0, 3] < self.exploration, lottery, merit), 1)

    def learn(self, feedback: Feedback) -> Self:
        row = self.written % len(self.agents)
        metrics = jnp.stack([feedback.score, feedback.cost, feedback.latency]).sum(1)
        return self.replace(
            features=self.features.at[row].set(_unit(feedback.features)),
            agents=self.agents.at[row].set(feedback.graded),
            metrics=self.metrics.at[row].set(metrics),
            written=self.written + feedback.graded.any(),
        )


@dataclass(frozen=True)
class EvoRoute(Online):
    """Retrieves records by the cosine of the features' leading components.

    Attributes:
        similarity: The least cosine. Components are centred, so it is far below the paper's 0.85.
    """

    similarity: float = 0.2
    exploration: float = 0.02
    latency_weight: float = 0.0
    records: int = 1024
    width: int = 16
    needs: ClassVar[tuple[Need, ...]] = ("features",)

    def project(self, train: Items) -> tuple[Projection, Items]:
        return components(train, self.width)

    def start(self, train: Items, params: EnvParams, solo: SoloJudge) -> EvoRoutePolicy:
        assert train.features is not None
        return EvoRoutePolicy(
            features=jnp.zeros((self.records, train.features.shape[1])),
            agents=jnp.zeros((self.records, train.num_agents)),
            metrics=jnp.zeros((self.records, 3)),
            written=jnp.array(0),
            worth=jnp.array([1, -params.penalty(jnp.ones(())), -self.latency_weight]),
            similarity=self.similarity,
            exploration=self.exploration,
            dice=jnp.ones((2, train.num_agents, 4)),
            solo=solo,
        )


def _unit(features: Any) -> Float[Array, " feature"]:
    return features / jnp.linalg.norm(features).clip(1e-12)
