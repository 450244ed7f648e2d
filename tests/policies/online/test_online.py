from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiling import over_seeds
from scipy.stats import binom
from small_tables import KEY, items_of, plain_solo

import jaxdeleg as jd
from jaxdeleg.env import EnvParams, Items, reset, stream
from jaxdeleg.policies import DualAveraging, EvoRoute, FreeAgents, MirrorDescent, Orch
from jaxdeleg.policies.online.evoroute import dominated
from jaxdeleg.policies.online.selectors import PacingPolicy
from jaxdeleg.tables import synthetic


def started(learner, items):
    return learner.start(items, EnvParams.of(items), plain_solo(items))


def run(policy, items, **options):
    return jax.device_get(jax.jit(stream)(policy, items, EnvParams.of(items), KEY, **options))


def drifting(items=3000):
    """The best agent turns bad half way."""
    halves = (synthetic(skill, items=items // 2) for skill in ([0.9, 0.75, 0.4], [0.3, 0.75, 0.4]))
    return Items.of(next(halves)) + Items.of(next(halves))


def test_running_means_follow_the_outcomes_that_are_audited():
    items = items_of([[1], [1], [0]], [1] * 3, [1])
    policy = started(Orch(rate=0.2), items).replace(means=jnp.full((3, 1), 0.5))
    found = [run(policy, items, audited=np.arange(3) < n)[0].means[0, 0] for n in range(4)]
    assert found == pytest.approx([0.5, 0.6, 0.68, 0.544])


@pytest.mark.parametrize(
    "delay, trust",
    [
        ([1] * 4, [0.5, 0.5, 0.377541, 0.268941]),
        ([2, 0, 9, 9], [0.5, 0.5, 0.377541, 0.268941]),
        ([0] * 4, [0.5, 0.377541, 0.268941, 0.182426]),
    ],
)
def test_dual_averaging_uses_the_losses_that_have_arrived(delay, trust):
    items = items_of([[0, 1]] * 4, [1] * 4, [1, 1])
    policy = started(DualAveraging(full=True, step=0.5), items)
    # After t items it has heard what it may use on item t.
    found = [
        run(policy, items, delay=np.array(delay), audited=np.arange(4) + delay < t)[0]
        for t in range(4)
    ]
    assert [learned.trust[0] for learned in found] == pytest.approx(trust, abs=1e-6)
    answers = run(policy, items, delay=np.array(delay))[1].verdict.answer
    assert answers.tolist() == [int(share < 0.5) for share in trust]


def test_labels_that_are_not_yet_revealed_change_nothing():
    items = drifting(200)
    policy = started(Orch(rate=0.2), items)
    flipped = items.replace(score=items.score.at[100:].set(1 - items.score[100:]))
    one, other = (run(policy, table, delay=20)[1].paid_at for table in (items, flipped))
    assert (one[:121] == other[:121]).all() and (one[121:] != other[121:]).any()


def test_orch_asks_the_same_agents_whatever_the_key():
    items = drifting(200)
    policy = started(Orch(rate=0.2), items)
    other = jax.jit(stream)(policy, items, EnvParams.of(items), jax.random.key(1), delay=20)
    np.testing.assert_array_equal(run(policy, items, delay=20)[1].paid_at, other[1].paid_at)


def test_regret_with_one_paid_agent_grows_more_slowly_than_time():
    items = Items.of(synthetic([0.5, 0.8, 0.6], items=8000))
    policy, params = started(DualAveraging(), items), EnvParams.of(items)
    paid_at = over_seeds(lambda key: stream(policy, items, params, key)[1].paid_at[..., 0], 64)
    # The bound is on expected regret, and one run strays from that by a tenth. In four times the
    # time, a square root doubles.
    regret = np.cumsum((paid_at >= 0).mean(0) @ [0.3, 0, 0.2])
    assert regret[-1] < 2.15 * regret[1999] < 0.08 * 2000


@pytest.mark.parametrize("learner", [Orch(), FreeAgents(floor=0.7)])
def test_a_selector_leaves_an_agent_that_turns_bad(learner):
    items = drifting()
    episodes = run(started(learner, items), items)[1]
    assert episodes.score[500:1500].mean() > 0.85 and episodes.score[2000:].mean() > 0.7


def test_the_roster_keeps_its_size_and_probation_answers_have_no_vote():
    items = drifting()
    start = started(FreeAgents(floor=0.99, margin=9), items)
    policy, episodes = run(start, items)
    assert policy.active.tolist() == start.active.tolist() == [False, True, False]
    assert set(episodes.asks) == {1, 2}
    np.testing.assert_array_equal(episodes.verdict.answer, items.answer[:, 1, 0])
    assert (
        run(started(FreeAgents(floor=0.99, margin=-9, size=2), items), items)[0].active.sum() == 2
    )


@pytest.mark.parametrize("accuracy, chance", [(0.8, 0.086693), (0.6, 0.749989)])
def test_one_window_flags_at_the_binomial_rate(accuracy, chance):
    items = Items.of(synthetic([accuracy], items=60_000))
    policy = started(FreeAgents(window=20, floor=13.5 / 20), items)
    windows = jax.tree.map(lambda leaf: leaf.reshape(-1, 20, *leaf.shape[1:]), items)
    strikes = jax.jit(
        jax.vmap(lambda window: stream(policy, window, EnvParams.of(items), KEY)[0].strikes)
    )
    assert strikes(windows).mean() == pytest.approx(binom.cdf(13, 20, accuracy), abs=0.02)
    assert binom.cdf(13, 20, accuracy) == pytest.approx(chance, abs=1e-6)


def test_evoroute_drops_a_dominated_agent_and_weighs_the_rest():
    means = jnp.array([[0.9, 3, 2], [0.7, 1, 1], [0.6, 2, 1]])
    assert dominated(means, jnp.ones(3, bool)).tolist() == [False, False, True]
    items = items_of([[0, 0, 0]], [0], [1] * 3).replace(features=jnp.ones((1, 2)))
    policy = started(EvoRoute(), items).replace(
        features=jnp.ones((6, 2)),
        agents=jnp.tile(jnp.eye(3), (2, 1)),
        metrics=jnp.tile(means, (2, 1)),
        worth=jnp.array([1, -0.1, -0.05]),
    )
    merit = jax.jit(lambda: policy.rank(reset(items[0], EnvParams.of(items)).view).merit)()
    assert np.arctanh(merit[:2]).tolist() == pytest.approx([0.5, 0.55]) and merit[2] < -1


def test_mirror_descent_reaches_the_optimum_of_its_budget():
    items = items_of([[0, 0]] * 100, [0] * 100, [0, 1])
    items = items.replace(score=jnp.broadcast_to(jnp.array([[0.6], [0.9]]), (100, 2, 1)))
    items = items.replace(answer=items.answer.at[:, 1].set(1))
    policy = PacingPolicy(
        jnp.array([0.6, 0.9]), jnp.array([0.0, 1]), 0.5, 0.0, 0.16, 1.0, plain_solo(items)
    )
    prices = [
        run(policy, items, delay=999 * (np.arange(100) >= n))[0].multiplier for n in (1, 2, 3, 4)
    ]
    assert prices == pytest.approx([0.08, 0.16, 0.24, 0.32])
    episodes = run(policy, items, budget=50.0)[1]
    assert episodes.cost[:8].tolist() == [1, 1, 1, 1, 0, 1, 0, 1]
    assert (episodes.cost.sum(), episodes.score.sum()) == pytest.approx((50, 75))


def test_budgets_hold_in_every_seed_and_online_policies_are_never_recommended():
    table = synthetic([0.6, 0.7, 0.95], [1, 3, 10], items=1000)
    paced = MirrorDescent(budget=4.0, step=0.05)
    learners = {"added": paced, "multiplied": replace(paced, multiplicative=True, step=0.2)}
    result = jd.sweep(table, learners, cost_weights=[0.1], seeds=4)
    assert result.results().cost.between(3.7, 4 + 1e-5).all()
    assert not result.ladder.rungs
