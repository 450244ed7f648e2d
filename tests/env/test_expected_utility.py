import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiling import compiled
from flax import struct
from jax.flatten_util import ravel_pytree
from scipy.special import softmax
from small_tables import ABSENT, KEY, free_form, items_of, scores_only

import jaxdeleg as jd
from jaxdeleg.env import EnvParams, Items, SoftPolicy, Verdict, evaluate, expected_utility
from jaxdeleg.env.histories import count_histories, histories
from jaxdeleg.judges import Belief, SoloJudge, VoteJudge
from jaxdeleg.judges.voting.weighted_vote import weighted_vote
from jaxdeleg.policies import Panel
from jaxdeleg.tables import synthetic
from jaxdeleg.tables.arrays import Schema

# Three agents with up to two samples and two classes. Agent 0 answers by its probabilities.
ANSWERS = np.array([[[0, 0], [1, 0], [-1, 1]], [[1, ABSENT], [ABSENT, ABSENT], [0, 1]]])
LABELS, SCALE, BUDGET = [1, 0], 4.0, 6.5
RANDOM = np.random.default_rng(0)
POINT = {
    "policy": RANDOM.normal(scale=0.4, size=(5, 7)),
    "judge": np.array([0.5, 1.0, 1.5]),
    "temperature": np.array(0.7),
    "prices": np.array([1.0, 2.0, 4.0]),
    "cost_weight": np.array(0.2),
    "abstain_reward": np.array(0.4),
    "probabilities": np.array([[0.3, 0.7], [0.6, 0.4]]),
}


@struct.dataclass
class Weighted:
    """A softmax over the two classes' weighted votes."""

    weight: jax.Array

    def __call__(self, evidence):
        votes = evidence.cells_by_option(Schema(2)).sum(-1)
        chance = jax.nn.softmax(votes @ self.weight)
        verdict = Verdict(chance.argmax(), chance.max(), jnp.array(-1))
        return Belief(chance, votes, chance.argmax(), verdict)


def linear(weights, view, belief):
    seen = [view.asked.sum(-1), belief.probability, view.confidence.sum()[None], view.spent[None]]
    return weights @ jnp.concatenate(seen)


def problem(point, max_steps):
    items = items_of(ANSWERS.tolist(), LABELS, [9] * 3, 2, np.full(ANSWERS.shape, 0.25))
    policy = SoftPolicy(linear, point["policy"], Weighted(point["judge"]), point["temperature"], 4)
    terms = (point["cost_weight"], SCALE, point["prices"], BUDGET, point["abstain_reward"])
    return policy, items, EnvParams(*terms, max_steps)


def utility(point, max_steps=9, **options):
    chances = {0: point["probabilities"]}
    return expected_utility(
        *problem(point, max_steps), prices=point["prices"], probabilities=chances, **options
    )


def by_recursion(point, max_steps=9):
    """The same rules in NumPy, one history at a time."""
    prices, price = point["prices"], point["cost_weight"] / SCALE

    def value(item, paid):
        asks, votes = np.zeros(3, int), np.zeros(2)
        for agent, answer, _ in paid:
            asks[agent] += 1
            votes += point["judge"][agent] * (np.arange(2) == answer)
        spent = asks @ prices
        if len(paid) >= max_steps:
            return -price * spent
        legal = (asks < (ANSWERS[item] != ABSENT).sum(1)) & (spent + prices <= BUDGET)
        seen = [*asks, *softmax(votes), sum(cell[2] for cell in paid), spent]
        legal = [*(legal & (len(paid) < 4)), True, True]
        chance = softmax(np.where(legal, point["policy"] @ seen, -np.inf))
        right = softmax(votes / point["temperature"])[LABELS[item]]
        total = chance[3:] @ (np.array([right, point["abstain_reward"]]) - price * spent)
        own = point["probabilities"][item] / point["probabilities"][item].sum()
        for agent in np.flatnonzero(chance[:3]):
            cached = [(1, ANSWERS[item, agent, asks[agent]], 0.25)]
            for share, *cell in cached if agent else zip(own, range(2), own, strict=True):
                total += chance[agent] * share * value(item, [*paid, (agent, *cell)])
        return total

    return (value(0, []) + value(1, [])) / 2


@pytest.fixture(scope="module")
def exact():
    function = compiled(jax.value_and_grad(utility))
    return jax.enable_x64(True)(lambda *arguments: jax.device_get(function(*arguments)))


