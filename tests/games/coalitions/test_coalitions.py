import functools
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import linprog
from solver_probe import Probe, random_and_degenerate

from jaxdeleg import games
from jaxdeleg.errors import InputError
from jaxdeleg.games import Status

CORRECT = jnp.array([[1, 1, 0], [1, 0, 0], [0, 1, 1], [1, 1, 1]])
MEMBERS = np.array(list(itertools.product([0, 1], repeat=4)))[:, ::-1]
LEAST_CORE = Probe(functools.partial(games.least_core, kind="cost"), "excess")
SUBSIDY = Probe(functools.partial(games.cost_of_stability, kind="cost"), "subsidy")


def coverage(members):
    return (CORRECT * members).any(1).mean()


def majority(members):
    return (jnp.sign(((2 * CORRECT - 1) * members).sum(1)).mean() + 1) / 2


def tour(members):
    return 2 * (members * jnp.array([1, 2, 3])).max()


def veto(members, key=None):
    return members[0] & members[1:].any()


@pytest.mark.parametrize(
    "value, expected",
    [
        (coverage, [11 / 24, 8 / 24, 5 / 24]),
        (majority, [7 / 48, 7 / 48, -2 / 48]),
        (tour, [2 / 3, 5 / 3, 11 / 3]),
        (veto, [2 / 3, 1 / 6, 1 / 6]),
    ],
)
def test_shapley_values_by_hand(value, expected):
    table = jax.jit(lambda: games.coalition_values(value, 3))()
    assert games.shapley(table).credit == pytest.approx(expected, abs=1e-6)


def test_credits_add_up_treat_twins_alike_and_give_nothing_for_nothing():
    # Players 0 and 1 count only by their number, and player 3 not at all.
    worth = np.random.default_rng(0).random((3, 2))[MEMBERS[:, :2].sum(1), MEMBERS[:, 2]]
    credit = np.asarray(games.shapley(worth).credit)
    expected = (worth[-1] - worth[0], credit[1], 0)
    assert (credit.sum(), credit[0], credit[3]) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("players, count", [(1, 3), (5, 32_769), (11, 101)])
def test_shapley_and_banzhaf_match_their_definitions(players, count):
    values = np.random.default_rng(0).random((count, 2**players))
    both = jax.jit(jax.vmap(lambda table: (games.shapley(table), games.banzhaf(table))))
    shapley, banzhaf = jax.device_get(both(values))
    for player in range(players):
        others = np.array([mask for mask in range(2**players) if not mask >> player & 1])
        added = values[:, others + 2**player] - values[:, others]
        weights = [1 / (players * math.comb(players - 1, mask.bit_count())) for mask in others]
        assert np.abs(shapley.credit[:, player] - added @ weights).max() < 1e-5
        assert np.abs(banzhaf.credit[:, player] - added.mean(1)).max() < 1e-5


def test_shapley_gradient_is_the_weight_of_each_coalition():
    gradient = jax.jit(jax.grad(lambda table: games.shapley(table).credit[0]))(jnp.zeros(2**9))
    assert gradient[np.array([0, 1, 2, 3, -1])] * 72 == pytest.approx([-8, 8, -1, 1, 8], abs=1e-5)


def test_sampled_shapley_has_the_known_standard_error():
    def sample(key):
        return [games.sampled_shapley(veto, 3, key, draws=1000, antithetic=flag) for flag in (0, 1)]

    plain, paired = jax.jit(sample)(jax.random.key(0))
    expected_error = np.sqrt(np.array([2 / 9, 5 / 36, 5 / 36]) / 1000)
    assert plain.standard_error == pytest.approx(expected_error, rel=0.1)
    for found in (plain, paired):
        assert np.all(np.abs(found.credit - np.array([4, 1, 1]) / 6) < 4 * found.standard_error)
        assert found.credit.sum() == pytest.approx(1)
    assert paired.standard_error[0] < plain.standard_error[0]


def test_proxies_add_up_to_the_total():
    proxy = jax.jit(lambda blend: games.proxy_credit(coverage, 3, blend=blend).credit)
    # Alone the agents cover 3, 3 and 2 items. Only the first is ever missed.
    assert proxy(0.0) == pytest.approx([3 / 8, 3 / 8, 2 / 8])
    assert proxy(1.0) == pytest.approx([1, 0, 0])
    twins = jax.jit(lambda table: games.proxy_credit(table, blend=1))(np.array([0, 1, 1, 1]))
    assert twins.credit.tolist() == [0.5, 0.5]


def by_size(*costs):
    return np.array([(0, *costs)[mask.bit_count()] for mask in range(2 ** len(costs))])


def test_four_players_have_a_semicore_but_no_core():
    costs = by_size(1, 1, 2, 2.4)
    assert LEAST_CORE.one(costs).excess == pytest.approx(0.2)
    assert SUBSIDY.one(costs).subsidy == pytest.approx(0.4)
    found = jax.jit(functools.partial(games.semicore, kind="cost"))(costs)
    assert (found.status, *found.shares) == pytest.approx((Status.SOLVED, 0.6, 0.6, 0.6, 0.6))
    excess = games.coalition_excess(costs, found.shares, kind="cost")
    assert excess == pytest.approx(0.6 * MEMBERS.sum(1) - costs, abs=1e-6)


def test_the_core_of_three_players_is_their_semicore():
    tables = np.vstack([-by_size(1, 1.2, 2), random_and_degenerate(0, 8) + by_size(0, 1, 4)])

    def solve(table):
        return games.core(table), games.semicore(table), games.cost_of_stability(table, semi=True)

    core, semicore, helped = jax.device_get(jax.jit(jax.vmap(solve))(tables))
    assert (core.excess[0], helped.subsidy[0]) == pytest.approx((2 / 15, 0.2), abs=1e-6)
    assert core.shares[0] == pytest.approx([-2 / 3] * 3)
    assert set(core.status) == {Status.SOLVED, Status.INFEASIBLE}
    assert core.status.tolist() == semicore.status.tolist()
    assert (helped.subsidy > 1e-5).tolist() == (core.status == Status.INFEASIBLE).tolist()


def test_least_core_and_subsidy_match_highs():
    tables = random_and_degenerate(1, 16) + by_size(4, 6, 8, 9)
    least, helped = LEAST_CORE(tables), SUBSIDY(tables)
    assert set(least.status) | set(helped.status) == {Status.SOLVED}
    for i, costs in enumerate(tables - tables[:, :1]):
        limits = np.column_stack([MEMBERS, -np.ones(16)])[1:-1]
        best = linprog(
            np.eye(5)[4], limits, costs[1:-1], [[1, 1, 1, 1, 0]], costs[-1:], (None, None)
        )
        assert least.excess[i] == pytest.approx(best.fun)
        assert (MEMBERS @ least.shares[i] - costs)[1:-1].max() == pytest.approx(best.fun)
        best = linprog(-np.ones(4), MEMBERS, costs, bounds=(None, None))
        assert helped.subsidy[i] == pytest.approx(costs[-1] + best.fun)
    LEAST_CORE.check_gradient(tables[:32])
    SUBSIDY.check_gradient(tables[:32])


def test_tables_of_the_wrong_size_are_refused():
    with pytest.raises(InputError, match=r"2\*\*players entries"):
        games.shapley([0, 1, 2])
    with pytest.raises(InputError, match=r"40 players needs 1,099,511,627,776.*sampled_shapley"):
        games.coalition_values(veto, 40)
    with pytest.raises(InputError, match="semicore"):
        games.least_core(np.zeros(2**14))
