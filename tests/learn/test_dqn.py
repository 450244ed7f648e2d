from dataclasses import replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiling import compiled
from optimum import optimal_utility
from small_tables import KEY, QUICK_DQN, fit, items_of, scores_only

import jaxdeleg as jd
from jaxdeleg.env import EnvParams, Items, evaluate, mean_utility
from jaxdeleg.judges import VoteJudge
from jaxdeleg.learn import DQN, QLearning
from jaxdeleg.learn.dqn.critic import NO_OPENING, Features, QPolicy
from jaxdeleg.learn.dqn.selection import try_candidates
from jaxdeleg.tables import synthetic


@pytest.mark.usefixtures("optimised")
def test_dqn_reaches_the_true_optimum_at_every_cost_weight():
    skill, prices, weights = [0.6, 0.65, 0.7, 0.9], [1, 1, 2, 10], [0.0, 0.2, 3.0, 9.0]
    result = jd.sweep(
        synthetic(skill, prices, items=30_000), ["dqn"], cost_weights=weights, seeds=1
    )
    best = [optimal_utility(skill, prices, 4, weight) for weight in weights]
    assert best[1] > 0.9 - 0.2 + 0.04  # Asking adaptively pays here.
    assert best[3] == pytest.approx(0.25)  # And here nobody is worth asking,
    best[3] = 0  # but a guess does not score.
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


def plurality_task(items, knots, learner=QUICK_DQN, **terms):
    params, judge = EnvParams.of(items).replace(**terms), VoteJudge.fit(items, KEY, steps=0)
    return learner.task(items, params, jnp.array(knots), judge)


def rewards_of(task, actions):
    state, rewards = task.start(0)[0], []
    step = compiled(lambda state, action: task.step(state, action))
    for action in actions:
        state, _, outcome = step(state, action)
        rewards.append(outcome.reward)
    return np.array(rewards)


def test_an_ask_gains_nothing_unless_the_verdict_changes():
    items = items_of([[0, 0, 1, 1, 1]], [1], [1] * 5, classes=2)
    rewards = rewards_of(plurality_task(items, [0.0, 0.5]), range(6))
    # The plurality judge has logits (2, 3) and 0 for "none" when the lead changes.
    # A fifth of the reward is the true gain, which is 1.
    change = (np.e**3 - np.e**2) / (np.e**3 + np.e**2 + 1)
    np.testing.assert_allclose(rewards[1:, 0], [0, 0, 0, 0.8 * change + 0.2, 0], atol=1e-6)
    np.testing.assert_allclose(-np.diff(rewards).ravel(), [0.5] * 5 + [0], atol=1e-6)


def test_the_first_free_form_answer_after_an_empty_one_is_a_gain():
    items = items_of([[-1, 7]], [7], [1, 1], classes=0)
    assert rewards_of(plurality_task(items, [0.0]), [0, 1])[1, 0] == pytest.approx(
        0.8 * np.e / (np.e + 1) + 0.2
    )


def test_an_ask_that_ends_abstaining_gains_only_what_exceeds_its_reward():
    items = items_of([[7, 7]], [7], [1, 1], classes=0)
    rewards = rewards_of(plurality_task(items, [0.0], abstain_reward=0.8), [0, 1])
    # One vote has the chance e / (e + 1) = 0.73, and two have 0.88.
    assert rewards[1, 0] == pytest.approx(0.8 * np.e**2 / (np.e**2 + 1) + 0.2 - 0.8, abs=1e-6)


@pytest.mark.parametrize(
    "cost_weight, gains", [(0.0, [4, 8]), (0.2, [3, 6]), (0.3, [2, 4]), (2.0, [2, 4])]
)
def test_the_cost_weight_interpolates_gains_and_scales_the_price(cost_weight, gains):
    class Constant:
        def apply(self, weights, _):
            return weights

    critic = plurality_task(items_of([[0, 1]], [0], [1, 2]), [0.1, 0.3]).critic
    features = Features(jnp.zeros(1), jnp.array(True), jnp.array(0.75), jnp.array(0.25))
    outputs = jnp.array([[4.0, 8], [2, 4]])
    values = critic.replace(network=Constant()).values_at(outputs, features, cost_weight)
    # Gains are in units of the root of the doubt, and the prices are 0.5 and 1.
    expected = [gains[0] / 2 - cost_weight / 2, gains[1] / 2 - cost_weight, 0]
    np.testing.assert_allclose(values, expected, atol=1e-5)


