"""The simulator as a gymnax environment, also with the older interface that rejax expects."""

from typing import Any

from gymnax.environments import environment, spaces
from jaxtyping import Array, PRNGKeyArray

from jaxdeleg.env.adapters.simulator import EnvState, Observation, Simulator


class GymnaxEnv(environment.Environment):
    """A gymnax environment whose params are a `Simulator`. It resets automatically.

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
        self, key: PRNGKeyArray, state: EnvState, action: Any, params: Simulator | None = None
    ) -> tuple[Any, ...]:
        observation, state, *others, info = super().step(key, state, action, params)
        mask = self._simulator.legal_actions(state.episode.view)
        return observation, state, *others, {**info, "action_mask": mask}

    def reset_env(self, key: PRNGKeyArray, params: Simulator) -> tuple[Observation, EnvState]:
        return params.reset(key)

    def step_env(
        self, key: PRNGKeyArray, state: EnvState, action: Any, params: Simulator
    ) -> tuple[Any, ...]:
        observation, state, reward, info = params.step(state, action)
        return observation, state, reward, state.episode.terminated, info

    def get_obs(self, state: EnvState, params: Simulator | None = None, key: Any = None) -> Array:
        simulator = self._simulator if params is None else params
        return simulator.observe(state.episode.view)

    def is_terminated(self, state: EnvState, params: Simulator) -> Array:
        return state.episode.terminated

    def is_truncated(self, state: EnvState, params: Simulator) -> Array:
        return state.episode.truncated


class RejaxEnv(GymnaxEnv):
    """The older gymnax interface: `step` returns a single `done` flag."""

    def step(
        self, key: PRNGKeyArray, state: EnvState, action: Any, params: Simulator | None = None
    ) -> tuple[Any, ...]:
        *others, terminated, truncated, info = super().step(key, state, action, params)
        return *others, terminated | truncated, info
