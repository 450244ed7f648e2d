"""Values asking each agent against stopping, and the policy that follows those values."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxdeleg.env import Action, Memoryless, Verdict, View
from jaxdeleg.judges import Belief, Judge
from jaxdeleg.learn.rl.qlearning import Observation, masked
from jaxdeleg.numerics.solving import stored
from jaxdeleg.tables.arrays import Schema

NO_OPENING = -1


class Critic(struct.PyTreeNode):
    """Everything around the Q-network: its observation and the part of each value that is known.

    The actions are the agents, then stop. The objectives are cost weights.

    Attributes:
        price: The reward that asking each agent is expected to cost. None if the network is to
            learn whole returns; otherwise it learns only what an ask gains over stopping.
        opening_stop: The value of stopping before any ask, when learning gains.
        prior_confidence: If given, prices count in proportion to the judge's confidence, which
            is this before the first ask. That is OI-MAS's reward.
    """

    judge: Judge
    price: Float[Array, "objective agent"] | None
    opening_stop: Float[Array, ""]
    network: Any = struct.field(pytree_node=False)
    schema: Schema
    prior_confidence: Float[Array, ""] | None

    def price_factor(self, opened: Array, confidence: Array) -> ArrayLike:
        """Returns how much of a price counts, given the leading answer's probability."""
        if self.prior_confidence is None:
            return 1
        return jnp.where(opened, confidence, self.prior_confidence)

    @jax.jit
    def observe(self, view: View, belief: Belief, max_asks: ArrayLike) -> Observation:
        """Describes a view. What can be asked is no feature, as it is not known on live calls."""
        asks = view.asked.sum(-1)
        total = asks.sum()
        probability = belief.probability
        leads = jnp.arange(len(probability)) == belief.leader
        top, runner_up = probability.max(), jnp.where(leads, 0, probability).max()
        unbacked = 1 - jnp.where(belief.votes.sum(1) > 0, probability, 0).sum()
        rivals = jnp.where(leads, 0, probability)[:, None] * jnp.minimum(belief.votes, 1)
        features = [
            jnp.stack([total == 0, total / 4, 4 * top - 2, 4 * runner_up, 2 * unbacked]),
            jnp.stack([4 * (top - runner_up) - 2, jnp.exp(-8 * (top - runner_up))]),
            asks,
            (leads[:, None] * belief.votes).sum(0),
            4 * rivals.max(0),
        ]
        if self.schema.has_confidence:
            features.append(view.confidence.sum(-1) / jnp.maximum(asks, 1))
            features.append(2 * probability[: self.schema.num_classes])
        if view.features is not None:
            features.append(view.features)
        legal = jnp.append(view.legal & (total < max_asks), True)
        parts = stored([each.astype(probability.dtype) for each in features])
        return Observation(jnp.concatenate(parts), legal)

    @jax.jit
    def values(self, weights: Any, features: Array) -> Float[Array, "objective action"]:
        """Returns the value of each action."""
        outputs: Any = self.network.apply(weights, features)
        if self.price is None:
            return outputs
        unopened, confidence = features[0], (features[2] + 2) / 4
        stop = jnp.full((len(outputs), 1), unopened * self.opening_stop)
        price = self.price * self.price_factor(unopened == 0, confidence)
        return jnp.concatenate([outputs - price, stop], -1)


class QPolicy(Memoryless, struct.PyTreeNode):
    """Takes the legal action of the highest value, and stops with the judge's verdict.

    Attributes:
        objective: Which of the network's cost weights to serve.
        opening: The first action, whenever it is legal, or `NO_OPENING` to follow the values.
        max_asks: Stop after this many asks.
    """

    critic: Critic
    weights: Any
    objective: Int[ArrayLike, ""]
    opening: Int[ArrayLike, ""]
    max_asks: Int[ArrayLike, ""]

    def choose(self, view: View) -> Action:
        observation = self.critic.observe(view, self.critic.judge(view), self.max_asks)
        return Action.numbered(self.best_action(observation, view.asked.any()), view)

    def decide(self, view: View) -> Verdict:
        return self.critic.judge(view).verdict

    def best_action(self, observation: Observation, opened: Bool[Array, ""]) -> Int[Array, ""]:
        """Returns an agent to ask, or the number of agents to stop."""
        values = self.critic.values(self.weights, observation.features)[self.objective]
        forced = ~opened & jax.nn.one_hot(self.opening, len(values), dtype=bool)
        return masked(jnp.where(forced, jnp.inf, values), observation.legal).argmax()
