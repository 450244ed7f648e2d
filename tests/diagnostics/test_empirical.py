import itertools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx
from scipy import stats
from small_tables import free_form, scores_only

from jaxdeleg import InputError, games
from jaxdeleg.diagnostics import empirical_game, sampled_game
from jaxdeleg.diagnostics.profiles import Profiles
from jaxdeleg.judges import WeightedJudge
from jaxdeleg.policies.panel import Panel
from jaxdeleg.tables import synthetic
from jaxdeleg.tables.arrays import Schema

pytestmark = pytest.mark.usefixtures("unoptimised_jit")
TABLE = synthetic([0.6, 0.9], [1, 4], items=60, classes=3, samples=3, coverage=0.9)
CHOICES = ["agent-0", "agent-1", None]


def by_hand(table, agents, chance):
    """Returns `[player, item]` payoffs of a vote. An agent chosen again gives its next sample."""
    payoffs = np.zeros((len(agents), len(table.items)))
    for item in range(len(table.items)):
        votes = []
        for player, agent in enumerate(agents):
            if agent is not None and table.available[item, agent, 0]:
                cell = item, agent, agents[:player].count(agent)
                votes.append((table.answer[cell], table.score[cell]))
                payoffs[player, item] -= 0.2 * table.cost[cell] / 4
        most = max(map(votes.count, votes), default=0)
        scores = [vote[1] for vote in votes if votes.count(vote) == most]
        payoffs[:, item] += np.mean(scores or chance) / len(agents)
    return payoffs


def test_payoffs_errors_and_equilibria_match_a_plain_loop():
    game = empirical_game(TABLE, CHOICES, cost_weight=0.2)
    assert (game.choices[0], len(game.profiles)) == (("agent-0", "agent-1", "shirk"), 10)
    rows = game.profiles.set_index("profile")
    stable = np.asarray(games.pure_nash(game.payoffs, epsilon=1e-6).is_equilibrium)
    for profile in itertools.product(range(3), repeat=3):
        own = by_hand(TABLE, [[0, 1, None][each] for each in profile], 1 / 3)
        assert game.payoffs[:, *profile] == approx(own.mean(1), abs=1e-6)
        assert game.standard_error[:, *profile] == approx(stats.sem(own, 1), abs=1e-6)
        row = rows.loc[[tuple(game.choices[0][each] for each in sorted(profile))]].iloc[0]
        welfare = own.sum(0)
        assert (row.welfare, row.welfare_error) == approx(
            (welfare.mean(), stats.sem(welfare)), abs=1e-6
        )
        assert row.equilibrium == stable[profile]
    welfare = game.payoffs.sum(0)
    assert game.best_welfare == approx(welfare.max())
    assert game.worst_equilibrium_welfare == approx(welfare[stable].min())


def test_a_policy_votes_in_the_tables_codes_and_pays_its_own_bill():
    table = free_form(TABLE)
    both = Panel(jnp.array([1, 0]), 1, WeightedJudge(jnp.ones(2), Schema.of(table)))
    choices = [{"panel": both, "idle": None}, ["agent-0"], ["agent-0", None]]
    complete = table.take(table.available.all((1, 2)))
    game = empirical_game(complete, choices, cost_weight=0.2)
    assert game.payoffs.shape == (3, 2, 1, 2)
    assert game.payoffs[:, 0, 0, 0] == approx(by_hand(complete, [1, 0, 0], 0).mean(1), abs=1e-6)
    with pytest.raises(InputError, match="symmetric"):
        game.schelling()


def test_other_pools_and_a_table_of_scores_alone():
    first = TABLE.score[:, :, 0]
    replies = TABLE.available[:, :, 0].sum(1)
    options = {"cost_weight": 0, "stake": 1.0, "players": 2}
    best = empirical_game(TABLE, CHOICES, pool="best", **options).payoffs[0, 0, 1]
    assert best == approx(np.where(replies, first.max(1), 1 / 3).mean())
    drawn = empirical_game(scores_only(TABLE), **options).payoffs[0, 0, 1]
    assert drawn == approx((first.sum(1) / np.maximum(replies, 1)).mean())


def test_public_goods_by_counts_with_noise_that_all_profiles_share():
    def payoff(profile, item, key):
        return profile + 1.5 * (1 - profile).mean() + jax.random.normal(key)

    game = sampled_game(payoff, ["give", "keep"], players=3, symmetric=True, items=100, repeats=4)
    found = game.schelling()
    luck = found.cooperator[0] - 0.5
    assert abs(luck) < 0.2 and game.standard_error == approx(0.05, rel=0.2)
    assert np.r_[found.cooperator, found.defector] - luck == approx([0.5, 1, 1.5, 1, 1.5, 2])
    assert found.is_equilibrium.tolist() == [True, False, False, False] and found.is_dilemma
    assert game.profiles.gap.tolist() == approx([0.5, 0.5, 0.5, 0], abs=1e-6)
    assert game.profiles.gap_error.max() < 1e-6
    assert game.profiles.survival.tolist() == [0, 0, 0, 1]
    assert game.population().shares[0] == approx([0, 1], abs=1e-6)


def test_survival_follows_the_sampling_error_and_duplicates_count_once():
    def payoff(profile, item, key):
        return profile * (item.score[0, 0] - 0.55)

    table = synthetic([0.6], items=200, seed=1)
    score = table.score[:, 0, 0]
    twice = replace(table.take(np.arange(400) // 2), family=np.arange(400) // 2)
    for each in (table, twice):
        rows = sampled_game(payoff, ["out", "in"], each, players=1, resamples=4000).profiles
        row = rows[rows.profile == ("in",)].iloc[0]
        assert row.gap_error == approx(stats.sem(score), rel=1e-4)
        assert row.survival == approx(stats.binom.sf(109, 200, score.mean()), abs=0.02)
    assert 0.1 < row.survival < 0.99


def test_a_symmetric_game_finds_every_cell_among_its_counts():
    layout = Profiles((("a", "b", "c", "d"),) * 5, True)
    profiles = np.random.default_rng(0).integers(4, size=(200, 5))
    row, seat = np.divmod(layout.cells(profiles, 2), 5)
    np.testing.assert_array_equal(layout.played[row], np.sort(profiles))
    np.testing.assert_array_equal(layout.played[row, seat], profiles[:, 2])


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: empirical_game(TABLE, ["nobody", None]), "no agent 'nobody'"),
        (lambda: empirical_game(TABLE, "agent-0"), "a list or dict"),
        (lambda: empirical_game(TABLE, [None, None]), "distinct names"),
        (lambda: empirical_game(TABLE, ["agent-0"]), "at least 2 choices"),
        (lambda: empirical_game(TABLE, {"a": 3, "b": None}), "not a int"),
        (lambda: empirical_game(TABLE, [CHOICES] * 2, players=3), "for 2 players"),
        (lambda: empirical_game(TABLE, [[*CHOICES] for _ in range(20)]), "fewer players"),
        (lambda: empirical_game(TABLE, CHOICES, stake=-1), "stake"),
        (lambda: empirical_game(scores_only(TABLE), pool="vote"), "only scores"),
        (lambda: sampled_game(lambda *_: 1.0, ["a", "b"]), "each of 2 players"),
        (lambda: sampled_game(lambda p, *_: p / 0, ["a", "b"], items=2), "must be finite"),
        (lambda: sampled_game(max, [["a", "b"], ["a"]], symmetric=True), "same choices"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
