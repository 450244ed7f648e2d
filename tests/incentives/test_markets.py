import itertools
from dataclasses import replace

import jax
import numpy as np
import pytest
from compiling import compiled
from pytest import approx
from scipy import stats
from small_tables import ABSENT, KEY, items_of, scores_only

import jaxdeleg as jd
from jaxdeleg import incentives
from jaxdeleg.env import Parts
from jaxdeleg.games.mechanisms.bidder_population import Population
from jaxdeleg.incentives import Bidding, Economy, RandomVotes, TableBidding, VoteManipulation
from jaxdeleg.tables.generator import synthetic


@pytest.fixture(scope="module")
def probe():
    """The cheap agent is right on half the items, and knows which. The dear one is always right."""
    table = synthetic([0.5, 1, 0.3], [1, 10, 5], items=600)
    sure = np.where(np.c_[[True, False, False]], 0.01 + 0.98 * table.score, 0.5)
    return replace(table, confidence=sure.astype(np.float32))


def test_pacing_finds_the_best_multiplier_and_its_regret_is_sublinear():
    # Alone against uniform bids, bidding s * v costs s^2 / 6 and earns s / 3 - s^2 / 6 a round.
    models = (Bidding([1 / 24], rounds=rounds) for rounds in (4_000, 64_000))
    short, long = (jd.simulate(each, seeds=4).record() for each in models)
    loss = [1 / 8 - each.figures["independent"].mean() for each in (short, long)]
    assert 1 + np.log(loss[1] / loss[0]) / np.log(16) < 0.7 and loss[1] < 0.01
    assert long.learned["independent"]["multiplier"].mean() == approx(1, abs=0.2)


def test_a_proxy_saves_what_clients_bid_against_each_other(probe):
    # A client gains 1 on half the rounds. The price is 0.2, or 1 when both want the call.
    model = TableBidding([1, 1], factors=[0.5], rounds=1000)
    row = jd.simulate(model, probe, cost_weights=[0.2], seeds=4).summary().iloc[0]
    assert (row.independent, row.coordinated) == approx((0.4, 0.6), abs=0.03)
    assert row.gain == approx(row.gain_0 + row.gain_1) and row.gain_low > 0.1
    assert row.misreport_coordinated == 0


def test_the_economy_finds_the_best_cascade(probe):
    economy = Economy(episodes=2000, steps=2, snapshots=10)
    record = jd.simulate(economy, probe, cost_weights=[0.3], seeds=8).record()
    assert (record.figures["accuracy"] == 1).all()
    assert record.figures["utility"].mean() == approx(1 - 0.03 - 0.3 / 2, abs=0.015)
    assert record.figures["turnover"].min() > 0


def test_wealth_changes_by_rewards_less_first_bids_fees_and_rent():
    cells = np.random.default_rng(0).random((50, 3, 4), np.float32)
    settings = {"wealth": 500, "bids": "base", "shared": 2, "reserve": False}
    economy = Economy(episodes=60, steps=2, rent=0.25, snapshots=1, **settings)
    history = jax.device_get(compiled(economy._evolve)(cells, 0.3, KEY)[1])
    rent = 12 * 0.25 * (np.arange(1, 61) % 10 == 0)
    first_bids = history.utility - rent - np.diff(history.wealth.sum(1, float), prepend=6000)
    opener = history.winners[:, 0]
    is_new = [slot not in opener[:at] for at, slot in enumerate(opener)]
    assert first_bids == approx(0.3 + 0.02 * np.array(is_new), abs=1e-3)
    assert (history.winners[:, 1] >= 0).any() and (history.utility < history.score).all()


def test_the_bankrupt_give_way_to_a_mutation_of_the_richest_or_of_themselves():
    yes = np.ones(3, bool)
    members = Population(
        np.arange(3), *np.float32([[0.1, 0.2, 0.3], [1] * 3, [1, -1, 5]]), yes, ~yes
    )
    stranger = Population(7, 0.9, 0.0, 2.0, True, True)
    luck = np.float32([[0.1, 0.2], [0.1, 0.7], [0.5, 0.2], [0.9, 0.2]])
    renew = jax.vmap(lambda members, luck: members.renewed(luck, stranger, 0.4, 0.4), (None, 0))
    after = jax.device_get(compiled(renew)(members, luck))
    assert after.alive[:, 1].tolist() == [1, 1, 1, 0] and after.wealth[:, 1].tolist() == [
        2,
        2,
        2,
        0,
    ]
    assert after.agent[:3, 1].tolist() == [7, 2, 7]
    assert after.threshold[:3, 1] == approx([0.3, 0.9, 0.2])


