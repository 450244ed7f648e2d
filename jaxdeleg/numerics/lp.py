"""Small dense linear programs under `jit`, `vmap` and `grad`."""

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from jaxdeleg.checks import check_shape, check_size
from jaxdeleg.numerics import simplex
from jaxdeleg.numerics.batching import in_chunks
from jaxdeleg.numerics.linear import with_implicit_gradient
from jaxdeleg.numerics.precision import binary_scale, gap_tolerance
from jaxdeleg.numerics.simplex import Tableau
from jaxdeleg.numerics.solving import Numbers, matmul, solver
from jaxdeleg.numerics.status import Status, all_finite, status_of

MAX_COEFFICIENTS = 500_000


class Optimum(struct.PyTreeNode):
    """The solution of a linear or quadratic program. Unless solved, `x` and `value` are zero."""

    x: Float[Array, " variables"]
    value: Float[Array, ""]
    gap: Float[Array, ""]  # The largest relative violation of an optimality condition.
    status: Int[Array, ""]


class LinearOptimum(Optimum):
    """An `Optimum` with the dual values of the inequalities, called shadow prices."""

    prices: Float[Array, " constraints"]  # The saving from raising each bound by 1.


def check_program_size(what: str, constraints: int, variables: int) -> None:
    """Refuses a program that is too large for dense pivoting."""
    alternative = "Solve it with scipy.optimize, outside jit."
    check_size(what, constraints * variables, "coefficients", MAX_COEFFICIENTS, alternative)


def as_inequalities(
    variables: int, matrix: Array, bounds: Array, eq_matrix: Array | None, eq_bounds: Array | None
) -> tuple[Array, Array, Array]:
    """Checks shapes. Returns all constraints as rows of `<=` near 1, and each row's divisor."""
    check_shape("matrix", matrix, constraints=bounds.size, variables=variables)
    if eq_matrix is not None and eq_bounds is not None:
        check_shape("eq_matrix", eq_matrix, equalities=eq_bounds.size, variables=variables)
        matrix = jnp.vstack([matrix, eq_matrix, -eq_matrix])
        bounds = jnp.concatenate([bounds, eq_bounds, -eq_bounds])
    elif eq_matrix is not None or eq_bounds is not None:
        raise TypeError("eq_matrix and eq_bounds go together")
    check_shape("bounds", bounds, constraints=None)
    check_program_size("This program", *matrix.shape)
    # A row of zeros holds or fails by the sign of its bound alone.
    sizes = jnp.abs(matrix).max(1)
    scale = binary_scale(sizes)
    bounds = jnp.where(sizes == 0, jnp.minimum(bounds, 0), bounds)
    return matrix / scale[:, None], bounds / scale, scale


@solver("cost", "matrix", "bounds", "eq_matrix", "eq_bounds")
def linear_program(
    cost: Numbers,
    matrix: Numbers,
    bounds: Numbers,
    eq_matrix: Numbers | None = None,
    eq_bounds: Numbers | None = None,
    *,
    max_pivots: int | None = None,
) -> LinearOptimum:
    """Minimises `cost @ x` over `x >= 0`, `matrix @ x <= bounds`, `eq_matrix @ x == eq_bounds`.

    The solution is a vertex; of several optimal ones, always the same for the same input. Gradients
    hold its active constraints fixed, so they are true derivatives wherever those do not change.
    They are zero unless the status is `SOLVED`.

    Args:
        cost: [variables]. Write a variable of either sign as the difference of two.
        matrix: [constraints, variables]. Rows of zeros are fine, so rows can be masked.
        bounds: [constraints], finite.
        eq_matrix: [equalities, variables], the left side of any equalities.
        eq_bounds: [equalities], their right side.
        max_pivots: Gives up after this many steps. Default: 20 per variable and constraint.

    Returns:
        The solution `x`, its `value`, the dual `prices`, a `gap` and a `status`.
    """
    check_shape("cost", cost, variables=None)
    inequalities = len(bounds)
    matrix, bounds, row_units = as_inequalities(len(cost), matrix, bounds, eq_matrix, eq_bounds)
    finite = all_finite(cost, matrix, bounds)
    cost, matrix, bounds = (jnp.where(finite, part, 0) for part in (cost, matrix, bounds))

    cost_unit = binary_scale(jnp.abs(cost).max())
    columns = binary_scale(jnp.maximum(jnp.abs(matrix).max(0), jnp.abs(cost) / cost_unit))
    # What x = 0 violates says more about the solution's size than a generous cap does.
    size = binary_scale(jnp.where(bounds.min() < 0, -bounds.min(), bounds.max()))
    start = Tableau.of(cost / cost_unit / columns, matrix / columns, bounds / size)

    budget = jnp.int32(20 * sum(matrix.shape) if max_pivots is None else max_pivots)
    solve = in_chunks(jax.vmap(_solve_scaled), footprint=2 * start.table.size)
    x, active, prices, gap, status = solve(start.table, budget)
    status = jnp.where(finite, status, Status.FAILED.value)

    tight = start.lines(active)
    normals, levels = tight[:, :-1], tight[:, -1]
    x = with_implicit_gradient(lambda x: matmul(normals, x) - levels, x)
    prices = with_implicit_gradient(lambda y: matmul(y, normals) + start.table[-1, :-1], prices)
    prices = jnp.zeros(sum(matrix.shape), x.dtype).at[active].set(prices)[len(x) :]
    x = jnp.where(status == Status.SOLVED, x * size / columns, 0)
    prices = jnp.where(status == Status.SOLVED, prices * cost_unit / row_units, 0)
    gap = jnp.where(finite, gap, jnp.inf)
    return LinearOptimum(x, matmul(cost, x), gap, status, prices[:inequalities])


def _solve_scaled(table: Array, max_pivots: Array) -> tuple[Array, ...]:
    """Returns the solution, its active constraints and their prices, a fresh gap and a status."""
    matrix, bounds, cost = table[:-1, :-1], table[:-1, -1], table[-1, :-1]
    start = Tableau.of(cost, matrix, bounds)
    final, infeasible, dual_infeasible = simplex.optimise(start, max_pivots)
    x, prices = (jnp.nan_to_num(jnp.maximum(side.point(), 0)) for side in (final, final.dual()))
    x_size, price_size = x.max(initial=1), prices.max(initial=1)
    excess = (matmul(matrix, x) - bounds).max(initial=0) / x_size
    dual_excess = (-cost - matmul(prices, matrix)).max(initial=0) / price_size
    duality_gap = jnp.abs(matmul(cost, x) + matmul(prices, bounds)) / (x_size * price_size)
    gap = jnp.maximum(jnp.maximum(excess, dual_excess), duality_gap)

    tolerance = gap_tolerance(gap)
    unbounded = dual_infeasible & ~infeasible & (excess <= tolerance)
    status = status_of((gap <= tolerance) & ~infeasible, infeasible)
    status = jnp.where(unbounded, Status.UNBOUNDED.value, status)
    return x, final.nonbasic, jnp.maximum(jnp.nan_to_num(final.table[-1, :-1]), 0), gap, status
