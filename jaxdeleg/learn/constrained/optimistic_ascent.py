"""ReLOAD: optimistic ascent and descent, whose last policy meets the limits on cost."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxdeleg.checks import (
    check_chances,
    check_count,
    check_number,
    check_range,
    check_shape,
    check_transitions,
)
from jaxdeleg.env import Record
from jaxdeleg.numerics.mdp import value_iteration
from jaxdeleg.numerics.multipliers import repriced

Assess = Callable[[Array], tuple[Float[Array, "1+limit state action"], Float[Array, " 1+limit"]]]
"""Maps a policy to its action values and its totals: first of the reward, then of each cost."""


class Iterates(NamedTuple):
    """The policy at each snapshot, the last multipliers, and the totals before each step."""

    policies: Float[Array, "snapshot state action"]
    multipliers: Float[Array, " limit"]
    totals: Float[Array, "step 1+limit"]


def extrapolated(gradient: Array, before: Array, optimism: ArrayLike = 1.0) -> Array:
    """Returns a guess at the next gradient: `2 * gradient - before`, or plain at no optimism."""
    return gradient + optimism * (gradient - before)


def reload(
    assess: Assess,
    logits: Float[Array, "state action"],
    limits: Float[Array, " limit"],
    *,
    steps: int,
    policy_step: ArrayLike,
    multiplier_step: ArrayLike,
    optimism: ArrayLike = 1.0,
    snapshots: int = 1,
) -> Iterates:
    """Maximises a tabular policy's reward within limits on its expected costs.

    Args:
        logits: Of the first policy. An illegal action has minus infinity.
        steps: Before each snapshot.
        optimism: At 0 the steps are plain, and circle the optimum instead of reaching it.
    """

    def gradients(logits: Array, multipliers: Array) -> tuple[tuple[Array, Array], Array]:
        values, totals = assess(jax.nn.softmax(logits))
        priced = values[0] - (multipliers[:, None, None] * values[1:]).sum(0)
        return (priced, totals[1:] - limits), totals

    def step(now: tuple[Array, Array, Any], _: None) -> tuple[tuple[Array, Array, Any], Array]:
        logits, multipliers, before = now
        found, totals = gradients(logits, multipliers)
        gain, overspend = jax.tree.map(partial(extrapolated, optimism=optimism), found, before)
        logits += policy_step * gain
        multipliers = repriced(multipliers, overspend, multiplier_step)
        return (logits - logits.max(-1, keepdims=True), multipliers, found), totals

    def segment(now: tuple[Array, Array, Any], _: None) -> tuple[Any, tuple[Array, Array]]:
        now, totals = jax.lax.scan(step, now, length=steps)
        return now, (jax.nn.softmax(now[0]), totals)

    free = jnp.zeros_like(limits)
    start = logits, free, gradients(logits, free)[0]
    (_, multipliers, _), (policies, totals) = jax.lax.scan(segment, start, length=snapshots)
    return Iterates(policies, multipliers, totals.reshape(snapshots * steps, -1))


class ConstrainedLearner(struct.PyTreeNode):
    """ReLOAD on a finite decision process, from a random policy, for `jaxdeleg.simulate`.

    `violation` is the most by which an expected total cost is over its limit, or 0.

    Attributes:
        transitions: What a row lacks of 1 is the chance that the episode ends.
        start: The chance of starting in each state.
        horizon: Rewards and costs are added up over this many steps.
    """

    transitions: Float[Array, "state action state"]
    rewards: Float[Array, "state action"]
    costs: Float[Array, "limit state action"]
    limits: Float[Array, " limit"]
    start: Float[Array, " state"]
    discount: float = 1.0
    policy_step: float = 0.5
    multiplier_step: float = 0.5
    optimism: float = 1.0
    horizon: int = struct.field(pytree_node=False, default=10)
    rounds: int = struct.field(pytree_node=False, default=2000)

    def check(self) -> None:
        check_shape("rewards", self.rewards, states=None, actions=None)
        states, actions = self.rewards.shape
        check_shape("transitions", self.transitions, states=states, actions=actions, to=states)
        check_shape("costs", self.costs, limits=None, states=states, actions=actions)
        check_shape("limits", self.limits, limits=len(self.costs))
        check_shape("start", self.start, states=states)
        check_chances("start", self.start)
        check_transitions(self.transitions)
        for name in ("rewards", "costs", "limits"):
            check_range(name, getattr(self, name))
        for name in ("policy_step", "multiplier_step", "optimism"):
            check_number(name, getattr(self, name), 0)
        check_number("discount", self.discount, 0, 1)
        check_count("horizon", self.horizon)
        check_count("rounds", self.rounds)

    def run(self, key: PRNGKeyArray) -> Record:
        parts = jnp.concatenate([self.rewards[None], self.costs])

        def assess(policy: Array) -> tuple[Array, Array]:
            values = jax.vmap(
                lambda part: value_iteration(
                    self.transitions, part, self.discount, self.horizon, policy=policy
                )
            )(parts)
            return values.action, (values.state * self.start).sum(-1)

        found = reload(
            assess,
            jax.random.normal(key, self.rewards.shape),
            self.limits,
            steps=self.rounds,
            policy_step=self.policy_step,
            multiplier_step=self.multiplier_step,
            optimism=self.optimism,
        )
        totals = jnp.vstack([found.totals[1:], assess(found.policies[-1])[1]])
        violation = jnp.maximum(totals[:, 1:] - self.limits, 0).max(-1)
        curves = {"reward": totals[:, 0], "violation": violation}
        learned = {"policy": found.policies[-1], "multipliers": found.multipliers}
        return Record({name: each[-1] for name, each in curves.items()}, curves, learned)
