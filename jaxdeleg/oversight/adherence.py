"""Adherence-aware advice: a person may ignore what an adviser recommends.

The adviser has one option for each of the person's actions, and a last option to stay silent.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxdeleg.checks import check_count, check_scalars, check_shape
from jaxdeleg.learn import Observation, Outcome, Task
from jaxdeleg.numerics.array_api import positive_or_one
from jaxdeleg.numerics.draws import draw, uniforms_and_key
from jaxdeleg.numerics.precision import gap_tolerance
from jaxdeleg.numerics.solving import Numbers, solver
from jaxdeleg.numerics.status import all_finite, are_chances, is_share, status_of
from jaxdeleg.oversight.process import MAX_STEPS, Process


class AdvicePlan(struct.PyTreeNode):
    """The optimal advice, with its state values and option values.

    Attributes:
        advice: The action to advise in each state, or the number of actions for silence.
        advice_rate: The discounted share of steps with advice, from a uniform start.
        residual: The largest change of a state's value in the last step.
        status: `FAILED` if an input is out of range, or if the values did not converge in `steps`.
    """

    advice: Int[Array, " state"]
    values: Float[Array, " state"]
    option_values: Float[Array, "state option"]
    advice_rate: Float[Array, ""]
    residual: Float[Array, ""]
    status: Int[Array, ""]


def advised_choices(
    own: Float[Array, "*state action"], adherence: ArrayLike
) -> Float[Array, "*state option action"]:
    """Returns how a person acts after each of the adviser's options.

    A person who ignores advice takes one of the other actions, in proportion to their own policy.
    If that policy never takes another action, they follow the advice.

    Args:
        own: The person's policy without advice.
        adherence: The chance that advice is followed: one number, or one for each action.

    Returns:
        The probability of each action after each option.
    """
    advised = jnp.eye(own.shape[-1], dtype=bool)
    others = jnp.where(advised, 0, own[..., None, :])
    rest = others.sum(-1, keepdims=True)
    follows = jnp.where(rest > 0, jnp.broadcast_to(adherence, own.shape)[..., None], 1)
    choices = jnp.where(advised, follows, (1 - follows) * others / positive_or_one(rest))
    return jnp.concatenate([choices, own[..., None, :]], -2)


def advised_process(
    process: Process, own: Float[Array, "state action"], adherence: ArrayLike, cost: ArrayLike
) -> Process:
    """Returns the MDP that the adviser faces, whose actions are the options."""
    choices = advised_choices(own, adherence)
    return process.replace(
        transitions=(choices[..., None] * process.transitions[:, None]).sum(2),
        rewards=(choices * process.rewards[:, None]).sum(2) - cost * is_advice(own.shape[1]),
    )


def is_advice(actions: int) -> Array:
    """Marks every option but silence."""
    return jnp.arange(actions + 1) < actions


@solver("transitions", "rewards", "own", "adherence", "cost", "discount", static=("steps",))
def plan_advice(
    transitions: Numbers,
    rewards: Numbers,
    own: Numbers,
    adherence: Numbers,
    cost: Numbers = 0.0,
    discount: Numbers = 0.9,
    steps: int = 200,
) -> AdvicePlan:
    """Returns when to advise, and what, by value iteration.

    Args:
        transitions: `[state, action, state]`. If a row sums to less than 1, the rest is the chance
            that the episode ends.
        rewards: `[state, action]`, the expected rewards.
        own: `[state, action]`, the person's policy without advice.
        adherence: The chance that advice is followed: one number, or `[state, action]`.
        cost: The cost of giving one piece of advice.
        discount: The discount factor, from 0 to 1.
        steps: The number of steps of value iteration.

    Returns:
        The advice for each state, its values, and how often it speaks.
    """
    states, actions = check_shape("rewards", rewards, states=None, actions=None)
    check_shape("transitions", transitions, states=states, actions=actions, reached=states)
    check_shape("own", own, states=states, actions=actions)
    if adherence.ndim:
        check_shape("adherence", adherence, states=states, actions=actions)
    check_scalars(cost=cost, discount=discount)
    check_count("steps", steps, most=MAX_STEPS)

    person = Process(transitions, rewards, steps=steps).replace(discount=discount)
    process = advised_process(person, own, adherence, cost)
    best = process.values()
    usable = all_finite(best.action) & are_chances(own) & are_chances(transitions, may_end=True)
    usable &= is_share(adherence) & is_share(discount)
    settled = best.residual <= gap_tolerance(rewards) * jnp.abs(process.rewards).max()
    rate = process.rate(best.policy, is_advice(actions))
    status = status_of(usable & settled)
    return AdvicePlan(best.policy.argmax(1), best.state, best.action, rate, best.residual, status)


class AdvisedTask(struct.PyTreeNode):
    """Wraps a task so that the learner gives advice and a simulated person takes the actions.

    Attributes:
        person: Maps the task's state to the person's own action probabilities and their adherence,
            which is one number or one for each action. Illegal actions are masked out, so some
            legal action must have a positive probability.
        cost: The cost of giving one piece of advice.
    """

    task: Task
    person: Callable[[Any], tuple[Array, ArrayLike]] = struct.field(pytree_node=False)
    cost: ArrayLike = 0.0

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Observation]:
        return self._observe(*self.task.reset(key))

    def step(
        self, state: Any, action: Int[Array, ""], key: PRNGKeyArray
    ) -> tuple[Any, Observation, Outcome]:
        (inner, legal), (uniform, task_key) = state, uniforms_and_key(key)
        own, adherence = self.person(inner)
        choices = advised_choices(jnp.where(legal, own, 0), adherence)
        taken = draw(choices[action], uniform[0])
        inner, observation, outcome = self.task.step(inner, taken, task_key)
        reward = outcome.reward - self.cost * (action < len(legal))
        return *self._observe(inner, observation), outcome.replace(reward=reward)

    @staticmethod
    def _observe(inner: Any, observation: Observation) -> tuple[Any, Observation]:
        legal = observation.legal
        return (inner, legal), observation.replace(legal=jnp.append(legal, True))