@pytest.mark.parametrize("max_steps", [9, 2])
def test_the_value_and_every_derivative_match_a_recursion_and_its_differences(exact, max_steps):
    value, gradient = exact(POINT, max_steps)
    assert value == pytest.approx(by_recursion(POINT, max_steps), abs=1e-12)
    for name, values in POINT.items():
        assert np.abs(gradient[name]).max() > 1e-3
        for index in itertools.islice(np.ndindex(values.shape), 0, None, 1 + values.size // 9):
            nudge = np.zeros_like(values)
            nudge[index] = 1e-6
            up, down = (
                by_recursion({**POINT, name: values + s * nudge}, max_steps) for s in (1, -1)
            )
            assert gradient[name][index] == pytest.approx((up - down) / 2e-6, abs=1e-8)


def test_the_estimators_mean_matches_enumeration(exact):
    def estimates(keys):
        one = jax.value_and_grad(lambda point, key: utility(point, draws=4, key=key))
        return jax.vmap(lambda key: ravel_pytree(one(POINT, key))[0])(keys)

    found = np.asarray(compiled(estimates)(jax.random.split(KEY, 8000)), float)
    truth = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(exact(POINT, 9))])
    error = found.std(0) / np.sqrt(len(found))
    assert error.max() < 0.003
    np.testing.assert_array_less(np.abs(found.mean(0) - truth), 4 * error + 1e-6)


def test_paths_that_all_earn_the_same_give_a_gradient_without_noise():
    items = items_of([[1, 1, 1]], [1], [1, 1, 1], 2)
    judge, params = Weighted(np.ones(3)), EnvParams.of(items)

    def estimate(weights):
        policy = SoftPolicy(lambda w, *_: jnp.append(w, -jnp.inf), weights, judge, None, 1)
        return expected_utility(policy, items, params, draws=4, key=KEY)

    value, gradient = compiled(jax.value_and_grad(estimate))(np.zeros(3))
    # Without a baseline, four draws among three agents leave at least 1/6 on one of them.
    assert value == pytest.approx(1) and np.abs(gradient).max() < 1e-3


def test_playing_a_soft_policy_earns_its_expected_utility_on_average():
    @compiled
    def both(point):
        policy, items, params = problem(point, 9)
        items = items.replace(cost=items.available * point["prices"][:, None])
        played = evaluate(policy, items[np.arange(22_500) % 2], params, KEY)
        return played, expected_utility(policy, items, params)

    played, value = jax.device_get(both(POINT))
    error = float(played.utility.std()) / 150
    assert played.abstained.any() and not played.illegal.any()
    assert played.utility.mean() == pytest.approx(float(value), abs=4 * error)


def dearest_first_until_two_agree(_, view, belief):
    going = view.legal.any() & (belief.votes.sum(1).max() < 2)
    return jnp.log(jnp.arange(5) == jnp.where(going, 3 - view.legal[::-1].argmax(), 4))


@struct.dataclass
class Plurality:
    schema: Schema

    def __call__(self, evidence):
        return weighted_vote(evidence, 1.0, self.schema)


def test_a_deterministic_policy_matches_evaluate_where_ties_depend_on_the_order_of_asks():
    table = synthetic([0.2, 0.4, 0.5, 0.7], [1, 2, 3, 4], items=101, classes=6, coverage=0.8)
    items = Items.of(free_form(table))
    policy = SoftPolicy(dearest_first_until_two_agree, None, Plurality(items.schema), None)

    @compiled
    def both(items):
        params = EnvParams.of(items, 0.1)
        return evaluate(policy, items, params, KEY), expected_utility(policy, items, params)

    played, value = jax.device_get(both(items))
    assert len(set(played.asks)) > 2
    assert value == pytest.approx(played.utility.mean(), abs=1e-6)


def test_any_policy_has_gradients_in_prices_and_probabilities_but_none_in_the_cost_scale():
    items = items_of([[0, 1], [0, ABSENT]], [1, 1], [1, 2], 2)
    policy = Panel(np.array([1, 0]), 1, SoloJudge(np.zeros(2), np.zeros(2), None, items.schema))

    def value(prices, chances, **options):
        params = EnvParams(0.5, prices.max(), prices)
        chances = {0: chances}
        return jd.expected_utility(
            policy, items, params, prices=prices, probabilities=chances, **options
        )

    # Agent 1 is right on the first item; agent 0 is asked on the second, and right 3 times in 4.
    for options, noise in ({}, 1e-6), ({"draws": 4000, "key": KEY}, 0.02):
        function = compiled(jax.value_and_grad(partial(value, **options), (0, 1)))
        found, slopes = function(np.array([1.0, 2.0]), np.array([[0.5, 0.5], [0.25, 0.75]]))
        assert found == pytest.approx((1 - 0.5 + 0.75 - 0.25) / 2, abs=noise)
        np.testing.assert_allclose(slopes[0], [-0.125, -0.125], atol=1e-5)
        np.testing.assert_allclose(slopes[1], [[0, 0], [-0.375, 0.125]], atol=noise)


