from dataclasses import replace

import numpy as np
import pytest

from jaxdeleg.report.readable_rule import distil
from jaxdeleg.tables import synthetic

TABLE = synthetic([0.7, 0.7, 0.9], items=600, confidence=True)


def rule(table, *steps):
    """Distils a policy that asks agent k at step k on the items that `steps[k]` marks."""
    paid_at = np.full(table.answer.shape, -1)
    for step, items in enumerate(steps):
        paid_at[items, step] = step
    (first,) = distil(table, paid_at, np.ones(600))
    return first


def test_a_threshold_near_one_gets_the_digits_that_tell_the_branches_apart():
    confidence = np.float32(
        np.random.default_rng(0).choice([0.81, 0.99991, 0.99997, 1], (600, 3, 1))
    )
    first = rule(replace(TABLE, confidence=confidence), slice(None), confidence[:, 0, 0] < 0.99995)
    assert [(branch.condition, branch.ask) for branch in first.branches] == [
        ("its confidence is at least 0.99994", ()),
        ("its confidence is below 0.99994", ("agent-1",)),
    ]
    assert first.followed == pytest.approx(1)


def test_a_cascade_is_not_described_by_an_agreement_that_it_ignores():
    unsure = TABLE.confidence[..., 0] < 0.7
    first = rule(TABLE, slice(None), unsure[:, 0], unsure[:, 0] & unsure[:, 1])
    conditions = [branch.condition for branch in first.branches[1].branches]
    assert [text.split(" is ")[0] for text in conditions] == ["agent-1's confidence"] * 2


def test_a_tie_break_is_described_by_agreement():
    differ = TABLE.answer[:, 0, 0] != TABLE.answer[:, 1, 0]
    (second,) = rule(TABLE, slice(None), slice(None), differ).branches
    found = {branch.condition: (branch.ask, branch.share) for branch in second.branches}
    assert found == {
        "they agree": ((), pytest.approx(1 - differ.mean())),
        "they disagree": (("agent-2",), pytest.approx(differ.mean())),
    }


def test_a_move_that_nothing_explains_gets_no_condition_and_the_rule_says_what_it_misses():
    coin = np.random.default_rng(1).random(600) < 0.2
    first = rule(TABLE, slice(None), coin)
    assert [branch.condition for branch in first.branches] == [""]
    assert first.followed == pytest.approx(1 - coin.mean())


def test_a_range_is_said_once_and_groups_that_go_one_way_are_listed_together():
    confidence = np.float32(np.random.default_rng(0).choice([0.1, 0.5, 0.9], (600, 3, 1)))
    first = rule(replace(TABLE, confidence=confidence), slice(None), confidence[:, 0, 0] == 0.5)
    (between,) = (branch.condition for branch in first.branches if branch.ask)
    assert sorted(between.removeprefix("its confidence is ").split(" and ")) == [
        "at least 0.3",
        "below 0.7",
    ]

    table = replace(TABLE, group=np.array(list("abcde") * 120, object))
    paid_at = np.full(table.answer.shape, -1)
    paid_at[np.arange(600), np.isin(table.group, ["b", "d"]).astype(int)] = 0
    found = {branch.ask: branch.condition for branch in distil(table, paid_at, np.ones(600), True)}
    assert found == {
        ("agent-0",): "the group is not “b” or “d”",
        ("agent-1",): "the group is “b” or “d”",
    }
