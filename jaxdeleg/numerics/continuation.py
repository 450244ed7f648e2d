"""Follows a curve of roots around its folds, by pseudo-arclength continuation."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import lu_factor, lu_solve
from jaxtyping import Array, Bool, Float, Int

from jaxdeleg.numerics.lapack import call_lapack
from jaxdeleg.numerics.precision import tie_tolerance
from jaxdeleg.numerics.solving import matmul, select

_CORRECTIONS = 4
_LARGEST_CORRECTION = 0.3
_CROSSING_STEP = 1e-3  # A change of orientation within so short a step is a true branch point.
_SHORTEST_STEP = 1e-6


class _State(NamedTuple):
    point: Float[Array, " point"]  # The root, then the parameter.
    tangent: Float[Array, " point"]
    orientation: Bool[Array, ""]
    stride: Float[Array, ""]
    arrived: Bool[Array, ""]
    steps: Int[Array, ""]


def follow_curve(
    drift: Callable[[Float[Array, " n"]], Float[Array, " n"]],
    size: int,
    target: Float[Array, ""],
    max_steps: Int[Array, ""] | int,
) -> Float[Array, " n"]:
    """Returns a y with `y = target * drift(y)`, reached along the solutions from `target = 0`.

    Where the curve branches, it goes straight on. If the steps run out, it returns the last point
    that it reached, so check the result. `drift` should be near 1 in size. It has no gradient.
    """

    def residual(point: Array) -> tuple[Array, Array]:
        error = point[:-1] - point[-1] * drift(point[:-1])
        return error, error

    forward = jax.nn.one_hot(size, size + 1, dtype=target.dtype)

    def step(state: _State) -> _State:
        left = target - state.point[-1]
        landing = state.stride * state.tangent[-1] >= left
        stride = jnp.where(landing, left / state.tangent[-1], state.stride)
        fixed = jnp.where(landing, forward, state.tangent)

        def correct(point: Array, _: None) -> tuple[Array, tuple[Array, Array, Array]]:
            jacobian, error = jax.jacfwd(residual, has_aux=True)(point)
            sides = jnp.column_stack([jnp.pad(error, (0, 1)), forward])
            (change, tangent), sign = call_lapack(_solve, jnp.vstack([jacobian, fixed]), sides)
            return point - change, (jnp.abs(change).max(), tangent, sign)

        guess = state.point + stride * state.tangent
        point, (changes, tangents, signs) = jax.lax.scan(correct, guess, length=_CORRECTIONS)
        tangent = tangents[-1] / jnp.linalg.norm(tangents[-1])
        scale = 1 + jnp.abs(point[-1])
        settled = changes[-1] <= 1e-4 + 8 * tie_tolerance(point) * scale
        # A change of orientation over a longer step means a jump to a neighbouring curve.
        same_curve = (signs[-1] == state.orientation) | (stride < _CROSSING_STEP * scale)
        smooth = (changes[0] <= _LARGEST_CORRECTION) & (matmul(tangent, state.tangent) > 0.95)
        good = settled & same_curve & smooth & (landing | (point[-1] < target))
        growth = jnp.where(changes[0] < _LARGEST_CORRECTION / 4, 2.0, 1.0)
        moved = _State(point, tangent, signs[-1], stride * growth, landing, state.steps + 1)
        shortened = state._replace(stride=stride / 2, steps=state.steps + 1)
        return select(good, moved, shortened)

    def unfinished(state: _State) -> Array:
        return ~state.arrived & (state.steps < max_steps) & (state.stride > _SHORTEST_STEP)

    origin = jnp.zeros_like(forward)
    tangent = jnp.append(drift(origin[:-1]), forward[-1])
    tangent /= jnp.linalg.norm(tangent)
    start = _State(origin, tangent, jnp.bool_(True), forward[-1] / 2, ~(target > 0), jnp.int32(0))
    return jax.lax.while_loop(unfinished, step, start).point[:-1]


def _solve(matrix: Array, sides: Array) -> tuple[Array, Bool[Array, ""]]:
    """Returns a solution for each column of `sides`, and whether the determinant is positive."""
    lu, swaps = lu_factor(matrix)
    flips = jnp.sum(jnp.diag(lu) < 0) + jnp.sum(swaps != jnp.arange(len(matrix)))
    return lu_solve((lu, swaps), sides).T, flips % 2 == 0
