"""The tables have the built-in table's shape, so that one compiled program serves most tests."""

import json
import re
import runpy
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import jaxdeleg as jd
from jaxdeleg.cli import main
from jaxdeleg.tables.splits import split

pytestmark = pytest.mark.usefixtures("unoptimised")
TABLE = jd.load()
SVM = TABLE.agents.index("kernel-svm")


def changed(accuracies, prices, blank=0.0, seed=0):
    """The built-in table's items, answered by independent agents. The first leaves some blank."""
    random, shape = np.random.default_rng(seed), TABLE.answer.shape
    right = random.random(shape) < np.array(accuracies)[:, None]
    answer = (TABLE.label[:, None, None] + ~right) % 10
    answer[:, 0][~right[:, 0] & (random.random(shape)[:, 0] < blank)] = -1
    cost = np.ones(shape) * np.array(prices)[:, None]
    return replace(
        TABLE, agents=tuple("abcde"), answer=answer.astype("int32"), score=right * 1.0, cost=cost
    )


@pytest.fixture
def command(monkeypatch, capsys):
    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["jaxdeleg", "contract", *map(str, arguments)])
        monkeypatch.setenv("COLUMNS", "200")
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return command


def test_the_bonus_is_the_extra_cost_over_the_least_likely_lead(command):
    status, out, _ = command("--json")
    found, parts = json.loads(out), split(TABLE, 0)
    rest = np.r_[parts.train, parts.validation]
    score, prices = TABLE.score[rest, :, 0].astype(float), TABLE.cost[0, :, 0].astype(float)
    lead = np.delete(score[:, [SVM]] - score, SVM, 1)
    least = lead.mean(0) - 3 * np.sqrt(lead.var(0) / len(rest) + 1 / len(rest) ** 2)
    bonus = ((prices[SVM] - np.delete(prices, SVM)) / least).max()
    assert (status, found["verdict"], found["agent"]) == (0, "induced", "kernel-svm")
    assert found["payments"] == pytest.approx({"right": bonus, "wrong": 0, "no answer": 0})
    assert found["premium"] == pytest.approx(bonus * score[:, SVM].mean() - prices[SVM])
    profit = bonus * score.mean(0) - prices
    assert found["rival"] == TABLE.agents[profit.argsort()[-2]]
    assert found["held_out"]["holds"]["mean"] >= 0.8
    assert 0.25 <= found["without_margin"]["holds"]["mean"] <= 0.75


def test_held_out_figures_are_those_of_the_test_items():
    pay, gain, prices = [], [], TABLE.cost[0, :, 0].astype(float)
    for seed in range(20):
        parts, score = split(TABLE, seed), TABLE.score[..., 0].astype(float)
        accuracy = score[np.r_[parts.train, parts.validation]].mean(0)
        bonus = (
            np.delete(prices[SVM] - prices, SVM) / np.delete(accuracy[SVM] - accuracy, SVM)
        ).max()
        earned = bonus * score[parts.test].mean(0)
        pay.append(earned[SVM])
        gain.append((earned - prices).max() - (earned - prices)[SVM])
    held = jd.contract(TABLE).without_margin
    wanted = np.mean(pay), np.mean(gain), np.mean(np.array(gain) == 0)
    assert (held.pay.mean, held.cheating_gain.mean, held.holds.mean) == pytest.approx(wanted)


def test_test_labels_do_not_steer_the_rule():
    test, label, score = split(TABLE, 0).test, TABLE.label.copy(), TABLE.score.copy()
    label[test], score[test] = 3, 1 - score[test]
    before, after = jd.contract(TABLE), jd.contract(replace(TABLE, label=label, score=score))
    assert before.payments == after.payments
    assert before.options.equals(after.options)


