import itertools

import jax
import numpy as np
import pytest
from compiling import compiled
from pytest import approx
from scipy.linalg import expm
from scipy.sparse import csr_array
from scipy.special import logsumexp, softmax
from small_tables import KEY

from jaxdeleg.errors import InputError
from jaxdeleg.numerics import peers
from jaxdeleg.numerics.reliability import Confusions, dawid_skene
from jaxdeleg.numerics.tally import ballots, decide, expected_credit, log_odds_weight, tally

ANSWERS = np.array([2, 1, 1, 2, 0])
RATINGS = np.array([[1, 0.8, 0.2], [0.6, 1, 0.4], [0.3, 0.9, 1]])
GRADES = np.array([[0.8, 0.6, 0.9], [0.4, 0.5, 0.6], [0.2, 0.3, 0.7]])
BELIEF = np.array([3.0, 1, -2])


def counts_of(answers, classes):
    return ballots(np.array(answers), classes).swapaxes(1, 2).reshape(len(answers), -1)


def triangle(first, second, third):
    return np.array([[0, first, second], [first, 0, third], [second, third, 0]], float)


def expected_accuracy(accuracy, weight):
    answers = np.array(list(itertools.product([0, 1], repeat=3)))
    chance = np.where(answers == 0, accuracy, 1 - accuracy).prod(1)
    return chance @ expected_credit(tally(ballots(answers, 2), weight), True, np.array([1, 0]))


def test_each_tie_rule():
    score = tally(ballots(ANSWERS, 3), np.ones(5))
    assert score.tolist() == [1, 2, 2]
    rules = ("lowest", "first", "abstain")
    assert [decide(score, True, ties, heard=ANSWERS) for ties in rules] == [1, 2, -1]
    assert expected_credit(score, True, np.eye(3)[2]) == 0.5
    assert decide(score, np.array([True, False, True]), "abstain") == 2
    drawn = decide(np.tile(score, (2000, 1)), True, "random", key=np.random.default_rng(0))
    assert np.bincount(drawn) / 2000 == approx([0, 0.5, 0.5], abs=0.04)


def test_nothing_heard_decides_nothing_and_bad_rules_are_refused():
    score = tally(ballots(np.array([-1, -1]), 3), np.ones(2))
    assert (decide(score, score > 0), expected_credit(score, score > 0, np.ones(3))) == (-1, 0)
    for ties in ("highest", "first", "random"):
        with pytest.raises(InputError, match="ties"):
            decide(score, True, ties)


def test_log_odds_weights_beat_the_majority():
    accuracy = np.array([0.9, 0.6, 0.6])
    weight = log_odds_weight(accuracy, 2)
    assert weight == approx([2.197225, 0.405465, 0.405465], abs=1e-6)
    assert softmax(tally(ballots(np.array([0, 1, 1]), 2), weight))[0] == approx(0.8)
    assert expected_accuracy(accuracy, weight) == approx(0.9)
    assert expected_accuracy(accuracy, np.ones(3)) == approx(0.792)
    assert expected_accuracy(np.full(3, 0.6), np.ones(3)) == approx(0.648)
    assert log_odds_weight(0.4, 4) == approx(0.693147, abs=1e-6)
    assert np.isfinite(log_odds_weight(np.array([0.0, 1.0]), 2)).all()


@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_dawid_skene_by_hand(form):
    counts = form(counts_of([[0, 0, 0], [0, 0, 1], [1, 1, 0], [1, 1, 1]], 2))
    steps = [dawid_skene(counts, 2, iterations=each, smoothing=0) for each in range(40)]
    models = [Confusions.fit(counts, posterior, 0) for posterior in steps]
    first, last = (np.diagonal(models[each].confusion, 0, 1, 2).T for each in (0, -1))
    assert first == approx(np.array([[5 / 6, 5 / 6, 2 / 3]] * 2))
    assert steps[1][:, 0] == approx([0.980392, 0.925926, 0.074074, 0.019608], abs=1e-6)
    assert last == approx(np.array([[1, 1, 0.5]] * 2))
    assert steps[-1][:, 0] == approx([1, 1, 0, 0])
    likelihood = np.array([logsumexp(model.score(counts), 1).sum() for model in models])
    assert likelihood[[0, -1]] == approx([-7.045789, -5.545177], abs=1e-6)
    assert np.diff(likelihood).min() > -1e-12


def test_borda_uses_second_choices():
    ranks = np.array([[0, 1, 2]] * 3 + [[2, 0, 1]] * 2)
    score = tally(peers.borda_points(-ranks).T, np.ones(5))
    assert (score.tolist(), decide(score, True)) == ([6, 7, 2], 1)
    assert decide(ballots(ranks.argmin(1), 3).sum(1), True) == 0
    shortlisted = peers.borda_points(-ranks, np.array([True, False, True])).sum(0)
    assert shortlisted.tolist() == [3, 0, 2]
    soft = peers.borda_points(np.array([0.7, 0.3]), temperature=0.4)
    assert soft == approx(softmax([1, 0]))


