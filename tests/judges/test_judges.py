from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiling import compiled
from scipy.special import softmax
from scipy.stats import chi2_contingency
from small_tables import ABSENT, KEY, free_form, items_of, scores_only

from jaxdeleg.env import Items
from jaxdeleg.judges import Evidence, SoloJudge, VoteJudge
from jaxdeleg.judges.option_scores import option_score
from jaxdeleg.judges.vote_prior import class_effect
from jaxdeleg.tables import synthetic


def fitted(table, **options):
    items = Items.of(table)
    return compiled(lambda items: VoteJudge.fit(items, KEY, **options))(items), items


def beliefs(judge, items, asked):
    mask = jnp.array(asked, bool)[:, None]
    return jax.vmap(lambda item: judge(Evidence.of_cells(item, mask & item.available)))(items)


@pytest.mark.parametrize("form", [replace, free_form])
def test_the_vote_judge_learns_bayes_rule_for_independent_agents(form):
    skill = np.array([0.85, 0.6, 0.6])
    table = synthetic(skill, items=20_000)
    judge, items = fitted(form(table), max_asks=3)
    votes = table.answer == np.arange(4)
    for asked in ([1, 0, 0], [0, 1, 1], [1, 1, 1]):
        weights = np.log(3 * skill / (1 - skill)) * asked
        posterior = softmax((votes * weights[:, None]).sum(1), axis=1).max(1)
        found = beliefs(judge, items, asked).verdict.probability
        assert np.abs(found - posterior).mean() < 0.025


def test_a_copy_of_an_agent_adds_no_certainty():
    table = synthetic([0.7, 0.7], items=10_000)
    copied = {name: getattr(table, name)[:, [0, 0]] for name in ("answer", "score")}
    judge, items = fitted(free_form(replace(table, **copied)), max_asks=2)
    assert beliefs(judge, items, [1, 1]).verdict.probability.mean() == pytest.approx(0.7, abs=0.03)


def test_confidences_are_used_and_a_class_that_nobody_gave_can_be_named():
    table = synthetic([0.7], items=10_000, classes=2, confidence=True)
    judge, items = fitted(table, max_asks=1)
    verdict, chance = beliefs(judge, items, [1]).verdict, table.confidence.ravel()
    assert np.abs(verdict.probability - np.maximum(chance, 1 - chance)).mean() < 0.02
    assert (verdict.answer != table.answer.ravel())[chance < 0.4].all()


def test_without_a_vote_a_free_form_judge_names_no_answer():
    items = items_of([[-1, ABSENT], [5, 6]], [5, 5], [1, 1], classes=0)
    verdict = beliefs(VoteJudge.fit(items, KEY, steps=0), items, [1, 1]).verdict
    assert (verdict.answer[0], verdict.probability[0]) == (-1, 0)


def test_the_solo_judge_takes_the_surer_agent_in_a_table_of_scores():
    table = scores_only(synthetic([0.7, 0.6], items=10_000, confidence=True))
    items = Items.of(table)
    verdict = beliefs(compiled(SoloJudge.fit)(items), items, [1, 1]).verdict
    chance = table.confidence[..., 0]
    assert (verdict.agent == chance.argmax(1)).mean() > 0.95
    assert np.abs(verdict.probability - chance.max(1)).mean() < 0.03


def test_an_agent_without_rows_gets_the_pools_accuracy():
    items = items_of([[0, 0, ABSENT], [0, 1, ABSENT]], [0, 0], [1, 1, 1])
    # The pool has 3 of 4 right, and counts as five items.
    assert items.accuracy().tolist() == pytest.approx([5.75 / 7, 4.75 / 7, 0.75])


def test_two_wordings_of_an_answer_can_both_be_right():
    table = free_form(synthetic([0.8, 0.8], items=4000))
    worded = table.answer + 10 * np.arange(2)[:, None]
    judge, items = fitted(replace(table, answer=worded.astype(table.answer.dtype)), max_asks=2)
    np.testing.assert_allclose(beliefs(judge, items, [1, 1]).probability.mean(0), 0.8, atol=0.03)


def test_confidences_within_a_hundred_thousandth_of_one_are_told_apart():
    table = synthetic([0.75], items=4000, confidence=True)
    sure = np.where(table.score > 0, 1 - 3e-7, 1 - 8e-6)
    sure = np.where(np.arange(4000)[:, None, None] % 10, sure, 2 - 83e-7 - sure)
    judge, items = fitted(free_form(replace(table, confidence=sure)), max_asks=1)
    found = beliefs(judge, items, [1]).verdict.probability
    for level in np.unique(sure.round(7)):
        alike = np.isclose(sure.ravel(), level, rtol=0, atol=1e-7)
        assert found[alike].mean() == pytest.approx(table.score.ravel()[alike].mean(), abs=0.03)


def test_the_class_effect_is_cohens_w_less_its_bias():
    # Of 50 items of each class, the agent is right on 45 and on 25.
    answers, labels = np.repeat([0, 1, 1, 0], [45, 5, 25, 25]), np.repeat([0, 1], 50)
    chi_square = chi2_contingency([[45, 5], [25, 25]], correction=False).statistic
    found = class_effect(items_of(answers[:, None], labels, [1], classes=2), 100)
    assert found == pytest.approx(np.sqrt((chi_square - 1) / 100), rel=1e-4)
    assert class_effect(Items.of(synthetic([0.6, 0.7, 0.8], items=5000)), 5000) < 0.04


@pytest.mark.parametrize("array", [np.array, jnp.array])
def test_an_option_scores_its_backers_mean_or_else_by_the_label(array):
    total, backers = array([1.0, 0, 0, 0, 0]), array([4, 0, 0, 0, 0])
    option, label = array([0, 1, 1, 2, -1]), array([0, 1, 0, 2, -1])
    assert option_score(total, backers, option, label, 2).tolist() == [0.25, 1, 0, 0, 0]
