"""Most tests give the recommendation simulated outcomes, whose true accuracies are known."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from jaxdeleg.errors import InputError
from jaxdeleg.formatting import amount, percent, points
from jaxdeleg.sweeps import SweepResult, sweep
from jaxdeleg.sweeps.trial import Outcomes, Trial
from jaxdeleg.sweeps.verdict.baselines import Baselines
from jaxdeleg.sweeps.verdict.comparison import compare
from jaxdeleg.sweeps.verdict.recommend import best_within, cheapest_equal
from jaxdeleg.tables.generator import synthetic
from jaxdeleg.tables.splits import Split, split


class Simulation:
    """A baseline that is 85% right at cost 1, and policies given as (true difference, cost)."""

    def __init__(self, items, seeds=20):
        self.table = synthetic([0.85], [1.0], items=items)
        self.splits = Split(
            *map(np.stack, zip(*(split(self.table, s) for s in range(seeds)), strict=False))
        )

    def draw(self, policies, seed=0, differ=0.04):
        """Each policy differs from the baseline on a share `differ` of the items."""
        random, count = np.random.default_rng(seed), len(self.table.items)
        base = random.random(count) < 0.85
        scores = []
        for difference, _ in policies:
            share = max(differ, abs(difference))
            chance = np.where(
                base, (share - difference) / 2 / 0.85, (share + difference) / 2 / 0.15
            )
            scores.append(base ^ (random.random(count) < chance))
        costs = [cost * random.uniform(0.5, 1.5, count) for _, cost in policies]
        swept = self.trial(scores, costs)
        baselines = Baselines(*(self.trial([on * base], [np.full(count, on)]) for on in (1, 1, 0)))
        return swept, baselines

    def trial(self, scores, costs):
        def outcomes(part):
            score, cost = (
                np.array(each, float)[:, part].swapaxes(0, 1) for each in (scores, costs)
            )
            return Outcomes(score, cost, score, None, cost.mean(-1, keepdims=True))

        policy = SimpleNamespace(order=np.zeros((len(self.splits.test), 3, 1), int))
        return Trial(policy, {}, outcomes(self.splits.validation), outcomes(self.splits.test), None)

    def savings(self, swept, baselines, margin=0.01, budget=None):
        weights, seeds = (
            tuple(range(swept.test.score.shape[1])),
            tuple(range(len(swept.test.score))),
        )
        result = SweepResult(self.table, weights, seeds, self.splits, {"p": swept}, {}, (), {}, {})
        return compare(result, baselines, margin, budget)


@pytest.fixture(scope="module")
def large():
    return Simulation(10_000)


def test_a_real_saving_is_shown(large):
    found = large.savings(*large.draw([(0.01, 0.4), (-0.1, 0.1)]))
    assert found.status == "shown"
    assert 0.55 < found.saving_low < found.saving < found.saving_high < 0.7
    assert found.saving == pytest.approx(1 - found.cost / found.baseline_cost)
    assert found.difference == pytest.approx(found.accuracy - found.baseline_accuracy)
    assert found.sentence.startswith(f"Same accuracy as agent-0 for {found.saving:.0%} less")


def test_an_exactly_equal_cheaper_policy_is_usually_found(large):
    statuses = [large.savings(*large.draw([(0.0, 0.3)], seed)).status for seed in range(20)]
    assert statuses.count("shown") >= 15


def test_weights_that_straddle_the_baseline_are_mixed(large):
    # Alone, one is dearer and the other less accurate. Half of each matches at cost 0.65.
    found = large.savings(*large.draw([(0.04, 1.1), (-0.04, 0.2)]))
    assert found.status == "shown"
    assert found.cost == pytest.approx(0.65, abs=0.08)
    assert sorted(share for _, share in found.choice.parts) == pytest.approx([0.5, 0.5], abs=0.1)


def test_clearly_worse_policies_give_no_saving_and_the_baseline(large):
    found = large.savings(*large.draw([(-0.05, 0.5), (0.02, 9.0)]))
    assert (found.status, found.saving, str(found.choice)) == ("no saving", 0, "agent-0 alone")
    assert found.sentence.startswith("No saving")


def test_a_few_items_show_nothing_even_if_the_policy_never_differs():
    small = Simulation(100)
    found = small.savings(*small.draw([(0.0, 0.1)], differ=0))
    assert (found.status, found.difference) == ("too few items", 0)
    assert found.sentence.startswith("Too few items to tell: 100 test items")


@pytest.mark.parametrize("items", [500, 4000])
def test_same_accuracy_is_rarely_claimed_falsely_even_if_validation_misleads(items):
    # The policy is just outside the margin, but looks better than the baseline on validation.
    simulation, claims = Simulation(items), 0
    for seed in range(100):
        swept, baselines = simulation.draw([(-0.0101, 0.3)], seed)
        flattered = swept.validation.replace(score=np.ones_like(swept.validation.score))
        found = simulation.savings(swept.replace(validation=flattered), baselines)
        assert found.saving > 0.6
        claims += found.status == "shown"
    assert claims <= 5


def test_the_intervals_cover_the_true_value_of_what_was_chosen():
    simulation = Simulation(2000)
    policies = [(0.01, 0.9), (-0.005, 0.6), (-0.015, 0.4), (-0.03, 0.2)]
    difference, cost = np.array([(0, 1), (0, 1), *policies, (-0.85, 0)]).T
    covered = []
    for seed in range(100):
        found = simulation.savings(*simulation.draw(policies, seed))
        shares = found.shares.mean(0)
        covered.append(
            [
                found.difference_low <= shares @ difference <= found.difference_high,
                found.saving_low <= 1 - shares @ cost <= found.saving_high,
            ]
        )
    assert (np.mean(covered, 0) >= 0.9).all()


@pytest.mark.parametrize("budget", [None, 0.5])
def test_test_outcomes_change_the_verdict_but_not_the_choice(large, budget):
    swept, baselines = large.draw([(0.02, 0.7), (-0.02, 0.3)])
    before = large.savings(swept, baselines, budget=budget)
    ruined = swept.test.replace(score=0 * swept.test.score, cost=swept.test.cost[::-1] * 2)
    after = large.savings(swept.replace(test=ruined), baselines, budget=budget)
    assert (before.status, after.status) == ("shown", "no saving")
    np.testing.assert_array_equal(before.shares, after.shares)
    assert (str(before.choice), before.choice.seed) == (str(after.choice), after.choice.seed)


def test_a_budget_tuned_on_easy_items_shows_the_overrun_on_hard_ones(large):
    swept, baselines = large.draw([(-0.02, 0.6), (-0.1, 0.2)])
    easy = large.savings(swept, baselines, budget=0.4)
    assert 0.38 < easy.cost <= 0.4
    assert "over it" not in easy.sentence
    harder = swept.replace(test=swept.test.replace(cost=2 * swept.test.cost))
    hard = large.savings(harder, baselines, budget=0.4)
    assert hard.cost == pytest.approx(2 * easy.cost)
    assert (
        f"budget of 0.4 an item, held-out spend is {hard.cost:.3g}, which is over" in hard.sentence
    )


def test_mixes_by_hand():
    right = np.arange(100_000) % 100 < np.array([[80], [90], [50]])
    cost = np.outer([10, 12, 2], np.ones(100_000))
    # 0.75 * 90 + 0.25 * 50 = 80, at a cost of 9.5.
    assert cheapest_equal(right * 1.0, cost, 0.01).tolist() == [0, 0.75, 0.25]
    assert best_within(right * 1.0, cost, 7).tolist() == [0, 0.5, 0.5]
    assert best_within(right * 1.0, cost, 1.9) is None


@pytest.fixture(scope="module")
def result():
    table = synthetic([0.6, 0.9, 0.8], [1, 10, 4], items=600, seed=1)
    latency = np.broadcast_to(np.array([0.1, 2.0, 0.5], np.float32)[:, None], table.cost.shape)
    table = replace(table, latency=latency, group=np.array(["a", "b", "c"] * 200, object))
    return sweep(table, ["best-single"], cost_weights=[0.2], seeds=3)


def test_the_default_baseline_is_the_most_accurate_agent_on_the_same_test_items(result):
    found, test = result.savings(), result.splits.test
    assert (found.baseline, found.baseline_cost, found.baseline_latency) == ("agent-1", 10, 2)
    assert found.baseline_accuracy == pytest.approx(result.table.score[test, 1].mean())
    groups = found.groups.set_index("group")
    items = np.unique(test[test % 3 == 1])
    assert groups.loc["b", "items"] == len(items)
    assert groups.loc["b", "baseline_accuracy"] == pytest.approx(
        result.table.score[items, 1].mean()
    )


def test_a_named_baseline_matches_in_any_letter_case(result):
    found = result.savings("AGENT-2")
    assert (found.baseline, found.baseline_cost) == ("agent-2", 4)


@pytest.mark.parametrize("budget", [0.0, 0.25])
def test_a_budget_below_the_cheapest_price_leaves_items_unasked_and_says_so(result, budget):
    found = result.savings(budget=budget)
    assert (found.cost, found.unasked) == pytest.approx((budget, 1 - budget))
    assert found.test.asks_by_agent.mean(0) == pytest.approx([budget, 0, 0])
    assert found.accuracy == pytest.approx(
        budget * result.table.score[result.splits.test, 0].mean()
    )
    assert f"asking nobody on {1 - budget:.0%} of items" in found.sentence


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"baseline": "gpt"}, "'gpt' is not one of the agents 'agent-0'"),
        ({"margin": -0.01}, "margin"),
        ({"margin": 1}, "0.01 is one point"),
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
