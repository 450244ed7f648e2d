from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiling import compiled
from scipy.special import softmax
from small_tables import ABSENT, KEY, free_form, items_of, scores_only

from jaxdeleg.env import Items
from jaxdeleg.judges import Evidence, SoloJudge, VoteJudge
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
