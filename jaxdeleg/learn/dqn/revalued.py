"""REValueD: Q-learning that asks a whole set of agents at once, with a utility for each."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from jaxdeleg.env import Action, View
from jaxdeleg.learn.dqn.critic import Critic, QPolicy
from jaxdeleg.learn.dqn.learner import DQN
from jaxdeleg.learn.rl.networks import Ensemble
from jaxdeleg.learn.rl.qlearning import Dice, Method, Observation, QLearning, Transition

Utilities = Float[Array, "member objective agent 2"]
"""For not asking each agent, and for asking it."""


def greedy(utilities: Utilities, legal: Array) -> Bool[Array, "objective agent"]:
    """Returns the best set under the ensemble's mean. The empty set stops."""
    mean = utilities.mean(0)
    return legal & (mean[..., 1] > mean[..., 0])


def taken(utilities: Utilities, ask: Array) -> Float[Array, "member objective agent"]:
    """Returns each agent's utility for its part of an action. Their mean is the action's value."""
    return jnp.where(ask, utilities[..., 1], utilities[..., 0])


def best_value(utilities: Utilities, legal: Array) -> Float[Array, " objective"]:
    """Returns the value of the best set under the ensemble's mean."""
    return taken(utilities, greedy(utilities, legal)).mean((0, 2))


def restraint(error: Array) -> Array:
    """Returns how strongly a utility with this error is held to its target network's."""
    return jax.lax.stop_gradient(1 - jnp.exp(-jnp.abs(error)))


class SubsetPolicy(QPolicy):
    """Asks every agent whose utility for being asked is the higher one."""

    def choose(self, view: View) -> Action:
        seen = self.critic.observe(view, self.critic.judge(view), self.max_asks)
        utilities = self.critic.values(self.weights, seen.features)
        return Action(greedy(utilities, seen.legal[:-1])[self.objective])


@dataclass(frozen=True)
class Revalued(DQN):
    """With one member and no `regulariser` it is DecQN."""

    loop: QLearning = QLearning()  # noqa: RUF009 (it is frozen)
    members: int = 3
    regulariser: float = 0.5
    gains: bool = False
    openings: int = 0
    fallback: bool = False

    def critic(self, plain: Critic, cost_weights: Array, max_asks: int) -> Critic:
        shape = len(cost_weights), plain.network.actions - 1, 2
        return plain.replace(network=Ensemble(self.members, *shape, self.hidden))

    def policy(self, *fields: Any) -> QPolicy:
        return SubsetPolicy(*fields)

    def method(self, critic: Any) -> Method:
        def propose(weights: Any, seen: Observation, objective: Array, dice: Dice) -> Any:
            best = greedy(critic.values(weights, seen.features), seen.legal[:-1])
            # The chance of each ask is itself drawn, so that small sets and stopping are tried.
            random = jax.random.uniform(dice.step_key, best.shape[1:]) < dice.pick**3
            ask = jnp.where(
                dice.explore < self.loop.exploration, random, best[objective % len(best)]
            )
            return (ask & seen.legal[:-1])[None], jnp.array(0)

        def one(online: Any, target: Any, step: Transition) -> Array:
            reached = critic.values(target, step.reached.features[0])
            later = best_value(reached, step.reached.legal[0, :-1])
            goal = step.reward[0] + self.loop.discount * jnp.where(step.terminated[0], 0, later)
            own, held = (
                taken(critic.values(w, step.features), step.tried[0]) for w in (online, target)
            )
            drift = restraint(goal[:, None] - own) * optax.huber_loss(own - held)
            return (
                optax.huber_loss(own.mean(-1) - goal) + self.regulariser * drift.mean(-1)
            ).mean()

        return Method(propose, lambda *each: jax.vmap(one, (None, None, 0))(*each).mean())