def test_every_rule_is_incentive_compatible_and_voluntary():
    random, induced = np.random.default_rng(0), 0
    for seed in range(6):
        table = changed(random.uniform(0.2, 0.95, 5), random.random(5), blank=0.7, seed=seed)
        result = jd.contract(table)
        if result.payments is not None:
            induced += 1
            parts, (right, wrong, silent) = split(table, 0), result.payments.values()
            pay = np.select([table.score == 1, table.answer < 0], [right, silent], wrong)
            profit = (pay - table.cost)[np.r_[parts.train, parts.validation], :, 0].mean(0)
            assert profit.argmax() == result.wanted
            assert profit.max() >= silent >= 0
    assert induced > 3


@pytest.mark.parametrize(("blank", "paid"), [(0.005, False), (0.9, True)])
def test_no_answer_is_paid_for_only_if_that_saves_something(blank, paid):
    table = changed([0.8, 0.7, 0.3, 0.3, 0.3], [2, 1, 1, 1, 1], blank)
    assert (jd.contract(table).payments["no answer"] > 0) == paid


@pytest.mark.parametrize(
    ("accuracy", "price", "verdict", "words"),
    [
        (0.76, 8, "too close", "cannot tell 'e' .* from 'd'"),
        (0.9, 8, "impossible", "No payment can induce 'e' .*'d' .* costs no more"),
        (0.99, 9.1, "impossible", "makes a dearer one more profitable"),
    ],
)
def test_it_says_why_there_is_no_rule(accuracy, price, verdict, words):
    result = jd.contract(changed([0.3, 0.4, 0.5, accuracy, 0.8], [1, 2, 3, price, 9]), "e")
    assert (result.verdict, result.payments, result.expected_pay) == (verdict, None, None)
    assert re.search(words, str(result))
    assert "The most accurate agent that a rule can induce" in str(result)
    assert json.loads(json.dumps(result.as_dict(), allow_nan=False))["premium"] is None


@pytest.mark.parametrize(
    ("value", "agent"), [(1, "a blind guess"), (1e3, "decision-tree"), (1e8, "kernel-svm")]
)
def test_the_value_of_a_right_answer_picks_the_agent(value, agent):
    result = jd.contract(TABLE, value=value)
    assert result.agent == agent
    assert ("no agent is worth its pay" in str(result)) == (value == 1)


def test_an_agent_with_few_rows_is_left_out():
    six = {
        name: np.concatenate([getattr(TABLE, name), getattr(TABLE, name)[:, :1]], 1)
        for name in ("answer", "available", "score", "cost", "confidence")
    }
    six["available"][5:, -1] = False
    table = replace(TABLE, agents=(*TABLE.agents, "rare"), **six)
    assert jd.contract(table).notes == ["Left out, with fewer than 30 scored items: 'rare'."]
    with pytest.raises(jd.InputError, match="'rare' has 5 scored items"):
        jd.contract(table, "rare")


def test_the_command_starts_with_the_rule(command):
    status, out, _ = command()
    assert status == 0 and out.startswith("To get 'kernel-svm', pay ")
    assert re.search(r"Splits with a rule +20 of 20 +20 of 20", out)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--agent", "nobody"], "no agent 'nobody'"),
        (["--value", "much"], "--value: 'much' is not a number"),
        (["--value", "0"], "value must be above 0"),
        (["--margin", "nan"], "margin must be at least 0"),
        (["--seeds", "0"], "seeds, not 0"),
        (["no-such-table.csv"], "no-such-table.csv"),
    ],
)
def test_bad_input_ends_in_one_line(command, arguments, message):
    status, out, err = command(*arguments)
    assert (status, out, err.count("\n")) == (2, "", 1) and message in err


def test_the_example_draws_its_picture(tmp_path, monkeypatch, capsys):
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "pay_a_provider.py")
    monkeypatch.chdir(tmp_path)
    example["main"](margins=(0, 3))
    assert "To get 'kernel-svm'" in capsys.readouterr().out
    assert (tmp_path / "pay_a_provider.png").read_bytes().startswith(b"\x89PNG")
