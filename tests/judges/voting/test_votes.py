from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiling import compiled
from pytest import approx
from small_tables import KEY, free_form, items_of

from jaxdeleg import aggregate
from jaxdeleg.env import EnvParams, Items, evaluate
from jaxdeleg.judges import (
    BordaJudge,
    ConfusionJudge,
    Evidence,
    OddsJudge,
    PeerJudge,
    WeightedJudge,
)
from jaxdeleg.judges.voting.weighted_vote import weighted_vote
from jaxdeleg.policies.voting_rules import VOTES
from jaxdeleg.tables import synthetic
from jaxdeleg.tables.arrays import Schema

THREE = Schema(3)


def heard(answers):
    answer = np.array(answers).reshape(len(answers), -1)
    return Evidence(answer >= 0, answer, np.zeros(answer.shape))


def verdicts(*cases):
    """Returns the answer and probability of each judge on its answers."""
    found = compiled(lambda cases: [judge(seen).verdict for judge, seen in cases])(
        [(judge, heard(answers)) for judge, answers in cases]
    )
    return [
        (int(verdict.answer), approx(float(verdict.probability), abs=1e-5)) for verdict in found
    ]


def test_judges_by_hand():
    ones = np.ones(3)
    odds = OddsJudge(np.log([9, 1.5, 1.5]), np.zeros(2), 2, Schema(2))
    samples = [[0, 0, 0], [1, -1, -1], [1, -1, -1]]
    ranked = [[0, 0, 1]] * 3 + [[1, 1, 2]] * 2
    # Every class is always named rightly by agent 0, and as the next class by the others.
    shifted = ConfusionJudge(
        ones / 3, np.stack([np.roll(np.eye(3), k, 1) for k in (0, 1, 1)]), Schema(3, True)
    )
    assert verdicts(
        (odds, [0, 1, 1]),
        (odds, [-1, -1, -1]),
        (odds.replace(weight=-odds.weight), [0, -1, -1]),
        # Five possible answers: odds of 9 and 2.25, and 1 for each of three that nobody gave.
        (odds.replace(log_prior=np.zeros(0), options=5, schema=Schema(0, True)), [0, 1, 1]),
        (WeightedJudge(ones, THREE), samples),
        (WeightedJudge(ones, THREE, correlation=1.0), samples),
        (BordaJudge(np.ones(5), THREE), ranked),
        # Merits are 0, 1/3 and 1/6. The support of answer 1 is (1/3 + 1 + 1/3) / 3.
        (PeerJudge(ones, THREE), [[0, 0, 1], [1, 1, 1], [2, 2, 1]]),
        (shifted, [-1, 2, 2]),
        (shifted, [0, 3, 3]),
    ) == [
        (0, 0.8),
        (-1, 0),
        (1, 0.9),
        (0, 9 / 14.25),
        (0, 3 / 5),
        (1, 2 / 3),
        (1, 7 / 15),
        (1, 5 / 9),
        (1, 1),
        (3, 2 / 3),
    ]


def test_the_weighted_vote_names_only_answers_that_were_given():
    def vote(weight):
        return weighted_vote(heard([2, 1, -1]), weight, THREE).verdict.answer

    weights = np.array([[1.0, 1, 9], [2, 1, 9], [-1, -2, 9], [0, 0, 0]])
    assert compiled(jax.vmap(vote))(weights).tolist() == [1, 2, 2, 1]


def test_labels_give_smoothed_accuracies_a_prior_and_confusions():
    items = items_of([[0, 0], [0, 1], [0, -1], [1, 0]], [0, 0, 0, 1], [1, 1], classes=2)
    odds, table = compiled(
        lambda items: (OddsJudge.fit(items), ConfusionJudge.fit(items, use_labels=True))
    )(items)
    assert np.exp(odds.weight) == approx([5, 2 / 3])
    assert np.exp(odds.log_prior) == approx([4 / 3, 2 / 3])
    assert np.asarray(table.confusion[1]) == approx(
        np.array([[0.5, 0.5], [1.01 / 1.02, 0.01 / 1.02]])
    )


@pytest.mark.parametrize("kind", ["classes", "sparse free-form"])
def test_rules_that_need_no_labels_ignore_them_and_match_the_sparse_code(kind):
    if kind == "classes":
        table = synthetic([0.9, 0.6, 0.5, 0.45, 0.1], items=200, classes=3)
    else:
        table = free_form(synthetic(np.linspace(0.2, 0.95, 24), items=200, coverage=0.25))
    items = Items.of(table)
    scrambled = items.replace(label=items.label[::-1], score=1 - items.score)

    def judge_all(known):
        seen = jax.vmap(Evidence.of_cells)(known, known.available)
        return {name: jax.vmap(vote.rule(known))(seen).verdict for name, vote in VOTES.items()}

    both = jax.tree.map(lambda *leaves: np.stack(leaves), items, scrambled)
    found = jax.device_get(compiled(jax.vmap(judge_all))(both))
    for name, verdict in found.items():
        # A GPU may add up the two fits in different orders.
        change = np.ptp(verdict.probability, axis=0).max()
        uses_labels = name in ("weighted-vote", "peer-ranking")
        assert change > 1e-2 if uses_labels else change < 1e-5, name
        if not uses_labels:
            sparse = aggregate(table, name, smoothing=0.01).probability  # As the judge smooths.
            np.testing.assert_allclose(verdict.probability[0], sparse, atol=1e-3, err_msg=name)


def test_learners_ask_and_pay_for_the_samples_that_they_use():
    table = synthetic([0.9, 0.5, 0.5], [1, 2, 4], items=300, samples=4, classes=3)
    available = table.available.copy()
    available[:, 2, 2:] = False
    items = Items.of(
        replace(table, available=available, answer=np.where(available, table.answer, -1))
    )

    def play(items):
        train, params = items[:100], EnvParams.of(items)
        policies = {
            name: VOTES[name].fit(train, items[100:150], params, KEY)[0]
            for name in ("weighted-vote", "borda")
        }
        episodes = {
            name: evaluate(policy, items[150:], params, KEY) for name, policy in policies.items()
        }
        return {
            name: (jnp.mean(played.cost), played.score.mean()) for name, played in episodes.items()
        }

    found = compiled(play)(items)
    assert found["weighted-vote"] == (approx(7), approx(0.9, abs=0.06))
    assert found["borda"][0] == approx(3 + 6 + 8)
    assert found["borda"][1] > 0.8
    assert len({vote.description for vote in VOTES.values()}) == len(VOTES)
