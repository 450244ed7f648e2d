"""A shown saving must hold when the saved policy can reach every agent."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from compiling import compiled
from small_tables import KEY

import jaxdeleg as jd
from jaxdeleg.env import EnvParams, Items, evaluate
from jaxdeleg.sweeps.verdict.baselines import Soloists
from jaxdeleg.tables import synthetic
from jaxdeleg.tables.gaps import is_crowd

PRICES = np.float32([1, 5, 20])
play = compiled(evaluate)


def drawn(seed, skill=(0.8, 0.7, 0.92)):
    return synthetic(skill, PRICES, items=4000, confidence=True, seed=seed)


def without(table, missing):
    """Drops the rows that a mask over items and agents marks."""
    kept = ~missing[..., None]
    return replace(
        table,
        available=table.available & kept,
        answer=np.where(kept, table.answer, -1),
        score=table.score * kept,
        cost=table.cost * kept,
        confidence=np.where(kept, table.confidence, np.nan),
    )


def verdict(table):
    return jd.sweep(table, ["cascade", "best-single"], seeds=4).savings()


def on_complete(savings, table):
    """Returns the saved policy's accuracy and cost when no row is missing."""
    items, terms = Items.of(table), EnvParams(0.0, 20.0, PRICES)
    reachable = savings.choice.table.available.any(0)
    items = items.replace(available=items.available & reachable)
    totals = np.zeros(2)
    for candidate, share in savings.choice.parts:
        episodes = jax.device_get(play(candidate.policy, items, terms, KEY))
        totals += share * np.array([episodes.score.mean(), episodes.cost.mean()])
    return totals


def test_no_shown_saving_fails_on_the_complete_table():
    shown = 0
    for seed in range(36):
        random, table = np.random.default_rng(seed), drawn(seed, (0.85, 0.88, 0.92))
        right = table.score[..., 0] > 0
        hard_group = (table.confidence[:, 0, 0] < 0.6)[:, None]
        suspects = [True, ~right, right, right[:, :1], ~right[:, :1], hard_group][seed % 6]
        rate = [0.004, 0.08, 0.3, 0.9][seed // 6 % 4]
        agents = random.permutation([True, random.random() < 0.5, False])
        savings = verdict(without(table, agents & suspects & (random.random(right.shape) < rate)))
        if savings.status == "shown":
            shown += 1
            accuracy, cost = on_complete(savings, table)
            baseline = table.agents.index(savings.baseline)
            assert accuracy >= right[:, baseline].mean() - savings.margin, seed
            assert 1 - cost / PRICES[baseline] >= savings.saving_low - 0.1, seed
    assert shown >= 9


def test_an_agent_run_only_on_anothers_mistakes_is_never_asked():
    table = drawn(0)
    missing = np.outer(table.score[:, 0, 0] > 0, [False, True, False])
    result = jd.sweep(without(table, missing), ["cascade", "best-single"], seeds=4)
    assert not result.trials["cascade"].test.asks_by_agent[..., 1].any()
    assert "No policy asks 'agent-1' (no row for 80% of the items)" in result.notes[0]
    savings = result.savings()
    assert on_complete(savings, table) == pytest.approx([savings.accuracy, savings.cost], rel=0.15)
    policy = jd.serve.LivePolicy.of(savings.choice)
    assert "agent-1" not in policy.decide(lambda agent: ("0", 0.01)).asked
    with pytest.raises(jd.InputError, match="'agent-1' lacks the rows of too many items"):
        result.savings("agent-1")


@pytest.mark.parametrize("skill", [0.7, 0.87])
def test_dropped_failures_show_no_saving_and_name_the_agent(skill):
    table = synthetic([skill, 0.92], [1, 20], items=4000, confidence=True)
    table.confidence[:] = 0.5
    dropped = (table.score[:, 0, 0] == 0) & (np.random.default_rng(0).random(4000) < 0.7)
    savings = verdict(without(table, np.outer(dropped, [True, False])))
    assert savings.status != "shown" and savings.saving < 0.1
    assert savings.incomplete == ("agent-0",)
    assert "Rows are missing for 'agent-0'" in savings.sentence


def test_an_agent_with_a_seventh_of_its_rows_missing_is_compared_but_not_recommended():
    table = drawn(0, (0.9, 0.7, 0.92))
    missing = np.outer(np.arange(4000) % 7 == 0, [True, False, False])
    result = jd.sweep(without(table, missing), ["cascade", "best-single"], seeds=4)
    assert result.trials["cascade"].test.asks_by_agent[..., 0].any()
    assert "No recommended policy asks 'agent-0' (no row for 14%" in result.notes[0]
    policy = jd.serve.LivePolicy.of(result.savings().choice)
    assert "agent-0" not in policy.decide(lambda agent: ("0", 0.01)).asked


def test_samples_that_exist_only_after_a_mistake_are_left_out():
    table = synthetic([0.7, 0.9], items=200, samples=2)
    table.available[..., 1] = table.score[..., 0] == 0
    result = jd.sweep(table, ["best-single"], seeds=1)
    assert not result.table.available[..., 1].any() and result.table.available[..., 0].all()


def test_a_crowd_keeps_all_its_workers():
    crowd = synthetic([0.8] * 30, items=400, coverage=0.15)
    assert is_crowd(crowd) and not is_crowd(synthetic([0.8] * 3, items=400, coverage=0.4))
    result = jd.sweep(crowd, ["best-single"], seeds=2)
    assert result.table.available.sum() == crowd.available.sum()
    assert result.savings().incomplete == ()


@pytest.mark.parametrize("coverage", [1.0, 0.3])
def test_the_baselines_are_what_the_simulator_makes_of_their_policies(coverage):
    table = synthetic(np.linspace(0.5, 0.9, 8), np.arange(8) + 1, items=200, coverage=coverage)
    items, terms = Items.of(table), EnvParams(0.0, 8.0, np.arange(8.0) + 1)
    soloists = Soloists(table, is_crowd(table))
    for rung in (soloists.baseline(), soloists.cheapest(), soloists.nobody()):
        episodes, own = play(rung.policy, items, terms, KEY), rung.outcomes
        np.testing.assert_allclose(episodes.score, own.score)
        np.testing.assert_allclose(episodes.cost, own.cost)
        np.testing.assert_allclose(episodes.verdict.probability, own.probability, 1e-5)
        np.testing.assert_array_equal(episodes.paid_at, rung.paid_at)
        np.testing.assert_allclose((rung.paid_at >= 0).mean(0)[:, 0], own.asks_by_agent)
