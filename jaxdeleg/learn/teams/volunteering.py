"""The team environment: the ask-or-stop environment, with the asking left to the members."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxdeleg import env
from jaxdeleg.env.core import score_verdict
from jaxdeleg.env.grounding import grounded
from jaxdeleg.learn.rl.qlearning import Observation, Outcome
from jaxdeleg.learn.teams.gates import PublicState, Team
from jaxdeleg.numerics.xla import uniform_bits


class TeamState(struct.PyTreeNode):
    """An episode in progress.

    Attributes:
        floor: The public state: who has worked, and who has spoken.
        score: The pooled answer's score or, until someone speaks, the most accurate member's.
    """

    episode: env.State
    floor: PublicState
    can_act: Bool[Array, " member"]
    score: Float[Array, ""]


class Volunteering(struct.PyTreeNode):
    """The team environment: on a random item, each member chooses whether to work and to speak.

    The reward is shared, and has two parts: the change in `TeamState.score`, and minus the weighted
    bill. So an episode's rewards add up to its utility less the most accurate member's score. No
    action affects that score, so it is a baseline that removes most of the variance.

    Attributes:
        items: With one sample of each member.
    """

    items: env.Items
    params: env.EnvParams
    team: Team

    @property
    def horizon(self) -> int:
        return 2 * self.team.rounds

    def reset(self, key: PRNGKeyArray) -> tuple[TeamState, Observation]:
        return self.start(self.items[uniform_bits(key) % len(self.items)])

    @jax.jit
    def start(self, item: env.Items) -> tuple[TeamState, Observation]:
        """Starts an episode on a given item."""
        episode, floor = env.reset(item, self.params), PublicState.empty(item.num_agents)
        return self._observed(episode, floor, item.score[self.team.accuracy.argmax(), 0])

    @jax.jit
    def step(
        self, state: TeamState, action: Int[Array, " member"], key: PRNGKeyArray | None = None
    ) -> tuple[TeamState, Observation, Outcome]:
        """Lets all members act at once. An illegal action counts as a pass."""
        acts, speaking = (action == 1) & state.can_act, state.floor.speaking
        ask = env.Action(acts & ~speaking)
        episode, _, info = env.step(state.episode, ask, env.Verdict.none(), self.params)
        # A step in which nobody works is no stop: the rounds decide when an episode ends.
        episode = episode.replace(terminated=state.episode.terminated)
        floor = state.floor.after(acts & episode.view.asked[:, 0])
        ends = floor.step >= self.horizon
        verdict = self.team.pool(episode.view, floor.spoken)
        pooled = score_verdict(episode, grounded(verdict, episode.view, episode.item.schema))
        score = jnp.where(floor.spoken.any() | ends, pooled, state.score)
        reward = jnp.stack([score - state.score, -self.params.penalty(info.cost)])
        return *self._observed(episode, floor, score), Outcome(reward, ends, jnp.array(False))

    def overview(
        self, state: TeamState, observation: Observation
    ) -> Float[Array, "member feature"]:
        """Returns the central critic's input, which includes who is right. For training only."""
        right = state.episode.item.score[:, 0] - state.score
        shared = jnp.hstack([state.score, right, self.team.solo(state.episode.view).probability])
        return jnp.hstack([observation.features, right[:, None], jnp.tile(shared, (len(right), 1))])

    def play(self, actions: Callable[[Observation], Array], item: env.Items) -> TeamState:
        """Returns the end of an episode in which the members follow a rule."""

        def advance(_: int, now: tuple[TeamState, Observation]) -> tuple[TeamState, Observation]:
            return self.step(now[0], actions(now[1]))[:2]

        return jax.lax.fori_loop(0, self.horizon, advance, self.start(item))[0]

    def _observed(
        self, episode: env.State, floor: PublicState, score: Array
    ) -> tuple[TeamState, Observation]:
        observation = self.team.observe(episode.view, floor)
        return TeamState(episode, floor, observation.legal[:, 1], score), observation
