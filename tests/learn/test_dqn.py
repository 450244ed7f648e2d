from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiling import compiled
from optimum import optimal_utility
from small_tables import KEY, QUICK_DQN, fit, items_of

import jaxdeleg as jd
from jaxdeleg.env import EnvParams, Items, mean_utility
from jaxdeleg.learn import DQN, QLearning
from jaxdeleg.tables import synthetic


@pytest.mark.usefixtures("optimised")
def test_dqn_reaches_the_true_optimum_at_every_cost_weight():
    skill, prices, weights = [0.6, 0.65, 0.7, 0.9], [1, 1, 2, 10], [0.0, 0.2, 3.0, 9.0]
    result = jd.sweep(
        synthetic(skill, prices, items=60_000), ["dqn"], cost_weights=weights, seeds=1
    )
    best = [optimal_utility(skill, prices, 4, weight) for weight in weights]
    assert best[1] > 0.9 - 0.2 + 0.04  # Asking adaptively pays here.
    assert best[3] == pytest.approx(0.25)  # And here nobody is worth asking.
    assert result.results().utility.tolist() == pytest.approx(best, abs=0.012)
    assert not result.summary().fallback.any()


def test_textbook_dqn_learns_from_true_rewards_to_ask_the_one_good_agent():
    items = Items.of(synthetic([0.25, 0.95, 0.25], items=4000))
    policy, metrics, params = fit(DQN.textbook(), items[:3000], items[3000:], 0.2)
    assert "fallback" not in metrics
    assert compiled(mean_utility)(policy, items[3000:], params, KEY) == pytest.approx(
        0.75, abs=0.03
    )


def test_a_broken_learner_hands_over_to_best_single_and_says_so():
    broken = DQN.textbook(loop=QLearning(updates=1), fallback=True)
    table = synthetic([0.3, 0.9, 0.3], items=500)
    result = jd.sweep(
        table, {"dqn": broken, "best-single": jd.policies.BestSingle()}, cost_weights=[0.3], seeds=4
    )
    learned, single = (result.utility(name, "validation").mean(-1) for name in result.trials)
    assert (learned >= single).all()
    assert result.summary().fallback[0] >= 0.75


def test_an_ask_gains_nothing_unless_the_verdict_changes():
    items = items_of([[0, 0, 1, 1, 1]], [1], [1] * 5, classes=2)
    task = replace(QUICK_DQN, judge_steps=0).task(
        items, EnvParams.of(items), jnp.array([0.0, 0.5]), KEY
    )
    state, rewards = task.start(items[0])[0], []
    for action in range(6):
        state, _, outcome = compiled(lambda *each: task.step(*each))(state, action)
        rewards.append(outcome.reward)
    # The plurality judge has logits (2, 3) and 0 for "none" when the lead changes.
    change = (np.e**3 - np.e**2) / (np.e**3 + np.e**2 + 1)
    np.testing.assert_allclose(np.array(rewards)[1:, 0], [0, 0, 0, change, 0], atol=1e-6)
    np.testing.assert_allclose(-np.diff(rewards).ravel(), [0.5] * 5 + [0], atol=1e-6)


def test_the_first_free_form_answer_after_an_empty_one_is_a_gain():
    items = items_of([[-1, 7]], [7], [1, 1], classes=0)

    def reward():
        task = replace(QUICK_DQN, judge_steps=0).task(items, EnvParams.of(items), jnp.zeros(1), KEY)
        return task.step(task.step(task.start(items[0])[0], 0)[0], 1)[2].reward[0]

    assert compiled(reward)() == pytest.approx(np.e / (np.e + 1))


def test_seeds_differ_in_their_first_weights_and_their_order_of_items():
    still = DQN.textbook(loop=QLearning(updates=2, learning_rate=0.0))
    result = jd.sweep(synthetic([0.6, 0.7], items=100), {"dqn": still}, cost_weights=[0.1])
    kernels = jax.tree.leaves(result.trials["dqn"].policy.policy.weights)[1]
    for drawn in (kernels, result.splits.train):
        assert len(np.unique(drawn.reshape(20, -1), axis=0)) == 20
