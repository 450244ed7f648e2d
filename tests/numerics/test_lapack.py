"""A deadlock comes only now and then, so these also check that no batch is large enough for one."""

import math
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxdeleg import games
from jaxdeleg.numerics.lapack import _can_deadlock, lower_safely
from jaxdeleg.numerics.linear import inverse_cholesky

pytestmark = pytest.mark.skipif(not _can_deadlock(), reason="this jaxlib shares out no batch")
MATRICES = np.random.default_rng(0).normal(size=(7, 43, 12, 12)).astype(np.float32)


def most_work(lowered):
    """The largest batch size times the cube of a matrix's side, over all calls of LAPACK."""
    calls = re.findall(r"custom_call @lapack.*: \(tensor<([\dx]+)x[fc]", lowered.as_text())
    shapes = [[int(size) for size in shape.split("x")] for shape in calls]
    return max(math.prod(shape) * shape[-1] for shape in shapes)


@pytest.mark.parametrize(
    "figure",
    [
        lambda game: games.correlated_equilibrium(game).payoffs[0],
        lambda game: games.correlated_equilibrium(game, select="gini").payoffs[0],
        lambda game: games.logit_equilibrium(game, 2).payoffs[0],
        lambda game: games.risk_averse_equilibrium(game, 1).payoffs[0],
        lambda game: games.nash(*game).payoffs[0, 0],
    ],
)
def test_solvers_and_their_gradients_keep_batches_small(figure):
    batched = jax.jit(jax.vmap(jax.vmap(jax.value_and_grad(figure))))
    assert most_work(batched.lower(np.zeros((100, 100, 2, 3, 3), np.float32))) < 200_000


def test_large_matrices_go_one_at_a_time():
    batched = jax.jit(jax.vmap(jax.grad(lambda game: games.logit_equilibrium(game, 2).payoffs[0])))
    assert most_work(batched.lower(np.zeros((9, 2, 20, 20), np.float32))) == 41**3


def test_anyones_calls_are_cut_up_and_give_the_same_results():
    def figures(matrix):
        square = matrix @ matrix.T + jnp.eye(12)
        solved, values = jnp.linalg.solve(square, matrix), jnp.linalg.eigvalsh(square)
        return solved, values, jnp.linalg.cholesky(square), abs(jnp.linalg.qr(matrix)[0])

    traced = jax.jit(jax.vmap(jax.vmap(figures))).trace(MATRICES)
    lowered = lower_safely(traced)
    assert most_work(lowered) < 200_000 < most_work(traced.lower())
    square = MATRICES @ MATRICES.swapaxes(2, 3) + np.eye(12)
    expected = np.linalg.solve(square, MATRICES), np.linalg.eigvalsh(square)
    expected += np.linalg.cholesky(square), abs(np.linalg.qr(MATRICES)[0])
    for found, wanted in zip(lowered.compile()(MATRICES), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=2e-3)


def test_the_gradient_of_the_inverse_factor_is_that_of_jax():
    def plain(matrix):
        return jnp.linalg.inv(jnp.linalg.cholesky(matrix))

    square = np.array([[4, 1, 0], [1, 3, 1], [0, 1, 2]], np.float32)
    found, wanted = (jax.jit(jax.jacrev(invert))(square) for invert in (inverse_cholesky, plain))
    np.testing.assert_allclose(found, wanted, atol=1e-6)


ON_THREADS = """
from concurrent.futures import ThreadPoolExecutor
import jax, numpy as np, jaxdeleg as jd
games = np.random.default_rng(0).random((1500, 12, 12), np.float32)
solve = jax.jit(jax.vmap(jd.games.zero_sum)).lower(games).compile()
with ThreadPoolExecutor(4) as pool:
    assert max(pool.map(lambda _: np.asarray(solve(games).status).mean(), range(8))) < 0.1
"""


def test_a_batched_solver_ends_on_several_threads():
    subprocess.run([sys.executable, "-c", ON_THREADS], check=True, timeout=240)
