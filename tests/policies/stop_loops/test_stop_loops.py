from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiling import compiled
from small_tables import KEY, fit, items_of, plain_solo, play

import jaxdeleg as jd
from jaxdeleg.env import EnvParams, Items, evaluate
from jaxdeleg.judges import VoteJudge
from jaxdeleg.policies import CascadePolicy, ConformalTriage, SelfConsistency, WindowCascade
from jaxdeleg.policies.cascade import exit_chances
from jaxdeleg.policies.stop_loops.sampling import (
    NEVER,
    SampleVote,
    SwitchPolicy,
    consistency,
    stability,
)
from jaxdeleg.policies.stop_loops.triage import (
    TriagePolicy,
    WindowPolicy,
    conformal_threshold,
    label_score,
)
from jaxdeleg.tables import synthetic

CONFIDENCE = np.array([[0.9, 1], [0.6, 1], [0.8, 1], [0.3, 1]])
CORRECT = np.array([[1, 1], [0, 1], [0, 1], [0, 0]])


@pytest.mark.parametrize("threshold, accuracy, cost", [(0.7, 0.5, 6), (0.85, 0.75, 8.5)])
def test_hard_and_cold_soft_cascades_give_the_hand_computed_figures(threshold, accuracy, cost):
    items = items_of(CORRECT, [1] * 4, [1, 10], confidence=CONFIDENCE)
    policy = CascadePolicy(np.arange(2), np.array([threshold, -1]), np.ones(2), items.schema)
    episodes = play(policy, items)
    assert (episodes.score.mean(), episodes.cost.mean()) == (accuracy, cost)
    ends = np.asarray(exit_chances(CONFIDENCE, threshold, 1e-3))
    assert [(ends * values).sum(1).mean() for values in (CORRECT, [1, 11])] == pytest.approx(
        [accuracy, cost]
    )


def test_the_soft_cascade_has_the_slope_of_its_sigmoid():
    slope = jax.grad(lambda threshold: exit_chances(CONFIDENCE[0], threshold, 0.1)[1])(0.9)
    assert slope == pytest.approx(0.25 / 0.1)


class StatedConfidence(WindowPolicy):
    def decide(self, view):
        return super().decide(view).replace(probability=view.confidence[0, 0])


@pytest.mark.parametrize("low, asks", [(0.4, [1, 2, 2, 1]), (-np.inf, [2, 2, 2, 1])])
def test_only_items_inside_the_window_go_on_and_doubtful_ones_are_rejected(low, asks):
    items = items_of(
        [[0, 0]] * 4, [0] * 4, [1, 1], confidence=[[c, 1] for c in (0.1, 0.45, 0.55, 0.9)]
    )
    policy = StatedConfidence(jnp.arange(2), 2, low, 0.6, 0.5, plain_solo(items), abstains=True)
    terms = EnvParams(0.0, 1.0, np.ones(2), abstain_reward=0.3)
    episodes = jax.jit(lambda: evaluate(policy, items, terms, KEY))()
    assert episodes.asks.tolist() == asks
    assert episodes.abstained.tolist() == [True, True, False, False]


def test_the_window_cascade_rejects_the_items_that_it_gets_wrong_most():
    items = Items.of(synthetic([0.7, 0.75], items=3000, confidence=True))
    _, metrics, _ = fit(WindowCascade(max_stages=1, widths=(0.1,)), items[:2000], items[2000:], 0.1)
    assert metrics["coverage"] == pytest.approx(0.8, abs=0.04)
    assert metrics["accepted_error"] < 0.25 - 0.05


def test_the_conformal_threshold_and_its_sets():
    scores = jnp.array([0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8])
    found = [conformal_threshold(scores, alpha) for alpha in (0.2, 0.05, 0.7)]
    assert found == pytest.approx([0.6, np.inf, 0.15])
    chances = np.array([[0.7, 0.2, 0.1], [0.5, 0.45, 0.05], [0.35, 0.35, 0.3]])
    assert (1 - chances <= found[0]).tolist() == [[1, 0, 0], [1, 1, 0], [0, 0, 0]]


