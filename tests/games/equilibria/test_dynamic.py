import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from solver_probe import Probe

from jaxdeleg import games
from jaxdeleg.errors import InputError
from jaxdeleg.games import Status, memory_strategy

DILEMMA = np.array([[[2, 0], [3, 1]], [[2, 3], [0, 1]]])
C, D = [1, 0], [0, 1]


@pytest.mark.parametrize(
    "options, path, payoffs",
    [
        ({}, [2, 2, 2], [2.6, 4.1, 4.1]),
        ({"outcome": "last"}, [0, 0, 2], [1.2, 1.2, 0.2]),
        ({"outcome": "last", "prior_effort": 1}, [2, 2, 2], [1.7, 1.7, 1.7]),
        ({"cooperation": 0, "multiplier": 1.5, "penalty": 0}, [0, 0, 0], [0, 0, 0]),
        ({"cooperation": 0, "multiplier": 1.5}, [0, 0, 2], [0.5, 0.5, -0.5]),
    ],
)
def test_sequential_public_goods(options, path, payoffs):
    options = {"cooperation": 1.5, "multiplier": 3.6, "penalty": 1.0} | options
    plan = games.backward_induction(games.public_goods_game(3, [0, 0.5, 1], **options))
    assert (plan.path.tolist(), plan.gap, plan.tied) == (path, 0, False)
    assert plan.payoffs == pytest.approx(payoffs, abs=1e-6)


def test_all_give_full_effort_when_each_ones_share_of_it_exceeds_its_cost():
    for extra, cooperation, penalty in np.random.default_rng(0).uniform(0.05, 2, (20, 3)).tolist():
        options = {"cooperation": cooperation, "multiplier": 3 + extra, "penalty": penalty}
        plan = games.backward_induction(games.public_goods_game(3, [0, 0.5, 1], **options))
        assert plan.path.tolist() == [2, 2, 2]


def test_backward_induction_matches_recursion_when_a_player_moves_twice():
    def outcome(game, movers):
        if not movers:
            return game
        options = [outcome(game[:, move], movers[1:]) for move in range(game.shape[1])]
        return max(options, key=lambda payoffs: payoffs[movers[0]])

    probe = Probe(
        lambda game, heat: games.backward_induction(game, movers=(0, 1, 0), temperature=heat),
        "payoffs",
    )
    batch = np.random.default_rng(0).integers(0, 6, (64, 2, 2, 3, 2))
    found = probe(batch, [0])
    assert found.payoffs.tolist() == [outcome(game, (0, 1, 0)).tolist() for game in batch]
    assert 0 < found.tied.sum() < 64
    probe.check_gradient(batch, [0.5])


def test_a_short_repeated_game_matches_a_sum_over_all_histories():
    rng = np.random.default_rng(0)
    stage, openings = rng.random((2, 2, 3)), [rng.dirichlet(np.ones(n)) for n in (2, 3)]
    long, short = rng.dirichlet(np.ones(2), (6, 6)), rng.dirichlet(np.ones(3), 6)
    weights, expected = 0.8 ** np.arange(5), np.zeros(2)
    for history in itertools.product(range(6), repeat=5):
        chance = np.outer(*openings).ravel()[history[0]]
        for older, last, now in zip((0, *history), history, history[1:], strict=False):
            chance *= long[older, last, now // 3] * short[last, now % 3]
        expected += chance * stage.reshape(2, 6)[:, history] @ weights / weights.sum()
    strategies = list(map(memory_strategy, openings, (long, short)))
    found = games.repeated_play(stage, strategies, discount=0.8, rounds=5)
    assert found.status == Status.SOLVED
    assert found.payoffs == pytest.approx(expected, abs=1e-6)


def test_unending_play_averages_a_cycle_and_has_gradients():
    def play(first, second, discount):
        replies = (jnp.stack([chance, 1 - chance], -1) for chance in (first, second))
        return games.repeated_play(
            DILEMMA, list(map(memory_strategy, (C, D), replies)), discount=discount
        )

    probe = Probe(play, "payoffs")
    # Tit for tat against its suspicious twin: (0, 3) and (3, 0) take turns.
    found = probe([[1, 0, 1, 0]], [[1, 1, 0, 0]], [1, 0.5])
    assert found.payoffs == pytest.approx(np.array([[1.5, 1.5], [1, 2]]))
    assert (found.status == Status.SOLVED).all()
    noisy = np.random.default_rng(0).uniform(0.1, 0.9, (2, 8, 4))
    probe.check_gradient(*noisy, [0.9])
    probe.check_gradient(*noisy, [1], fixed=[2])


def test_grim_trigger_holds_from_a_discount_of_one_half():
    choices = [memory_strategy(C, [C, D, D, D]), memory_strategy(D, D)]

    def holds(discount):
        table = games.repeated_game(DILEMMA, [choices, choices], discount=discount)
        return games.pure_nash(table).is_equilibrium[0, 0]

    assert jax.jit(jax.vmap(holds))(np.array([0.49, 0.51])).tolist() == [False, True]


def test_a_memory_too_long_is_refused():
    elephant = memory_strategy(C, np.full((4,) * 6 + (2,), 0.5))
    with pytest.raises(InputError, match="4,096 histories"):
        games.repeated_play(DILEMMA, [elephant, elephant])


def duopoly(steps, demand, iterations=2000):
    return games.t_step_bounds(
        lambda x, y: x * (demand - x - y),
        lambda x, y: x + 2 * y - demand,
        0.3,
        0.3,
        steps=steps,
        follower_rate=0.4,
        iterations=iterations,
        project_leader=lambda x: jnp.clip(x, 0, 1),
        project_followers=lambda y: jnp.clip(y, 0, 1),
    )


@pytest.mark.parametrize(
    "steps, cournot, monopoly", [(0, 1 / 9, 0.25), (1, 0.123967, 0.15), (2, 0.124952, 0.13)]
)
def test_t_step_bounds_close_in_on_the_stackelberg_profit(steps, cournot, monopoly):
    found = jax.jit(lambda: duopoly(steps, 1.0))()
    assert (found.cournot.value, found.monopoly.value) == pytest.approx(
        (cournot, monopoly), abs=2e-6
    )
    assert found.cournot.leader == pytest.approx(1 / (2 + 0.2**steps), abs=1e-5)
    assert found.cournot.status == found.monopoly.status == Status.SOLVED


def test_t_step_bounds_have_gradients_and_fail_when_cut_short():
    # Profit grows with the square of demand.
    slope = jax.jit(jax.grad(lambda demand: duopoly(1, demand).cournot.value))(1.0)
    assert slope == pytest.approx(2 * 0.123967, abs=1e-5)
    assert jax.jit(lambda: duopoly(1, 1.0, iterations=1))().cournot.status == Status.FAILED
