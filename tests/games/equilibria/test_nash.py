import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiling import fully_optimised
from games.equilibria.rational_nash import extreme_equilibria, lists_exactly
from solver_probe import Probe

from jaxdeleg.errors import InputError
from jaxdeleg.games import Status, nash

BATCHED = fully_optimised(jax.vmap(nash))
QUICK = jax.jit(jax.vmap(nash))
WITH_GRADIENT = Probe(nash, "row", "col", "payoffs")


@functools.cache
def integer_games(rows, columns, count):
    games = np.random.default_rng(rows * columns).integers(0, 4, (count, 2, rows, columns))
    return games, [extreme_equilibria(*game) for game in games]


def assert_lists_exactly(found, expected):
    found = jax.device_get(found)
    assert (found.status == Status.SOLVED).all()
    assert found.complete.all()
    assert all(map(lists_exactly, found.row, found.col, found.valid, expected))


@pytest.mark.parametrize(
    "rows, columns, count, dtype",
    [
        (3, 3, 500, np.float32),
        (3, 3, 500, np.float64),
        (4, 2, 300, np.float32),
        (3, 5, 200, np.float64),
        (6, 6, 8, np.float32),
        (1, 33, 4, np.float32),  # More actions than one word has bits.
    ],
)
def test_integer_games_match_the_rational_oracle_at_any_scale_and_shift(
    rows, columns, count, dtype
):
    games, expected = integer_games(rows, columns, count)
    shifts = np.random.default_rng(0).integers(-1000, 1001, (count, 2, 1, 1))
    scales = 2.0 ** np.random.default_rng(1).integers(-20, 21, (count, 2, 1, 1))
    solve = BATCHED if rows == columns else QUICK
    for variant in (games, games * scales, games + shifts, (games + shifts) * scales, games / 10):
        with jax.enable_x64(dtype == np.float64):
            found = solve(*variant.astype(dtype).swapaxes(0, 1))
        assert found.row.dtype == dtype
        assert_lists_exactly(found, expected)


def test_huge_prizes_and_penalties_hide_no_equilibrium():
    games = integer_games(3, 3, 500)[0].astype(np.float32)
    games[np.random.default_rng(0).random(games.shape) < 0.1] = -10_000
    games[:100, 0, 0] = 10_000
    expected = [extreme_equilibria(*game) for game in games[:200]]
    assert_lists_exactly(BATCHED(games[:, 0], games[:, 1]), expected)


def test_every_row_of_a_large_odd_batch_is_an_equilibrium_by_numpy():
    row, col = np.random.default_rng(0).normal(size=(2, 32_769, 3, 3)).astype(np.float32)
    found = jax.device_get(BATCHED(row, col))
    to_row, to_col = np.einsum("gij,gkj->gki", row, found.col), found.row @ col
    paid = np.stack([(to_row * found.row).sum(-1), (to_col * found.col).sum(-1)], -1)
    gains = np.stack([to_row.max(-1), to_col.max(-1)], -1) - paid
    assert (found.status == Status.SOLVED).all()
    assert np.abs(found.row.sum(-1) - found.valid).max() < 1e-6
    assert np.abs(found.payoffs - paid).max() < 1e-5
    assert np.abs(found.gap - gains.max((1, 2))).max() < 1e-5
    assert gains.max() < 1e-4
    assert (found.valid.sum(1) % 2 == 1)[~found.degenerate].all()


def listed(found):
    pairs = np.concatenate([found.row, found.col], axis=1)[np.asarray(found.valid)]
    return sorted(pairs.tolist())


def test_a_segment_of_equilibria_is_flagged_and_listed_by_its_ends():
    found = nash([[1, 0], [1, 2]], [[1, 0], [0, 1]])
    assert listed(found) == [[0, 1, 0, 1], [0.5, 0.5, 1, 0], [1, 0, 1, 0]]
    assert (bool(found.degenerate), bool(found.complete)) == (True, True)
    assert not nash([[2, 0], [0, 1]], [[1, 0], [0, 2]]).degenerate


