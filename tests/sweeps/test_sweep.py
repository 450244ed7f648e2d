import gc
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import chex
import jax
import numpy as np
import pytest
from own_policies import Noisy
from small_tables import QUICK_DQN, free_form, scores_only

import jaxdeleg as jd
from jaxdeleg.policies import BestSingle
from jaxdeleg.runner.programs import MAX_PROGRAMS
from jaxdeleg.sweeps.registry import DEFAULTS, choose
from jaxdeleg.tables import synthetic
from jaxdeleg.tables.arrays import Schema

# One shape of table and sweep serves many tests, so that each policy is compiled once.
LEARNERS = DEFAULTS | {"dqn": QUICK_DQN}
PRICES = np.array([1, 3, 10])
TABLE = synthetic([0.6, 0.7, 0.85], PRICES, items=1500, confidence=True)


def sweep(table, seeds=2):
    return jd.sweep(table, LEARNERS, cost_weights=[0, 0.1], seeds=seeds)


def relabelled(table, label):
    return replace(table, label=label, score=np.float32(table.answer == label[:, None, None]))


@pytest.fixture(scope="module")
def result():
    return sweep(TABLE)


def test_results_have_a_row_for_each_run_and_are_billed_at_the_tables_prices(result):
    rows = result.results()
    assert list(rows) == ["policy", "cost_weight", "seed", "accuracy", "cost", "asks", "utility"]
    assert len(rows.drop_duplicates(["policy", "cost_weight", "seed"])) == len(rows) == 6 * 2 * 2
    np.testing.assert_allclose(
        rows.utility, rows.accuracy - rows.cost_weight * rows.cost / 10, 1e-6
    )
    for trial in result.trials.values():
        np.testing.assert_allclose(
            trial.test.cost.mean(-1), trial.test.asks_by_agent @ PRICES, 1e-5
        )
    single = rows[rows.policy == "best-single"]
    np.testing.assert_allclose(
        single.accuracy, TABLE.score[result.splits.test[single.seed], 2].mean((1, 2))
    )
    assert result.environment["jax"] == jax.__version__


def test_the_summary_pairs_each_policy_with_best_single(result):
    summary = result.summary().set_index(["policy", "cost_weight"])
    means = result.results().groupby(["policy", "cost_weight"]).utility.mean()
    for (name, weight), row in summary.iterrows():
        assert row.gain == pytest.approx(
            means[name, weight] - means["best-single", weight], abs=1e-6
        )
        assert row.gain_low <= row.gain <= row.gain_high
    assert summary.fallback.notna().tolist() == [True] * 2 + [False] * 10


def test_changing_test_labels_changes_no_decision(result):
    label = TABLE.label.copy()
    label[result.splits.test[0]] = (label[result.splits.test[0]] + 1) % 4
    changed = sweep(relabelled(TABLE, label))
    for name, trial in result.trials.items():
        other = changed.trials[name]
        kept = [(each.policy, each.test.cost, each.test.probability) for each in (trial, other)]
        chex.assert_trees_all_equal(*jax.tree.map(lambda leaf: leaf[0], kept))
        assert other.test.score[0].mean() < 0.3 < trial.test.score[0].mean()


def test_no_policy_beats_chance_where_answers_say_nothing_of_the_labels():
    label = np.random.default_rng(1).integers(4, size=1500, dtype=np.int32)
    summary = sweep(relabelled(TABLE, label), seeds=2).summary()
    assert summary.accuracy.max() < 0.25 + 3 * (0.25 * 0.75 / 600) ** 0.5


def test_a_seed_gives_the_same_weights_in_another_process():
    script = (
        "import hashlib, jax, jaxdeleg as jd;"
        "dqn = jd.learn.DQN.textbook(loop=jd.learn.QLearning(updates=30));"
        "table = jd.tables.synthetic([.6, .7]);"
        "result = jd.sweep(table, {'dqn': dqn}, cost_weights=[.1], seeds=1);"
        "leaves = jax.tree.leaves(result.trials['dqn']);"
        "print(hashlib.sha256(b''.join(each.tobytes() for each in leaves)).hexdigest())"
    )
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script],
            env=os.environ | {"PYTHONHASHSEED": each, "JAXDELEG_CACHE": "off"},
        )
        for each in "12"
    )
    assert first == second and len(first.strip()) == 64


