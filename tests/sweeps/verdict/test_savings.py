"""Most tests give the verdict a ladder of simulated outcomes, whose true accuracies are known."""

from dataclasses import replace

import numpy as np
import pytest

from jaxdeleg.errors import InputError
from jaxdeleg.formatting import amount, percent, points
from jaxdeleg.sweeps import sweep
from jaxdeleg.sweeps.trial import Outcomes
from jaxdeleg.sweeps.verdict.budget import best_within
from jaxdeleg.sweeps.verdict.goal import Goal
from jaxdeleg.sweeps.verdict.ladder import Ladder
from jaxdeleg.sweeps.verdict.recommendation import recommend
from jaxdeleg.sweeps.verdict.rung import Rung
from jaxdeleg.tables.gaps import Gaps
from jaxdeleg.tables.generator import synthetic


def ladder(items, *families, seed=0, differ=0.04):
    """A baseline that is 85% right at cost 1, and families of (true difference, cost) pairs.

    Each policy differs from the baseline on a share `differ` of the items.
    """
    table, random = (
        synthetic([0.85], [1.0], items=items, seed=seed),
        np.random.default_rng([seed, 1]),
    )
    table = replace(table, latency=np.ones_like(table.score))
    base, rungs = table.score[:, 0, 0] > 0, []
    for family, policies in enumerate(families):
        for place, (difference, cost) in enumerate(policies):
            share = max(differ, abs(difference))
            chance = np.where(base, (share - difference) / 0.85, (share + difference) / 0.15) / 2
            score = 1.0 * (base ^ (random.random(items) < chance))
            costs, latency = cost * random.uniform(0.5, 1.5, items), random.random(items) / cost
            outcomes = Outcomes(score, costs, score, latency, np.ones(1))
            rungs.append(Rung(f"{difference}", None, f"p{family}", (place,), outcomes, None, None))
    return Ladder(table, tuple(rungs), Gaps.of(table), 0)


def verdict(ladder, **goal):
    return recommend(ladder, Goal(**goal))


def true_difference(savings):
    return sum(share * float(rung.name) for rung, share in savings.parts if rung.cost_weights)


def test_a_real_saving_is_shown_in_the_users_money():
    found = verdict(ladder(10_000, [(0.0, 0.4), (-0.2, 0.1)]))
    assert (found.status, str(found.choice)) == ("shown", "0.0")
    assert 0.59 < found.saving_low < found.saving < found.saving_high < 0.61
    assert found.saving == pytest.approx(1 - found.cost / found.baseline_cost)
    assert found.difference == pytest.approx(found.accuracy - found.baseline_accuracy)
    bill = f"{1000 * found.cost:.0f} instead of 1,000 for 1,000 items"
    assert found.sentence.startswith(f"Within 1 point of agent-0 for 60% less: {bill}")
    assert (found.latency_p95, found.baseline_latency_p95) == pytest.approx((0.95 / 0.4, 1), 0.01)
    assert "The 95th percentile of latency is 2.3" in found.sentence


def test_a_coin_between_neighbours_takes_the_rest_of_the_margin():
    # Half of each would be exactly on the margin.
    found = verdict(ladder(50_000, [(0.01, 0.6), (-0.03, 0.2)]))
    assert [(rung.name, share) for rung, share in found.parts] == [("0.01", 0.6), ("-0.03", 0.4)]
    assert found.shares.tolist() == [0, 0.6, 0.4, 0]


def test_a_poor_policy_on_a_few_items_is_no_saving():
    # A tenth of the items would fit into the margin.
    found = verdict(ladder(50_000, [(0.02, 9.0), (-0.05, 0.1)]))
    assert (found.status, found.saving, str(found.choice)) == ("no saving", 0, "agent-0 alone")
    assert found.sentence.startswith("No saving")


def test_the_walk_ends_at_the_first_failure():
    found = verdict(ladder(20_000, [(0.0, 0.7), (-0.2, 0.6), (0.0, 0.1)]))
    assert found.cost == pytest.approx(0.7, abs=0.01)


def test_too_few_items_keep_the_baseline_and_say_how_many_would_do():
    found = verdict(ladder(100, [(0.0, 0.1)], differ=0))
    assert (found.status, found.is_baseline) == ("too few items", True)
    # Without a single difference, Tango's test needs 1.645 ** 2 * 0.99 / 0.01 = 268 items.
    assert 168 <= found.more_items <= 200
    assert f"about {found.more_items} more would settle it" in found.sentence
    assert verdict(ladder(100 + found.more_items, [(0.0, 0.1)], differ=0)).status == "shown"


@pytest.mark.parametrize("items, families", [(500, 1), (4000, 1), (4000, 4)])
def test_a_policy_just_outside_the_margin_is_rarely_shipped(items, families):
    """Uncorrected, four independent families would get one through about 18% of the time."""
    outside = [[(-0.0101, 0.3)]] * families
    verdicts = [verdict(ladder(items, *outside, seed=seed)) for seed in range(200)]
    assert sum(true_difference(found) < -0.01 for found in verdicts) <= 14
    assert sum(found.status == "shown" for found in verdicts) >= 10


