"""The ask-or-stop environment as a task for Q-learning."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxdeleg import env
from jaxdeleg.env.core import score_verdict
from jaxdeleg.learn.dqn.critic import Critic, Features, legal_actions
from jaxdeleg.learn.rl.qlearning import Observation, Outcome
from jaxdeleg.numerics.xla import uniform_bits

NO_LEADER = -1
TRUE_SHARE = 0.2
"""So much of a gain is the true one, which is noisy but does not share the judge's errors."""


class Asking(NamedTuple):
    """An episode, and the decision with which it would stop now.

    Attributes:
        item: Its position among the task's items.
        leader: The option that would be chosen, or `NO_LEADER` for no answer or abstaining.
        reward: What that decision truly earns.
        price_factor: How much of the next ask's price counts; see `Critic.price_factor`.
    """

    item: Int[Array, ""]
    view: env.View
    leader: Int[Array, ""]
    reward: Float[Array, ""]
    price_factor: Float[Array, ""]


class AskingTask(struct.PyTreeNode):
    """Draws a known item, then asks an agent or a set, or stops with the judge's verdict.

    If the critic learns gains, an ask is rewarded with how much more the new decision is worth than
    the old one, mostly by the judge after the new answer, and stopping with nothing. That is
    exactly zero unless the decision changes, which removes most of a right-or-wrong reward's noise.
    Otherwise the reward is the environment's. There is one reward for each of the critic's knots.

    Attributes:
        start_features: If items have no features, every episode starts with these.
    """

    items: env.Items
    params: env.EnvParams
    critic: Critic
    max_asks: Int[ArrayLike, ""]
    start_features: Features | None = None

    @classmethod
    def of(
        cls, items: env.Items, params: env.EnvParams, critic: Critic, max_asks: ArrayLike
    ) -> Self:
        """Returns the task, with the start judged once if it is the same for all items."""
        task = cls(items, params, critic, max_asks)
        same_start = items.features is None
        return task.replace(start_features=task.start(0)[1].features) if same_start else task

    @property
    def unanswered(self) -> Float[Array, ""]:
        """The reward of stopping without an answer."""
        reward = self.critic.abstain_reward
        return jnp.zeros(()) if reward is None else jnp.maximum(reward, 0.0)

    def reset(self, key: PRNGKeyArray) -> tuple[Asking, Observation]:
        return self.start((uniform_bits(key) >> 1).astype(int) % self.items.count)

    def start(self, item: Int[ArrayLike, ""]) -> tuple[Asking, Observation]:
        """Starts an episode on the item at a position."""
        state = self.blank(item)
        features = self.start_features or self.critic.describe(
            state.view, self.critic.judge(state.view)
        )
        return state, Observation(features, legal_actions(state.view, self.max_asks))

    def blank(self, item: Int[ArrayLike, ""]) -> Asking:
        """Returns the state of `start` alone, which needs no judge."""
        view = env.reset(self.items[item], self.params).view
        factor = self.critic.prior_confidence
        factor = jnp.ones(()) if factor is None else factor
        return Asking(
            jnp.asarray(item, int), view, jnp.array(NO_LEADER, int), self.unanswered, factor
        )

    def step(
        self, state: Asking, action: Array, key: PRNGKeyArray | None = None
    ) -> tuple[Asking, Observation, Outcome]:
        """Takes an index into the agents and then stop, or a mask of the agents to ask."""
        critic = self.critic
        ask = env.Action(action) if jnp.ndim(action) else env.Action.numbered(action, state.view)
        episode = env.reset(self.items[state.item], self.params).replace(view=state.view)
        episode, _, info = env.step(episode, ask, env.Verdict.none(), self.params)
        belief = critic.judge(episode.view)
        features = critic.describe(episode.view, belief)

        answers = belief.votes.any() & ~critic.abstains(features)
        after = Asking(
            item=state.item,
            view=episode.view,
            leader=jnp.where(answers, belief.leader, NO_LEADER),
            reward=jnp.where(answers, score_verdict(episode, belief.verdict), self.unanswered),
            price_factor=jnp.asarray(critic.price_factor(features), float),
        )

        def judged_worth(leader: Array) -> Array:
            chosen = jnp.arange(len(belief.probability)) == leader
            chance = jnp.where(chosen, belief.probability, 0).sum()
            return jnp.where(leader == NO_LEADER, self.unanswered, chance)

        if critic.price is None:
            reward = episode.terminated * state.reward
        else:
            reward = judged_worth(after.leader) - judged_worth(state.leader)
            blended = reward + TRUE_SHARE * (after.reward - state.reward - reward)
            # The constant keeps the first ask's gain as small as the later ones.
            reward = jnp.where(state.view.asked.any(), blended, reward + critic.opening_stop)
        cost = info.cost * state.price_factor
        reward -= self.params.replace(cost_weight=critic.knots).penalty(cost)
        observation = Observation(features, legal_actions(episode.view, self.max_asks))
        return after, observation, Outcome(reward, episode.terminated, jnp.array(False))
