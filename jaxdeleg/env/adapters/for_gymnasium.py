"""The simulator as a Gymnasium environment, single or vector. Both hand out NumPy arrays."""

from functools import partial
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from jaxtyping import Array, Bool, Int

from jaxdeleg.checks import check_choice, check_count
from jaxdeleg.env.adapters.simulator import EnvState, Simulator
from jaxdeleg.errors import InputError
from jaxdeleg.numerics.solving import select

MAX_ENVS = 1 << 20


class GymnasiumEnv(gymnasium.Env):
    """One episode at a time. `reset(options={"item": i})` picks the part's `i`-th item."""

    def __init__(self, simulator: Simulator) -> None:
        self.simulator = simulator
        self.observation_space, self.action_space = _spaces(simulator)
        self._state: EnvState | None = None
        self._mask = np.ones(simulator.num_actions, bool)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        count = len(self.simulator.items)
        index = (options or {}).get("item", self.np_random.integers(count))
        check_count("item", index, 0, count - 1)
        observation, self._state = self.simulator.start(np.int32(index))
        return self._with_mask(np.array(observation))

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self._state is None:
            raise gymnasium.error.ResetNeeded("no episode is running: call reset() first")
        state, packed = _step(self.simulator, self._state, _checked_actions(action, ()))
        observation, reward, terminated, truncated, parts = _unpack(np.array(packed))
        self._state = None if terminated or truncated else state
        observation, info = self._with_mask(observation)
        info |= {name: value.item() for name, value in parts.items()}
        return observation, float(reward), bool(terminated), bool(truncated), info

    def action_masks(self) -> np.ndarray:
        """Returns the actions that are legal now."""
        return self._mask.copy()

    def _with_mask(self, observation: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        self._mask = np.asarray(self.simulator.action_mask(observation))
        return observation, {"action_mask": self._mask.astype(np.int8)}


class GymnasiumVectorEnv(VectorEnv):
    """Many episodes in one compiled call, each reset by itself when it ends."""

    def __init__(self, simulator: Simulator, num_envs: int, autoreset_mode: Any) -> None:
        mode = autoreset_mode.value if isinstance(autoreset_mode, AutoresetMode) else autoreset_mode
        check_choice("autoreset_mode", mode, "SameStep", "NextStep")
        check_count("num_envs", num_envs, 1, MAX_ENVS)
        self.simulator, self.num_envs = simulator, num_envs
        self.metadata = {"autoreset_mode": AutoresetMode(mode)}
        self.single_observation_space, self.single_action_space = _spaces(simulator)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._same_step = mode == "SameStep"
        self._states: EnvState | None = None
        self._mask = np.ones((num_envs, simulator.num_actions), bool)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        if options:
            raise InputError(f"the vector environment takes no options, not {list(options)}")
        super().reset(seed=seed)
        observations, self._states = _start_all(self.simulator, self._draw_items())
        return self._with_mask(np.array(observations), {})

    def step(self, actions: Any) -> tuple[Any, ...]:
        if self._states is None:
            raise gymnasium.error.ResetNeeded("no episode is running: call reset() first")
        actions = _checked_actions(actions, (self.num_envs,))
        self._states, packed, observations = _step_all(
            self.simulator, self._states, actions, self._draw_items(), self._same_step
        )
        last, rewards, terminated, truncated, parts = _unpack(np.array(packed))
        observations, info = self._with_mask(np.array(observations), parts)
        ended = terminated | truncated
        if self._same_step and ended.any():
            info |= _as_info({"final_obs": last, "final_info": _as_info(parts, ended)}, ended)
        return observations, rewards, terminated, truncated, info

    def action_masks(self) -> np.ndarray:
        """Returns the actions that are legal now in each episode."""
        return self._mask.copy()

    def _draw_items(self) -> np.ndarray:
        count = len(self.simulator.items)
        return self.np_random.integers(count, size=self.num_envs, dtype=np.int32)

    def _with_mask(self, observations: np.ndarray, parts: dict[str, Any]) -> tuple[np.ndarray, Any]:
        self._mask = np.asarray(self.simulator.action_mask(observations))
        entries = {**parts, "action_mask": self._mask.astype(np.int8)}
        return observations, _as_info(entries, np.ones(self.num_envs, bool))


def _spaces(simulator: Simulator) -> tuple[gymnasium.Space, gymnasium.Space]:
    spaces = gymnasium.spaces
    return spaces.Box(*simulator.bounds()), spaces.Discrete(simulator.num_actions)


def _checked_actions(actions: Any, shape: tuple[int, ...]) -> np.ndarray:
    actions = np.asarray(actions)
    if actions.shape != shape or actions.dtype.kind not in "iu":
        raise InputError(
            f"actions must be whole numbers of shape {list(shape)}, "
            f"not {actions.dtype} of shape {list(actions.shape)}"
        )
    narrow = actions.astype(np.int32)
    return np.where(narrow == actions, narrow, -1)


def _as_info(entries: dict[str, Any], present: np.ndarray) -> dict[str, Any]:
    """Adds Gymnasium's `_name` masks, which say what episodes have each entry."""
    return entries | {f"_{name}": present.copy() for name in entries}


@jax.jit
def _step(simulator: Simulator, state: EnvState, action: Int[Array, ""]) -> tuple[EnvState, Array]:
    """Steps, and packs all results into one array, because each transfer to the host is slow."""
    observation, after, reward, info = simulator.step(state, action)
    flags = jnp.stack([after.episode.terminated, after.episode.truncated]) & ~state.episode.done
    parts = jnp.stack([reward, *flags, info["score"], info["cost"], info["illegal"]])
    return after, jnp.concatenate([observation, parts])


def _unpack(packed: np.ndarray) -> tuple[Any, ...]:
    reward, terminated, truncated, score, cost, illegal = packed[..., -6:].T
    parts = {"score": score, "cost": cost, "illegal": illegal > 0}
    return packed[..., :-6].astype(np.float32), reward, terminated > 0, truncated > 0, parts


_start_all = jax.jit(jax.vmap(Simulator.start, (None, 0)))


@partial(jax.jit, static_argnames="same_step")
def _step_all(
    simulator: Simulator, states: EnvState, actions: Array, indices: Array, same_step: bool
) -> tuple[EnvState, Array, Array]:
    def advance(state: EnvState, action: Array, index: Array) -> tuple[EnvState, Array, Array]:
        after, packed = _step(simulator, state, action)
        restart: Bool[Array, ""] = (after if same_step else state).episode.done
        fresh = simulator.start(index)
        continued = packed[: len(fresh[0])].astype(jnp.float32), after
        observation, after = select(restart, fresh, continued)
        return after, packed, observation

    return jax.vmap(advance)(states, actions, indices)
