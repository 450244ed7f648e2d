"""Values asking each agent against stopping, and the policy that follows those values."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxdeleg.env import Action, Memoryless, Verdict, View
from jaxdeleg.judges import Belief, Judge
from jaxdeleg.learn.rl.qlearning import Observation, masked
from jaxdeleg.numerics.xla import stored
from jaxdeleg.tables.arrays import Schema

NO_OPENING = -1


class Features(NamedTuple):
    """What the critic knows of a state.

    Attributes:
        vector: The network's input.
        opened: Whether any agent has been asked.
        confidence: The judge's probability of the leading option.
        doubt: The chance that stopping now gives no right answer.
    """

    vector: Float[Array, " feature"]
    opened: Bool[Array, ""]
    confidence: Float[Array, ""]
    doubt: Float[Array, ""]


class Critic(struct.PyTreeNode):
    """The Q-function of a state, an action and a cost weight, around its network.

    The actions are the agents, then stop. The cost weight enters after the network's last layer,
    which has outputs for each knot: those of the two nearest knots are interpolated linearly.

    Attributes:
        knots: Cost weights, in rising order.
        price: The reward that asking each agent is expected to cost at a cost weight of 1. None if
            the network learns whole returns; otherwise it learns what an ask gains over stopping.
        opening_stop: The value of stopping before any ask, when learning gains.
        prior_confidence: If given, prices count in proportion to the judge's confidence, which
            is this before the first ask. That is OI-MAS's reward.
        abstain_reward: If given, a stop abstains where the verdict is worth less.
        scales_by_doubt: Whether gains are in units of the root of the doubt, as their noise is.
    """

    judge: Judge
    network: Any = struct.field(pytree_node=False)
    schema: Schema
    knots: Float[Array, " knot"]
    price: Float[Array, " agent"] | None
    opening_stop: Float[Array, ""]
    prior_confidence: Float[Array, ""] | None
    abstain_reward: Float[ArrayLike, ""] | None
    scales_by_doubt: bool = struct.field(pytree_node=False)

    @jax.jit
    def describe(self, view: View, belief: Belief) -> Features:
        """Describes a view. What can be asked is no feature, as it is not known on live calls."""
        asks = view.asked.sum(-1)
        total = asks.sum()
        probability = belief.probability
        leads = jnp.arange(len(probability)) == belief.leader
        top, runner_up = probability.max(), jnp.where(leads, 0, probability).max()
        unbacked = 1 - jnp.where(belief.votes.sum(1) > 0, probability, 0).sum()
        rivals = jnp.where(leads, 0, probability)[:, None] * jnp.minimum(belief.votes, 1)
        parts = [
            jnp.stack([total == 0, total / 4, 4 * top - 2, 4 * runner_up, 2 * unbacked]),
            jnp.stack([4 * (top - runner_up) - 2, jnp.exp(-8 * (top - runner_up))]),
            asks,
            (leads[:, None] * belief.votes).sum(0),
            4 * rivals.max(0),
        ]
        if self.schema.has_confidence:
            parts.append(view.confidence.sum(-1) / jnp.maximum(asks, 1))
            parts.append(2 * probability[: self.schema.num_classes])
        if view.features is not None:
            parts.append(view.features)
        vector = jnp.concatenate(stored([part.astype(probability.dtype) for part in parts]))
        return Features(vector, total > 0, top, 1 - belief.votes.any() * top)

    @jax.jit
    def values(self, weights: Any, features: Features) -> Float[Array, "knot action"]:
        """Returns the value of each action at each knot."""
        return self._net_of_price(self.outputs(weights, features), features, self.knots)

    def values_at(
        self, weights: Any, features: Features, cost_weight: Float[ArrayLike, ""]
    ) -> Float[Array, " action"]:
        """Returns the values at any cost weight. Beyond the knots, only the price changes."""
        shares = knot_shares(self.knots, cost_weight)[:, None]
        outputs = (shares * self.outputs(weights, features)).sum(0)
        return self._net_of_price(outputs, features, cost_weight)

    def outputs(self, weights: Any, features: Features) -> Float[Array, "knot output"]:
        """Returns the part of each value that is learned."""
        outputs: Any = self.network.apply(weights, features.vector)
        return outputs * jnp.sqrt(features.doubt.clip(1e-6)) if self.scales_by_doubt else outputs

    def price_factor(self, features: Features) -> ArrayLike:
        """Returns how much of a price counts."""
        if self.prior_confidence is None:
            return 1
        return jnp.where(features.opened, features.confidence, self.prior_confidence)

    def abstains(self, features: Features) -> Bool[Array, ""]:
        """Returns whether a stop in this state takes the reward for abstaining."""
        if self.abstain_reward is None:
            return jnp.array(False)
        return 1 - features.doubt < self.abstain_reward

    def _net_of_price(self, outputs: Array, features: Features, cost_weight: ArrayLike) -> Array:
        if self.price is None:
            return outputs
        price = jnp.expand_dims(cost_weight, -1) * self.price * self.price_factor(features)
        stop = jnp.full((*outputs.shape[:-1], 1), ~features.opened * self.opening_stop)
        return jnp.concatenate([outputs - price, stop], -1)


def legal_actions(view: View, max_asks: ArrayLike) -> Bool[Array, " action"]:
    """Marks the agents that may be asked, and then stopping, which is always legal."""
    return jnp.append(view.legal & (view.asked.sum() < max_asks), True)


def knot_shares(knots: Float[Array, " knot"], cost_weight: ArrayLike) -> Float[Array, " knot"]:
    """Returns the coefficients of linear interpolation. Beyond the knots, the nearest has all."""
    place = jnp.clip((cost_weight - knots[:-1]) / jnp.diff(knots).clip(1e-30), 0, 1).sum()
    return jnp.maximum(1 - jnp.abs(place - jnp.arange(len(knots))), 0)


class QPolicy(Memoryless, struct.PyTreeNode):
    """Takes the legal action of the highest value, and stops with the judge's verdict.

    Attributes:
        cost_weight: The critic's input.
        opening: The first agent to ask, whenever it can be, or `NO_OPENING` to follow the values.
        max_asks: Stop after this many asks.
    """

    critic: Critic
    weights: Any
    cost_weight: Float[ArrayLike, ""]
    opening: Int[ArrayLike, ""]
    max_asks: Int[ArrayLike, ""]

    def choose(self, view: View) -> Action:
        features = self.critic.describe(view, self.critic.judge(view))
        asks = self.best_asks(Observation(features, legal_actions(view, self.max_asks)))
        return Action(asks, self.critic.abstains(features))

    def decide(self, view: View) -> Verdict:
        return self.critic.judge(view).verdict

    def best_asks(self, observation: Observation) -> Bool[Array, " agent"]:
        """Marks the agent to ask next, or none to stop."""
        values = self.critic.values_at(self.weights, observation.features, self.cost_weight)
        actions = jnp.arange(len(values))
        forced = ~observation.features.opened & (actions == self.opening)
        return (
            actions[:-1] == masked(jnp.where(forced, jnp.inf, values), observation.legal).argmax()
        )