def ask_all(_, view, belief):
    return jnp.append(jnp.zeros(len(view.legal)), -jnp.inf)


def test_a_soft_verdict_on_scores_alone_hands_on_each_agent_by_its_chance():
    table = scores_only(synthetic([0.3, 0.9], items=9001))  # More than one batch.
    items = Items.of(table)
    judge = SoloJudge(np.log([1 / 4, 3 / 2]), np.zeros(2), None, items.schema)  # 0.2 and 0.6.
    policy, params = SoftPolicy(ask_all, None, judge), EnvParams(0, 1.0, np.ones(2))
    value, slopes = compiled(jax.value_and_grad(expected_utility))(policy, items, params)
    accuracy = table.score.mean((0, 2), float)
    assert value == pytest.approx(accuracy @ [0.25, 0.75], abs=1e-5)
    # The first agent's share is p / (p + q), and a sigmoid's slope is p (1 - p).
    shift = np.array([0.6 * 0.2 * 0.8, -0.2 * 0.6 * 0.4]) / 0.8**2
    np.testing.assert_allclose(slopes.judge.log_odds, shift * (accuracy @ [1, -1]), atol=1e-5)


@jax.enable_x64(True)
def test_the_gradient_in_a_vote_judges_weights_matches_differences():
    items = Items.of(synthetic([0.5, 0.8], items=8, classes=3))
    judge = jax.eval_shape(partial(VoteJudge.fit, steps=1), items, KEY)
    random = np.random.default_rng(1)
    start, way = (jax.tree.map(lambda x: 0.1 * random.normal(size=x.shape), judge) for _ in "ab")

    @compiled
    @jax.value_and_grad
    def along(distance):
        moved = jax.tree.map(lambda x, dx: x + distance * dx, start, way)
        policy = SoftPolicy(ask_all, None, moved)
        return expected_utility(policy, items, EnvParams(0.1, 1.0, np.ones(2)))

    (down, _), (_, slope), (up, _) = np.array([along(shift) for shift in (-1e-5, 0.0, 1e-5)])
    assert abs(slope) > 1e-3
    assert slope == pytest.approx((up - down) / 2e-5, abs=1e-8)


@pytest.mark.parametrize(
    "space, count",
    [((5, 1, 5, False), 32), ((4, 1, 4, True), 65), ((2, 2, 3, False), 8), ((2, 2, 4, True), 19)],
)
def test_states_are_counted_as_they_are_listed(space, count):
    assert len(histories(*space).asks) == count_histories(*space, limit=100) == count


@pytest.mark.parametrize(
    "agents, options, message",
    [
        (15, {}, "or more states for each item; the limit is 20,000. Pass draws and key"),
        (5000, {}, "the limit is 20,000"),
        (8, {"probabilities": dict.fromkeys(range(4), np.ones((2, 3)))}, "20,736 or more"),
        (2, {"draws": 4}, "both draws and key"),
        (2, {"draws": 0, "key": KEY}, "draws must be a whole number"),
        (2, {"prices": [1, 2, 3]}, r"prices must have shape \[agent=2\]"),
        (2, {"probabilities": {"large": np.ones((2, 3))}}, "position, 0 to 1, not 'large'"),
        (2, {"probabilities": {0: np.ones((2, 2))}}, r"must have shape \[item=2, classes=3\]"),
        (2, {"probabilities": {0: -np.ones((2, 3))}}, "finite and 0 or more"),
    ],
)
def test_bad_input_and_oversized_pools_are_refused(agents, options, message):
    items = Items.of(synthetic([0.9] * agents, items=2, classes=3))
    params = EnvParams(0.1, 1.0, np.ones(agents))
    with pytest.raises(jd.InputError, match=message):
        expected_utility(SoftPolicy(ask_all, None, None), items, params, **options)


def test_logits_of_the_wrong_length_are_refused():
    items = items_of([[0, 1]], [1], [1, 1], 2)
    policy = SoftPolicy(lambda *_: jnp.zeros(2), None, Weighted(np.ones(2)))
    with pytest.raises(jd.InputError, match="logits must return 3 values"):
        expected_utility(policy, items, EnvParams(0.1, 1.0, np.ones(2)))
