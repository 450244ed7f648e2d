from collections import defaultdict
from dataclasses import replace
from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest
from compiling import compiled
from optimum import optimal_utility
from small_tables import ABSENT, KEY, fit, free_form, items_of

import jaxdeleg as jd
from jaxdeleg.env import EnvParams, Items, evaluate
from jaxdeleg.judges import VoteJudge
from jaxdeleg.policies import AskAll, BestSingle, BestSubset, Cascade, Panel, Planner
from jaxdeleg.policies.ranking import shortlist
from jaxdeleg.tables import synthetic

play = compiled(evaluate)


def played(learner, items, cost_weight, test=None):
    policy, _, params = fit(learner, items, items, cost_weight)
    return play(policy, items if test is None else test, params, KEY)


@pytest.mark.parametrize("cost_weight, asked", [(0.0, [1, 1, 0, 1]), (0.9, [0, 0, 0, 0])])
def test_best_single_weighs_cost_and_falls_back_where_its_agent_has_no_row(cost_weight, asked):
    items = items_of([[0, 1], [1, 1], [0, ABSENT], [0, 1]], [1] * 4, [1, 10])
    episodes = played(BestSingle(), items, cost_weight)
    assert episodes.verdict.agent.tolist() == asked
    assert episodes.asks.tolist() == [1] * 4


def test_ask_all_trusts_one_good_agent_over_two_poor_ones():
    # Bayes follows the first agent, at 0.9; a majority would score 0.792.
    episodes = played(AskAll(), Items.of(synthetic([0.9, 0.6, 0.6], items=5000, classes=2)), 0.1)
    assert episodes.score.mean() == pytest.approx(0.9, abs=0.015)
    assert (episodes.asks == 3).all()


def test_best_subset_finds_three_cheap_agents_that_outvote_a_dear_one():
    table = synthetic([0.75, 0.85, 0.75, 0.5, 0.75], [1, 20, 1, 5, 1], items=4000, classes=2)
    episodes = played(BestSubset(), Items.of(table), 0.2)
    assert (episodes.paid_at[..., 0] == np.array([0, -1, 0, -1, 0])).all()
    assert episodes.score.mean() == pytest.approx(0.75**3 + 3 * 0.75**2 * 0.25, abs=0.02)


def test_cascade_matches_a_hand_computed_case():
    # The cheap agent is right exactly where its confidence is 0.8 or more.
    confidence = [[0.9, 1], [0.6, 1], [0.8, 1], [0.3, 1]]
    items = items_of([[1, 1], [0, 1], [1, 0], [0, 1]], [1] * 4, [1, 10], confidence=confidence)
    episodes = played(Cascade(), items, 0.1)
    assert episodes.cost.tolist() == [1, 11, 1, 11]
    assert episodes.score.tolist() == [1, 1, 1, 1]


def test_cascade_equals_a_search_in_plain_numpy():
    prices = np.array([1, 3, 10])
    table = synthetic([0.6, 0.7, 0.9], prices, items=501, correlation=0.2, confidence=True)
    confidence, score = table.confidence[..., 0], table.score[..., 0]
    levels = np.vstack([np.zeros(3), np.quantile(confidence, [0.25, 0.5, 0.75], axis=0)])
    best = 0
    for (a, b, c), low, high in product(permutations(range(3)), range(4), range(4)):
        second = confidence[:, a] < levels[low, a]
        third = second & (confidence[:, b] < levels[high, b])
        right = np.where(third, score[:, c], np.where(second, score[:, b], score[:, a]))
        best = max(
            best, (right - 0.01 * (prices[a] + second * prices[b] + third * prices[c])).mean()
        )
    episodes = played(Cascade(thresholds=4), Items.of(table), 0.1)
    assert episodes.utility.mean() == pytest.approx(best, abs=1e-5)


def test_planner_equals_plain_recursion_over_the_training_items():
    prices = np.array([1, 2, 3, 10])
    table = synthetic([0.5, 0.6, 0.6, 0.8], prices, items=600, correlation=0.3)
    table.answer[::7, 1], table.score[::7, 1] = -1, 0
    answer, score = table.answer[..., 0], table.score[..., 0]

    def value(rows, asked):
        options = [0, *(score[rows, agent].sum() for agent in asked)]
        for agent in set(range(4)) - set(asked) if len(asked) < 3 else ():
            branches = defaultdict(list)
            for row in rows:
                said = answer[row, agent]
                branches[said < 0 or tuple(answer[row, asked] == said)].append(row)
            later = sum(value(each, [*asked, agent]) for each in branches.values())
            options.append(later - 0.01 * prices[agent] * len(rows))
        return max(options)

    episodes = played(Planner(max_depth=3, cautions=(0.0,)), Items.of(free_form(table)), 0.1)
    assert episodes.utility.mean() == pytest.approx(value(range(600), []) / 600, abs=0.002)


def test_planner_reaches_the_true_optimum_on_new_items():
    skill, prices = [0.6, 0.65, 0.7, 0.9], [1, 1, 2, 10]
    items = Items.of(synthetic(skill, prices, items=60_000))
    episodes = played(Planner(), items[:10_000], 0.2, test=items[10_000:])
    assert episodes.utility.mean() == pytest.approx(
        optimal_utility(skill, prices, 4, 0.2), abs=0.006
    )


def test_the_shortlist_keeps_the_best_agent_and_the_best_cheap_one():
    items = Items.of(synthetic([0.9, 0.85, 0.8, 0.6, 0.3], [100, 100, 100, 1, 1], items=3000))
    assert shortlist(items, EnvParams.of(items), 2).tolist() == [0, 3]


def test_a_tied_vote_goes_to_the_first_class_whatever_the_rows_order_or_the_agents_names():
    rows = [
        (item, agent, "dcdc"[(agent + item) % 4], "d") for item in range(12) for agent in range(4)
    ]
    frame = pd.DataFrame(rows, columns=["item", "agent", "answer", "label"])
    shuffled = frame.sample(frac=1, random_state=0).assign(agent=lambda each: 9 - each.agent)
    for table in map(jd.load, (frame, shuffled)):
        items = Items.of(table)
        policy = Panel(np.arange(4), 4, VoteJudge.fit(items, KEY, steps=0))
        answers = play(policy, items, EnvParams.of(items), KEY).verdict.answer
        assert {table.vocabulary[each] for each in answers} == {"c"}


def test_in_a_crowd_a_panel_of_one_is_the_best_worker_who_is_there():
    table = jd.tables.synthetic([0.6] + [0.95] * 23, np.ones(24), items=800, classes=2)
    present = np.random.default_rng(0).random(table.answer.shape) < 0.2
    present[:, 0] = True  # The one worker who answers everything is the worst.
    cells = {"score": table.score * present, "cost": table.cost * present}
    table = replace(table, available=present, answer=np.where(present, table.answer, -1), **cells)
    result = jd.sweep(table, [BestSubset(max_size=2, per_size=1)], cost_weights=[0.3], seeds=1)
    row = result.results().iloc[0]
    assert row.asks == pytest.approx(1) and row.accuracy > 0.88
