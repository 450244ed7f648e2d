import runpy
from dataclasses import dataclass, replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiling import compiled
from flax import struct
from small_tables import KEY, free_form, scores_only

import jaxdeleg as jd
from jaxdeleg.env import Action, EnvParams, Items, Memoryless, Verdict, evaluate
from jaxdeleg.policies.together import Together
from jaxdeleg.runner import programs
from jaxdeleg.sweeps import Choice
from jaxdeleg.sweeps.pseudo_labels import guessed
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
        np.testing.assert_array_equal(rung.paid_at, episodes.paid_at[: len(rung.paid_at)])
        asks = (episodes.paid_at >= 0).mean(0)[:, 0]
        np.testing.assert_allclose(rung.outcomes.asks_by_agent, asks, 1e-5)


def test_a_large_table_is_judged_on_a_part(monkeypatch):
    monkeypatch.setattr(crossfit, "MAX_ITEMS", 1700)
    assert swept().savings().items == 1600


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


def test_calls_that_are_made_whatever_the_replies_go_out_together():
    table = synthetic([0.8, 0.8, 0.9], [1, 1, 20], items=500)
    table = replace(table, latency=np.float32(np.random.default_rng(0).random(table.cost.shape)))
    ladder = jd.sweep(table, ["planner"], seeds=1).ladder
    rung = next(rung for rung in ladder.rungs if isinstance(rung.policy, Together))
    items, terms = Items.of(ladder.table), EnvParams(0.0, 20.0, np.float32([1, 1, 20]))
    together, in_turn = (
        jax.device_get(compiled(evaluate)(policy, items, terms, KEY))
        for policy in (rung.policy, rung.policy.policy)
    )
    np.testing.assert_array_equal(together.score, in_turn.score)
    np.testing.assert_array_equal(together.paid_at, rung.paid_at)
    np.testing.assert_allclose(together.latency, rung.outcomes.latency, 1e-5)
    quicker = ladder.table.latency[:, :2, 0].min(1)
    np.testing.assert_allclose(in_turn.latency - together.latency, quicker, atol=1e-5)
    live = jd.serve.LivePolicy.of(Choice(((rung, 1.0),), 0, table, np.arange(500)))
    assert [call.step for call in live.decide(lambda agent: "0").calls] == [0, 0]


def partly_labelled(table, count):
    scored = np.arange(len(table.items)) < count
    label = np.where(scored, table.label, -1).astype(np.int32)
    return replace(table, scored=scored, label=label, score=table.score * scored[:, None, None])


@pytest.mark.parametrize("form", [lambda table: table, free_form])
def test_guessed_scores_are_calibrated_and_beat_the_best_agent(form):
    table = form(synthetic([0.6, 0.7, 0.8, 0.3], items=3000, confidence=True))
    score, label = guessed(partly_labelled(table, 400), np.arange(400), np.arange(400, 3000))
    assert np.mean(label == table.label[400:]) > 0.87
    np.testing.assert_allclose(score.mean(0), table.score[400:].mean(0), atol=0.03)


def test_unlabelled_items_train_the_ladder_but_never_judge_it(monkeypatch):
    def spy(table, known, unknown):
        taught.append(known)
        return guessed(table, known, unknown)

    taught = []
    monkeypatch.setattr(crossfit, "guessed", spy)
    table = partly_labelled(TABLE, 200)
    result, alone = swept(table), swept(table.take(np.arange(200)))
    assert "3,800 of them help to train the recommendation" in result.notes[0]
    np.testing.assert_allclose(result.results().utility, alone.results().utility, 1e-6)
    assert result.savings().items == 200
    assert not any(
        np.isin(fold, known).any() for fold, known in zip(folds(table, 5), taught, strict=False)
    )


def test_unlabelled_items_make_a_better_policy():
    items, terms = Items.of(TABLE), EnvParams(0.1, 20.0, np.float32([1, 5, 20]))

    def utility(table):
        rung = next(rung for rung in swept(table).ladder.rungs if 0.1 in rung.cost_weights)
        return compiled(evaluate)(rung.policy, items, terms, KEY).utility.mean()

    tables = [partly_labelled(TABLE.take(np.roll(np.arange(4000), 200 * k)), 200) for k in range(6)]
    assert np.mean([utility(table) - utility(table.take(table.scored)) for table in tables]) > 0.002


def test_the_work_on_a_very_large_table_stops_growing():
    table = synthetic([0.9, 0.9], [1, 10], items=200_000)
    result = jd.sweep(table, ["best-single"], cost_weights=[0.1], seeds=1)
    assert [part.shape[1] for part in result.splits] == [150_000, 25_000, 25_000]
    assert result.pipeline.room == {"train": 100_000, "validation": 28_000, "test": 28_000}
    savings = result.savings("agent-1")
    assert (savings.items, savings.saving) == (50_000, pytest.approx(0.9))


def test_the_whole_procedure_rarely_ships_a_policy_outside_the_margin():
    """A few of the tables of `benchmarks.guarantee`, each with a cheap agent just outside."""
    simulate = runpy.run_path(Path(__file__).parents[3] / "benchmarks/guarantee.py")["trial"]
    sizes = {"items": 2000, "new_items": 30_000}
    trials = [simulate(seed, ["cascade"], **sizes) for seed in range(0, 90, 3)]
    assert sum(trial["shown"] for trial in trials) >= 20
    assert sum(trial["broken"] for trial in trials) <= 3
