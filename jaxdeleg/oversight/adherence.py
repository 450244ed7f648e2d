"""Advice to a person who may not follow it: what they then do, the best advice, and a task.

The adviser has an option for each of the person's actions, and a last one: silence.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxdeleg.checks import check_count, check_scalars, check_shape
from jaxdeleg.learn import Observation, Outcome, Task
from jaxdeleg.numerics.array_api import positive_or_one
from jaxdeleg.numerics.draws import draw, luck_and_key
from jaxdeleg.numerics.precision import gap_tolerance
from jaxdeleg.numerics.solving import Numbers, solver
from jaxdeleg.numerics.status import all_finite, are_chances, is_share, status_of
from jaxdeleg.oversight.process import MAX_STEPS, Process


class AdvicePlan(struct.PyTreeNode):
    """The best advice, and what each state and option is worth.

    Attributes:
        advice: The action to advise in each state, or the number of actions for silence.
        advice_rate: The discounted share of steps with advice, from a uniform start.
        residual: The largest change of a state's value in the last step.
        status: `FAILED` for values out of range, or if `steps` was too few for them to settle.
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
    """Returns the chance of each of the person's actions after each option.

    One who does not follow advice takes another action, in the proportions of their `own` policy.
    One who would never take another follows it.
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
    """Returns the adviser's process, whose actions are the options."""
    choices = advised_choices(own, adherence)
    return process.replace(
        transitions=(choices[..., None] * process.transitions[:, None]).sum(2),
        rewards=(choices * process.rewards[:, None]).sum(2) - cost * speaks(own.shape[1]),
    )


def speaks(actions: int) -> Array:
    """Marks the options that are advice."""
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
        transitions: `[state, action, state]`. What a row lacks of 1 is the chance of ending.
        rewards: `[state, action]`.
        own: `[state, action]`, the person's policy without advice.
        adherence: The chance that advice is followed: one number, or `[state, action]`.
        cost: Of each piece of advice.
    """
    check_shape("rewards", rewards, states=None, actions=None)
    states, actions = rewards.shape
    check_shape("transitions", transitions, states=states, actions=actions, reached=states)
    check_shape("own", own, states=states, actions=actions)
    if adherence.ndim:
        check_shape("adherence", adherence, states=states, actions=actions)
    check_scalars(cost=cost, discount=discount)
    check_count("steps", steps, most=MAX_STEPS)

    person = Process(transitions, rewards, discount=discount, steps=steps)
    process = advised_process(person, own, adherence, cost)
    best = process.values()
    usable = all_finite(best.action) & are_chances(own) & are_chances(transitions, may_end=True)
    usable &= is_share(adherence) & is_share(discount)
    settled = best.residual <= gap_tolerance(rewards) * jnp.abs(process.rewards).max()
    rate = process.rate(best.policy, speaks(actions))
    status = status_of(usable & settled)
    return AdvicePlan(best.policy.argmax(1), best.state, best.action, rate, best.residual, status)


class AdvisedTask(struct.PyTreeNode):
    """Any task as its adviser meets it: a person takes the actions.

    Attributes:
        person: Maps the task's state to the person's own chance of each action, and their
            adherence: one number, or one for each action. Illegal actions are taken out, and
            some legal one must have a chance.
        cost: Of each piece of advice.
    """

    task: Task
    person: Callable[[Any], tuple[Array, ArrayLike]] = struct.field(pytree_node=False)
    cost: ArrayLike = 0.0

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Observation]:
        return self._shown(*self.task.reset(key))

    def step(
        self, state: Any, action: Int[Array, ""], key: PRNGKeyArray
    ) -> tuple[Any, Observation, Outcome]:
        (inner, legal), (luck, task_key) = state, luck_and_key(key)
        own, adherence = self.person(inner)
        choices = advised_choices(jnp.where(legal, own, 0), adherence)
        taken = draw(choices[action], luck[0])
        inner, observation, outcome = self.task.step(inner, taken, task_key)
        reward = outcome.reward - self.cost * (action < len(legal))
        return *self._shown(inner, observation), outcome.replace(reward=reward)

    @staticmethod
    def _shown(inner: Any, observation: Observation) -> tuple[Any, Observation]:
        legal = observation.legal
        return (inner, legal), observation.replace(legal=jnp.append(legal, True))
