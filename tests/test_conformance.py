"""What every registered policy must do, from the sweep to a saved file and live calls."""

import json
import subprocess
import sys
from dataclasses import replace
from functools import cache

import chex
import jax
import numpy as np
import pytest
from compiling import compiled
from small_tables import KEY, free_form, quick, scores_only

from jaxdeleg import env
from jaxdeleg.serve import load_policy, replay, save_policy
from jaxdeleg.sweeps import sweep
from jaxdeleg.sweeps.registry import LEARNERS
from jaxdeleg.tables.generator import synthetic

WEIGHT = 0.01
NOISE = 0.03  # Under one standard error of an accuracy on both seeds' 160 test items.
PRICES = np.float32([1, 2, 4, 8])


def draw(**options):
    table = synthetic([0.6, 0.65, 0.7, 0.72], PRICES, items=400, **options)
    noise = np.random.default_rng(0).random((400, 2))
    return replace(table, group=np.array([*"ab"] * 200)).with_features("group", noise)


def with_gaps(table):
    """Empties some answers and drops some of the first agent's confidences, as real tables do."""
    empty = np.random.default_rng(0).random(table.answer.shape) < 0.05
    table = replace(table, answer=np.where(empty, -1, table.answer), score=table.score * ~empty)
    if table.confidence is not None:
        table.confidence[::7, 0] = np.nan
    return table


TABLES = {
    "everything": with_gaps(draw(confidence=True, coverage=0.7, samples=2)),
    "free-form": with_gaps(free_form(draw(classes=6, samples=2))).with_features(),
    "scores": scores_only(draw(confidence=True)),
}
CASES = [
    *(("everything", name) for name in LEARNERS),
    *(("free-form", name) for name in ("dqn", "planner", "model-switch", "best-single")),
    *(("scores", name) for name in ("dqn", "cascade", "router")),
]


def run(kind, name):
    learner = quick(LEARNERS[name], fallback=False, openings=0)
    if name != "dqn" and hasattr(learner, "judge_steps"):
        learner = replace(learner, judge_steps=0)  # Its variants would train the very same judge.
    return sweep(TABLES[kind], {name: learner}, cost_weights=[WEIGHT], seeds=[4, 7])


swept = cache(run)


@pytest.mark.parametrize("kind, name", CASES)
def test_a_policy_conforms(kind, name, tmp_path):
    table, result = TABLES[kind], swept(kind, name)
    trial, test = result.trials[name], result.splits.test[1]
    chex.assert_trees_all_equal(run(kind, name).trials[name], trial)
    assert trial.test.score.mean() > worst_accuracy(table, result.splits.test) - NOISE

    items = jax.tree.map(lambda each: np.asarray(each)[test], env.Items.of(table))
    policy, terms = result.policy(name, WEIGHT, seed=7), env.EnvParams(WEIGHT, 8.0, PRICES)
    episodes = jax.device_get(compiled(env.evaluate)(policy, items, terms, KEY))
    paid = episodes.paid_at >= 0
    assert not episodes.illegal.any() and not (paid & ~items.available).any()
    np.testing.assert_allclose(episodes.cost, paid.sum(-1) @ PRICES)
    if not trial.online:
        np.testing.assert_array_equal(episodes.score, trial.test.score[1, 0])

    cells = [each for each in ("answer", "confidence", "score") if getattr(items, each) is not None]
    unpaid = {c: np.where(paid, getattr(items, c), getattr(items, c)[::-1]) for c in cells}
    scrambled = compiled(env.evaluate)(policy, items.replace(**unpaid), terms, KEY)
    chex.assert_trees_all_equal(jax.device_get(scrambled), episodes)

    live = load_policy(save_policy(result.choice(name, WEIGHT, seed=7), tmp_path))
    for row, item in enumerate(test):
        episode = jax.tree.map(lambda each, row=row: each[row], episodes)
        decision = replay(live, table, item)
        steps = sorted((step, agent) for (agent, _), step in np.ndenumerate(episode.paid_at))
        calls = [(call.step, table.agents.index(call.agent)) for call in decision.calls]
        assert calls == [each for each in steps if each[0] >= 0]
        assert decision.spend == pytest.approx(episode.cost)
        assert decision.answer == answer_of(episode, table, item)
        if decision.answer is not None:
            assert decision.probability == pytest.approx(episode.verdict.probability, abs=1e-5)


def worst_accuracy(table, items):
    """Returns the accuracy of the worst agent's first samples, where it has a row."""
    return (table.score[items, :, 0].sum((0, 1)) / table.available[items, :, 0].sum((0, 1))).min()


def answer_of(episode, table, item):
    code, agent = episode.verdict.answer, episode.verdict.agent
    if not table.vocabulary:
        return None if agent < 0 else table.agents[agent]
    if code >= table.num_classes:
        code = table.answer[item][episode.answer == code][0]
    return None if code < 0 else table.vocabulary[code]


def test_a_new_process_makes_the_same_decisions(tmp_path):
    result = swept("everything", "dqn")
    folder = save_policy(result.choice("dqn", WEIGHT, seed=7), tmp_path / "policy")
    program = """
import json, sys, jaxdeleg as jd
policy = jd.load_policy(sys.argv[1])
item = {"group": "a", "array": [0.5, 0.5]}
ask = lambda i: lambda agent: (i // int(agent[-1] + "1") % 4, i / 50)
decisions = [policy.decide(ask(i), features=item) for i in range(50)]
figures = [policy.prices, policy.classes, [(d.answer, d.probability, d.asked) for d in decisions]]
print(json.dumps(figures))
"""
    printed = subprocess.check_output([sys.executable, "-c", program, folder], cwd=tmp_path)
    prices, classes, there = json.loads(printed)
    assert prices == {"agent-0": 1, "agent-1": 2, "agent-2": 4, "agent-3": 8}
    assert classes == ["0", "1", "2", "3"]
    policy = load_policy(folder)
    here = [
        policy.decide(lambda a, i=i: (i // int(a[-1] + "1") % 4, i / 50), features=[1, 0, 0.5, 0.5])
        for i in range(50)
    ]
    # The other process compiles with more optimisation, which can change the last bit.
    expected = [[d.answer, pytest.approx(d.probability, abs=1e-6), list(d.asked)] for d in here]
    assert there == expected
    assert len({each.answer for each in here}) > 1
