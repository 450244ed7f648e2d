from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiling import compiled
from flax import struct
from small_tables import KEY, scores_only

import jaxdeleg as jd
from jaxdeleg.env import Action, EnvParams, Items, Memoryless, Verdict, evaluate
from jaxdeleg.runner import programs
from jaxdeleg.sweeps.verdict import crossfit
from jaxdeleg.sweeps.verdict.ladder import stand_ins
from jaxdeleg.tables import synthetic
from jaxdeleg.tables.splits import folds

TABLE = synthetic([0.8, 0.7, 0.92], [1, 5, 20], items=4000, confidence=True)


def swept(table=TABLE, **options):
    return jd.sweep(table, ["cascade", "best-single"], seeds=4, **options)


def test_folds_hold_every_item_once_and_keep_duplicates_together():
    table = replace(TABLE, family=np.arange(4000) // 3, scored=np.arange(4000) >= 30)
    dealt = folds(table, 5)
    assert sorted(np.concatenate(dealt)) == list(range(30, 4000))
    assert sum(len(set(table.family[fold])) for fold in dealt) == len(set(table.family[30:]))
    assert np.ptp([len(fold) for fold in dealt]) <= 3


def test_stand_ins_spend_what_the_final_policy_does():
    shares = stand_ins(np.array([9, 5, 4, 0.5]), np.array([8, 2, 2, 4.0]))
    assert shares.tolist() == [[1, 0, 0, 0], [0.25, 0, 0, 0.75], [0, 0, 0, 1], [0, 1, 0, 0]]


def test_the_ladder_needs_no_program_of_its_own_and_changes_no_result(monkeypatch):
    result = swept()
    before = result.results()
    monkeypatch.setattr(programs, "Program", None)
    assert result.savings().status == "shown"
    assert result.results().equals(before)


def test_a_rungs_costs_and_calls_are_those_of_its_own_policy():
    ladder = swept().ladder
    items, terms = Items.of(ladder.table), EnvParams(0.0, 20.0, np.float32([1, 5, 20]))
    cascades = [rung for rung in ladder.rungs if rung.family == "cascade"]
    assert len(cascades) > 4
    for rung in cascades:
        episodes = jax.device_get(compiled(evaluate)(rung.policy, items, terms, KEY))
        np.testing.assert_allclose(rung.outcomes.cost, episodes.cost)
        np.testing.assert_array_equal(rung.paid_at, episodes.paid_at[: crossfit.MAX_TRACED])
        asks = (episodes.paid_at >= 0).mean(0)[:, 0]
        np.testing.assert_allclose(rung.outcomes.asks_by_agent, asks, 1e-5)


def test_a_large_table_is_judged_on_a_part(monkeypatch):
    monkeypatch.setattr(crossfit, "MAX_ITEMS", 1500)
    assert swept().savings().items == 1500


@struct.dataclass
class Recall(Memoryless):
    """Knows the labels that it was fitted on, by each item's number, and else names class 0."""

    labels: jax.Array

    def choose(self, view):
        return Action.one(jnp.where(view.asked.any(), -1, 0), view)

    def decide(self, view):
        return Verdict(self.labels[view.features[0].astype(int)], jnp.array(1.0), jnp.array(-1))


@dataclass(frozen=True)
class Memoriser:
    def fit(self, train, validation, params, key):
        known = train + validation
        return Recall(jnp.zeros(200, int).at[known.features[:, 0].astype(int)].set(known.label)), {}


def test_the_saved_policy_saw_every_item_and_no_item_is_scored_by_a_fit_that_saw_it():
    table = synthetic([0.3, 0.9], [1, 10], items=200).with_features(np.arange(200.0))
    result = jd.sweep(table, [Memoriser()], cost_weights=[0.1], seeds=1)
    (rung,) = result.ladder.rungs
    np.testing.assert_array_equal(rung.policy.labels, table.label)
    np.testing.assert_array_equal(rung.outcomes.score, result.ladder.table.label == 0)
    assert result.savings().is_baseline


def test_a_reference_stands_in_for_labels_and_the_agreement_holds_on_new_items():
    unlabelled = replace(
        TABLE, scored=~TABLE.scored, label=TABLE.label * 0 - 1, score=TABLE.score * 0
    )
    savings = swept(unlabelled, reference="AGENT-2").savings(margin=0.1)
    assert (savings.status, savings.baseline, savings.baseline_accuracy) == ("shown", "agent-2", 1)
    assert savings.sentence.startswith("In 90% agreement or more with agent-2 for")
    new = synthetic([0.8, 0.7, 0.92], [1, 5, 20], items=4000, confidence=True, seed=1)
    items, terms, agreement = Items.of(new), EnvParams(0.0, 20.0, np.float32([1, 5, 20])), 0
    for rung, share in savings.parts:
        answers = compiled(evaluate)(rung.policy, items, terms, KEY).verdict.answer
        agreement += share * np.mean(answers == new.answer[:, 2, 0])
    assert agreement == pytest.approx(savings.accuracy, abs=0.015)
    with pytest.raises(jd.InputError, match="no answers to agree with; the table has only scores"):
        swept(scores_only(TABLE), reference="agent-2")


def test_a_table_of_scores_is_routed_by_its_groups_without_a_flag(monkeypatch):
    monkeypatch.setattr(
        "jaxdeleg.sweeps.registry.DEFAULTS", {"best-single": jd.policies.BestSingle()}
    )
    table = scores_only(synthetic([0.5, 0.9], [1, 10], items=2000))
    easy = np.arange(2000) % 2 == 0
    table.score[easy, 0] = table.score[easy, 1]
    result = jd.sweep(replace(table, group=np.where(easy, "easy", "hard").astype(object)), seeds=1)
    savings = result.savings()
    assert (savings.status, savings.saving) == ("shown", pytest.approx(0.45))
    policy = jd.serve.LivePolicy.of(savings.choice)
    assert policy.decide(str, features={"group": "easy"}).asked == ("agent-0",)
    # A policy that does not use the groups does not ask for them.
    assert (
        jd.serve.LivePolicy.of(result.choice("best-single", 0.02)).decide(str).answer == "agent-1"
    )