# After one answer the plurality judge gives its class e / (e + 3) = 0.475, and others 0.175.
@pytest.mark.parametrize("threshold, asks", [(0.4, 2), (0.6, 1), (0.9, 2)])
def test_triage_escalates_empty_and_larger_sets(threshold, asks):
    items = items_of([[0, 1]], [0], [1, 1])
    policy = TriagePolicy(np.arange(2), 2, threshold, VoteJudge(None, None, items.schema))
    assert play(policy, items).asks == asks


def test_conformal_sets_keep_their_coverage_over_seeds():
    table = synthetic([0.6, 0.9], [1, 10], items=1000, confidence=True, correlation=0.4)
    result = jd.sweep(
        table, {"triage": ConformalTriage(alpha=0.15, max_stages=2)}, cost_weights=[0.3]
    )
    policies = jax.tree.map(lambda leaf: leaf[:, 0], result.trials["triage"].policy.policy)
    over_seeds = compiled(jax.vmap(jax.vmap(label_score, (None, 0))))
    scores = over_seeds(policies, Items.of(table)[result.splits.test])
    assert 0.85 - 0.015 < (scores <= policies.threshold[:, None]).mean() < 0.85 + 0.03


def test_the_beta_rule():
    pairs = [(1, 0), (3, 0), (4, 0), (3, 1), (5, 1), (6, 1), (2, 2)]
    expected = [0.75, 0.9375, 0.96875, 0.8125, 0.9375, 0.964844, 0.5]
    assert [stability(8)[pair] for pair in pairs] == pytest.approx(expected, abs=1e-6)
    items = items_of([[[0] * 8], [[1] + [0] * 7], [[0, 1] * 4]], [0] * 3, [1])
    assert play(SampleVote(np.arange(1), 1, 8, 0.95, items.schema), items).asks.tolist() == [
        4,
        7,
        8,
    ]


def test_self_moa_against_a_mixed_panel_at_the_same_budget():
    table = synthetic([0.8, 0.6, 0.6], items=40_000, classes=2, samples=3)
    copies = {name: getattr(table, name)[..., [0, 0, 0]] for name in ("answer", "score")}
    found = [
        play(SampleVote(np.arange(3), stages, 4 - stages, NEVER, items.schema), items).score.mean()
        for stages, items in [
            (1, Items.of(table)),
            (3, Items.of(table)),
            (1, Items.of(replace(table, **copies))),
        ]
    ]
    assert found == pytest.approx([0.896, 0.744, 0.8], abs=0.007)


def test_fitting_takes_more_samples_when_they_are_cheap():
    table = synthetic([0.5, 0.7], items=1000, samples=7)
    result = jd.sweep(table, {"it": SelfConsistency()}, cost_weights=[0.001, 0.5], seeds=1)
    cheap, dear = result.results().itertuples()
    assert cheap.accuracy > 0.88 and cheap.asks > 3 and dear.asks == 1


def test_model_switch():
    counts = jnp.array([[3.0, 2, 2, 4], [1, 2, 1, 0], [0, 0, 1, 0]])
    assert consistency(counts).tolist() == pytest.approx([0.391541, 0.25, 0.290204, 1], abs=1e-6)
    answers = [
        [[0, 0, 0, 1], [1, 1, 2, 2]],  # Scores 1.174624, 0.891541 and 0.5; a plain vote ties.
        [[2, 2, 2, 2], [1, 1, 1, 1]],
        [[0, 0, 0, 1], [2, 2, 2, 2]],
        [[2, 1, 2, 1], [1, 2, 1, 2]],
    ]
    items = items_of(answers, [0] * 4, [1, 1])
    episodes = play(SwitchPolicy(np.arange(2), 2, 4, np.ones(2), items.schema), items)
    assert episodes.verdict.answer.tolist() == [0, 2, 2, 2]
    assert episodes.asks.tolist() == [8, 4, 8, 8]
    assert episodes.verdict.probability[0] == pytest.approx(1.174624 / 2.566165)
    plain = play(SwitchPolicy(np.arange(2), 2, 4, None, items.schema), items)
    assert plain.verdict.probability[0] == 3 / 8
