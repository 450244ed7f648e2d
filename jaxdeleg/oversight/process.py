"""A finite decision process: a task for Q-learning whose exact values are known."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxdeleg.checks import (
    check_array,
    check_chances,
    check_count,
    check_number,
    check_shape,
    check_transitions,
)
from jaxdeleg.errors import InputError
from jaxdeleg.learn import Observation, Outcome
from jaxdeleg.numerics.draws import draw, running_sum
from jaxdeleg.numerics.mdp import Values, value_iteration

MAX_STEPS = 10_000
MAX_TAIL = 0.01
"""The most weight that rewards past the horizon may have. With more, the best policy would depend
on the time step."""

ProcessState = tuple[Int[Array, ""], Int[Array, ""]]
"""The state, and the number of steps taken."""


class Process(struct.PyTreeNode):
    """A finite Markov decision process. As a task, its features are the one-hot state.

    Attributes:
        transitions: If a row sums to less than 1, the rest is the chance that the episode ends.
        start: The chance of starting in each state. Uniform by default.
        noise: Each reward is moved by a uniform draw from `-noise` to `noise`.
        steps: The horizon, at which episodes are truncated and value iteration stops.
    """

    transitions: Float[Array, "state action state"]
    rewards: Float[Array, "state action"]
    start: Float[Array, " state"] | None = None
    discount: float = 0.9
    noise: float = 0.0
    steps: int = struct.field(pytree_node=False, default=50)

    @property
    def start_chances(self) -> Float[Array, " state"]:
        states = len(self.rewards)
        return jnp.full(states, 1 / states) if self.start is None else jnp.asarray(self.start)

    def values(self, policy: Float[Array, "state action"] | None = None) -> Values:
        """Returns the exact values of a policy, by default the best."""
        rewards = jnp.asarray(self.rewards, float)
        transitions = jnp.asarray(self.transitions)
        return value_iteration(transitions, rewards, self.discount, self.steps, policy=policy)

    def value(self, policy: Float[Array, "state action"] | None = None) -> Float[Array, ""]:
        """Returns the expected return from the start."""
        return (self.start_chances * self.values(policy).state).sum()

    def rate(self, policy: Float[Array, "state action"], marks: ArrayLike) -> Float[Array, ""]:
        """Returns the discounted share of a policy's steps whose `[state, action]` is marked."""
        counted = jnp.stack([jnp.broadcast_to(counts, policy.shape) for counts in (marks, 1.0)])
        totals = jax.vmap(lambda rewards: self.replace(rewards=rewards).value(policy))(counted)
        return totals[0] / totals[1]

    def reset(self, key: PRNGKeyArray) -> tuple[ProcessState, Observation]:
        state = draw(self.start_chances, jax.random.uniform(key))
        return (state, jnp.array(0)), self._observe(state)

    def step(
        self, state: ProcessState, action: Int[Array, ""], key: PRNGKeyArray
    ) -> tuple[ProcessState, Observation, Outcome]:
        (current, steps), (uniform, jitter) = state, jax.random.uniform(key, (2,))
        next_state, ends = self.move(current, action, uniform)
        reward = jnp.asarray(self.rewards)[current, action] + self.noise * (2 * jitter - 1)
        outcome = Outcome(reward[None], ends, ~ends & (steps + 1 >= self.steps))
        return (next_state, steps + 1), self._observe(next_state), outcome

    def move(
        self, state: Int[Array, ""], action: Int[Array, ""], uniform: Float[Array, ""]
    ) -> tuple[Int[Array, ""], Bool[Array, ""]]:
        """Returns the next state for a uniform draw, and whether the episode ends instead."""
        passed = uniform >= running_sum(jnp.asarray(self.transitions)[state, action])
        return passed[:-1].sum(), passed[-1]

    def _observe(self, state: Int[Array, ""]) -> Observation:
        states, actions = np.shape(self.transitions)[:2]
        return Observation(jax.nn.one_hot(state, states), jnp.ones(actions, bool))


def check_process(process: Process) -> None:
    """Raises `InputError` if a shape or a value is wrong."""
    if not isinstance(process, Process):
        raise InputError(f"process must be a Process, not a {type(process).__name__}.")
    states, actions = check_array("rewards", process.rewards, states=None, actions=None)
    transitions = process.transitions
    check_shape("transitions", transitions, states=states, actions=actions, reached=states)
    check_transitions(transitions)
    if process.start is not None:
        check_shape("start", process.start, states=states)
        check_chances("start", process.start)
    check_number("discount", process.discount, 0, 1)
    check_number("noise", process.noise, 0)
    check_count("steps", process.steps, most=MAX_STEPS)
    tail = np.ones(states)
    for _ in range(process.steps):
        tail = process.discount * (np.asarray(transitions) @ tail).max(1)
    if tail.max() > MAX_TAIL:
        raise InputError(
            f"after {process.steps} steps, rewards still count {tail.max():.0%}; "
            "raise steps or lower the discount."
        )