def test_a_limit_on_latency_passes_over_slow_policies():
    rungs = ladder(10_000, [(0.0, 0.5), (0.0, 0.2)])
    assert verdict(rungs).latency_p95 > 4
    quick = verdict(rungs, max_latency=2)
    assert (quick.status, quick.cost) == ("shown", pytest.approx(0.5, abs=0.01))
    assert quick.latency_p95 <= 2 and "for a limit of 2" in quick.sentence
    assert verdict(rungs, max_latency=1).is_baseline
    with pytest.raises(InputError, match=r"no agent keeps to a latency of 0\.9; the quickest"):
        verdict(rungs, max_latency=0.9)


def test_a_slow_baseline_is_not_saved_under_a_limit():
    rungs = ladder(2000, [(-0.05, 0.5), (-0.1, 0.4)])
    table = synthetic([0.85, 0.5], [1.0, 2.0], items=2000)
    table = replace(table, latency=np.ones_like(table.score) * np.float32([[9], [1]]))
    found = verdict(replace(rungs, table=table), max_latency=3)
    assert (found.status, str(found.choice)) == ("no saving", "-0.05")
    assert "The baseline is too slow" in found.sentence

    # A baseline whose 95th percentile is just within the limit stays.
    table.latency[:, 0] = np.where(np.arange(2000) < 98, 9, 1)[:, None]
    assert verdict(replace(rungs, table=table), max_latency=3).is_baseline


def test_a_group_that_clearly_loses_is_named_and_chance_names_none():
    rungs = ladder(6000, [(0.0, 0.4)])
    group = np.array([f"g{item % 30}" for item in range(6000)], object)
    rungs = replace(rungs, table=replace(rungs.table, group=group))
    assert verdict(rungs).losses == ()
    rungs.rungs[0].outcomes.score[7:1500:30] = 0
    found = verdict(rungs, margin=0.02)
    assert [loss.split(" (")[0] for loss in found.losses] == ["group 'g7'"]
    assert "It clearly loses on group 'g7' (-" in found.sentence


def test_a_budget_takes_the_most_accurate_mix_that_fits():
    found = verdict(ladder(10_000, [(-0.02, 0.6), (-0.1, 0.2)]), budget=0.4)
    assert 0.38 < found.cost <= 0.4 and found.difference == pytest.approx(-0.06, abs=0.01)
    assert f"For a budget of 0.4 an item, it spends {found.cost:.3g}." in found.sentence


def test_mixes_by_hand():
    right = np.arange(100_000) % 100 < np.array([[80], [90], [50]])
    cost = np.outer([10, 12, 2], np.ones(100_000))
    assert best_within(right * 1.0, cost, 7).tolist() == [0, 0.5, 0.5]
    assert best_within(right * 1.0, cost, 1.9) is None


@pytest.fixture(scope="module")
def result():
    table = synthetic([0.6, 0.9, 0.8], [1, 10, 4], items=600, seed=1)
    latency = np.broadcast_to(np.array([0.1, 2.0, 0.5], np.float32)[:, None], table.cost.shape)
    table = replace(table, latency=latency, group=np.array(["a", "b", "c"] * 200, object))
    return sweep(table, ["best-single"], cost_weights=[0.2], seeds=3)


def test_the_default_baseline_is_the_most_accurate_agent_on_all_items(result):
    found, score = result.savings(), result.table.score
    assert (found.baseline, found.baseline_cost, found.baseline_latency) == ("agent-1", 10, 2)
    assert (found.items, found.baseline_accuracy) == (600, pytest.approx(score[:, 1].mean()))
    group = found.groups.set_index("group").loc["b"]
    assert (group["items"], group.baseline_accuracy) == (200, pytest.approx(score[1::3, 1].mean()))


def test_a_named_baseline_matches_in_any_letter_case(result):
    found = result.savings("AGENT-2")
    assert (found.baseline, found.baseline_cost) == ("agent-2", 4)


@pytest.mark.parametrize("budget", [0.0, 0.25])
def test_a_budget_below_the_cheapest_price_leaves_items_unasked_and_says_so(result, budget):
    found = result.savings(budget=budget)
    assert (found.cost, found.unasked) == pytest.approx((budget, 1 - budget))
    assert found.test.asks_by_agent == pytest.approx([budget, 0, 0])
    assert found.accuracy == pytest.approx(budget * result.table.score[:, 0].mean())
    assert f"asking nobody on {1 - budget:.0%} of items" in found.sentence


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"baseline": "gpt"}, "'gpt' is not one of the agents 'agent-0'"),
        ({"margin": -0.01}, "margin"),
        ({"margin": 1}, "0.01 is one point"),
        ({"max_latency": 0}, "latency"),
        ({"budget": -1}, "budget"),
        ({"budget": float("nan")}, "budget"),
    ],
)
def test_bad_settings_are_refused(result, settings, message):
    with pytest.raises(InputError, match=message):
        result.savings(**settings)


def test_figures_read_as_people_write_them():
    assert [*map(amount, [0, 2.5e-5, 0.1234, 120, 50944.2])] == [
        "0",
        "0.000025",
        "0.123",
        "120",
        "50,944",
    ]
    assert [*map(percent, [0, 0.004, 0.43, 0.9999, 1])] == ["0%", "0.4%", "43%", "99.9%", "100%"]
    assert [*map(points, [-0.0001, -0.0126, 0.02])] == ["+0.0", "-1.3", "+2.0"]


def test_a_saving_that_the_costs_leave_in_doubt_is_not_shipped():
    rungs = ladder(2000, [(0.0, 0.1)], differ=0)
    rungs.rungs[0].outcomes.cost[0] = 1500
    assert verdict(rungs).is_baseline
