import functools

import numpy as np
import pytest
from scipy.optimize import linprog
from solver_probe import Probe, random_and_degenerate

from jaxdeleg.games import Status, nash, stackelberg, zero_sum

LEADERS, FOLLOWERS = random_and_degenerate(0, 2, 3), random_and_degenerate(1, 2, 3)
STRONG = Probe(stackelberg, "leader", "payoffs")
WEAK = Probe(functools.partial(stackelberg, ties="weak"), "leader", "payoffs")


def test_zero_sum_values_match_highs():
    games, probe = random_and_degenerate(2, 4, 5) - 2, Probe(zero_sum, "row", "col", "value")
    found = probe(games)
    assert (found.status == Status.SOLVED).all()
    for game, row, col, value in zip(games, found.row, found.col, found.value, strict=True):
        best = linprog(np.ones(4), -(game + 3).T, -np.ones(5))
        assert value == pytest.approx(1 / best.fun - 3)
        assert [(row @ game).min(), (game @ col).max()] == pytest.approx([value, value])
        assert [row.sum(), col.sum()] == pytest.approx([1, 1])
    probe.check_gradient(games[:32])


def test_commitment_is_worth_more_when_mixed():
    leader, follower = [[2, 4], [1, 3]], [[1, 0], [0, 1]]
    assert nash(leader, follower).payoffs[0, 0] == 2
    assert stackelberg(leader, follower, mixed=False).payoffs[0] == 3
    mixed = STRONG.one([[2, 4, 0], [1, 3, 0]], [[1, 0, -1], [0, 1, -1]])
    assert (mixed.payoffs[0], *mixed.leader) == pytest.approx((3.5, 0.5, 0.5))


def test_strong_values_match_highs():
    found = STRONG(LEADERS, FOLLOWERS)
    assert (found.status == Status.SOLVED).all()
    for leader, follower, value in zip(LEADERS, FOLLOWERS, found.payoffs[:, 0], strict=True):
        programs = [
            linprog(-leader[:, b], follower.T - follower[:, b], np.zeros(3), [[1, 1]], [1])
            for b in range(3)
        ]
        assert value == pytest.approx(max(-each.fun for each in programs if each.success))


def test_weak_values_are_the_supremum_against_a_spiteful_follower():
    leaders, followers = (np.random.default_rng(s).integers(0, 3, (64, 2, 3)) for s in (3, 4))
    found = WEAK(leaders, followers)
    assert (found.status == Status.SOLVED).all()
    mixes = np.stack([np.arange(12_001), np.arange(12_001)[::-1]], axis=1)
    for leader, follower, value in zip(leaders, followers, found.payoffs[:, 0], strict=True):
        is_best = mixes @ follower == (mixes @ follower).max(1, keepdims=True)
        secured = np.where(is_best, mixes @ leader, np.inf).min(1) / 12_000
        assert value == pytest.approx(secured.max(), abs=1e-3)
    assert (found.payoffs[:, 0] < STRONG(leaders, followers).payoffs[:, 0] - 0.1).any()


def test_a_dominated_response_is_skipped_and_a_tie_follows_the_stated_rule():
    leader, follower = [[9, 1, 2], [9, 0, 0]], [[0, 1, 1], [0, 1, 1]]
    for ties, probe, response in [("strong", STRONG, 2), ("weak", WEAK, 1)]:
        pure = stackelberg(leader, follower, mixed=False, ties=ties)
        for found in (pure, probe.one(leader, follower)):
            assert (found.response, found.status) == (response, Status.SOLVED)
            assert found.payoffs.tolist() == pytest.approx([leader[0][response], 1])


def test_a_follower_with_the_same_goal_finishes_the_job():
    shared = [[0.1, 0.9], [0.6, 0.5]]
    found = stackelberg(shared, shared, mixed=False)
    assert (found.leader.tolist(), found.response) == ([1, 0], 1)


@pytest.mark.parametrize("probe", [STRONG, WEAK])
def test_gradients_match_finite_differences(probe):
    probe.check_gradient(LEADERS[:32], FOLLOWERS[:32])
