"""Small linear systems and implicit gradients that never produce NaN."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax.scipy.linalg import lu_factor, lu_solve, solve_triangular
from jaxtyping import Array, Float

from jaxdeleg.numerics.lapack import call_lapack
from jaxdeleg.numerics.solving import matmul, select


def solve_or_zero(matrix: Float[Array, "n n"], rhs: Float[Array, "n ..."]) -> Float[Array, "n ..."]:
    """Solves a system with entries near 1, or returns zeros where it is singular or not finite.

    Such a matrix is swapped for the identity before the solve: a NaN that is masked afterwards
    would still spoil gradients.
    """
    factors = call_lapack(lu_factor, matrix)
    pivots = jnp.abs(jnp.diag(factors[0]))
    regular = jnp.all(jnp.isfinite(pivots) & (pivots > 4 * jnp.finfo(matrix.dtype).eps))
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    safe = jnp.where(regular, matrix, identity)
    lu, swaps = select(regular, factors, (identity, jnp.arange(len(matrix), dtype=jnp.int32)))

    def substitute(_: object, rhs: Array, trans: int = 0) -> Array:
        return call_lapack(lambda *given: lu_solve(given[:2], given[2], trans), lu, swaps, rhs)

    solution = jax.lax.custom_linear_solve(
        partial(matmul, safe),
        jnp.asarray(rhs, matrix.dtype),
        solve=substitute,
        transpose_solve=partial(substitute, trans=1),
    )
    return jnp.where(regular, solution, 0)


@jax.custom_jvp
def inverse_cholesky(matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """Returns the inverse of the lower Cholesky factor; NaN unless positive definite."""

    def invert(matrix: Array) -> Array:
        identity = jnp.eye(len(matrix), dtype=matrix.dtype)
        return solve_triangular(jnp.linalg.cholesky(matrix), identity, lower=True)

    return call_lapack(invert, matrix)


@inverse_cholesky.defjvp
def _inverse_cholesky_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """Differentiates `W @ matrix @ W.T = I`, in which `W` stays lower triangular."""
    inverse, (change,) = inverse_cholesky(*primals), tangents
    inner = matmul(inverse, matmul((change + change.T) / 2, inverse.T))
    return inverse, -matmul((jnp.tril(inner) + jnp.tril(inner, -1)) / 2, inverse)


def with_implicit_gradient(
    residual: Callable[[Float[Array, " n"]], Float[Array, " n"]], root: Float[Array, " n"]
) -> Float[Array, " n"]:
    """Returns a known root of `residual`, differentiable in whatever `residual` closes over.

    The gradient comes from the implicit function theorem, and is zero at a singular root.
    """

    def solve_tangent(linear: Callable[[Array], Array], rhs: Array) -> Array:
        return solve_or_zero(jax.jacfwd(linear)(jnp.zeros(rhs.shape, rhs.dtype)), rhs)

    root = jax.lax.stop_gradient(root)
    return jax.lax.custom_root(residual, root, lambda _, known: known, solve_tangent)
