"""The simulator as a gymnax environment, and in the older form of one that rejax takes."""

from typing import Any

from gymnax.environments import environment, spaces
from jaxtyping import Array, PRNGKeyArray

from jaxdeleg.env.adapters.simulator import Observation, Playing, Simulator


class GymnaxEnv(environment.Environment):
    """Its params are a `Simulator`. A step resets an ended episode, as gymnax's do.

    `info["action_mask"]` belongs to the returned observation, also after a reset.
    """

    def __init__(self, simulator: Simulator) -> None:
        self._simulator = simulator

    @property
    def default_params(self) -> Simulator:
        return self._simulator

    @property
    def name(self) -> str:
        return "jaxdeleg"

    @property
    def num_actions(self) -> int:
        return self._simulator.num_actions

    def action_space(self, params: Simulator | None = None) -> spaces.Discrete:
        return spaces.Discrete(self.num_actions)

    def observation_space(self, params: Simulator | None = None) -> spaces.Box:
        low, high = (self._simulator if params is None else params).bounds()
        return spaces.Box(low, high, low.shape)

    def action_mask(self, observation: Observation) -> Array:
        """Returns the legal actions, from one observation or a batch."""
        return self._simulator.action_mask(observation)

    def step(
        self, key: PRNGKeyArray, state: Playing, action: Any, params: Simulator | None = None
    ) -> tuple[Any, ...]:
        observation, state, *others, info = super().step(key, state, action, params)
        mask = self._simulator.legal_actions(state.episode.view)
        return observation, state, *others, {**info, "action_mask": mask}

    def reset_env(self, key: PRNGKeyArray, params: Simulator) -> tuple[Observation, Playing]:
        return params.reset(key)

    def step_env(
        self, key: PRNGKeyArray, state: Playing, action: Any, params: Simulator
    ) -> tuple[Any, ...]:
        observation, state, reward, info = params.step(state, action)
        return observation, state, reward, state.episode.terminated, info

    def get_obs(self, state: Playing, params: Simulator | None = None, key: Any = None) -> Array:
        simulator = self._simulator if params is None else params
        return simulator.observe(state.episode.view)

    def is_terminated(self, state: Playing, params: Simulator) -> Array:
        return state.episode.terminated

    def is_truncated(self, state: Playing, params: Simulator) -> Array:
        return state.episode.truncated


class RejaxEnv(GymnaxEnv):
    """A step returns five values, with one flag for both kinds of ending."""

    def step(
        self, key: PRNGKeyArray, state: Playing, action: Any, params: Simulator | None = None
    ) -> tuple[Any, ...]:
        *others, terminated, truncated, info = super().step(key, state, action, params)
        return *others, terminated | truncated, info
