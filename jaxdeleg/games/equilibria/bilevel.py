"""Bounds for a bilevel program, from a leader who anticipates T steps of the followers."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from jaxdeleg.numerics.precision import gap_tolerance
from jaxdeleg.numerics.solving import Numbers
from jaxdeleg.numerics.status import status_of

Projection = Callable[[Array], Array]


class Bound(struct.PyTreeNode):
    """A stationary point of one relaxed problem, and the leader's objective there."""

    leader: Float[Array, "..."]
    followers: Float[Array, "..."]  # Before their T steps.
    value: Float[Array, ""]
    gap: Float[Array, ""]  # The largest move of one more update, over its step size.
    status: Int[Array, ""]


class Bounds(struct.PyTreeNode):
    """For a leader who maximises, `cournot.value <= optimum <= monopoly.value`."""

    cournot: Bound
    monopoly: Bound


def t_step_bounds(
    objective: Callable[[Array, Array], Array],
    field: Callable[[Array, Array], Array],
    leader: Numbers,
    followers: Numbers,
    *,
    steps: int,
    follower_rate: float,
    leader_rate: float = 0.1,
    iterations: int = 2_000,
    project_leader: Projection = lambda x: x,
    project_followers: Projection = lambda y: y,
) -> Bounds:
    """Returns the T-step Cournot and monopoly solutions, by projected gradient ascent.

    In both, the leader foresees `steps` learning steps by the followers. In the Cournot game they
    start from their equilibrium; under monopoly the leader also picks where they start. The two
    close in as `steps` grows, if a step contracts. The monopoly value is an upper bound only at its
    global optimum, and this search is local: `vmap` it over starting points if unsure. Gradients,
    in whatever the functions close over, pass through all iterations.

    See "Achieving Hierarchy-Free Approximation for Bilevel Programs With Equilibrium Constraints".

    Args:
        objective: What the leader maximises, given the leader's and the followers' choices.
        field: Each follower's gradient of their own loss, given the same.
        leader: Where the leader's search starts.
        followers: Where the followers start.
        steps: T, at least 0.
        follower_rate: The size of a follower's step.
        leader_rate: The size of the search's steps.
        iterations: The number of those steps.
        project_leader: Maps a choice to the nearest allowed one.
        project_followers: The same for the followers.

    Returns:
        Both solutions, whose values bound the leader's optimum from below and above.
    """
    start = (jnp.asarray(leader), jnp.asarray(followers))
    dtype = jnp.result_type(float, *start)
    start = (project_leader(start[0].astype(dtype)), project_followers(start[1].astype(dtype)))

    def learn(x: Array, y: Array) -> Array:
        return project_followers(y - follower_rate * field(x, y))

    def lookahead(x: Array, y: Array) -> Array:
        return objective(x, jax.lax.fori_loop(0, steps, lambda _, y: learn(x, y), y))

    def cournot(x: Array, y: Array) -> tuple[Array, Array]:
        x = project_leader(x + leader_rate * jax.grad(lookahead)(x, y))
        return x, learn(x, y)

    def monopoly(x: Array, y: Array) -> tuple[Array, Array]:
        dx, dy = jax.grad(lookahead, (0, 1))(x, y)
        return project_leader(x + leader_rate * dx), project_followers(y + leader_rate * dy)

    def ascend(update: Callable[..., Any], y_rate: float) -> Bound:
        x, y = jax.lax.fori_loop(0, iterations, lambda _, point: update(*point), start)
        next_x, next_y = update(x, y)
        x_gap, y_gap = jnp.abs(next_x - x).max() / leader_rate, jnp.abs(next_y - y).max() / y_rate
        gap = jnp.maximum(x_gap, y_gap)
        size = jnp.maximum(jnp.abs(x).max(initial=1), jnp.abs(y).max())
        return Bound(x, y, lookahead(x, y), gap, status_of(gap <= gap_tolerance(gap) * size))

    return Bounds(ascend(cournot, follower_rate), ascend(monopoly, leader_rate))
