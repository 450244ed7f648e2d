import itertools

import jax
import numpy as np
import pytest
from solver_probe import random_and_degenerate

from jaxdeleg.errors import InputError
from jaxdeleg.games import Status, expected_payoffs, exploitability, pure_nash


def test_five_player_payoffs_and_gains_match_numpy_under_vmap():
    rng, counts = np.random.default_rng(0), (2, 3, 2, 4, 3)
    games = rng.normal(size=(1025, 5, *counts))
    mixes = [rng.dirichlet(np.ones(count), 1025) for count in counts]
    paid = np.einsum("gpabcde,ga,gb,gc,gd,ge->gp", games, *mixes)
    assert jax.jit(jax.vmap(expected_payoffs))(games, mixes) == pytest.approx(paid, abs=1e-5)
    gains = jax.jit(jax.vmap(exploitability))(games, mixes)
    for player, axis in enumerate("abcde"):
        others = ",".join(f"g{other}" for other in "abcde" if other != axis)
        rest = mixes[:player] + mixes[player + 1 :]
        values = np.einsum(f"gabcde,{others}->g{axis}", games[:, player], *rest)
        assert gains[:, player] == pytest.approx(values.max(1) - paid[:, player], abs=1e-5)


def test_pure_equilibria_of_three_players_match_a_search():
    games = random_and_degenerate(0, 3, 2, 3, 2)
    found = jax.device_get(jax.vmap(pure_nash)(games))
    for game, stable, status in zip(games, found.is_equilibrium, found.status, strict=True):
        for a, b, c in itertools.product(range(2), range(3), range(2)):
            best = [game[0, :, b, c].max(), game[1, a, :, c].max(), game[2, a, b].max()]
            assert stable[a, b, c] == (game[:, a, b, c] == best).all()
        assert status == (Status.SOLVED if stable.any() else Status.INFEASIBLE)
    assert Status.INFEASIBLE in found.status


def test_exploitability_of_lists_and_its_gradient():
    # Against (1/4, 3/4), the row player gains 1/2 by moving from an even mix to the second row.
    pennies = np.array([[[1.0, -1], [-1, 1]], [[-1, 1], [1, -1]]])
    mixes = [[0.5, 0.5], [0.25, 0.75]]
    assert exploitability(pennies, mixes).tolist() == [0.5, 0]
    gradient = jax.jit(jax.grad(lambda game: exploitability(game, mixes)[0]))(pennies)
    assert gradient[0] == pytest.approx(np.outer([-0.5, 0.5], mixes[1]))


def test_a_tensor_without_a_player_axis_is_refused():
    with pytest.raises(InputError, match=r"payoffs must have shape \[players"):
        pure_nash(np.zeros((3, 3)))