def test_borda_with_one_answer_each_is_plurality():
    votes = ballots(np.random.default_rng(0).integers(4, size=(200, 5)), 4)
    points = peers.borda_points(votes.swapaxes(1, 2)).sum(1)
    assert decide(points, True).tolist() == votes.sum(-1).argmax(-1).tolist()


@pytest.mark.parametrize(
    "edges, eigenvalues, limit",
    [
        ((1, 1, 1), (0, 3, 3), [2 / 3] * 3),
        ((1, -1, -1), (0, 3, 3), (2, 2, -2)),
        ((1, 1, -1), (1, 1, 4), (0, 0, 0)),
    ],
)
def test_signed_beliefs_agree_split_or_cancel(edges, eigenvalues, limit):
    trust = triangle(*edges)
    found = peers.signed_consensus(trust, BELIEF)
    assert (found.eigenvalues, found.belief) == (approx(eigenvalues), approx(limit))
    assert found.balanced == (eigenvalues[0] == 0)
    assert peers.debate(trust, BELIEF, 200) == approx(limit)
    early = peers.signed_consensus(trust, BELIEF, 0.3).belief
    assert early == approx(expm(0.3 * (trust - 2 * np.eye(3))) @ BELIEF)


def test_one_sided_trust_follows_the_agent_that_listens_to_nobody():
    trust = np.array([[0, 0, 0], [1, 0, 0], [0, -1, 0.0]])
    assert peers.debate(trust, BELIEF, 100) == approx([3, 3, -3])


def test_peer_merit_ignores_self_ratings():
    for rating in (RATINGS, RATINGS - 5 * np.eye(3)):
        assert peers.peer_merit(rating, np.ones(3)) == approx([0.45, 0.85, 0.3])
        reputed = peers.peer_merit(rating, np.array([1, 1, 0.1]))
        assert reputed == approx([0.572727, 0.809091, 0.3], abs=1e-6)
        assert peers.peer_merit(rating * [[1], [9], [1]], np.ones(3), ranks=True) == approx(
            [0.5, 1, 0]
        )
        median = peers.peer_merit(rating, np.array([1, 2, 0.1]), median=True)
        assert median == approx([0.6, 0.8, 0.4])


def test_peerrank_by_hand():
    for alpha in (0.2, 1):
        found = peers.peerrank(GRADES, alpha, 0)
        assert found.grade == approx([0.761277, 0.473034, 0.337442], abs=1e-6)
        assert found.grade.sum() == approx(1.571753) == np.linalg.eigvals(GRADES).real.max()
    found = peers.peerrank(GRADES, 0.1, 0.1)
    assert found.grade == approx([0.762635, 0.637529, 0.659668], abs=1e-6)
    assert found.residual < 1e-9 < peers.peerrank(GRADES, iterations=3).residual
    for grade in (0.0, 0.3):
        assert peers.peerrank(np.full((4, 4), grade), 0.5, 0).grade == approx([grade] * 4)
    with pytest.raises(InputError, match="alpha"):
        peers.peerrank(GRADES, 0.7, 0.7)


def test_the_same_formulas_compile_and_differentiate():
    counts = counts_of(np.random.default_rng(0).integers(-1, 3, (30, 4)), 3)

    def formulas(counts, grades, trust, answers):
        return [
            dawid_skene(counts, 3, iterations=5),
            peers.peerrank(grades).grade,
            peers.peer_merit(grades, grades[0], median=True),
            peers.signed_consensus(trust, grades).belief,
            decide(ballots(answers, 3).sum(1), True, "first", heard=answers),
        ]

    def extras(grades):
        slope = jax.grad(lambda grades: peers.peerrank(grades).grade[0])(grades)
        return slope, decide(
            jax.numpy.tile(jax.numpy.array([0, 1, 1]), (50, 1)), True, "random", key=KEY
        )

    inputs = counts, GRADES, triangle(1, -1, -1), ANSWERS
    found, (slope, drawn) = compiled(lambda *each: (formulas(*each), extras(each[1])))(*inputs)
    for on_device, on_host in zip(found, formulas(*inputs), strict=True):
        np.testing.assert_allclose(on_device, on_host, atol=1e-4)
    nudged = peers.peerrank(GRADES + 1e-6 * np.eye(3, k=2)).grade[0]
    assert slope[0, 2] == approx((nudged - peers.peerrank(GRADES).grade[0]) / 1e-6, rel=1e-3)
    assert set(drawn.tolist()) == {1, 2}
