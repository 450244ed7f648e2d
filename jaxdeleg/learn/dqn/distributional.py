"""Distributional Q-learning with an ensemble that shares one target."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdeleg.learn.dqn.critic import Critic
from jaxdeleg.learn.dqn.learner import DQN
from jaxdeleg.learn.rl.networks import Ensemble
from jaxdeleg.learn.rl.qlearning import Method, QLearning, Transition, masked, one_action


def project(
    chance: Float[Array, "*batch atom"], moved: Float[Array, "*batch atom"], atoms: Array
) -> Float[Array, "*batch atom"]:
    """Shares each chance between the two evenly spaced atoms around the place it has moved to."""
    gap = atoms[..., 1:2] - atoms[..., :1]
    place = jnp.clip((moved - atoms[..., :1]) / gap, 0, atoms.shape[-1] - 1)
    nearness = jnp.maximum(1 - jnp.abs(place[..., None] - jnp.arange(atoms.shape[-1])), 0)
    return (chance[..., None] * nearness).sum(-2)


class DistributionalCritic(Critic):
    """Values an action by the mean of the ensemble's mixture over `atoms`."""

    atoms: Float[Array, "objective atom"]

    def logits(self, weights: Any, features: Array) -> Float[Array, "member objective action atom"]:
        return jnp.asarray(self.network.apply(weights, features))

    @jax.jit
    def values(self, weights: Any, features: Array) -> Float[Array, "objective action"]:
        return (jax.nn.softmax(self.logits(weights, features)).mean(0) * self.atoms[:, None]).sum(
            -1
        )

    def target(self, weights: Any, discount: float, step: Transition) -> Array:
        """Returns the distribution of return for each tried action and objective."""
        logits = jax.vmap(self.logits, (None, 0))(weights, step.reached.features)
        mixture = jax.nn.softmax(logits).mean(1)
        means = masked((mixture * self.atoms[:, None]).sum(-1), step.reached.legal[:, None])
        best = jnp.take_along_axis(mixture, means.argmax(-1)[..., None, None], 2)[:, :, 0]
        later = jnp.where(step.terminated[:, None, None], 0, discount * self.atoms)
        return project(best, step.reward[..., None] + later, self.atoms)


@dataclass(frozen=True)
class Distributional(DQN):
    """Learns the distribution of whole returns. With one member it is C51."""

    loop: QLearning = QLearning(lookahead=2)  # noqa: RUF009 (it is frozen)
    members: int = 2
    atoms: int = 11
    gains: bool = False
    fallback: bool = False

    def critic(self, plain: Critic, cost_weights: Array, max_asks: int) -> DistributionalCritic:
        shape = len(cost_weights), plain.network.actions, self.atoms
        atoms = jnp.linspace(-max_asks * cost_weights, 1, self.atoms, axis=1)
        network = Ensemble(self.members, *shape, self.hidden)
        return DistributionalCritic(**vars(plain.replace(network=network)), atoms=atoms)

    def method(self, critic: Any) -> Method:
        def one(online: Any, target: Any, member: Array, step: Transition) -> Array:
            goal = critic.target(target, self.loop.discount, step)
            logits = critic.logits(online, step.features)[member, :, step.tried]
            surprise = -(goal * jax.nn.log_softmax(logits)).sum(-1)
            return jnp.where(step.legal[step.tried, None], surprise, 0).mean()

        def loss(online: Any, target: Any, batch: Transition) -> Array:
            # Members take turns, so each learns from its own part of the batch.
            member = jnp.arange(len(batch.tried)) % self.members
            return jax.vmap(one, (None, None, 0, 0))(online, target, member, batch).mean()

        return one_action(critic.values, self.loop)._replace(loss=loss)
