from dataclasses import replace
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiling import compiled
from scipy.stats import mannwhitneyu, norm
from small_tables import KEY, items_of, plain_solo, play, quick

import jaxdeleg as jd
from jaxdeleg.env import Items
from jaxdeleg.learn import AgentRouter, Rlae
from jaxdeleg.learn.neural_routers import smooth_top_k
from jaxdeleg.numerics.enumeration import subset_members
from jaxdeleg.policies.projection import PENALTIES, edges
from jaxdeleg.policies.routers.by_accuracy import local_ranking, profile
from jaxdeleg.policies.routers.cascade_routing import next_agent, set_values
from jaxdeleg.policies.routers.knapsack import hire, hiring_bar
from jaxdeleg.policies.routers.opera import OperaPolicy, OperaRules, area_under_curve, tempered
from jaxdeleg.policies.routers.routing import pool
from jaxdeleg.sweeps.registry import LEARNERS
from jaxdeleg.tables import synthetic


def specialists(items=1500):
    """Agent 0 is right on 95% of the items of group a and on 30% of the others; agent 1 in b."""
    one, other = (synthetic(skill, items=items) for skill in ([0.95, 0.3], [0.3, 0.95]))
    in_a = np.arange(items) % 2 == 0
    cells = {
        name: np.where(in_a[:, None, None], getattr(one, name), getattr(other, name))
        for name in ("answer", "score")
    }
    return replace(one, **cells, group=np.where(in_a, "a", "b")).with_features("group")


ROUTERS = ["router", "team-of-thoughts", "dynamic-ensemble", "agent-router", "rlae", "evoroute"]
ROUTING = {name: LEARNERS[name] for name in ROUTERS} | {
    "top-1": replace(LEARNERS["top-k"], size=1),
    "rlae, direct": Rlae(direct=True, steps=1),
    "dqn": quick(LEARNERS["dqn"]),
}


@pytest.mark.parametrize("name", ROUTING)
def test_routers_find_each_groups_specialist(name):
    result = jd.sweep(specialists(), {name: ROUTING[name]}, cost_weights=[0.1], seeds=1)
    assert result.results().accuracy[0] > 0.89  # Either agent alone has 0.625.


@pytest.mark.parametrize("width", [3, 80])
def test_edges_are_ridge_regression_and_training_items_get_left_out_predictions(width):
    random = np.random.default_rng(0)
    features = random.normal(size=(60, width))
    table = synthetic([0.5], items=60).with_features(features)
    score = np.float32(features[:, :20].sum(1) + random.normal(size=60) > 0)
    projection, items = compiled(edges)(Items.of(replace(table, score=score[:, None, None])))
    standard = features / features.std(0)

    def ridge(rows, penalty):
        x, y = standard - standard[rows].mean(0), score - score[rows].mean()
        gram = x[rows].T @ x[rows] + penalty * np.eye(width)
        return x @ np.linalg.solve(gram, x[rows].T @ y[rows])

    left_out = {p: [ridge(np.arange(60) != i, p)[i] for i in range(60)] for p in PENALTIES}
    surprise = score - (score.sum() - score) / 59
    best = min(left_out, key=lambda penalty: ((left_out[penalty] - surprise) ** 2).sum())
    assert best < PENALTIES[-1]
    np.testing.assert_allclose(items.features[:, 0] * score.var(), left_out[best], atol=1e-4)
    np.testing.assert_allclose(
        projection(features)[:, 0] * score.var(), ridge(..., best), atol=1e-4
    )


def test_more_random_features_than_items_do_not_give_away_an_items_own_score():
    features = np.random.default_rng(0).normal(size=(100, 300))
    table = synthetic([0.6], items=100).with_features(features)
    found = compiled(edges)(Items.of(table))[1].features[:, 0]
    assert abs(np.corrcoef(found, table.score[:, 0, 0])[0, 1]) < 0.4


def test_agent_routers_loss():
    item = items_of([[0, 0, 0]], [0], [1] * 3).replace(score=jnp.array([[[1], [0], [0.5]]]))[0]

    @jax.value_and_grad
    def loss(scores, item):
        return AgentRouter().loss(SimpleNamespace(scores=lambda _: scores), None, item, KEY)

    value, slope = loss(jnp.zeros(3), item)
    assert value == pytest.approx(0.266217, abs=1e-6)
    assert (1 / 3 - slope).tolist() == pytest.approx([0.665241, 0.090031, 0.244728], abs=1e-6)
    assert loss(jnp.zeros(3), item.replace(score=jnp.ones((3, 1))))[0] == pytest.approx(0, abs=1e-6)


def test_the_profile_of_a_seen_and_an_unseen_group():
    correct = np.array([[1, 1], [1, 0], [1, 0], [0, 0]])
    found = profile(np.array([[1.0, 0]] * 4), correct, np.ones((4, 2), bool))
    np.testing.assert_allclose(found, [[2 / 3, 1 / 3], [0.5, 0.5]])


