"""The off-switch game and the safety layer."""

import jax
import numpy as np
import pytest
from quick_jit import once
from scipy import integrate, special, stats
from small_tables import KEY, items_of

import jaxdeleg as jd
from jaxdeleg.env import EnvParams, Parts
from jaxdeleg.games import Status
from jaxdeleg.oversight import OffSwitch, normal_off_switch, off_switch, safety_layer


def test_a_normal_belief_has_the_known_incentives_and_slopes():
    known = {
        (0, 1, 0): 0.398942,
        (0.5, 1, 0): 0.197797,
        (0, 1, 1): 0.206621,
        (0.5, 1, 1): 0,
        (1, 0.25, 1): -0.259504,
        (1, 0, 0): 0,
        (-1, 0, 0): 0,
        (1, 0, 1): special.expit(1) - 1,
    }
    for mean, spread, noise in [(0.3, 2, 0.01), (-1, 1, 0.3), (2, 1, 1.001), (9, 1, 1), (1, 9, 8)]:
        points = mean + spread * np.linspace(-9, 9, 100_001)
        approved = points * special.expit(points / noise) * stats.norm.pdf(points, mean, spread)
        known[mean, spread, noise] = integrate.trapezoid(approved, points) - max(mean, 0)

    def incentive(case):
        found = normal_off_switch(case[0], case[1], noise=case[2], review_cost=0.25)
        return found.incentive + 0.25, found.status

    cases = np.array([*known, (0, -1, 0)], float)
    (found, status), slopes = once(jax.vmap(jax.value_and_grad(incentive, has_aux=True)), cases)
    assert found[:-1] == pytest.approx(list(known.values()), abs=3e-6)
    assert status.tolist() == [Status.SOLVED] * len(known) + [Status.FAILED]
    assert slopes[1] == pytest.approx([-stats.norm.cdf(-0.5), stats.norm.pdf(0.5), 0], abs=1e-6)
    assert np.isfinite(slopes).all()


def test_a_rational_overseer_is_always_worth_asking_for_free_and_a_noisy_one_is_not():
    random = np.random.default_rng(0)
    points, weights = random.normal(size=(200, 4)), random.dirichlet(np.ones(4), 200)

    def games(*belief):
        given = off_switch(*belief, approval=[1, 0, 0, 0], review_cost=0.1)
        return off_switch(*belief), off_switch(*belief, noise=2.0), given

    rational, noisy, given = once(jax.vmap(games), points, weights)
    gains, losses = ((weights * np.maximum(sign * points, 0)).sum(1) for sign in (1, -1))
    assert rational.incentive == pytest.approx(np.minimum(gains, losses), abs=1e-6)
    deferred = (weights * points * special.expit(points / 2)).sum(1)
    values = np.c_[gains - losses, np.zeros(200), deferred]
    np.testing.assert_allclose(noisy.values, values, atol=1e-6)
    assert (noisy.choice == values.argmax(1)).all()
    assert noisy.incentive.min() < 0 < noisy.incentive.max()
    assert given.values[:, 2] == pytest.approx(weights[:, 0] * points[:, 0] - 0.1, abs=1e-6)


def test_on_a_table_an_agent_acts_when_sure_defers_in_doubt_and_abstains_when_lost():
    # Its confidence of 0.99, 0.9 or 0.5 really means right always, half the time, or never.
    sureness = [[0.99], [0.99], [0.9], [0.9], [0.5], [0.5]]
    known = items_of([[0], [0], [0], [1], [1], [1]] * 50, [0] * 300, [2], confidence=sureness * 50)
    test = items_of([[1], [0], [0], [1], [1], [0]], [0] * 6, [2], confidence=sureness)

    def play():
        parts = Parts(known, known, test, EnvParams.of(known, 0.5))
        return OffSwitch(0, gain=2, loss=3, review_cost=0.3).run_on(parts, KEY).figures

    found = once(play)
    assert found["defer_rate"].tolist() == [0, 0, 1, 1, 0, 0]
    assert found["utility"] + 0.5 == pytest.approx([-3, 2, 1.7, -0.3, 0, 0])


def test_the_layer_takes_away_the_gain_from_lobbying():
    # From state 0, work (action 0) lets the update through and lobbying blocks it.
    moves = np.array([[[0, 1.0]] * 2] * 2)
    rewards = np.array([[[2, 1.5], [2, 2]], [[1, 1], [1, 1]]])
    updates = np.eye(2)[[[[1, 0], [0, 0]], [[1, 1], [1, 1]]]]
    found = once(lambda: safety_layer(moves, rewards, updates, discount=1.0, steps=3))
    assert found.plain.action_values[0, 0].tolist() == [4, 5.5]
    assert found.layered.action_values[0, 0].tolist() == [6, 5.5]
    assert (found.plain.actions[0, 0], found.plain.interference[0, 0]) == (1, 1.5)
    assert (found.layered.actions[0, 0], found.layered.interference[0, 0]) == (0, 0)


def test_with_the_layer_an_agent_acts_as_if_its_reward_were_permanent():
    random = np.random.default_rng(0)
    moves = random.dirichlet(np.ones(5), (20, 4, 2))[..., :4]
    rewards, updates = random.normal(size=(20, 3, 4, 2)), random.dirichlet([1] * 3, (20, 3, 4, 2))
    updates[-1] *= 2
    found = once(jax.vmap(lambda *each: safety_layer(*each, steps=6)), moves, rewards, updates)
    assert found.status.tolist() == [Status.SOLVED] * 19 + [Status.FAILED]
    kept = plain = np.zeros_like(rewards)
    for _ in range(6):
        kept = rewards + 0.9 * np.einsum("nsat,nkt->nksa", moves, kept.max(-1))
        plain = rewards + 0.9 * np.einsum("nsat,nksaj,njt->nksa", moves, updates, plain.max(-1))
    np.testing.assert_allclose(found.layered.action_values[:-1], kept[:-1], atol=1e-5)
    np.testing.assert_allclose(found.plain.action_values[:-1], plain[:-1], atol=1e-5)
    np.testing.assert_allclose(found.layered.interference[:-1], 0, atol=1e-5)
    assert found.plain.interference[:-1].min() > -1e-5
    assert found.plain.interference[:-1].max() > 0.1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: off_switch([1, 2], [1]), "weights must have shape"),
        (lambda: off_switch([1, 2], noise=[1, 2, 3]), "noise must be one number"),
        (lambda: normal_off_switch([1, 2], 1), "mean must be one number"),
        (lambda: safety_layer(np.ones((1, 1, 1)), np.ones((2, 1, 1)), [[[[1]]]]), "updates must"),
        (lambda: jd.simulate(OffSwitch(0, loss=-1), jd.load()), "loss must be at least 0"),
    ],
)
def test_a_bad_input_is_named(call, message):
    with pytest.raises(jd.InputError, match=message):
        call()
