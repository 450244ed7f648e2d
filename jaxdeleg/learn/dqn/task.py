"""The ask-or-stop environment as a task for Q-learning."""

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdeleg import env
from jaxdeleg.judges import Belief
from jaxdeleg.learn.dqn.critic import Critic
from jaxdeleg.learn.rl.qlearning import Observation, Outcome


class Asking(struct.PyTreeNode):
    """An episode, with the option that leads so far."""

    episode: env.State
    leader: Int[Array, ""]
    verdict: env.Verdict


class AskingTask(struct.PyTreeNode):
    """Draws a training item, then asks an agent or a set, or stops with the judge's verdict.

    If the critic learns gains, an ask is rewarded with how much likelier the new leader is than
    the old one, both by the judge after the new answer, and stopping with nothing. That is
    exactly zero unless the verdict changes, which removes most of a right-or-wrong reward's
    noise. Otherwise the reward is the environment's.

    Attributes:
        baseline: Taken off the first ask's gain, to keep it as small as the later ones.
    """

    items: env.Items
    params: env.EnvParams
    cost_weights: Float[Array, " objective"]
    critic: Critic
    max_asks: int
    baseline: Float[Array, ""]

    def reset(self, key: PRNGKeyArray) -> tuple[Asking, Observation]:
        # A fresh key's bits are uniform already, and cheaper than a draw from them.
        return self.start(self.items[jax.random.key_data(key)[-1] % len(self.items)])

    def start(self, item: env.Items) -> tuple[Asking, Observation]:
        """Starts an episode on a given item."""
        return self._judge(env.reset(item, self.params))[:2]

    def step(
        self, state: Asking, action: Int[Array, ""], key: PRNGKeyArray | None = None
    ) -> tuple[Asking, Observation, Outcome]:
        before = state.episode
        ask = env.Action(action) if jnp.ndim(action) else env.Action.numbered(action, before.view)
        episode, _, info = env.step(before, ask, state.verdict, self.params)
        after, observation, belief = self._judge(episode)
        reward = info.score
        if self.critic.price is not None:
            old = jnp.where(
                jnp.arange(len(belief.probability)) == state.leader, belief.probability, 0
            )
            opens = ~before.view.asked.any()
            gain = belief.verdict.probability - jnp.where(opens, self.baseline, old.sum())
            reward = jnp.where(episode.terminated, opens * self.critic.opening_stop, gain)
        cost = info.cost * self.critic.price_factor(
            before.view.asked.any(), state.verdict.probability
        )
        reward -= self.params.replace(cost_weight=self.cost_weights).penalty(cost)
        return after, observation, Outcome(reward, episode.terminated, episode.truncated)

    def _judge(self, episode: env.State) -> tuple[Asking, Observation, Belief]:
        belief = self.critic.judge(episode.view)
        observation = self.critic.observe(episode.view, belief, self.max_asks)
        # While there is no answer, none leads: the first to come must count as a change.
        leader = jnp.where(belief.verdict.probability > 0, belief.leader, -1)
        return Asking(episode, leader, belief.verdict), observation, belief