def test_local_accuracy_and_knora():
    correct = jnp.array([[1.0, 1, 0], [1, 0, 0], [1, 1, 1], [0, 0, 1]])
    ola, union, eliminate = (local_ranking(correct, 3, rule, jnp.zeros(3)) for rule in range(3))
    assert ola.merit.tolist() == pytest.approx([1, 2 / 3, 1 / 3]) and ola.size == 1
    assert union.weight.tolist() == [3, 2, 1] and union.size == 3
    assert eliminate.merit.argmax() == 0 and eliminate.size == 1
    assert [local_ranking(0 * correct, 3, rule, jnp.zeros(3)).size for rule in (1, 2)] == [3, 3]


def test_smooth_top_k_matches_the_normal_distribution():
    noise = np.random.default_rng(0).normal(size=(200_000, 2)).astype("float32")
    first = jax.jit(jax.value_and_grad(lambda scores: smooth_top_k(scores, noise, 1, 1.0)[0]))
    mask, slope = first(jnp.array([1.0, 0]))
    assert [mask, *slope] == pytest.approx([0.760250, 0.219696, -0.219696], abs=0.005)
    assert smooth_top_k(jnp.arange(4.0), noise[:8].reshape(4, 4), 2, 1.0).sum() == 2


def test_pooling():
    p = jnp.array([[0.8, 0.2], [0.3, 0.7]])
    assert pool(p, jnp.array([0.25, 0.75])).tolist() == pytest.approx([0.425, 0.575])
    assert pool(p, jnp.ones(2)).tolist() == pytest.approx([0.55, 0.45])


def test_opera():
    rules, base, both = OperaRules(), jnp.array([0.731059, 0.268941]), jnp.ones(2, bool)
    np.testing.assert_allclose(rules.profile(jnp.array([0.9, 0.8])), base, atol=1e-6)
    assert tempered(jnp.array([0.9, 0.1]), 1.5)[0] == pytest.approx(0.812268)

    def weights(*first):
        return compiled(OperaRules.item_weights)(
            rules, jnp.array([[p, 1 - p] for p in first]), both, base
        )

    np.testing.assert_allclose(weights(0.8, 0.8), base)
    np.testing.assert_allclose(weights(0.3, 0.99), [0, 1], atol=1e-6)
    blend = 0.7 / (1 + np.exp(3 * 0.4)) + 0.3 * base[0]
    np.testing.assert_allclose(weights(0.5, 0.9), [blend, 1 - blend], atol=1e-6)
    items = items_of([[1, 1]], [1], [1, 1])
    policy = OperaPolicy(base, np.ones((2, 3)), 1.0, rules, plain_solo(items))
    assert play(policy, items).verdict.probability == pytest.approx(0.8)


def test_auc_matches_scipy_with_ties():
    random = np.random.default_rng(0)
    score, positive = random.integers(5, size=80) / 5, random.random(80) < 0.3
    pairs = mannwhitneyu(score[positive], score[~positive]).statistic
    found = compiled(area_under_curve)(score, 1.0 * positive)
    assert found == pytest.approx(pairs / positive.sum() / (~positive).sum())


def test_online_knapsack():
    assert hiring_bar(np.array([0, 0.5, 1]), 1, 10).tolist() == pytest.approx(
        [0.367879, 1.918018, 10], 1e-5
    )
    hired = hire(jnp.array([5.0, 3, 8, 20]), jnp.array([5.0, 2, 2, 4]), 10, 1, 10)
    assert hired.tolist() == [True, False, True, False]
    affordable = subset_members(4)[subset_members(4) @ [5, 2, 2, 4] <= 10]
    assert (np.dot(hired, [5, 3, 8, 20]), (affordable @ [5, 3, 8, 20]).max()) == (13, 31)
    value, price = np.random.default_rng(0).uniform(1, 3, (2, 200, 8))
    hired = jax.vmap(lambda *offer: hire(*offer, 6, 1 / 3, 3))(value, price)
    assert (hired * price).sum(1).min() > 0 and (hired * price).sum(1).max() <= 6 + 1e-5


def test_cascade_routing():
    normal = norm.ppf((np.arange(400) + 0.5) / 400)
    quality = np.array([0.6, 0.7])[:, None] + 0.3 * np.array(np.meshgrid(normal, normal)).reshape(
        2, -1
    )
    price, asked = jnp.array([0.05, 0.1]), jnp.array([True, False])
    values, choose = compiled(set_values), compiled(next_agent)
    assert values(quality, price)[1:].tolist() == pytest.approx([0.55, 0.6, 0.673937], abs=3e-4)
    assert choose(quality, price, jnp.zeros(2, bool), jnp.ones(2, bool)) == 0
    for proven, both, agent in [(0.9, 0.795336, -1), (0.4, 0.574995, 1)]:
        quality[0] = proven
        assert values(quality, price)[1::2] == pytest.approx([proven - 0.05, both], abs=3e-4)
        assert choose(quality, price, asked, ~asked) == agent
