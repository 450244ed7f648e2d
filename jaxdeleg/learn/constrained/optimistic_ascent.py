"""ReLOAD (Moskovitz et al.): optimistic gradient ascent-descent for constrained MDPs."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxdeleg.checks import (
    check_array,
    check_chances,
    check_count,
    check_number,
    check_numbers,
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


def extrapolated(gradient: Array, previous: Array, optimism: ArrayLike = 1.0) -> Array:
    """Returns the optimistic gradient: `2 * gradient - previous` at an optimism of 1."""
    return gradient + optimism * (gradient - previous)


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
        assess: Evaluates a policy.
        logits: The initial policy's logits. An illegal action has minus infinity.
        limits: The limit on each expected total cost.
        steps: The number of steps between snapshots.
        optimism: At 0 this is plain gradient ascent-descent, which circles the optimum. At 1 the
            last iterate converges.
    """

    def gradients(logits: Array, multipliers: Array) -> tuple[tuple[Array, Array], Array]:
        values, totals = assess(jax.nn.softmax(logits))
        priced = values[0] - (multipliers[:, None, None] * values[1:]).sum(0)
        return (priced, totals[1:] - limits), totals

    def step(now: tuple[Array, Array, Any], _: None) -> tuple[tuple[Array, Array, Any], Array]:
        logits, multipliers, previous = now
        current, totals = gradients(logits, multipliers)
        gain, overspend = jax.tree.map(partial(extrapolated, optimism=optimism), current, previous)
        logits += policy_step * gain
        multipliers = repriced(multipliers, overspend, multiplier_step)
        return (logits - logits.max(-1, keepdims=True), multipliers, current), totals

    def segment(now: tuple[Array, Array, Any], _: None) -> tuple[Any, tuple[Array, Array]]:
        now, totals = jax.lax.scan(step, now, length=steps)
        return now, (jax.nn.softmax(now[0]), totals)

    free = jnp.zeros_like(limits)
    start = logits, free, gradients(logits, free)[0]
    (_, multipliers, _), (policies, totals) = jax.lax.scan(segment, start, length=snapshots)
    return Iterates(policies, multipliers, totals.reshape(snapshots * steps, -1))


class ConstrainedLearner(struct.PyTreeNode):
    """ReLOAD (Moskovitz et al.) on a finite constrained MDP, for `jaxdeleg.simulate`.

    It starts from a random policy. Its figures are the `reward` and the `violation`, which is
    the most by which an expected total cost is over its limit, or 0.

    Attributes:
        transitions: Probabilities. If a row sums to less than 1, the rest ends the episode.
        start: The distribution of the first state.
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
        states, actions = check_array("rewards", self.rewards, states=None, actions=None)
        check_shape("transitions", self.transitions, states=states, actions=actions, to=states)
        check_array("costs", self.costs, limits=None, states=states, actions=actions)
        check_array("limits", self.limits, limits=len(self.costs))
        check_shape("start", self.start, states=states)
        check_chances("start", self.start)
        check_transitions(self.transitions)
        check_numbers(0, policy_step=self.policy_step, multiplier_step=self.multiplier_step)
        check_number("optimism", self.optimism, 0)
        check_number("discount", self.discount, 0, 1)
        check_count("horizon", self.horizon)
        check_count("rounds", self.rounds)

    def run(self, key: PRNGKeyArray) -> Record:
        parts = jnp.concatenate([self.rewards[None], self.costs])

        def assess(policy: Array) -> tuple[Array, Array]:
            evaluate = partial(value_iteration, self.transitions, policy=policy)
            values = jax.vmap(lambda part: evaluate(part, self.discount, self.horizon))(parts)
            return values.action, (values.state * self.start).sum(-1)

        iterates = reload(
            assess,
            jax.random.normal(key, self.rewards.shape),
            self.limits,
            steps=self.rounds,
            policy_step=self.policy_step,
            multiplier_step=self.multiplier_step,
            optimism=self.optimism,
        )
        totals = jnp.vstack([iterates.totals[1:], assess(iterates.policies[-1])[1]])
        violation = jnp.maximum(totals[:, 1:] - self.limits, 0).max(-1)
        curves = {"reward": totals[:, 0], "violation": violation}
        learned = {"policy": iterates.policies[-1], "multipliers": iterates.multipliers}
        return Record({name: curve[-1] for name, curve in curves.items()}, curves, learned)