RANDOM_SKILL = np.random.default_rng(0).uniform(0.3, 0.6, 50)
KINDS = {
    "one agent": synthetic([0.9], items=300),
    "eleven agents, sparse, sampled": synthetic([0.9] * 11, items=1000, coverage=0.35, samples=7),
    "fifty agents, free-form": free_form(synthetic([*RANDOM_SKILL[1:], 0.9], items=800)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_same_call_works_on_every_kind_of_table(kind):
    learners, _ = choose(None, Schema.of(KINDS[kind]))
    result = jd.sweep(KINDS[kind], learners | {"dqn": QUICK_DQN}, cost_weights=[0.02], seeds=1)
    assert result.results().accuracy.min() > 0.8
    assert any("shortlisted" in note for note in result.notes) == (kind[:5] == "fifty")


def test_fractional_scores_are_not_rounded():
    table = scores_only(synthetic([0.5, 0.5], [1, 1], items=50))
    table.score[:] = np.array([0.3, 0.45])[:, None]
    assert jd.sweep(table, ["best-single"], seeds=3).results().accuracy.tolist() == pytest.approx(
        [0.45] * 9
    )


def test_a_seed_means_the_same_in_any_company():
    learners = {"best-single": BestSingle()}
    seven, one = (jd.sweep(TABLE, learners, seeds=seeds).results() for seeds in (7, [6]))
    np.testing.assert_allclose(seven[seven.seed == 6].utility, one.utility)


def test_default_policies_fit_the_table_and_named_ones_say_what_they_need():
    table = scores_only(synthetic([0.5, 0.9, 0.6], items=300))
    learners, left_out = choose(None, Schema.of(table))
    assert list(learners) == ["dqn", "best-single"]
    assert "confidences" in left_out["cascade"] and "needs answers" in left_out["planner"]
    with pytest.raises(jd.InputError, match=r"'ask-all' cannot run.*needs answers"):
        jd.sweep(table, ["ask-all"])


@pytest.mark.parametrize(
    "options, message",
    [
        ({"policies": ["dqnn"]}, "no policy 'dqnn'; choose from 'dqn'"),
        ({"policies": []}, "no policy was given"),
        ({"cost_weights": [-0.1]}, "0 or more, not -0.1"),
        ({"cost_weights": [float("nan")]}, "not nan"),
        ({"cost_weights": []}, "cost weights, not 0"),
        ({"seeds": 0}, "seeds, not 0"),
        ({"seeds": 10**9}, "seeds, not 1000000000"),
        ({"seeds": [-1]}, "a seed must be"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(jd.InputError, match=message):
        jd.sweep(TABLE, **options)


def test_releases_of_jax_with_known_faults_are_excluded():
    import tomllib

    from packaging.requirements import Requirement

    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    allowed = {each.name: each.specifier for each in map(Requirement, project["dependencies"])}
    for name in ("jax", "jaxlib"):
        assert not list(allowed[name].filter(["0.10.0", "0.10.2", "0.11.0", "0.11.1"]))
        assert jax.__version__ in allowed[name]


def test_a_long_scan_keeps_one_value_for_each_step():
    """The form that JAX 0.11.1 runs in quadratic time, as outputs and as writes to a buffer."""

    def step(buffer, index):
        return buffer.at[index].set(2 * index), buffer[index - 1] + 1

    steps = np.arange(40_000, dtype=np.int32)
    buffer, kept = jax.lax.scan(step, np.zeros_like(steps), steps)
    np.testing.assert_array_equal(buffer, 2 * steps)
    np.testing.assert_array_equal(kept[1:], 2 * steps[:-1] + 1)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's memory maps")
def test_compiled_code_does_not_pile_up_over_tables_of_many_shapes():
    def maps_after(sizes):
        for items in sizes:
            jd.sweep(synthetic([0.6] * 3, items=items), [Noisy()], cost_weights=[0], seeds=1)
        gc.collect()
        return len(Path("/proc/self/maps").read_text().splitlines())

    full = maps_after(range(20, 20 + MAX_PROGRAMS))
    assert maps_after(range(50, 54)) < full + 200  # Each program has about 100.
