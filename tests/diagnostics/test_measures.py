import itertools
from dataclasses import replace

import jax
import numpy as np
import pytest
from compiling import compiled
from pytest import approx
from small_tables import free_form, scores_only

from jaxdeleg import InputError
from jaxdeleg import diagnostics as dg
from jaxdeleg.diagnostics.scaling import Averaging
from jaxdeleg.numerics.array_api import entropy
from jaxdeleg.tables import synthetic

FIRST, SECOND = np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1])


def bits(*rows):
    return np.array([[each == "1" for each in row] for row in rows])


def test_focal_diversity_by_hand():
    found = dg.focal_diversity(bits("111", "011", "001", "100", "000", "110"))
    assert (found.members, found.team) == (approx([1 / 3, 2 / 7, 1 / 3]), approx(20 / 63))
    assert dg.focal_diversity(bits("011", "101", "110")).team == 1
    assert dg.focal_diversity(bits("000", "111")).team == 0
    found = dg.focal_diversity(bits("100", "111"), bits("110")[0])
    assert (found.team, found.never_wrong.tolist()) == (1, [True, False, False])


def test_teams_are_ranked_by_diversity_and_accuracy():
    table = synthetic([0.9, 0.9, 0.9, 0.3], items=400, classes=2)
    ranked = dg.rank_teams(table, diversity_weight=0)
    assert (len(ranked), ranked.team[0]) == (11, table.agents[:3])
    assert ranked.accuracy[0] == approx((table.score[:, :3].sum(1) >= 2).mean())
    assert dg.rank_teams(table, diversity_weight=1).diversity.is_monotonic_decreasing


def test_correlations_are_pearsons_on_shared_items():
    rng = np.random.default_rng(0)
    score = 1.0 * (rng.random((90, 4)) + rng.random((90, 1)) > 1)
    score[:, 3], present = 1, rng.random((90, 4)) < 0.7
    found = dg.error_correlation(score, present)
    both = present[:, 0] & present[:, 2]
    assert found.pairs[0, 2] == approx(np.corrcoef(score[both][:, [0, 2]].T)[0, 1])
    assert np.isnan(found.pairs[3]).all()
    assert dg.error_correlation(score).mean == approx((np.corrcoef(score[:, :3].T).sum() - 3) / 6)


def test_kstar_by_hand():
    assert (
        dg.kstar(np.eye(2)[[0, 0, 0, 1]]) == approx(1.754765) == dg.kstar_of_votes(np.array([3, 1]))
    )
    assert dg.kstar(np.array([[2, 0], [0.5, 0.75**0.5]])) == approx(1.754765)
    assert (dg.kstar(np.ones((3, 4))), dg.kstar(np.eye(5))) == approx((1, 5))


def test_team_sizes_by_hand():
    assert dg.effective_size(30, np.array([0.93, 0.64])) == approx([1.0726, 1.5337], abs=1e-4)
    curve = [dg.majority_accuracy([0.9, 0.4], size).mean() for size in (1, 2, 3, 1001)]
    assert curve == approx([0.65, 0.65, 0.662, 0.5])
    assert dg.someone_right([0.9, 0.4], 3).mean() == approx(0.8915)
    assert dg.someone_right_among([0, 2, 4], 5, 2) == approx([0, 1 - 3 / 10, 1])
    assert 1 - Averaging(0.87, 0.13).squared_error(30) ** 0.5 == approx(0.0649, abs=5e-5)
    found = dg.averaging_error(np.array([[2.0, 4], [0, 2]]), np.array([0, 0]))
    assert (*found, found.correlation) == approx((4, 2, 2 / 3))


def test_sample_scaling_follows_the_binomial():
    table = synthetic([0.7], items=500, classes=2, samples=9)
    for each in (table, free_form(table)):
        found = dg.sample_scaling(each, "agent-0", [1, 3], draws=8)
        assert found.plurality.tolist() == approx([0.7, 0.784, 0.901], abs=0.03)
        assert found.someone_right.tolist() == approx([0.7, 0.973, 1], abs=0.02)
        assert found.voices[3] == approx(3, abs=0.2)
    copies = synthetic([0.7], items=50, samples=4, correlation=1)
    assert dg.sample_scaling(copies, "agent-0", draws=1).voices.tolist() == approx([1] * 4)


def test_majority_trees_amplify_or_wash_out():
    tree = dg.majority_tree(3, 0.9, 0.2, 0.01, 80)
    assert tree[:3] == approx((1.26, 0.210367, 0.714286), abs=1e-6)
    limit = tree.fixed_point
    assert (limit, (1 + limit) / 2, limit / 0.9) == approx((0.849837, 0.924918, 0.944263), abs=1e-6)
    assert (tree.bias[1], tree.bias[-1]) == approx((0.0126, limit), rel=1e-4)
    assert [dg.majority_tree(b, 1, 0, 0.1, 0).gain for b in (3, 5, 7)] == [1.5, 1.875, 2.1875]
    cases = (0.7, 0.2), (1, 1), (1, 0)
    assert [dg.majority_tree(3, *each, -0.4, 0).fixed_point for each in cases] == [0, -0.4, -1]