@pytest.mark.parametrize("revises", [None, {2: (0, 0.5)}])
def test_candidates_earn_what_the_environment_pays_under_each_cap(revises):
    table = synthetic([0.6, 0.7, 0.8], [1, 2, 4], items=150, confidence=True, revises=revises)
    items = Items.of(table)
    absent = jax.random.uniform(KEY, items.available.shape) < 0.2
    items = items.replace(
        available=~absent, answer=jnp.where(absent, -1, items.answer), score=items.score * ~absent
    )
    task = plurality_task(items, [0.02, 0.3], replace(QUICK_DQN, gains=False))
    weights = task.critic.network.init(KEY, task.start(0)[1].features.vector)
    weights["params"]["Dense_1"]["bias"] = jnp.array([0.8, 0.8, 0.8, 0] * 2)  # So that it asks.
    policy = QPolicy(task.critic, weights, 0.0, NO_OPENING, 3)
    opening = jnp.array([[0, NO_OPENING], [2, 1]])
    found = compiled(lambda: try_candidates(task, policy, opening, 3, 140))()

    @compiled
    def played(cost_weight, first, cap, count):
        settled = policy.replace(cost_weight=cost_weight, opening=first, max_asks=cap)
        episodes = evaluate(settled, items, task.params, KEY)
        return (jnp.stack([episodes.score, episodes.cost]) * (jnp.arange(150) < count)).sum(
            1
        ) / count

    for knot, slot, cap in np.ndindex(2, 2, 4):
        expected = played(task.critic.knots[knot], opening[knot, slot], cap, 140)
        np.testing.assert_allclose(np.array(found.by_cap)[:, knot, slot, cap], expected, atol=1e-5)
    assert (found.by_cap.cost[..., 3] > found.by_cap.cost[..., 1]).all()


def test_dqn_abstains_where_that_pays_and_whatever_other_weights_are_fitted():
    table = synthetic([0.7, 0.7], items=3000, classes=10, confidence=True)
    items = Items.of(table)
    train, validation, test = items[:1500], items[1500:2000], items[2000:]
    params = EnvParams.of(train).replace(abstain_reward=0.7)
    fit_weights = compiled(QUICK_DQN.fit_weights)
    policies, others = (
        fit_weights(train, validation, params, jnp.array(weights), KEY)[0]
        for weights in ([0.02, 2.0], [0.02, 0.5])
    )
    chex.assert_trees_all_equal(*(jax.tree.map(lambda x: x[0], p) for p in (policies, others)))
    cheap, dear = compiled(jax.vmap(lambda policy: evaluate(policy, test, params, KEY)))(
        policies
    ).abstained
    episodes = compiled(evaluate)(jax.tree.map(lambda x: x[0], policies), test, params, KEY)
    np.testing.assert_array_equal(cheap, episodes.verdict.probability < 0.7)
    assert 0.05 < cheap.mean() < 0.6
    assert episodes.score[~cheap].mean() > 0.85
    assert dear.all()


def test_a_second_reply_that_cannot_be_read_is_never_bought():
    table = scores_only(synthetic([0.7, 0.7], items=400))
    items = Items.of(table.with_features(np.random.default_rng(0).normal(size=(400, 3))))
    policy, _, params = fit(replace(QUICK_DQN, openings=0, fallback=False), items, items, 0.0)
    eager = jax.tree.map(lambda leaf: jnp.full_like(leaf, 9), policy.policy.weights)
    policy = policy.replace(policy=policy.policy.replace(weights=eager))
    assert (compiled(evaluate)(policy, items, params, KEY).asks == 1).all()


def test_seeds_differ_in_their_first_weights_and_their_order_of_items():
    still = DQN.textbook(loop=QLearning(updates=2, learning_rate=0.0))
    result = jd.sweep(synthetic([0.6, 0.7], items=100), {"dqn": still}, cost_weights=[0.1])
    kernels = jax.tree.leaves(result.trials["dqn"].policy.policy.weights)[1]
    for drawn in (kernels, result.splits.train):
        assert len(np.unique(drawn.reshape(20, -1), axis=0)) == 20


@pytest.mark.parametrize(
    "agents, items, options, kept",
    [
        (9, 1000, {"confidence": True}, 3),
        (9, 1000, {"samples": 2}, 3),
        (9, 1000, {}, 4),
        (5, 1000, {"confidence": True}, 5),
        (9, 3000, {"confidence": True}, 5),
    ],
)
def test_the_shortlist_is_sized_to_the_table(agents, items, options, kept):
    table = Items.of(synthetic([0.7] * agents, items=items, **options))
    assert DQN().shared_stage(table).agents == kept
    assert DQN(max_agents=agents).shared_stage(table).agents == agents
