"""Value iteration, bandit arms and multipliers, against plain NumPy."""

import jax
import numpy as np
import pytest
from quick_jit import once
from scipy.special import logsumexp, softmax

from jaxdeleg.numerics.bandits import Arms
from jaxdeleg.numerics.mdp import value_iteration
from jaxdeleg.numerics.multipliers import repriced

RANDOM = np.random.default_rng(0)
MOVES = RANDOM.dirichlet(np.ones(5), (4, 3))[..., :4]  # The rest ends the episode.
REWARDS, POLICY = RANDOM.normal(size=(4, 3)), RANDOM.dirichlet(np.ones(3), 4)
FINAL = RANDOM.normal(size=4)


@pytest.mark.parametrize(
    ("options", "of_states", "policy"),
    [
        ({"final": FINAL}, lambda q: q.max(1), lambda q: np.eye(3)[q.argmax(1)]),
        ({"temperature": 0.5}, lambda q: 0.5 * logsumexp(2 * q, 1), lambda q: softmax(2 * q, 1)),
        ({"policy": POLICY}, lambda q: (POLICY * q).sum(1), lambda q: POLICY),
    ],
)
def test_value_iteration_is_the_plain_recursion(options, of_states, policy):
    values = options.get("final", np.zeros(4))
    for _ in range(4):
        before, actions = values, REWARDS + 0.9 * MOVES @ values
        values = of_states(actions)
    found = once(lambda: value_iteration(MOVES, REWARDS, 0.9, 4, **options))
    wanted = values, actions, policy(actions), np.abs(values - before).max()
    for own, other in zip(jax.tree.leaves(found), wanted, strict=True):
        np.testing.assert_allclose(own, other, atol=1e-5)


def test_the_gradient_of_a_value_is_the_discounted_count_of_visits():
    def first_value(rewards):
        return value_iteration(MOVES, rewards, 0.9, 100, policy=POLICY).state[0]

    visits = np.linalg.inv(np.eye(4) - 0.9 * np.einsum("sa,sat->st", POLICY, MOVES))[0]
    found = once(lambda: jax.grad(first_value)(REWARDS))
    np.testing.assert_allclose(found, visits[:, None] * POLICY, atol=1e-5)


def test_a_tie_within_rounding_goes_to_the_lowest_action():
    found = once(lambda: value_iteration(np.zeros((1, 3, 1)), np.array([[0, 1, 1 + 2e-7]]), 1, 1))
    assert found.policy.tolist() == [[0, 1, 0]]


def test_arms_keep_means_and_ucb1_bounds_and_ignore_what_was_not_tried():
    def played():
        arms = Arms.untried(3).record(np.array([True, True, False]), np.array([1, 0.2, np.nan]))
        arms = arms.record(np.array([True, False, False]), 0.0)
        return arms.means, arms.upper(10, 0.5), arms.upper(0)

    means, upper, at_first = once(played)
    assert means == pytest.approx([0.5, 0.2, 0])
    radius = 0.5 * np.sqrt(2 * np.log(10) / np.array([2, 1]))
    assert upper == pytest.approx([*(means[:2] + radius), np.inf])
    assert at_first == pytest.approx([0.5, 0.2, np.inf])


def test_a_multiplier_follows_overspending_from_0_up_to_its_cap():
    prices, over = np.array([0.1, 0.5, 0.9]), np.array([-1, 0.2, 1])
    added, scaled = once(
        lambda: (
            repriced(prices, over, 0.5, cap=1),
            repriced(prices, over, 0.5, multiplicative=True),
        )
    )
    assert added == pytest.approx([0, 0.6, 1])
    assert scaled == pytest.approx(prices * np.exp(0.5 * over))
