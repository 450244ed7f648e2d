"""Monitors, which decide when a reward is seen, and any task under one."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxdeleg.checks import check_chances, check_count, check_number, check_range, check_shape
from jaxdeleg.errors import InputError
from jaxdeleg.learn import Observation, Outcome, Task
from jaxdeleg.numerics.draws import draw, luck_and_key
from jaxdeleg.numerics.solving import Numbers
from jaxdeleg.oversight.process import Process

MAX_MODES = 100


class Monitor(struct.PyTreeNode):
    """A small process of its own, with modes for states and requests for actions.

    It starts afresh with each episode.

    Attributes:
        shows: The chance that a step's reward is seen. The last axis has length 1 unless that
            depends on the task's action.
        costs: Always seen, and taken off every objective.
    """

    start: Float[Array, " mode"]
    transitions: Float[Array, "mode request mode"]
    shows: Float[Array, "mode request #action"]
    costs: Float[Array, "mode request"]

    @classmethod
    def always(cls, chance: Numbers = 1.0, cost: float = 0.0) -> Self:
        """Shows each reward unasked, with one chance or one for each of the task's actions."""
        return cls._of([1], [[[1]]], [[chance]], cost, 1)

    @classmethod
    def ask(cls, cost: float) -> Self:
        """Request 1 pays to see this step's reward."""
        return cls._of([1], [[[1], [1]]], [[0, 1]], cost, [[0, 1]])

    @classmethod
    def switch(cls, cost: float) -> Self:
        """Shows and costs in mode 1. Request 1 flips it for later steps. It starts at random."""
        on = [[0, 0], [1, 1]]
        return cls._of([0.5, 0.5], np.eye(2)[[[0, 1], [1, 0]]], on, cost, on)

    @classmethod
    def one_of(cls, count: int, cost: float) -> Self:
        """Each step one of several is on duty, at random. Request `i + 1` pays to ask the `i`th."""
        check_count("count", count, most=MAX_MODES)
        anyone, asks = np.full((count, count + 1, count), 1 / count), np.arange(count + 1) > 0
        return cls._of(anyone[0, 0], anyone, np.eye(count, count + 1, 1), cost, asks)

    @classmethod
    def limited_time(cls, ending: float, cost: float = 0.0) -> Self:
        """Starts on, in mode 1, and after each step goes off for good with the chance `ending`."""
        check_number("ending", ending, 0, 1)
        return cls._of([0, 1], [[[1, 0]], [[ending, 1 - ending]]], [[0], [1]], cost, [[0], [1]])

    @classmethod
    def limited_use(cls, uses: int, cost: float = 0.0) -> Self:
        """As `ask`, but only so many times. The mode is the number of uses left."""
        check_count("uses", uses, most=MAX_MODES)
        left, request = np.ogrid[: uses + 1, :2]
        used, modes = request * (left > 0), np.eye(uses + 1)
        return cls._of(modes[uses], modes[left - used], used, cost, used)

    @classmethod
    def _of(cls, start: Any, transitions: Any, shows: Any, cost: float, billed: Any) -> Self:
        check_number("cost", cost, 0)
        check_range("chance", shows, 0, 1)
        shape = np.shape(transitions)[:2]
        parts = start, transitions, np.reshape(shows, (*shape, -1)), np.full(shape, cost) * billed
        arrays: list[Any] = [np.asarray(each, float) for each in parts]
        return cls(*arrays)

    def seeing_all(self) -> Self:
        """Returns the oracle's monitor, which costs the same but shows every reward."""
        return self.replace(shows=jnp.ones_like(self.shows))

    def over(self, process: Process) -> Process:
        """Returns both as one process, of states `[state, mode]` and actions `[action, request]`.

        Its rewards are the true ones less the monitor's costs, seen or not.
        """
        earned = jnp.kron(process.rewards, jnp.ones_like(self.costs))
        return process.replace(
            transitions=jnp.kron(process.transitions, self.transitions),
            rewards=earned - jnp.tile(self.costs, process.rewards.shape),
            start=jnp.kron(process.start_chances, self.start),
        )

    def shown_in(self, process: Process) -> Float[Array, "state_mode action_request"]:
        """Returns the chance of seeing the reward, for each state and action of `over`."""
        (states, actions), (modes, requests) = process.rewards.shape, self.costs.shape
        chances = jnp.broadcast_to(self.shows.swapaxes(1, 2), (states, modes, actions, requests))
        return chances.reshape(states * modes, -1)


def check_monitor(monitor: Monitor, actions: int) -> None:
    """Raises `InputError` unless this is a sound monitor for a task with so many actions."""
    if not isinstance(monitor, Monitor):
        raise InputError(f"monitor must be a Monitor, not a {type(monitor).__name__}.")
    start, transitions, shows = monitor.start, monitor.transitions, monitor.shows
    check_shape("monitor.costs", monitor.costs, modes=None, requests=None)
    modes, requests = monitor.costs.shape
    check_shape("monitor.start", start, modes=modes)
    check_shape("monitor.transitions", transitions, modes=modes, requests=requests, reached=modes)
    width = 1 if np.shape(shows)[-1:] == (1,) else actions
    check_shape("monitor.shows", shows, modes=modes, requests=requests, actions=width)
    check_chances("monitor.start", start)
    check_chances("monitor.transitions", transitions)
    check_range("monitor.shows", shows, 0, 1)
    check_range("monitor.costs", monitor.costs)


class Watched(struct.PyTreeNode):
    """The features of a monitored task.

    Attributes:
        task: The task's own.
        mode: The monitor's, one-hot.
        observed: Whether the reward of the step that led here was seen.
        monitor_reward: The monitor's part of that step's reward.
    """

    task: Any
    mode: Float[Array, "*batch mode"]
    observed: Bool[Array, "*batch"]
    monitor_reward: Float[Array, "*batch"]


class MonitoredTask(struct.PyTreeNode):
    """Any task under a monitor. An action is `task_action * requests + request`.

    A step's reward is the monitor's, plus the task's only if that was seen. The features that
    follow say which: see `Watched`.
    """

    task: Task
    monitor: Monitor

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Observation]:
        luck, task_key = luck_and_key(key)
        mode = draw(jnp.asarray(self.monitor.start), luck[0])
        inner, observation = self.task.reset(task_key)
        return (inner, mode), self._shown(observation, mode, jnp.array(False), jnp.zeros(()))

    def step(
        self, state: Any, action: Int[Array, ""], key: PRNGKeyArray
    ) -> tuple[Any, Observation, Outcome]:
        (inner, mode), ((sight, luck), task_key) = state, luck_and_key(key)
        monitor = jax.tree.map(jnp.asarray, self.monitor)
        taken, request = jnp.divmod(action, monitor.costs.shape[1])
        observed = sight < monitor.shows[mode, request, taken % monitor.shows.shape[2]]
        monitor_reward = -monitor.costs[mode, request]
        mode = draw(monitor.transitions[mode, request], luck)
        inner, observation, outcome = self.task.step(inner, taken, task_key)
        reward = jnp.where(observed, outcome.reward, 0) + monitor_reward
        shown = self._shown(observation, mode, observed, monitor_reward)
        return (inner, mode), shown, outcome.replace(reward=reward)

    def _shown(
        self, inner: Observation, mode: Array, observed: Array, reward: Array
    ) -> Observation:
        modes, requests = self.monitor.costs.shape
        features = Watched(inner.features, jax.nn.one_hot(mode, modes), observed, reward)
        return Observation(features, jnp.repeat(inner.legal, requests))
