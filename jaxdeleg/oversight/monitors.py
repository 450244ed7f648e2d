"""Monitored MDPs (Parisi et al.), in which a monitor decides when a reward is observed."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxdeleg.checks import (
    check_array,
    check_chances,
    check_count,
    check_number,
    check_range,
    check_shape,
)
from jaxdeleg.errors import InputError
from jaxdeleg.learn import Observation, Outcome, Task
from jaxdeleg.numerics.draws import draw, uniforms_and_key
from jaxdeleg.numerics.solving import Numbers
from jaxdeleg.oversight.process import Process

MAX_MODES = 100


class Monitor(struct.PyTreeNode):
    """A small MDP beside the task. Its states are called modes, and its actions requests.

    It restarts with each episode.

    Attributes:
        start: The distribution of the first mode.
        shows: The chance that a step's reward is seen. The last axis has length 1 unless that
            depends on the task's action.
        costs: What each request costs. Costs are always observed, and are subtracted from every
            objective.
    """

    start: Float[Array, " mode"]
    transitions: Float[Array, "mode request mode"]
    shows: Float[Array, "mode request #action"]
    costs: Float[Array, "mode request"]

    @classmethod
    def always(cls, chance: Numbers = 1.0, cost: float = 0.0) -> Self:
        """Returns a monitor that shows a reward with one chance, or one for each task action."""
        return cls._of([1], [[[1]]], [[chance]], cost, 1)

    @classmethod
    def ask(cls, cost: float) -> Self:
        """Returns a monitor in which request 1 pays `cost` to see this step's reward."""
        return cls._of([1], [[[1], [1]]], [[0, 1]], cost, [[0, 1]])

    @classmethod
    def switch(cls, cost: float) -> Self:
        """Returns a monitor that shows rewards, at a cost, while it is on (mode 1).

        Request 1 toggles it for later steps. It starts on or off at random.
        """
        on = [[0, 0], [1, 1]]
        return cls._of([0.5, 0.5], np.eye(2)[[[0, 1], [1, 0]]], on, cost, on)

    @classmethod
    def one_of(cls, count: int, cost: float) -> Self:
        """Returns `count` monitors, of which a random one is on duty at each step.

        Request `i + 1` pays to ask monitor `i`, which shows the reward if it is on duty.
        """
        check_count("count", count, most=MAX_MODES)
        anyone, asks = np.full((count, count + 1, count), 1 / count), np.arange(count + 1) > 0
        return cls._of(anyone[0, 0], anyone, np.eye(count, count + 1, 1), cost, asks)

    @classmethod
    def limited_time(cls, ending: float, cost: float = 0.0) -> Self:
        """Returns a monitor that starts on (mode 1), and may go off for good after each step.

        `ending` is the chance that it does.
        """
        check_number("ending", ending, 0, 1)
        return cls._of([0, 1], [[[1, 0]], [[ending, 1 - ending]]], [[0], [1]], cost, [[0], [1]])

    @classmethod
    def limited_use(cls, uses: int, cost: float = 0.0) -> Self:
        """Returns `ask` with a limited number of uses. The mode is the number of uses left."""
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
        arrays: list[Any] = [np.asarray(part, float) for part in parts]
        return cls(*arrays)

    def seeing_all(self) -> Self:
        """Returns the oracle's monitor, which costs the same but shows every reward."""
        return self.replace(shows=jnp.ones_like(self.shows))

    def over(self, process: Process) -> Process:
        """Returns the product MDP, with states `[state, mode]` and actions `[action, request]`.

        Its rewards are the true rewards, observed or not, less the monitor's costs.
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
    """Raises `InputError` unless this is a valid monitor for a task with this many actions."""
    if not isinstance(monitor, Monitor):
        raise InputError(f"monitor must be a Monitor, not a {type(monitor).__name__}.")
    start, transitions, shows = monitor.start, monitor.transitions, monitor.shows
    modes, requests = check_array("monitor.costs", monitor.costs, modes=None, requests=None)
    check_shape("monitor.start", start, modes=modes)
    check_shape("monitor.transitions", transitions, modes=modes, requests=requests, reached=modes)
    width = 1 if np.shape(shows)[-1:] == (1,) else actions
    check_array("monitor.shows", shows, 0, 1, modes=modes, requests=requests, actions=width)
    check_chances("monitor.start", start)
    check_chances("monitor.transitions", transitions)


class Watched(struct.PyTreeNode):
    """The features of a monitored task.

    Attributes:
        task: The features of the wrapped task.
        mode: The monitor's mode, one-hot.
        observed: Whether the reward of the step that led here was seen.
        monitor_reward: The monitor's part of that step's reward.
    """

    task: Any
    mode: Float[Array, "*batch mode"]
    observed: Bool[Array, "*batch"]
    monitor_reward: Float[Array, "*batch"]


class MonitoredTask(struct.PyTreeNode):
    """Wraps a task in a monitor. An action is `task_action * requests + request`.

    A step's reward is the monitor's reward, plus the task's if that was observed. The next
    features, a `Watched`, say whether it was.
    """

    task: Task
    monitor: Monitor

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Observation]:
        uniform, task_key = uniforms_and_key(key)
        mode = draw(jnp.asarray(self.monitor.start), uniform[0])
        inner, observation = self.task.reset(task_key)
        return (inner, mode), self._observe(observation, mode, jnp.array(False), jnp.zeros(()))

    def step(
        self, state: Any, action: Int[Array, ""], key: PRNGKeyArray
    ) -> tuple[Any, Observation, Outcome]:
        (inner, mode), ((show_uniform, uniform), task_key) = state, uniforms_and_key(key)
        monitor = jax.tree.map(jnp.asarray, self.monitor)
        taken, request = jnp.divmod(action, monitor.costs.shape[1])
        observed = show_uniform < monitor.shows[mode, request, taken % monitor.shows.shape[2]]
        monitor_reward = -monitor.costs[mode, request]
        mode = draw(monitor.transitions[mode, request], uniform)
        inner, observation, outcome = self.task.step(inner, taken, task_key)
        reward = jnp.where(observed, outcome.reward, 0) + monitor_reward
        shown = self._observe(observation, mode, observed, monitor_reward)
        return (inner, mode), shown, outcome.replace(reward=reward)

    def _observe(
        self, inner: Observation, mode: Array, observed: Array, reward: Array
    ) -> Observation:
        modes, requests = self.monitor.costs.shape
        features = Watched(inner.features, jax.nn.one_hot(mode, modes), observed, reward)
        return Observation(features, jnp.repeat(inner.legal, requests))