def test_random_votes_are_swayed_as_the_multinomial_says():
    votes = {"plurality": RandomVotes(voters=9, extra=4), "borda": RandomVotes("borda", 1, extra=4)}
    result = jd.simulate(votes, seeds=8)
    counts = np.array([each for each in itertools.product(range(10), repeat=3) if sum(each) == 9])
    chance = stats.multinomial.pmf(counts, 9, [1 / 3] * 3)
    wanted = [
        np.mean([chance @ ((counts + extra * np.eye(3)[t]).argmax(1) == t) for t in range(3)])
        for extra in range(1, 5)
    ]
    assert result.record("plurality").curves["swayed"].mean(0) == approx(wanted, abs=0.025)
    swayed = result.record("borda").curves["swayed"].mean(0)
    assert 0.5 < swayed[0] < 1 and swayed[1:] == approx([1, 1, 1])


def test_a_table_is_manipulated_by_hand():
    # On the first two items answer 0 wins a tie, until the last agent turns to its second choice.
    split = [[0, 0, 0], [0, 0, 0], [1, 1, 0], [1, 1, 0], [2, 2, 1]]
    answers = [split, split, [[2, 2, 2]] * 4 + [[ABSENT] * 3], [[-1] * 3] * 5]
    items = items_of(answers, [0, 1, 2, 0], [1] * 5)
    record = compiled(VoteManipulation(extra=5).run_on)(Parts(items, items, items, None), KEY)
    assert record.figures["manipulable"].tolist() == [1, 1, 0, 0]
    assert record.figures["accuracy"].tolist() == [1, 0, 1, 0]
    assert record.figures["manipulated"].tolist() == [0, 1, 1, 0]
    assert record.curves["swayed"].tolist() == [0.75, 0.75, 0.75, 0.75, 1]


def test_models_are_read_from_a_table():
    table = synthetic([1, 1, 0], [1, 2, 4], items=8, classes=2)
    rates = incentives.selection_rates(table, [1, 0.5])
    assert rates == approx(np.outer([0.9, 0.9, 0.1], [1, 0.5]))
    table.available[0, 1], table.cost[0, 1] = False, 0
    assert incentives.chore_costs(table) == approx(np.outer([1, 2, 4], [1] * 8))
    answer = np.array([[0, 1, 2], [1, 3, -1]])[..., None]
    found = incentives.ideal_points(replace(table, answer=answer, vocabulary=("2", "4", "10", "x")))
    np.testing.assert_array_equal(found.points, [[0, 0.25, 1], [0, np.nan, np.nan]])
    assert (found.low.tolist(), found.span.tolist()) == ([2, 4], [8, 0])
    with pytest.raises(jd.InputError, match="numbers"):
        incentives.ideal_points(scores_only(table))


@pytest.mark.parametrize(
    ("simulation", "message"),
    [
        (Bidding([0.1, -1]), "budgets must be at least 0"),
        (Bidding(0.1), "budgets must have shape"),
        (Bidding([0.1], [1, 1]), "top_values must have shape"),
        (Bidding([0.1] * 50, factors=[0.5, 2]), "fewer rounds, clients or factors"),
        (TableBidding([0.1]), "needs confidences"),
        (Economy(imitation=0.9), "imitation . variation must be at most 1"),
        (Economy(bids="free"), "keep, base, wealth"),
        (RandomVotes(candidates=9), "candidates must be a whole number from 2 to 5"),
        (VoteManipulation(coalition=(0, 0)), "distinct agents"),
        (VoteManipulation(coalition=(0, 7)), "from 0 to 1, not 7"),
    ],
)
def test_a_mistake_is_named(simulation, message):
    table = synthetic([0.5, 0.5], items=30) if hasattr(simulation, "run_on") else None
    with pytest.raises(jd.InputError, match=message):
        jd.simulate(simulation, table)