@pytest.mark.parametrize(
    "columns, parts",
    [
        ((FIRST, SECOND, FIRST ^ SECOND), (0, 0, 0, 1)),
        ((FIRST, SECOND, FIRST & SECOND), (0.311278, 0, 0, 0.5)),
        ((FIRST, FIRST, FIRST), (1, 0, 0, 0)),
        ((FIRST, SECOND, SECOND), (0, 0, 1, 0)),
    ],
)
def test_information_by_hand(columns, parts):
    assert dg.decompose_information(dg.joint_counts(*columns)) == approx(parts, abs=1e-6)


def test_the_parts_of_a_pair_add_up_to_its_joint_information():
    table = synthetic([0.9, 0.6, 0.5], items=600, classes=3, coverage=0.8)
    both = table.available[:, [0, 2], 0].all(1)
    joint = dg.joint_counts(*table.answer[both][:, [0, 2], 0].T, table.label[both]).reshape(9, 3)
    total = entropy(joint.sum(0)) + entropy(joint.sum(1)) - entropy(joint.ravel())
    found = dg.pair_information(table)
    assert sum(found)[0, 2] == approx(total)
    assert found.unique_first[0, 2] > 0.5 > found.unique_first[2, 0]
    assert sum(dg.pair_information(table, shuffle=0))[0, 2] < 0.1


def test_a_lasting_parity_is_emergent():
    rng = np.random.default_rng(0)
    parity, coin = np.arange(4000) // 2000, rng.integers(2, size=4000)
    assert dg.emergence(parity, np.column_stack([coin, coin ^ parity])) == approx(1, abs=0.02)
    assert dg.lagged_information(coin, coin ^ parity) == approx((0, 0, 0, 1), abs=0.02)


def test_losses_split_by_hand():
    assert dg.squared_loss_split(np.array([1, 2, 6]), 2) == approx((17 / 3, 14 / 3, 1))
    assert dg.squared_loss_split(np.array([1, 2, 6]), 2, np.array([1, 1, 0])) == (0.5, 0.25, 0.25)
    logs = dg.log_loss_split(np.array([0.9, 0.5]))
    assert logs == approx((0.399254, 0.042579, 0.356675), abs=1e-6)
    assert dg.runs_split(np.array([[0, 2], [2, 4]]), 1) == (2, 1, 1, 2)
    table = synthetic([0.9, 0.6], items=100)
    found = dg.brier_split(table)
    assert found.members == approx(2 * (1 - table.score.mean()))
    assert found.diversity == approx((np.diff(table.answer, axis=1) != 0).mean() / 2)
    assert found.team == approx(found.members - found.diversity)


def test_measures_compile_and_have_finite_gradients_at_zero():
    def measures(counts, correct):
        synergy = jax.grad(lambda counts: dg.decompose_information(counts).synergy)(counts)
        return dg.focal_diversity(correct).team, dg.kstar(counts[:, 0]), synergy

    joint = dg.joint_counts(FIRST, SECOND, FIRST ^ SECOND)
    focal, kstar, slope = compiled(measures)(joint, bits("011", "101", "110"))
    assert (focal, kstar) == approx((1, 2))
    assert np.isfinite(slope).all()


def test_the_median_withstands_a_minority_of_bad_raters():
    table = synthetic([0.5] * 15, items=200)
    someone, anyone = table.score.max(1).mean(), table.score.mean()
    for bad, median in itertools.product(("random", "reversed", "bloc"), (False, True)):
        found = dg.rater_robustness(table, (0, 0.15, 1), bad=bad, skill=1, median=median)
        assert found[0] == someone
        assert found[0.15] > 0.95
        assert found[1] == approx(0 if bad == "reversed" else anyone, abs=0.1)


def test_measures_refuse_what_they_cannot_use():
    table = synthetic([0.9, 0.6], items=20)
    for call, message in [
        (lambda: dg.rank_teams(scores_only(table)), "only scores"),
        (lambda: dg.rank_teams(synthetic([0.5] * 13, items=5)), "limit is 12"),
        (lambda: dg.pair_information(free_form(table)), "a few classes"),
        (lambda: dg.sample_scaling(table, "nobody"), "no agent 'nobody'"),
        (lambda: dg.sample_scaling(table, "agent-0", [2]), "1 samples"),
        (lambda: dg.majority_tree(4, 1, 0, 0, 1), "odd"),
        (lambda: dg.diagnose(replace(table, scored=~table.scored)), "no item has a label"),
        (lambda: dg.diagnose("answers.csv"), "not a str"),
        (lambda: dg.diagnose(table, -1), "cost_weight"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