def test_duplicate_rows_and_an_all_zero_game_never_give_an_empty_list():
    pennies = np.array([[1, -1], [-1, 1], [-1, 1]])
    found = jax.jit(nash)(pennies, -pennies)
    assert listed(found) == [[0.5, 0, 0.5, 0.5, 0.5], [0.5, 0.5, 0, 0.5, 0.5]]
    assert len(listed(nash([[0, 0], [0, 0]], [[0, 0], [0, 0]]))) == 4


def test_the_default_slots_hold_a_game_with_more_equilibria_than_vertices():
    row, col = [[0, 3, 0, 3], [3, 0, 1, 2], [2, 2, 1, 1], [0, 0, 2, 0]], np.zeros((4, 4))
    found = QUICK(np.array([row]), col[None])
    assert_lists_exactly(found, [extreme_equilibria(row, col)])
    assert found.count.tolist() == [36]


def test_a_list_that_does_not_fit_says_so():
    found = jax.jit(functools.partial(nash, max_equilibria=2))(np.eye(2), np.eye(2))
    assert (found.count, found.valid.sum(), found.complete) == (3, 2, False)
    assert found.status == Status.FAILED


def test_payoffs_that_are_not_finite_fail_alone_in_their_batch():
    games = np.tile(np.eye(3), (3, 1, 1))
    games[1, 0, 1], games[2, 2, 2] = np.nan, np.inf
    found = WITH_GRADIENT(games, [np.eye(3)])
    assert found.status.tolist() == [Status.SOLVED, Status.FAILED, Status.FAILED]
    assert found.valid.sum(1).tolist() == [7, 0, 0]


def test_gradients_match_finite_differences_and_are_finite_at_ties():
    WITH_GRADIENT.check_gradient(*np.random.default_rng(0).random((2, 64, 3, 3)))
    games = integer_games(3, 3, 500)[0][:64]
    assert WITH_GRADIENT(games[:, 0], games[:, 1]).degenerate.any()
    assert WITH_GRADIENT.one(np.zeros((3, 3)), np.zeros((3, 3))).count == 9


def test_second_derivatives_of_a_mix():
    # With a prize of a in one cell, the first column is played with chance 1 / (1 + a).
    def chance(prize):
        return nash(jnp.diag(jnp.array([prize, 1])), [[0, 1], [1, 0]]).col[0, 0]

    assert jax.jit(jax.hessian(chance))(3.0) == pytest.approx(2 / 4**3)


@pytest.mark.parametrize(
    "row, col, message",
    [
        ((9, 9), (9, 9), r"9x9 game needs 48,619 linear systems.*logit_equilibrium"),
        ((2, 3), (3, 2), r"col_payoffs must have shape \[rows=2, columns=3\]"),
        ((5, 2, 2), (5, 2, 2), "Use jax.vmap"),
        ((0, 2), (0, 2), "row_payoffs must have shape"),
    ],
)
def test_bad_shapes_are_refused(row, col, message):
    with pytest.raises(InputError, match=message):
        nash(np.zeros(row), np.zeros(col))


def nearly_singular(rng, size, reach):
    """A matrix of whole numbers up to `reach` whose determinant is 1."""
    matrix = np.eye(size, dtype=int)
    while True:
        first, second = rng.choice(size, 2, replace=False)
        grown = matrix.copy()
        grown[first] += rng.choice([-3, -2, -1, 1, 2, 3]) * grown[second]
        if np.abs(grown).max() > reach:
            return matrix
        matrix = grown.T


@pytest.mark.parametrize("reach, scale, solved", [(1e5, 1, 500), (1e5, 2**-9, 500), (1e7, 1, 450)])
def test_an_ill_conditioned_game_gets_the_right_list_or_is_not_complete(reach, scale, solved):
    rng = np.random.default_rng(0)
    games = np.array([[nearly_singular(rng, 3, reach) for _ in "rc"] for _ in range(500)])
    found = jax.device_get(BATCHED(*(games * scale).astype(np.float32).swapaxes(0, 1)))
    assert (found.complete == (found.status == Status.SOLVED)).all()
    assert found.complete.sum() >= solved
    for index in np.flatnonzero(found.complete)[:150]:
        assert found.count[index] == len(extreme_equilibria(*games[index]))
